"""One client's connection, for predictions that are already encoded.

`requests` and `grpcio` take as long over a call as the server does over a small model, so with them a load
would measure the client.
"""

import errno
import http.client
import socket
import ssl
from abc import ABC, abstractmethod
from contextlib import suppress
from functools import cache

from requests.utils import DEFAULT_CA_BUNDLE_PATH

from validator.serving.access import Access
from validator.serving.reply import CANCELLED, NO_CONNECTION, NOT_SENT, Reply
from validator.serving.rest import MAX_REPLY_BYTES, read_reply

_CONNECT_SECONDS = 15
_OUR_LIMITS = (errno.EMFILE, errno.EADDRNOTAVAIL)  # on open files, and on ports


class Sender(ABC):
    _alpn: str

    def __init__(self, host: str, port: int, access: Access) -> None:
        self._host, self._port, self._access = host, port, access
        self._authority = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
        self._socket: socket.socket | None = None
        self._is_closed = False

    def send(self, body: bytes) -> bytes | Reply:
        """The bytes of an answer, or else the reply that refuses. Waits until `close`, if it must."""
        was_open = self._socket is not None
        try:
            if not was_open:
                self._connect()
            return self._exchange(body)
        except (OSError, http.client.HTTPException) as error:
            self._disconnect()
            if self._is_closed:
                return Reply(CANCELLED, error="no reply came, and the client gave up")
            if was_open and isinstance(error, ConnectionError | ssl.SSLEOFError):
                return self.send(body)  # servers close connections that are idle or old
            is_ours = getattr(error, "errno", None) in _OUR_LIMITS
            return Reply(NOT_SENT if is_ours else NO_CONNECTION, error=f"the connection failed ({error})")

    def close(self) -> None:
        """From any thread."""
        self._is_closed = True
        self._disconnect()

    @abstractmethod
    def _begin(self, connection: socket.socket) -> None: ...

    @abstractmethod
    def _exchange(self, body: bytes) -> bytes | Reply: ...

    def _connect(self) -> None:
        connection = self._socket = socket.create_connection((self._host, self._port), _CONNECT_SECONDS)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if self._access.is_secure:
            context = _tls_context(self._access.ca_file, self._alpn)
            connection = self._socket = context.wrap_socket(connection, server_hostname=self._host)
        if self._is_closed:
            raise ConnectionAbortedError
        connection.settimeout(None)
        self._begin(connection)

    def _disconnect(self) -> None:
        connection, self._socket = self._socket, None
        if connection:
            with suppress(OSError):  # unlike `close`, this wakes a thread that waits for a reply
                socket.socket.shutdown(connection, socket.SHUT_RDWR)
            connection.close()


class RestSender(Sender):
    _alpn = "http/1.1"

    def __init__(self, host: str, port: int, access: Access, path: str) -> None:
        super().__init__(host, port, access)
        self._path = access.prefix + path
        self._headers = {"Content-Type": "application/json", **access.headers}

    def _begin(self, connection: socket.socket) -> None:
        self._http = http.client.HTTPConnection(self._host, self._port)
        self._http.sock = connection

    def _exchange(self, body: bytes) -> bytes | Reply:
        self._http.request("POST", self._path, body, self._headers)
        response = self._http.getresponse()
        content = response.read(MAX_REPLY_BYTES)
        if response.will_close or not response.isclosed():
            self._disconnect()
        return content if response.status == 200 else read_reply(response.status, content)


@cache
def _tls_context(ca_file: str | None, alpn: str) -> ssl.SSLContext:
    context = ssl.create_default_context(cafile=ca_file or DEFAULT_CA_BUNDLE_PATH)
    context.set_alpn_protocols([alpn])
    return context
