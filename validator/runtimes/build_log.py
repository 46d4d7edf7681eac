"""Following a build: which step it is at, and what that step said."""

import math
import re
from collections import deque
from collections.abc import Iterator

from validator.core.deadline import Deadline
from validator.core.errors import BrokenError, ValidatorError
from validator.core.progress import Progress
from validator.core.text import shorten
from validator.runtimes.host.child import Child

_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
_KEPT_LINES = 15
_FIXES = {
    r"should not be blank|no FROM statement|is not defined through either": "Set the ARG with --build-arg.",
    r"(?s)\b(COPY|ADD)\b.*(not found|no such file)": "Correct the path, or give --build-context.",
}


class BuildLog:
    def __init__(self, progress: Progress) -> None:
        self.step: str | None = None
        self.output: deque[str] = deque(maxlen=_KEPT_LINES)
        self._progress = progress

    def begin(self, step: str) -> None:
        self.step = shorten(plain(step), 200)
        self.output.clear()
        self._progress(f"Building: {shorten(self.step, 100)}")

    def add(self, line: str) -> None:
        if line := shorten(plain(line), 500):
            self.output.append(line)

    def failure(self, fix: str | None = None, kind: type[ValidatorError] = BrokenError) -> ValidatorError:
        where = f" at {self.step}" if self.step else ""
        evidence = [f"  {line}" for line in self.output]
        said = "\n".join([self.step or "", *self.output])
        fixes = (advice for sign, advice in _FIXES.items() if re.search(sign, said))
        fix = fix or next(fixes, "Correct that step of the definition.")
        cause = "The builder stopped with an error."
        return kind(f"The build failed{where}.", fix, cause=cause, evidence=evidence)


def plain(line: str) -> str:
    return _COLOUR.sub("", line)


def lines_of(child: Child) -> Iterator[str]:
    """A builder's output as it comes, until it ends."""
    return map(plain, child.lines(Deadline(math.inf)))
