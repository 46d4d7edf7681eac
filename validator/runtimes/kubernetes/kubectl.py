"""Running `kubectl`, which brings the user's kubeconfig, credential plugins and in-cluster credentials."""

import json
import os
import selectors
import signal
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from dataclasses import dataclass
from typing import IO

from validator.core.deadline import Deadline
from validator.core.deployment import Cluster
from validator.runtimes.files import CHUNK
from validator.runtimes.host.child import Child, start_child
from validator.runtimes.kubernetes.spec import Json
from validator.runtimes.kubernetes.status import refusal
from validator.runtimes.output import KEPT_BYTES, Output


class Pipe:
    """A `kubectl` that we write to and read from at our own pace. Losing the pipes ends it, should we die."""

    def __init__(self, argv: tuple[str, ...], errors: IO[bytes]) -> None:
        self._errors = errors
        self._process = subprocess.Popen(
            argv,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=errors,
            bufsize=0,
            start_new_session=True,
        )
        assert self._process.stdin and self._process.stdout
        self._input, self._output = self._process.stdin, self._process.stdout
        os.set_blocking(self._input.fileno(), False)

    def send(self, data: bytes, deadline: Deadline) -> bool:
        """False if the program no longer listens."""
        rest = memoryview(data)
        while rest:
            _await(self._input, selectors.EVENT_WRITE, deadline)
            try:
                rest = rest[os.write(self._input.fileno(), rest) :]
            except BrokenPipeError:
                return False
        return True

    def end_input(self) -> None:
        self._input.close()

    def receive(self, deadline: Deadline) -> bytes:
        """The next of its output; nothing once that has ended."""
        _await(self._output, selectors.EVENT_READ, deadline)
        return os.read(self._output.fileno(), CHUNK)

    def finish(self, deadline: Deadline, most: int = KEPT_BYTES) -> tuple[int, str, str]:
        """Wait for its end. Gives its exit code, the rest of its output, and its errors."""
        output = bytearray()
        while data := self.receive(deadline):
            output += data[: most - len(output)]
        while (code := self._process.poll()) is None:
            deadline.sleep(0.005)
        self._errors.seek(0)
        return code, output.decode(errors="replace"), self._errors.read(most).decode(errors="replace")

    def close(self) -> None:
        if self._process.poll() is None:
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()
        self._input.close()
        self._output.close()


@dataclass(frozen=True)
class Kubectl:
    """One context and namespace."""

    cluster: Cluster

    @property
    def command(self) -> tuple[str, ...]:
        # No other option belongs here: most make kubectl pass over in-cluster credentials.
        options = {"context": self.cluster.context, "namespace": self.cluster.namespace}
        return ("kubectl", *(f"--{name}={value}" for name, value in options.items() if value))

    def run(self, *args: str, deadline: Deadline, stdin: bytes = b"") -> str:
        """The output of a command that must succeed."""
        with self.pipe(*args) as pipe:
            pipe.send(stdin, deadline)
            pipe.end_input()
            code, output, errors = pipe.finish(deadline, most=1 << 30)
        if code:
            raise refusal(errors, self.cluster.pod is not None)
        return output

    def find(self, kind: str, selector: str, deadline: Deadline) -> list[Json]:
        return list(json.loads(self.run("get", kind, selector, "--output=json", deadline=deadline))["items"])

    @contextmanager
    def pipe(self, *args: str) -> Iterator[Pipe]:
        with tempfile.TemporaryFile() as errors, closing(Pipe((*self.command, *args), errors)) as pipe:
            yield pipe

    def follow(self, *args: str, output: Output | None = None) -> AbstractContextManager[Child]:
        """A command that runs in the background for the length of the block."""
        return start_child((*self.command, *args), output=output)


def _await(pipe: IO[bytes], event: int, deadline: Deadline) -> None:
    with selectors.DefaultSelector() as selector:
        selector.register(pipe, event)
        while not selector.select(min(0.1, deadline.remaining())):
            pass
