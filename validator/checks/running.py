"""For a server that is already running: whether it has the right model, and what cannot be seen of it."""

from collections.abc import Iterator

from validator.checks.check import Check, check, passed, problem, skipped
from validator.core.findings import Basis, Finding, Status
from validator.core.options import covering
from validator.facts.facts import Facts

_NEEDS_A_LAUNCH = """image platform xla flags env wiring log model.exporter model.permissions model.links
    server.memory server.ports server.alive server.batching parity.protocols parity.images probe.rest
    performance.timeout performance.recompile performance.warmup""".split()  # noqa: SIM905
_NEEDS_MANY_REQUESTS = ("probe.rows", "probe.varies")
_NEEDS_NO_FILES = ("model.signatures", "model.baseline")

reachable = Check(
    "server.reachable", "The server of --url can be reached, accepts the credentials, and has the model."
)


def why_not_checked(check_id: str, facts: Facts) -> str | None:
    """The reason, if this check needs what `--url` does not show."""
    if facts.deployment.url is None or check_id in _NEEDS_NO_FILES:
        return None
    if covering(_NEEDS_A_LAUNCH, check_id):
        return "Not checked: it cannot be seen from outside a running server"
    if check_id in _NEEDS_MANY_REQUESTS:
        return "Not checked: it takes many requests, and the server of --url is sent only a few"
    if facts.deployment.model is None and covering(("model", "server.model", "parity.reference"), check_id):
        return "Not checked: it needs --model"
    return None


@check("server.model", "The server of --url has the signatures and the version of --model.")
def model(facts: Facts) -> Iterator[Finding]:
    if (running := facts.running) is None or running.given is None:
        return
    subject = facts.models[0].subject
    if running.signatures is None:
        yield skipped(subject, "Not compared: the server does not give its metadata")
    elif differences := list(running.differences()):
        yield problem(
            Status.FAIL,
            subject,
            "The server's model differs from --model",
            Basis.LIVE,
            cause="Their signatures differ.",
            fix="Deploy the model of --model, or pass the deployed model with --model.",
            evidence=differences[:5],
        )
    elif running.awaited_version is not None:
        yield problem(
            Status.WARN,
            subject,
            f"The server answers with version {subject.version}, and --model has {running.awaited_version}",
            Basis.LIVE,
            cause="That version has not reached the server, is still loading, or failed to load.",
            fix=f"To require it, end the URL with /versions/{running.awaited_version}.",
        )
    else:
        yield passed(subject, "The server has the signatures of --model", Basis.LIVE)


CHECKS = (reachable, model)
