"""Keeping text from models, logs and users as text, wherever a report is printed."""

import re

# Control characters, line separators, direction overrides, lone surrogates, and what XML forbids.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
_LINE_BREAK = re.compile(r"[\t\r\n]+")
# GitHub, Azure and TeamCity obey these anywhere in a line of a job's output.
_CI_COMMAND = re.compile(r"(##\w{0,10})\[")


def plain(text: str) -> str:
    """One line that no terminal, CI runner or XML parser takes for anything but text."""
    line = _CI_COMMAND.sub(r"\1 [", _visible(_LINE_BREAK.sub(" ", text)))
    return ": " + line.lstrip()[1:] if line.lstrip().startswith("::") else line


def command(text: str) -> str:
    """As `plain`, for a shell command, which must still mean the same: it has such text in single quotes."""
    return plain(_CI_COMMAND.sub(r"\1''[", text))


def _visible(text: str) -> str:
    return _UNPRINTABLE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)
