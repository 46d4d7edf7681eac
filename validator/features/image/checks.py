"""Whether the image holds a server that can run here."""

import json
import shlex
import signal
from collections.abc import Iterator

from validator.core.findings import SERVER, Basis, Finding, Status
from validator.features.check import Check, failure, once_answered, passed, problem, warning
from validator.features.facts import Facts
from validator.image.command import SERVER as SERVER_NAME
from validator.image.facts import ImageFacts
from validator.serving.flags import CommandLine

_NOT_FOUND, _NOT_EXECUTABLE, _ILLEGAL = 127, 126, 128 + signal.SIGILL

available = Check(
    "image.available",
    "A container engine is available, and has the image or can pull it.",
    silence_passes=once_answered,
)
build = Check("image.build", "The Dockerfile or definition file builds.")


@Check("image.architecture", "This machine's processor can run the server.", silence_passes=once_answered)
def architecture(facts: Facts, image: ImageFacts) -> Iterator[Finding]:
    info, launch = image.info, facts.launch
    codes = {image.server.exit_code, launch.exit.code if launch and launch.exit else None}
    if _ILLEGAL in codes:
        yield failure(
            SERVER,
            "The server crashes with an illegal instruction",
            cause="It was built for processor features that this machine lacks. Official builds need AVX.",
            fix="Use a host with AVX, and no emulation, or a server built for this processor.",
            evidence=[f"exit code {_ILLEGAL} (SIGILL)"],
        )
    elif info.architecture and info.host_architecture not in (None, info.architecture):
        works = image.server.version or (launch and launch.ready)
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
            evidence=[image.server.output],
        )


@Check("image.server", "The image starts a model server.", ("image.architecture",))
def server(facts: Facts, image: ImageFacts) -> Iterator[Finding]:
    found, launch = image.server, facts.launch
    if found.version:
        yield passed(SERVER, f"TensorFlow ModelServer {found.version}")
        return
    if launch is None or launch.ready or launch.exit is None or launch.server_logged:
        return
    command = image.command
    named = command.program or any(SERVER_NAME in script for script in command.scripts)
    if launch.exit.code in (0, _NOT_EXECUTABLE, _NOT_FOUND) or not named:
        started = " ".join((*image.info.entrypoint, *command.lead))
        yield failure(
            SERVER,
            "The image has no server, or does not start it",
            cause=f"Its command ({started}) ended with code {launch.exit.code}, "
            "and no tensorflow_model_server answered --version.",
            fix="Use a tensorflow/serving image, or one built on it. For a -devel image, "
            "give the whole command after --, starting with tensorflow_model_server.",
            evidence=launch.tail[-3:],
        )


@Check(
    "image.entrypoint",
    "The entrypoint starts the server, and does not ignore a command in the CMD.",
    ("image.architecture", "image.server", "server.memory"),
    silence_passes=once_answered,
)
def entrypoint(facts: Facts, image: ImageFacts, line: CommandLine) -> Iterator[Finding]:
    command, launch = image.command, facts.launch
    ignored = {argument.text for argument in line.arguments if argument.mistake}
    if command.second_command and command.second_command[0] in ignored:
        yield _repeated(command.second_command[0]) if command.repeats_server else _never_run(image)
    elif launch and launch.exit and not (launch.ready or launch.server_logged or command.is_known):
        started = shlex.join((*image.info.entrypoint, *command.lead, *command.flags))
        yield failure(
            SERVER,
            "The entrypoint ends before it starts the server",
            cause=f"Its command ({started}) ended with code {launch.exit.code}, "
            "and we saw no server process.",
            fix="Read its last lines of output below, and pass what it needs: arguments after --, "
            "variables with --env, or files with --mount.",
            evidence=launch.tail[-3:],
        )


def _repeated(program: str) -> Finding:
    return warning(
        SERVER,
        f"The command repeats {program}, which the entrypoint already starts",
        Basis.BINARY,
        cause='The server prints "unknown argument" for that word, and uses the flags after it.',
        fix=f"Remove {program} from the command, and keep its flags.",
    )


def _never_run(image: ImageFacts) -> Finding:
    words = image.command.second_command
    is_cmd = words == image.info.cmd
    return failure(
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
