"""A port on 127.0.0.1 that leads to a port of a Pod.

`kubectl port-forward` ends when a single connection is refused or reset, so its port cannot be handed out.
Ours stays put, and relays to whichever `kubectl` is running.
"""

import math
import re
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from validator.core.background import in_background
from validator.core.errors import ValidatorError
from validator.runtimes.host.machine import LOOPBACK
from validator.runtimes.host.relay import splice
from validator.runtimes.kubernetes.pod import Pod
from validator.runtimes.kubernetes.stream import KubectlStream


class Tunnel:
    """As with Docker's published ports, a connection made while nothing listens is accepted and closed."""

    def __init__(self, pod: Pod, port: int, is_listening: Callable[[], bool]) -> None:
        self._is_listening = is_listening
        self._listener = socket.create_server((LOOPBACK, 0))
        self._listener.settimeout(0.2)
        self.address: tuple[str, int] = self._listener.getsockname()
        self.failure: ValidatorError | None = None  # why kubectl cannot forward, if it cannot
        self.last_hang_up = -math.inf  # when a connection last ended, by time.monotonic
        self._closed = threading.Event()
        self._said = b""
        self._forward = KubectlStream(
            pod.kubectl, ("port-forward", f"--address={LOOPBACK}", pod.name, f":{port}"), self._take
        )
        self._forward.ensure_running()
        self._acceptor = in_background(self._accept)

    def close(self) -> None:
        self._closed.set()
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._acceptor.result()
        self._listener.close()
        self._forward.close()

    def _take(self, data: bytes) -> None:
        self._said = (self._said + data)[:200] if data else b""

    def _accept(self) -> None:
        while not self._closed.is_set():
            with suppress(OSError):
                threading.Thread(target=self._relay, args=self._listener.accept()[:1], daemon=True).start()

    def _relay(self, client: socket.socket) -> None:
        with client:
            if not self._is_listening() or (server := self._connect()) is None:
                return
            with server:
                splice(client, server, lambda: self._hang_up(client))

    def _hang_up(self, client: socket.socket) -> None:
        self.last_hang_up = time.monotonic()
        with suppress(OSError):
            client.shutdown(socket.SHUT_RDWR)

    def _connect(self) -> socket.socket | None:
        while not self._closed.is_set():
            try:
                self._forward.ensure_running()
            except ValidatorError as error:
                self.failure = error
                return None
            if forwarding := re.match(rb"Forwarding from [\d.]+:(\d+) ", self._said):
                self._forward.reset_failures()
                with suppress(OSError):
                    return socket.create_connection((LOOPBACK, int(forwarding[1])))
            time.sleep(0.02)
        return None
