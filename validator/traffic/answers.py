"""Checking each reply against the answer that its request got alone."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass, replace

from validator.core.compare import Differ, Mismatch
from validator.core.tensors import Tensors
from validator.inputs.request import Request
from validator.serving.reply import Reply
from validator.traffic.outcome import WrongOutput
from validator.traffic.route import Route

_KNOWN_FORMS = 32  # of one right reply: gRPC lists the outputs in any order, and batching changes last bits


@dataclass(frozen=True, eq=False)
class Case:
    request: Request
    answers: tuple[Tensors, ...]  # any of these is right


class AnswerChecker:
    """A reply is decoded only if its bytes have not been found right before."""

    def __init__(self, route: Route, cases: Sequence[Case], differ: Differ) -> None:
        self.wrong: dict[str, WrongOutput] = {}
        self._decode, self._cases, self._differ = route.decode, cases, differ
        self._right: list[set[int]] = [set() for _ in cases]
        self._lock = threading.Lock()

    def check(self, index: int, content: bytes) -> Reply | None:
        """Notes a wrong answer. Returns the reply if it is no answer at all."""
        right, digest = self._right[index], hash(content)
        if digest in right:
            return None
        reply, case = self._decode(content), self._cases[index]
        if not reply.ok:
            return reply
        mismatches = min((self._differ(reply.outputs, answer) for answer in case.answers), key=len)
        if not mismatches and len(right) < _KNOWN_FORMS:
            right.add(digest)
        for mismatch in mismatches:
            self._note(case, reply.outputs, mismatch)
        return None

    def _note(self, case: Case, outputs: Tensors, mismatch: Mismatch) -> None:
        name = mismatch.output
        with self._lock:
            if earlier := self.wrong.get(name):
                self.wrong[name] = replace(earlier, count=earlier.count + 1)
            else:
                self.wrong[name] = WrongOutput(case.request, mismatch.text, self._owner(outputs, name))

    def _owner(self, outputs: Tensors, name: str) -> Request | None:
        for case in self._cases:
            if any(name in each and not self._differ(outputs, {name: each[name]}) for each in case.answers):
                return case.request
        return None
