"""How an Apptainer image starts. It says so only in shell scripts, which are read here and never run."""

import re
from collections.abc import Mapping

from validator.runtimes.interface import ImageFiles

RUNSCRIPT = "/.singularity.d/runscript"
_ENV_FOLDER = "/.singularity.d/env"
_ENGINE_SCRIPTS = ("01-base.sh", "94-appsbase.sh", "95-apps.sh", "99-base.sh", "99-runtimevars.sh")
_DEFAULT_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_LARGEST_SCRIPT = 1 << 20

_STATEMENT = re.compile(r"[ \t]*(export[ \t]+)?(?=\w+=)", re.ASCII)
_NAME = re.compile(r"[ \t]*(\w+)=", re.ASCII)
_VARIABLE = re.compile(r"\$(?:(\w+)|\{(\w+)(\}|:?-))", re.ASCII)


class _Unreadable(Exception):
    """Only running the script would give this value."""


def read_command(files: ImageFiles) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Entrypoint and command: those of the Docker image that it was made from, or else its runscript."""
    script = _text(files, RUNSCRIPT)
    if re.match(r"#!/bin/sh\s+OCI_ENTRYPOINT=", script):
        values = assignments(script.partition("\nCMDLINE_ARGS=")[0], {})
        try:
            return _words(values["OCI_ENTRYPOINT"]), _words(values["OCI_CMD"])
        except (KeyError, _Unreadable):
            pass
    return (RUNSCRIPT,) if script else (), ()


def read_environment(files: ImageFiles) -> dict[str, str]:
    env = {"PATH": _DEFAULT_PATH}
    for name in files.names(_ENV_FOLDER):
        if name.endswith(".sh") and name not in _ENGINE_SCRIPTS:
            env = assignments(_text(files, f"{_ENV_FOLDER}/{name}"), env)
    return env


def assignments(script: str, before: Mapping[str, str]) -> dict[str, str]:
    """The variables after a script's plain assignments. One whose value needs a command is left out."""
    values, position = dict(before), 0
    script = script.replace("\r\n", "\n").removeprefix("\ufeff")
    while position < len(script):
        if statement := _STATEMENT.match(script, position):
            position = statement.end()
            while name := _NAME.match(script, position):
                try:
                    values[name[1]], position = _word(script, name.end(), values, " \t\n;&|")
                except (_Unreadable, RecursionError):
                    values.pop(name[1], None)
                    break
            if script.startswith(";", position):
                position += 1
                continue
        position = script.find("\n", position) + 1 or len(script)
    return values


def _words(text: str) -> tuple[str, ...]:
    words, position = [], 0
    while position < len(text):
        word, position = _word(text, position, {}, " ")
        words.append(word)
        position += 1
    return tuple(words)


def _word(text: str, at: int, values: Mapping[str, str], ends: str) -> tuple[str, int]:
    """The value of the shell word that begins `at`, and where it ends. An end of `"` means inside quotes."""
    quoted, parts = ends == '"', []
    while at < len(text) and text[at] not in ends:
        char, following = text[at], text[at + 1 : at + 2]
        if char == "\\" and (not quoted or following in '$`"\\\n'):
            part, at = following.strip("\n"), at + 2
        elif char == "'" and not quoted:
            end = _closing(text, text.find("'", at + 1))
            part, at = text[at + 1 : end], end + 1
        elif char == '"':
            part, end = _word(text, at + 1, values, '"')
            at = _closing(text, end) + 1
        elif variable := _VARIABLE.match(text, at):
            part, at = values.get(variable[1] or variable[2], ""), variable.end()
            if variable[3] in ("-", ":-"):
                default, end = _word(text, at, values, "}")
                part, at = part or default, _closing(text, end) + 1
        elif char == "`" or char + following in ("$(", "${"):
            raise _Unreadable
        else:
            part, at = char, at + 1
        parts.append(part)
    if sum(map(len, parts)) > _LARGEST_SCRIPT:  # A=$A$A doubles with every line
        raise _Unreadable
    return "".join(parts), at


def _closing(text: str, position: int) -> int:
    if not 0 <= position < len(text):
        raise _Unreadable
    return position


def _text(files: ImageFiles, path: str) -> str:
    found = files.stat(path)
    if found is None or found.is_dir or found.size > _LARGEST_SCRIPT:
        return ""
    return b"".join(files.read(path)).decode(errors="replace")
