"""What happened when a canary, a tiny test model of ours, was called."""

from dataclasses import dataclass

from validator.core.findings import Platform, Word
from validator.serving.reply import Reply


class Route(Word):
    """A way into XLA."""

    MUST_COMPILE = "must-compile function"
    ON_DEMAND = "on-demand op"
    CLUSTER = "auto-clustering"

    @property
    def test_model(self) -> str:
        """What reports call this route's canary."""
        uses = {
            Route.MUST_COMPILE: "jit_compile=True",
            Route.ON_DEMAND: "an XLA op",
            Route.CLUSTER: "auto-clustering",
        }
        return f"test model with {uses[self]}"


@dataclass(frozen=True)
class Canary:
    """One call of a tiny model of ours."""

    route: Route
    platform: Platform | None  # None without evidence of where it ran
    reply: Reply
    compiled: bool | None  # None if neither a counter nor the log could tell
    evidence: tuple[str, ...]

    @property
    def works(self) -> bool:
        """Whether XLA compiled it, and it answered."""
        return self.reply.ok and bool(self.compiled)
