"""Whether the image holds a server that can run here, and has the model's ops."""

import json
import shlex
import signal
from collections.abc import Iterator

from validator.checks.check import Check, check, passed, problem
from validator.core.findings import SERVER, Basis, Finding, Status
from validator.core.text import listing
from validator.diagnosis.match import diagnose_missing_op
from validator.facts.facts import Facts
from validator.image.command import SERVER as SERVER_NAME
from validator.image.facts import ImageFacts
from validator.savedmodel.packages import is_core_op, package_of

_NOT_FOUND, _NOT_EXECUTABLE, _ILLEGAL = 127, 126, 128 + signal.SIGILL

available = Check("image.available", "A container engine is available, and has the image or can pull it.")
build = Check("image.build", "The Dockerfile or definition file builds.")


@check("image.architecture", "This machine's processor can run the server.")
def architecture(facts: Facts) -> Iterator[Finding]:
    if facts.image is None:
        return
    info, run = facts.image.info, facts.run
    codes = {facts.image.server.exit_code, run.exit.code if run and run.exit else None}
    if _ILLEGAL in codes:
        yield problem(
            Status.FAIL,
            SERVER,
            "The server crashes with an illegal instruction",
            Basis.LIVE,
            cause="It was built for processor features that this machine lacks. Official builds need AVX.",
            fix="Use a host with AVX, and no emulation, or a server built for this processor.",
            evidence=[f"exit code {_ILLEGAL} (SIGILL)"],
        )
    elif info.architecture and info.host_architecture not in (None, info.architecture):
        works = facts.image.server.version or (run and run.ready)
        yield problem(
            Status.WARN if works else Status.FAIL,
            SERVER,
            f"The image is for the {info.architecture} architecture, "
            f"and the host is {info.host_architecture}",
            Basis.BINARY,
            cause="It runs under emulation, so its timings say nothing about production."
            if works
            else "The host cannot run its programs.",
            fix=f"Use an image built for {info.host_architecture}, or an {info.architecture} host.",
            evidence=[facts.image.server.output],
        )


@check("image.server", "The image starts a model server.", ("image.architecture",))
def server(facts: Facts) -> Iterator[Finding]:
    if facts.image is None:
        return
    found, run = facts.image.server, facts.run
    if found.version:
        yield passed(SERVER, f"TensorFlow ModelServer {found.version}", Basis.LIVE)
        return
    if run is None or run.ready or run.exit is None or run.server_logged:
        return
    command = facts.image.command
    named = command.program or any(SERVER_NAME in script for script in command.scripts)
    if run.exit.code in (0, _NOT_EXECUTABLE, _NOT_FOUND) or not named:
        started = " ".join((*facts.image.info.entrypoint, *command.lead))
        yield problem(
            Status.FAIL,
            SERVER,
            "The image has no server, or does not start it",
            Basis.LIVE,
            cause=f"Its command ({started}) ended with code {run.exit.code}, "
            "and no tensorflow_model_server answered --version.",
            fix="Use a tensorflow/serving image, or one built on it. For a -devel image, "
            "give the whole command after --, starting with tensorflow_model_server.",
            evidence=run.tail[-3:],
        )


@check(
    "image.entrypoint",
    "The entrypoint starts the server, and does not ignore a command in the CMD.",
    ("image.architecture", "image.server", "server.memory"),
)
def entrypoint(facts: Facts) -> Iterator[Finding]:
    if facts.image is None or facts.command_line is None:
        return
    command, run = facts.image.command, facts.run
    ignored = {argument.text for argument in facts.command_line.arguments if argument.mistake}
    if command.second_command and command.second_command[0] in ignored:
        yield _never_run(facts.image)
    elif run and run.exit and not (run.ready or run.server_logged or command.is_known):
        started = shlex.join((*facts.image.info.entrypoint, *command.lead, *command.flags))
        yield problem(
            Status.FAIL,
            SERVER,
            "The entrypoint ends before it starts the server",
            Basis.LIVE,
            cause=f"Its command ({started}) ended with code {run.exit.code}, and we saw no server process.",
            fix="Read its last lines of output below, and pass what it needs: arguments after --, "
            "variables with --env, or files with --mount.",
            evidence=run.tail[-3:],
        )


def _never_run(image: ImageFacts) -> Finding:
    words = image.command.second_command
    is_cmd = words == image.info.cmd
    return problem(
        Status.FAIL,
        SERVER,
        f"{'The CMD' if is_cmd else 'The command'} {words[0]} never runs",
        Basis.BINARY,
        cause=f"With an ENTRYPOINT ({shlex.join(image.info.entrypoint)}), the container's command is only "
        "more arguments for it. This one hands them to the server, which ignores the name of a program.",
        fix=f"Make it the ENTRYPOINT: in the Dockerfile, replace the CMD with ENTRYPOINT {json.dumps(words)}."
        if is_cmd
        else f"Make it the entrypoint: --entrypoint {shlex.quote(words[0])}, `entrypoint` in Compose, "
        "or `command` in Kubernetes.",
    )


@check("image.ops", "The server has every op (TensorFlow operation) that the model uses.")
def ops(facts: Facts) -> Iterator[Finding]:
    if facts.canary_results.missing_ops is None:
        return
    for served in facts.models:
        used = dict(served.model.loading.ops)
        for _, owner, signature in facts.signatures():
            if owner is served:
                used.update(signature.needs.ops)
        missing = [op for op in facts.canary_results.missing_ops if op in used]
        if not missing:
            yield passed(served.subject, "The server has the model's ops", Basis.LIVE)
            continue
        newer = f"Use an image as new as the TensorFlow that exported the model ({served.model.exporter})."
        fixes = [newer if is_core_op(op) else diagnose_missing_op(op).fix or "" for op in missing]
        yield problem(
            Status.FAIL,
            served.subject,
            f"The server lacks {'op' if len(missing) == 1 else 'the ops'} {listing(missing, 8)}",
            Basis.LIVE,
            cause="A server has only the ops that it was built with, not those of the packages that the "
            "export script imported. It may load the model, and fail only when a request needs the op.",
            fix=" ".join(dict.fromkeys(fixes)),
            evidence=[f"{used[op]} comes from {_origin(op)}" for op in missing],
        )


def _origin(op: str) -> str:
    return package_of(op) or (
        "TensorFlow itself" if is_core_op(op) else "a custom op library or a newer TensorFlow"
    )


CHECKS = (available, build, architecture, server, entrypoint, ops)
