"""What the server prints for `--help` and `--version`."""

import re

_FLAG = re.compile(r"^[ \t]*--(\w+)=[^\t\n]*\t(bool|int32|int64|float|string)\b", re.MULTILINE)
_VERSION = re.compile(r"^TensorFlow (ModelServer|Library): *(\S+)", re.MULTILINE)


def parse_flags(usage: str) -> dict[str, str]:
    """Flag name -> type. Empty unless this is a model server's usage text."""
    flags = dict(_FLAG.findall(usage))
    return flags if "model_base_path" in flags else {}


def parse_versions(text: str) -> tuple[str | None, str | None]:
    """The server's version, and that of the TensorFlow inside it."""
    found = dict(_VERSION.findall(text))
    return found.get("ModelServer"), found.get("Library")
