"""Every check, in the order of the report."""

from collections.abc import Iterable

from validator.checks import (
    backends,
    changes,
    cuda_tools,
    env,
    expected,
    flags,
    image,
    log,
    model,
    parity,
    performance,
    platform,
    probe,
    rows,
    running,
    server,
    simulation,
    upgrade,
    weights,
    wiring,
    xla,
)
from validator.checks.check import Check
from validator.core.errors import UsageError
from validator.core.text import did_you_mean

CHECKS: tuple[Check, ...] = tuple(
    check
    for family in (
        model,
        weights,
        image,
        platform,
        simulation,
        cuda_tools,
        xla,
        flags,
        env,
        running,
        server,
        wiring,
        probe,
        changes,
        rows,
        parity,
        expected,
        upgrade,
        performance,
        log,
    )
    for check in family.CHECKS
)
DECLARED: tuple[Check, ...] = (*CHECKS, *(Check(id, purpose) for id, purpose in backends.PURPOSES.items()))
"""With those of the `backends` command, which has facts of its own."""


def require_known(names: Iterable[str], option: str) -> None:
    known = {name for check in DECLARED for name in (check.id, check.id.partition(".")[0])}
    for name in names:
        if name not in known:
            hint = did_you_mean(name, known) or "--list-checks shows them."
            raise UsageError(f"{option} names {name!r}, which is not a check or a family of checks.", hint)
