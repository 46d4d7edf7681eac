"""One function for each command. Each imports what it needs, so that the others start quickly."""

import json
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from validator.cli import console
from validator.cli.output import deliver, write_out
from validator.cli.parser import MAIN, PROGRAM
from validator.cli.progress import progress_on
from validator.core.deployment import Deployment
from validator.core.errors import UsageError
from validator.core.options import Options
from validator.core.progress import Progress
from validator.core.report import Comparison, Report
from validator.settings.config import with_config
from validator.settings.paths import safe_outputs
from validator.settings.setting import Values
from validator.settings.table import filled, require_no_launch

if TYPE_CHECKING:
    from validator.definitions.spec import Spec

_SERVERS = ("image", "definition", "server-binary", "deployment")


def _report(command: Callable[[Deployment, Options, Progress], Report | Comparison], given: Values) -> int:
    deployment, options = filled(Deployment, given), filled(Options, given)
    console.keep_secret(deployment.env, deployment.flags)
    with progress_on(sys.stderr) as progress:
        result = command(deployment, options, progress)
    return deliver(result, given)


def _validate(given: Values) -> int:
    require_no_launch(given)
    from validator.commands.validate import run

    return _report(partial(run, models=given.get("model", ()), images=given.get("image", ())), given)


def _list_checks() -> int:
    from validator.run.catalogue import CHECKS

    width = max(len(check.id) for check in CHECKS)
    with console.writing_to(sys.stdout):
        print("\n".join(f"{check.id:<{width}}  {check.purpose}" for check in CHECKS))
    return 0


def _inspect(given: Values) -> int:
    has_server = any(name in given for name in _SERVERS) or given.get("runtime") == "embedded"
    if ("model" in given) == has_server:
        raise UsageError(
            "inspect takes either --model or --image.",
            f"To check one against the other, run {PROGRAM} with both.",
        )
    _one_of_each(given)
    from validator.commands.inspect import inspect

    return _report(inspect, given)


def _explain(given: Values) -> int:
    from validator.commands.explain import explain

    if (name := given["log"]) == "-":
        if sys.stdin.isatty():
            console.say("Paste the log or the error, then press Ctrl-D.")
        return deliver(explain(sys.stdin.buffer, "standard input"), given)
    try:
        with Path(name).open("rb") as stream:
            report = explain(stream, name)
    except OSError as error:
        raise UsageError(f"Cannot read {name}: {error.strerror}.") from error
    return deliver(report, given)


def _render(given: Values) -> int:
    from validator.definitions.render import render

    kind = given.get("format", "docker")
    text = render(_spec(given), kind, given.get("template"))
    outputs = {"-": text}
    if "json" in given:
        document = {"schema": 1, "format": kind, "definition": text}
        outputs[given["json"]] = json.dumps(document, indent=2) + "\n"
    for target, content in outputs.items():
        if complaint := write_out(content, target):
            raise UsageError(complaint)
    return 0


def _build(given: Values) -> int:
    if ("tag" in given) == ("output" in given):
        raise UsageError(
            "build needs one of --tag and --output.", "--tag makes a Docker image, --output a .sif file."
        )
    option, wrong_format = ("--tag", "singularity") if "tag" in given else ("--output", "docker")
    if given.get("format") == wrong_format:
        raise UsageError(f"--format {wrong_format} does not go with {option}.")
    from validator.commands.build import Destination, build

    return _report(partial(build, _spec(given), filled(Destination, given)), given)


def _backends(given: Values) -> int:
    _one_of_each(given)
    from validator.commands.backends import backends

    return _report(partial(backends, python=given.get("python")), given)


def _one_of_each(given: Values) -> None:
    for name in ("model", "image"):
        if len(given.get(name, ())) > 1:
            raise UsageError(f"This command takes one --{name}.")


def _spec(given: Values) -> "Spec":
    from validator.definitions.spec import Spec

    _one_of_each(given)
    if "image" not in given:
        raise UsageError("The base image is missing.", "Give --image, such as tensorflow/serving:2.19.1.")
    return filled(Spec, given, base=given["image"][0])


_RUNNERS: dict[str, Callable[[Values], int]] = {
    MAIN: _validate,
    "inspect": _inspect,
    "explain": _explain,
    "render": _render,
    "build": _build,
    "backends": _backends,
}


def run_command(name: str, given: Values) -> int:
    if name == MAIN and given.get("list-checks"):
        return _list_checks()
    if name == MAIN:
        given = with_config(given)
    with safe_outputs(given):
        return _RUNNERS[name](given)
