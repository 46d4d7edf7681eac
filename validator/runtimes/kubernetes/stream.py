"""A stream from the API server that outlasts the proxies and timeouts that cut such streams."""

import threading
import time
from collections.abc import Callable
from contextlib import ExitStack

from validator.runtimes.host.child import Child
from validator.runtimes.kubernetes.kubectl import Kubectl
from validator.runtimes.kubernetes.status import refusal
from validator.runtimes.output import STDOUT

_ATTEMPTS = 3
_HEALTHY = 10.0  # seconds; a command that lasted this long had got through


class KubectlStream:
    """Keeps one `kubectl` command running, and hands its output to `take`."""

    def __init__(self, kubectl: Kubectl, args: tuple[str, ...], take: Callable[[bytes], None]) -> None:
        self._kubectl, self._args, self._take = kubectl, args, take
        self._lock = threading.Lock()
        self._stack = ExitStack()
        self._child: Child | None = None
        self._errors = b""
        self._failures = 0
        self._since = self._lasted = 0.0
        self._closed = False

    def feed(self, stream: int, data: bytes) -> None:
        self._lasted = time.monotonic() - self._since
        if stream == STDOUT:
            self._take(data)
        else:
            self._errors = (self._errors + data)[-4096:]

    def exit_code(self) -> int | None:
        """Of the latest command; None while it runs. Once it is not None, `take` has had everything."""
        ended = self._child.exit() if self._child else None
        return ended.code if ended else None

    def ensure_running(self, before: Callable[[], None] = lambda: None) -> None:
        """Start the command unless it runs. Raises UnavailableError if it keeps failing."""
        with self._lock:
            code = self.exit_code()
            if self._closed or (self._child and code is None):
                return
            self._failures = self._failures + 1 if code and self._lasted < _HEALTHY else 0
            if self._failures >= _ATTEMPTS:
                raise refusal(self._errors.decode(errors="replace"))
            self._stack.close()
            before()
            self._errors, self._since = b"", time.monotonic()
            self._child = self._stack.enter_context(self._kubectl.follow(*self._args, output=self))

    def reset_failures(self) -> None:
        """The command got through, so its next failure is a first one."""
        self._failures = 0

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._stack.close()
