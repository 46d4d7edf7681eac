"""Compose's own reading of Compose files. What it prints holds secrets, and is never written or shown."""

import json
import os
import re
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from validator.core.errors import UnavailableError, UsageError
from validator.core.text import listing, shorten
from validator.deployments.yaml_files import YamlFile

_SECONDS = 120  # an `include` may be fetched
_UNSET = re.compile(r'The \\?"(\w+)\\?" variable is not set')
# After these words, Compose quotes text that may hold a password.
_QUOTE = re.compile(r"(quoted value|in variable name|with another \$|Invalid template).*", re.DOTALL)


@dataclass(frozen=True)
class Config:
    project: dict[str, Any]
    unset: list[str]  # the variables that Compose took as empty


class Compose:
    def __init__(self, files: Sequence[YamlFile]) -> None:
        """Raises UnavailableError if Compose is not installed."""
        self._program = compose_program()
        self._files = files

    def config(self, *options: str, env: Mapping[str, str] | None = None) -> Config:
        """Raises UsageError with Compose's reason."""
        files = [f"--file={'-' if file.is_piped else file.path}" for file in self._files]
        piped = "\n---\n".join(file.text for file in self._files if file.is_piped)
        return self._run([*files, *options], piped, env or {})

    def variable(self, name: str) -> str | None:
        """From the environment, or else from the project's `.env`."""
        return self._environment([name], self._files[0].folder).get(name)

    def interpolated(self, text: str, folder: Path) -> str:
        """With the variables of the environment and of that folder's `.env`. Raises UsageError."""
        return self._environment([f"text={text}"], folder)["text"]

    def _environment(self, entries: Sequence[str], folder: Path) -> dict[str, str]:
        project = json.dumps({"services": {"one": {"image": "none", "environment": entries}}})
        config = self._run([f"--project-directory={folder}", "--file=-"], project, {})
        return dict(config.project["services"]["one"]["environment"])

    def _run(self, options: Sequence[str], text: str, env: Mapping[str, str]) -> Config:
        names = listing(str(file.path) for file in self._files)
        try:
            done = _call([*self._program, *options, "config", "--format=json"], text, env)
        except subprocess.TimeoutExpired:
            raise UnavailableError(f"Compose did not read {names} within {_SECONDS} s.") from None
        unset = sorted(set(_UNSET.findall(done.stderr)))
        if done.returncode:
            lines = [line for line in done.stderr.splitlines() if not re.match(r"time=|WARN", line)]
            reason = shorten(_QUOTE.sub(r"\1", "\n".join(lines)), 500)
            fix = f"Set {listing(map(shown, unset))}, which Compose took as empty." if unset else None
            raise UsageError(f"Compose refuses {names}", fix, cause=reason)
        return Config(json.loads(done.stdout.replace("$$", "$")), unset)


def shown(variable: str) -> str:
    """A name in lower case is likely the rest of a password that has a $ in it."""
    return variable if variable.isupper() else "the variable after a $"


def compose_program() -> tuple[str, ...]:
    for program in (("docker", "compose"), ("docker-compose",)):
        with suppress(OSError, subprocess.TimeoutExpired):
            if "--format" in _call([*program, "config", "--help"], "", {}).stdout:  # version 1 has none
                return program
    raise UnavailableError(
        "Docker Compose is needed to read a Compose file, and is not installed.",
        "Install version 2 or later, as https://docs.docker.com/compose/install/ describes.",
    )


def _call(command: Sequence[str], text: str, env: Mapping[str, str]) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        command,
        input=text,
        env={**os.environ, **env},
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        timeout=_SECONDS,
    )
