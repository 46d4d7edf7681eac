"""A file of variables, as `docker run --env-file` reads it: each line is taken as it is."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from validator.core.declared import Place
from validator.core.errors import UsageError, os_errors_as
from validator.core.text import listing
from validator.deployments.nodes import error_at

_KEPT_BY_DOCKER = {
    "its quotes": r"""^(["']).*\1\s*$""",
    "the comment after it": r"\s#",
    "the spaces around it": r"^\s|\s$",
}


def read_env_file(path: Path) -> Iterator[tuple[str, str, str | None]]:
    """Each name and value, with a note if the value keeps what a shell or Compose would take off."""
    with os_errors_as(UsageError, f"Cannot read the env file {path}"):
        lines = path.read_bytes().split(b"\n")
    for number, data in enumerate(lines, 1):
        place = Place(path, number)
        try:
            line = data.decode("utf-8-sig").removesuffix("\r")
        except UnicodeDecodeError:
            raise error_at(place, "it is not UTF-8, so docker run refuses it", "Save it as UTF-8.") from None
        name, equals, text = line.lstrip().partition("=")
        if not line.strip() or name.startswith("#"):
            continue
        if not name or re.search(r"[\s\0]", name):
            fix = "docker run needs NAME=VALUE in UTF-8, with no `export` and no space before the =."
            raise error_at(place, "it does not start with a variable's name", fix)
        if (value := text if equals else os.environ.get(name)) is not None:
            kept = listing(what for what, pattern in _KEPT_BY_DOCKER.items() if re.search(pattern, value))
            note = f"On {place}, the value of {name} includes {kept}. docker run reads it the same way."
            yield name, value, note if kept else None
