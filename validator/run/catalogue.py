"""Every check, in the order of the report: by family, and then as they are declared."""

from collections.abc import Iterable
from importlib import import_module

from validator.core.errors import UsageError
from validator.core.text import did_you_mean
from validator.features.check import Check

_MODULES = (
    "model.checks",
    "update.baseline",
    "weights.checks",
    "image.checks",
    "image.ops",
    "gpu.checks",
    "gpu.simulation_checks",
    "gpu.cuda_tools",
    "xla.checks",
    "flags.checks",
    "flags.comparison",
    "flags.env",
    "server.url",
    "server.checks",
    "batching.checks",
    "wiring.checks",
    "wiring.cluster",
    "answers.checks",
    "edges.checks",
    "answers.changes",
    "rows.checks",
    "answers.parity",
    "expected.checks",
    "update.images",
    "update.clients",
    "update.drift",
    "update.live",
    "performance.checks",
    "performance.warmup",
    "load.checks",
    "load.speed",
    "log.checks",
    "backends.checks",
)

_DECLARED = [
    value
    for module in _MODULES
    for value in vars(import_module(f"validator.features.{module}")).values()
    if isinstance(value, Check)
]
_FAMILIES = [check.id.partition(".")[0] for check in _DECLARED]
CHECKS = tuple(sorted(_DECLARED, key=lambda check: _FAMILIES.index(check.id.partition(".")[0])))


def require_known(names: Iterable[str], option: str) -> None:
    known = {name for check in CHECKS for name in (check.id, check.id.partition(".")[0])}
    for name in names:
        if name not in known:
            hint = did_you_mean(name, known) or "--list-checks shows them."
            raise UsageError(f"{option} names {name!r}, which is not a check or a family of checks.", hint)
