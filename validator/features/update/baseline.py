"""Whether the model's signatures suit the clients of the version in production."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from validator.calls.served import ServedModel
from validator.core.errors import UnavailableError, UsageError
from validator.core.findings import SERVER, Basis, Finding, Subject
from validator.core.tensors import fits_shape
from validator.core.text import listing
from validator.features.check import Check, Uses, failure, passed, unverified
from validator.features.facts import Facts
from validator.features.model.steps import users_command_line
from validator.features.step import Step, When
from validator.savedmodel.layout import find_layout, version_number
from validator.savedmodel.model import Method, ModelError, SavedModel, Signature, TensorSpec
from validator.savedmodel.reader import read_model


@dataclass(frozen=True)
class Baseline:
    model: SavedModel
    version: int | None = None  # if its folder has a number


@Step(When.ON_FILES, after_failure=True, check="model.format")
def read(facts: Facts) -> Baseline | None:
    if facts.options.baseline is None:
        return None
    try:
        versions = find_layout(facts.options.baseline).versions
        folder = versions[max(versions)]
        model = read_model(folder, users_command_line(facts.deployment).tags)
        return Baseline(model, version_number(folder.name))
    except (ModelError, UnavailableError) as error:
        raise UsageError(f"Cannot read --baseline: {error.message}", error.fix) from error


@Check(
    "model.baseline",
    "Clients of the version in production (--baseline) keep working.",
    uses=Uses.REQUESTS,
    basis=Basis.MODEL,
)
def signatures(facts: Facts, baseline: Baseline) -> Iterator[Finding]:
    if not facts.models:
        return
    served = successor(facts.options.baseline_name, facts.models)
    if served is None:
        yield unverified(
            SERVER,
            "No served model succeeds the --baseline model",
            None,
            cause=f"The server has several models, and none is named {facts.options.baseline_name}.",
            fix="Name the baseline's folder like the model that replaces it.",
        )
        return
    for name, old in baseline.model.signatures.items():
        if facts.options.signatures and name not in facts.options.signatures:
            continue
        subject, new = Subject(served.name, served.version, name), served.model.signatures.get(name)
        breaks = list(_breaks(old, new)) if new else [f"signature {name} is gone"]
        if breaks:
            yield failure(
                subject,
                "Clients of the --baseline model would break",
                cause=f"Compared with {baseline.model.path}, {listing(breaks, 3)}.",
                fix="Keep the old signature beside the new one, or update the clients first.",
                evidence=breaks[3:10],
            )
        else:
            yield passed(subject, "Its inputs and outputs are compatible with --baseline")


def successor(name: str, models: Sequence[ServedModel]) -> ServedModel | None:
    """The newest version of the only served model, or else of the one with the baseline's name."""
    is_alone = len({served.name for served in models}) == 1
    versions = (served for served in models if is_alone or served.name == name)
    return max(versions, key=lambda served: served.version, default=None)


def _breaks(old: Signature, new: Signature) -> Iterator[str]:
    if old.method is not new.method and old.method is not Method.PREDICT:
        yield f"its method changed from {old.method} to {new.method}"
    for name in new.inputs:
        if name not in old.inputs:
            required = "REST requires it in spite of its default" if name in new.defaults else "required"
            yield f"input {name} is new, and {required}"
        elif name in old.defaults and name not in new.defaults:
            yield f"input {name} has lost its default"
    for kind, before, after in (("input", old.inputs, new.inputs), ("output", old.outputs, new.outputs)):
        for name, was in before.items():
            if (now := after.get(name)) is None:
                yield f"{kind} {name} is gone"
            elif now.dtype != was.dtype or not (_takes(now, was) if kind == "input" else _agrees(now, was)):
                yield f"{kind} {name} changed from {was} to {now}"
    if len(old.outputs) == 1 < len(new.outputs):
        yield "it has several outputs instead of one, so REST wraps them in an object by name"


def _takes(new: TensorSpec, old: TensorSpec) -> bool:
    """Whether every shape that the old input took still fits. Old exports declare none."""
    return new.shape is None or old.shape is None or fits_shape(old.shape, new.shape)


def _agrees(new: TensorSpec, old: TensorSpec) -> bool:
    """A size that is no longer declared may well be unchanged."""
    if new.shape is None or old.shape is None:
        return True
    pairs = zip(new.shape, old.shape, strict=False)
    return len(new.shape) == len(old.shape) and all(None in pair or pair[0] == pair[1] for pair in pairs)
