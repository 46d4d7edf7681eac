"""Whether the server starts, and stays up."""

from collections.abc import Iterator

from validator.core.findings import SERVER, Finding
from validator.core.report import describe_memory
from validator.core.text import size
from validator.features.check import Check, Uses, failure, once_answered, passed, skipped, unverified
from validator.features.comparing import describe
from validator.features.facts import Facts
from validator.features.performance.checks import performance_of
from validator.launch.record import LaunchRecord
from validator.serving.flags import CommandLine

_BEFORE_START = (
    "model.layout",
    "model.format",
    "model.tags",
    "image.available",
    "image.build",
    "image.architecture",
    "image.server",
    "image.entrypoint",
    "env.model",
    "server.memory",
    "server.model",
)


@Check("server.memory", "The server fits in its memory limit.", ("load.memory",))
def memory(facts: Facts, launch: LaunchRecord) -> Iterator[Finding]:
    limit = facts.limits.memory
    if launch.exit and launch.exit.out_of_memory:
        yield failure(
            SERVER,
            "The server ran out of memory, and was killed",
            cause=f"It needs more than {size(limit) if limit else 'the available memory'} to "
            f"{'answer' if launch.ready else 'load the model'}.",
            fix="Raise the memory limit. To see how much it needs, run again without --memory.",
            evidence=[launch.exit, launch.fatal_call and describe(launch.fatal_call)],
        )
    elif launch.ready and limit and (used := describe_memory(performance_of(launch))):
        yield passed(SERVER, f"Within its limit of {size(limit)}: {used}")


@Check(
    "server.ready",
    "The server loads the model, and answers.",
    _BEFORE_START,
    essential=True,
    uses=Uses.REQUESTS,
)
def ready(facts: Facts, launch: LaunchRecord) -> Iterator[Finding]:
    owner = next((fault.diagnosis.check for fault in facts.faults if fault.at_start), None)
    if facts.deployment.url:
        yield passed(SERVER, "The model is loaded")
    elif launch.ready:
        yield passed(SERVER, f"Ready after {launch.load_seconds or 0:.1f} s")
    elif facts.settings.break_the_server:
        yield skipped(SERVER, "The server did not start", "flags.effect")
    elif owner and owner != "server.ready":
        yield skipped(SERVER, "The server did not start", owner)
    elif not owner and any(facts.comes_from_lack_of_gpu(entry.diagnosis) for entry in launch.log):
        yield skipped(SERVER, "The model needs a GPU to load", "platform.device")
    elif not owner and launch.exit:
        yield failure(
            SERVER,
            "The server exited before it was ready",
            cause=f"It ended with {launch.exit}, and logged no error that validate-serving recognizes.",
            fix="Read the end of its log below. If the log is empty, set TF_CPP_MIN_LOG_LEVEL=0.",
            evidence=_end_of_log(launch),
        )


def _end_of_log(launch: LaunchRecord) -> list[str]:
    unknown = [entry.line for entry in launch.log if entry.diagnosis is None]
    return unknown[-3:] or list(launch.tail[-3:])


@Check("server.ports", "Each protocol that the deployment turns on can be reached.")
def ports(facts: Facts, launch: LaunchRecord, line: CommandLine) -> Iterator[Finding]:
    if not launch.ready:
        return
    if launch.ports.grpc:
        yield passed("gRPC", "gRPC answers")
    elif line.number("port"):
        yield unverified(
            "gRPC",
            "gRPC was not checked",
            None,
            cause="The gRPC port requires TLS or ALTS, and validate-serving has no credentials for it.",
            fix="Also validate once without --ssl_config_file or --use_alts_credentials, "
            "or pass --allow-unverified server.ports.",
        )
    else:
        yield skipped("gRPC", "The deployment has no gRPC port")
    if launch.has_rest:
        yield passed("REST", "REST answers")
    elif not launch.ports.rest:
        yield skipped("REST", "The deployment has no REST port")
    elif facts.settings.break_the_server:
        yield skipped("REST", "REST does not answer", "flags.effect")
    elif launch.exit is None:
        yield failure(
            "REST",
            f"REST does not answer on port {launch.ports.rest}",
            cause="If the server cannot open its REST port, for example because another program uses it, "
            "it keeps running with gRPC only.",
            fix="Choose a free --rest_api_port.",
            evidence=[entry.line for entry in launch.entries("rest-bind-failed")],
        )


@Check(
    "server.alive",
    "The server survives every request.",
    ("server.ready", "server.memory", "load.alive", "image.architecture", "parity.protocols"),
)
def alive(facts: Facts, launch: LaunchRecord) -> Iterator[Finding]:
    if not launch.ready:
        return
    if launch.exit is None:
        yield passed(SERVER, "The server survived every request")
        return
    subject, call = launch.fatal_subject, launch.fatal_call
    owner = next(
        (fault.diagnosis.check for fault in facts.faults if fault.subject == subject), "server.alive"
    )
    if owner != "server.alive":
        yield skipped(subject, f"The server died during {describe(call) if call else 'a request'}", owner)
        return
    yield failure(
        subject,
        "The server died during a request" if call else "The server died after it had started",
        cause=f"It ended with {launch.exit}."
        + (" Any client can take it down with such a request." if call else ""),
        fix="Try an image of a newer TF Serving release. If the model should refuse such a request, "
        "add a check of its inputs in the export script.",
        evidence=[call and describe(call), *_end_of_log(launch)],
    )


finished = Check(
    "server.finished",
    "The validation finished within --timeout.",
    uses=Uses.REQUESTS,
    silence_passes=once_answered,
)
