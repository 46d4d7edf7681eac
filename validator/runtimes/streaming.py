"""What the runtimes share that can hand a program's two output streams to any reader."""

from abc import abstractmethod
from contextlib import AbstractContextManager

from validator.core.deadline import Deadline
from validator.runtimes.interface import Completed, Instance, Launch, Runtime
from validator.runtimes.output import STDERR, STDOUT, Capture, Output


class StreamingRuntime(Runtime):
    @abstractmethod
    def _running(
        self, launch: Launch, deadline: Deadline, output: Output | None
    ) -> AbstractContextManager[Instance]:
        """Start the program. Its output goes to `output`, or with None to the instance's log."""

    def start(self, launch: Launch, deadline: Deadline) -> AbstractContextManager[Instance]:
        return self._running(launch, deadline, None)

    def run_once(self, launch: Launch, deadline: Deadline) -> Completed:
        capture = Capture()
        with self._running(launch, deadline, capture) as instance:
            while (ended := instance.exit()) is None:
                deadline.sleep(0.01)
        return Completed(ended, capture.text(STDOUT), capture.text(STDERR))
