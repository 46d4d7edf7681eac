"""Writing users' text into definitions so that it stays text."""

import json
import re
import shlex
import unicodedata

from validator.core.errors import UsageError

_PLAIN_PATH = re.compile(r"[\w./+@=,-]+( [\w./+@=,-]+)*")
_UNWRITABLE = frozenset(("Cc", "Cs", "Zl", "Zp"))  # controls, bytes that are not UTF-8, line separators


def one_line(text: str, what: str) -> str:
    """`text`, unless it holds something that no quoting can carry through both formats."""
    for character in text:
        if character != "\t" and unicodedata.category(character) in _UNWRITABLE:
            kind = "a line break" if character in "\r\n" else f"the character {character!a}"
            raise UsageError(
                f"{what} contains {kind}, which cannot be written in a definition file.",
                "Set it when the container is run, or put it in a file.",
            )
    return text


def is_plain_path(path: str) -> bool:
    """Whether COPY and %files take the path literally. Both expand `$` and wildcards, each in its own way."""
    return bool(_PLAIN_PATH.fullmatch(path))


def shell(text: object) -> str:
    """One shell word that Apptainer's parser takes for neither a section nor a {{ build argument }}."""
    word = shlex.quote(one_line(str(text), "A value"))
    return f"'{word}'" if word.startswith("%") else re.sub(r"\{(?=\{)", "{''", word)


def docker(text: object) -> str:
    """One word of an ENV or LABEL instruction."""
    return '"' + re.sub(r'[\\"$]', r"\\\g<0>", one_line(str(text), "A value")) + '"'


def json_text(text: object) -> str:
    """Text for the inside of a string in a Dockerfile's ["exec", "form"]."""
    return json.dumps(str(text), ensure_ascii=False)[1:-1].replace("<<", r"<\u003c")  # no here-documents
