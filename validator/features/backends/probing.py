"""Asking the frameworks of an export or client environment about their backends."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from validator.core.deadline import Deadline
from validator.core.errors import BrokenError, DeadlineError
from validator.core.text import shorten
from validator.features.backends.facts import BackendChoice, DefaultDevice, Environment, Framework
from validator.runtimes.interface import Completed, Launch, Runtime

_WORKER = Path(__file__).parents[2] / "workers" / "backends.py"
_MARK = "validate-serving-fact "
_CHOOSERS = {"jax": ("JAX_PLATFORM_NAME", "JAX_PLATFORMS"), "torch_xla": ("PJRT_DEVICE",)}
_TAIL = 6


@dataclass(frozen=True)
class FrameworkProbe:
    """Runs the worker on a runtime. `launch` carries the environment, mounts and limits."""

    runtime: Runtime
    launch: Launch
    deadline: Deadline

    def find_python(self, pythons: Sequence[str]) -> Environment:
        """The first of these interpreters that has a framework, or else the first that runs."""
        attempts: list[str] = []
        bare = None
        for python in pythons:
            try:
                done = self._run(python, "survey", {})
            except BrokenError as error:
                attempts.append(f"{python}: {error.message}")
                continue
            if "installed" not in (facts := _facts(done.stdout)):
                attempts.append(
                    f"{python}: exit status {done.exit.code}. {' '.join(_tail(done)[-1:])}".strip()
                )
                continue
            installed, gpus = tuple(facts["installed"]), self.launch.resources.gpus
            found = Environment(
                facts["executable"] or python, facts["python"], installed, facts["settings"], gpus
            )
            if installed:
                return found
            bare = bare or found
        return bare or Environment(attempts=tuple(attempts))

    def ask(self, environment: Environment, module: str, env: Mapping[str, str] | None = None) -> Framework:
        """Question one framework in a process of its own, with `env` laid over the environment."""
        settings = {**environment.settings, **(env or {})}
        choices = (
            BackendChoice(name, settings[name]) for name in _CHOOSERS.get(module, ()) if settings.get(name)
        )
        choice = next(choices, None)
        try:
            done = self._run(str(environment.python), module, env or {})
        except DeadlineError as error:
            return Framework(module, choice, error=error.message)
        facts = _facts(done.stdout)
        devices = {key: DefaultDevice(**facts[key]) for key in facts if key.startswith("default_device")}
        return Framework(
            module,
            choice,
            imported=facts.get("imported", False),
            version=facts.get("version"),
            registered=tuple(facts.get("registered", ())),
            absent=facts["absent"],
            ran_on=facts.get("ran_on"),
            values=tuple(facts.get("values", ())),
            default_device=devices.get("default_device"),
            default_device_in_block=devices.get("default_device_in_block"),
            error=_gist(facts["error"]) if "error" in facts else None,
            exit=done.exit,
            tail=_tail(done),
        )

    def _run(self, python: str, question: str, env: Mapping[str, str]) -> Completed:
        arguments = ("-c", _WORKER.read_text(encoding="utf-8"), question)
        launch = replace(self.launch, entrypoint=(python,), args=arguments, env={**self.launch.env, **env})
        return self.runtime.run_once(launch, self.deadline)


def _facts(output: str) -> dict[str, Any]:
    facts: dict[str, Any] = {"absent": {}}
    for line in output.splitlines():
        if line.startswith(_MARK):
            try:
                told = json.loads(line.removeprefix(_MARK))
            except ValueError:  # cut short by the process's death
                continue
            facts["absent"] |= told.pop("absent", {})
            facts |= told
    return facts


def _gist(error: str) -> str:
    """PyTorch/XLA puts a native stack trace between the start of a message and its point."""
    start, _, rest = error.partition("*** Begin stack trace ***")
    return shorten(start + rest.rpartition("*** End stack trace ***")[2], 500)


def _tail(done: Completed) -> tuple[str, ...]:
    """The last lines of output, without the indented frames of stack traces."""
    lines = (done.stderr or done.stdout).splitlines()
    said = [line for line in lines if line and not line.startswith((" ", "\t", "*** ", _MARK, "Traceback"))]
    return tuple(shorten(line) for line in said[-_TAIL:])
