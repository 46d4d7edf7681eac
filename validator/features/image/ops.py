"""Whether the server has the model's ops, as a canary with a signature for each op shows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from validator.canaries.calling import ask_canary
from validator.canaries.models import write_ops_canary
from validator.canaries.serving import start_alone
from validator.core.findings import Finding
from validator.core.text import listing
from validator.diagnosis.match import diagnose_missing_op
from validator.features.check import Check, failure, passed
from validator.features.facts import Facts
from validator.features.step import Step, When
from validator.image.facts import ImageFacts
from validator.launch.server import Server
from validator.launch.workspace import Workspace
from validator.savedmodel.packages import is_core_op, package_of
from validator.serving.releases import release_of
from validator.serving.reply import NO_CONNECTION

_CANARY = "validate-serving-ops"


@dataclass(frozen=True)
class MissingOps:
    ops: tuple[str, ...]


@Step(When.AFTERWARDS, in_retry=False)
def ask(facts: Facts, image: ImageFacts, workspace: Workspace) -> MissingOps | None:
    """A server that did not load is started again only if a missing op is why."""
    loaded = facts.launch is None or facts.launch.ready
    lacks_an_op = any(fault.diagnosis.check == "image.ops" for fault in facts.faults)
    if not (loaded or lacks_an_op) or not (doubted := _in_doubt(facts)):
        return None
    write_ops_canary(workspace.support / _CANARY, image.command_line.tags, doubted)
    with start_alone(workspace, image, facts.deployment, _CANARY) as started:
        return _ask(started.server, started.first_model, doubted) if started.ready else None


def _in_doubt(facts: Facts) -> list[str]:
    """The model's ops that are not TensorFlow's own, or all of them if one was missing."""
    needs = [need for _, need in facts.needs()]
    ops = {op for need in needs for op in need.ops} - {site.op for need in needs for site in need.python_ops}
    # Python and XLA ops have checks of their own, and a Const with no value stops a model from loading.
    ops = {op for op in ops if not op.startswith("Xla") and op != "Const"}
    missed = any(fault.diagnosis.rule == "op-not-registered" for fault in facts.faults)
    return sorted(op for op in ops if missed or not is_core_op(op))


def _ask(server: Server, model: str, ops: Sequence[str]) -> MissingOps | None:
    """None if the server died before it had answered for every op."""
    missing = []
    for number, op in enumerate(ops):
        reply = ask_canary(server, model, f"op_{number}")
        if reply.status == NO_CONNECTION:
            return None
        if reply.fault and reply.fault.rule == "op-not-registered" and reply.fault.details.get("op") == op:
            missing.append(op)
    return MissingOps(tuple(missing))


@Check("image.ops", "The server has every op (TensorFlow operation) that the model uses.")
def ops(facts: Facts, found: MissingOps) -> Iterator[Finding]:
    for served in facts.models:
        used = dict(served.model.loading.ops)
        for _, owner, signature in facts.signatures():
            if owner is served:
                used.update(signature.needs.ops)
        missing = [op for op in found.ops if op in used]
        if not missing:
            yield passed(served.subject, "The server has the model's ops")
            continue
        exporter = served.model.exporter
        for_core_op = "This build lacks one of TensorFlow's own ops, so use another."
        if facts.image and facts.image.server.is_older_than(release_of(exporter)):
            for_core_op = f"Use an image as new as the TensorFlow that exported the model ({exporter})."
        fixes = [for_core_op if is_core_op(op) else diagnose_missing_op(op).fix or "" for op in missing]
        yield failure(
            served.subject,
            f"The server lacks {'op' if len(missing) == 1 else 'the ops'} {listing(missing, 8)}",
            cause="A server has only the ops that it was built with, not those of the packages that the "
            "export script imported. It may load the model, and fail only when a request needs the op.",
            fix=" ".join(dict.fromkeys(fixes)),
            evidence=[f"{used[op]} comes from {_origin(op)}" for op in missing],
        )


def _origin(op: str) -> str:
    return package_of(op) or (
        "TensorFlow itself" if is_core_op(op) else "a custom op library or a newer TensorFlow"
    )
