"""What little we must understand of a definition in order to build it."""

import glob
import re
from collections.abc import Iterator, Mapping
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


def base_images(dockerfile: str, given: Mapping[str, str], target: str | None = None) -> Iterator[str]:
    """The images that a Dockerfile starts from, as far as they can be told without building it.

    `given` are the build's arguments.
    """
    arguments: dict[str, str] = {}
    stages = {"scratch"}
    started = False
    for instruction, *words in _instructions(dockerfile):
        if instruction == "ARG" and not started:
            for name, _, default in (word.partition("=") for word in words):
                arguments[name] = given.get(name, read_word(default, arguments, unset=UNKNOWN)[0])
        elif instruction == "FROM" and words:
            started = True
            image, _ = read_word(words[0], arguments, unset=UNKNOWN)
            if re.fullmatch(r"\w[\w.:/@-]*", image) and image.lower() not in stages:  # not --platform
                yield image
            stages.update(word.lower() for word in words[2:][-1:])
            if target and target.lower() in stages:
                return


def context_of(dockerfile: str, own_folder: Path) -> Path:
    """Its own folder, unless only the working directory has what it copies."""
    copies = [words for name, *words in _instructions(dockerfile) if name in ("COPY", "ADD")]
    words = [word for copy in copies if "--from=" not in " ".join(copy) for word in copy[:-1]]
    sources = [word.strip('[",/') for word in words if not re.search(r"^--|[$:<]", word)]

    def has_all(folder: Path) -> bool:
        return all(glob.glob(source, root_dir=folder) for source in sources if source)  # noqa: PTH207

    return Path.cwd() if not has_all(own_folder) and has_all(Path.cwd()) else own_folder


def _instructions(dockerfile: str) -> Iterator[list[str]]:
    text = re.sub(r"^[ \t]*#.*\n", "", dockerfile, flags=re.MULTILINE)
    text = re.sub(r"<<-?[\"']?(\w+).*?^\t*\1$", "", text, flags=re.MULTILINE | re.DOTALL)  # here-documents
    for line in re.sub(r"\\[ \t]*\n+", "", text).split("\n"):
        if words := line.split():
            yield [words[0].upper(), *words[1:]]
