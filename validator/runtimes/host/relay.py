"""`relay PID PORT`: a port on our loopback that leads to a port in the private network of process PID.

It prints that port's number. A process cannot leave a user namespace again, so this is a program of
its own; it uses the standard library alone so that it starts quickly.
"""

import ctypes
import fcntl
import os
import socket
import sys
import threading
from collections.abc import Callable
from contextlib import suppress

_NS_GET_USERNS = 0xB701


def relay(pid: int, port: int) -> None:
    listener = socket.create_server(("127.0.0.1", 0), backlog=128)  # it stays in the network it was made in
    _enter_network(pid)
    print(listener.getsockname()[1], flush=True)
    while True:
        threading.Thread(target=_serve, args=(listener.accept()[0], port), daemon=True).start()


def _enter_network(pid: int) -> None:
    setns = ctypes.CDLL(None, use_errno=True).setns
    network = os.open(f"/proc/{pid}/ns/net", os.O_RDONLY)
    if setns(network, 0) == 0:
        return
    # An ordinary user has the right only from inside the user namespace that owns the network.
    if setns(fcntl.ioctl(network, _NS_GET_USERNS), 0) or setns(network, 0):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def _serve(outside: socket.socket, port: int) -> None:
    with outside, suppress(OSError), socket.create_connection(("127.0.0.1", port)) as inside:
        splice(outside, inside)


def splice(
    client: socket.socket, server: socket.socket, on_hang_up: Callable[[], None] | None = None
) -> None:
    """Copy both ways until both have hung up. `on_hang_up` is called when the server has."""
    for end in (client, server):
        end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    requests = threading.Thread(target=_pump, args=(client, server), daemon=True)
    requests.start()
    _pump(server, client)
    if on_hang_up:
        on_hang_up()
    requests.join()


def _pump(source: socket.socket, sink: socket.socket) -> None:
    """Copy until `source` ends. It is read to its end even if `sink` has gone: a reset would end kubectl."""
    with suppress(OSError):
        while data := source.recv(1 << 18):
            with suppress(OSError):
                sink.sendall(data)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_WR)


if __name__ == "__main__":
    try:
        relay(int(sys.argv[1]), int(sys.argv[2]))
    except OSError as error:
        sys.exit(error.strerror)
