"""What little we must understand of a definition in order to build it."""

import re
from collections.abc import Iterator
from pathlib import Path

from validator.core.errors import UsageError
from validator.core.shell import UNKNOWN, read_word
from validator.core.text import shorten


def format_of(text: str, path: Path) -> str:
    """`docker` or `singularity`, by the first line that says anything."""
    first = next((line for line in map(str.strip, text.split("\n")) if line and not line.startswith("#")), "")
    if re.match(r"[\w-]+\s*:|%\w", first) and bootstraps(text):
        return "singularity"
    if re.match(r"(FROM|ARG)[\s\\](?!\s*:)", first, re.IGNORECASE):
        return "docker"
    found = f"it begins with {shorten(first, 60)!r}" if first else "it is empty"
    raise UsageError(
        f"{path} is neither a Dockerfile nor a Singularity definition: {found}.",
        "A Dockerfile begins with FROM or ARG, and a definition with Bootstrap:.",
    )


def bootstraps(definition: str) -> list[str]:
    """Where each stage of a Singularity definition gets its base."""
    return re.findall(r"^\s*bootstrap\s*:\s*([\w-]+)", definition.lower(), re.MULTILINE)


def base_images(dockerfile: str) -> Iterator[str]:
    """The images that a Dockerfile starts from, as far as they can be told without building it."""
    arguments: dict[str, str] = {}
    stages = {"scratch"}
    started = False
    for instruction, *words in _instructions(dockerfile):
        if instruction == "ARG" and not started:
            for name, _, value in (word.partition("=") for word in words):
                arguments[name], _ = read_word(value, arguments, unset=UNKNOWN)
        elif instruction == "FROM" and words:
            started = True
            image, _ = read_word(words[0], arguments, unset=UNKNOWN)
            if re.fullmatch(r"\w[\w.:/@-]*", image) and image.lower() not in stages:  # not --platform
                yield image
            stages.update(word.lower() for word in words[2:][-1:])


def _instructions(dockerfile: str) -> Iterator[list[str]]:
    text = re.sub(r"^[ \t]*#.*\n", "", dockerfile, flags=re.MULTILINE)
    text = re.sub(r"<<-?[\"']?(\w+).*?^\t*\1$", "", text, flags=re.MULTILINE | re.DOTALL)  # here-documents
    for line in re.sub(r"\\[ \t]*\n+", "", text).split("\n"):
        if words := line.split():
            yield [words[0].upper(), *words[1:]]
