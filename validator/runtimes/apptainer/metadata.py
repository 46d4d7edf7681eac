"""How an Apptainer image starts. It says so only in shell scripts, which are read here and never run."""

import re
from collections.abc import Mapping

from validator.core.shell import DEFAULT_PATH, UNKNOWN, read_word
from validator.runtimes.interface import ImageFiles

RUNSCRIPT = "/.singularity.d/runscript"
_ENV_FOLDER = "/.singularity.d/env"
_ENGINE_SCRIPTS = ("01-base.sh", "94-appsbase.sh", "95-apps.sh", "99-base.sh", "99-runtimevars.sh")
_LARGEST_SCRIPT = 1 << 20

_STATEMENT = re.compile(r"[ \t]*(export[ \t]+)?(?=\w+=)", re.ASCII)
_NAME = re.compile(r"[ \t]*(\w+)=", re.ASCII)


def read_command(files: ImageFiles) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Entrypoint and command: those of the Docker image that it was made from, or else its runscript."""
    script = read_text(files, RUNSCRIPT)
    if re.match(r"#!/bin/sh\s+OCI_ENTRYPOINT=", script):
        values = assignments(script.partition("\nCMDLINE_ARGS=")[0], {})
        entrypoint, cmd = (_words(values.get(name, UNKNOWN)) for name in ("OCI_ENTRYPOINT", "OCI_CMD"))
        if UNKNOWN not in "".join(entrypoint + cmd):
            return entrypoint, cmd
    return (RUNSCRIPT,) if script else (), ()


def read_environment(files: ImageFiles) -> dict[str, str]:
    env = {"PATH": DEFAULT_PATH}
    for name in files.names(_ENV_FOLDER):
        if name.endswith(".sh") and name not in _ENGINE_SCRIPTS:
            env = assignments(read_text(files, f"{_ENV_FOLDER}/{name}"), env)
    return env


def assignments(script: str, before: Mapping[str, str]) -> dict[str, str]:
    """The variables after a script's plain assignments. One whose value needs a command is left out."""
    values, position = dict(before), 0
    script = script.replace("\r\n", "\n").removeprefix("\ufeff")
    while position < len(script):
        if statement := _STATEMENT.match(script, position):
            position = statement.end()
            while name := _NAME.match(script, position):
                value, end = read_word(script, values, name.end(), ends=" \t\n;&|")
                if UNKNOWN in value:
                    values.pop(name[1], None)
                    break
                values[name[1]], position = value, end
            if script.startswith(";", position):
                position += 1
                continue
        position = script.find("\n", position) + 1 or len(script)
    return values


def _words(text: str) -> tuple[str, ...]:
    words, position = [], 0
    while position < len(text):
        word, position = read_word(text, {}, position, ends=" ")
        words.append(word)
        position += 1
    return tuple(words)


def read_text(files: ImageFiles, path: str) -> str:
    found = files.stat(path)
    if found is None or found.is_dir or found.size > _LARGEST_SCRIPT:
        return ""
    return b"".join(files.read(path)).decode(errors="replace")
