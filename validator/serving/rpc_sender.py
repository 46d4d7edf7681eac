"""gRPC's Predict call, written directly as HTTP/2 frames (RFC 9113), one call at a time.

Only the load uses this. With grpcio, our client was the limit at about 0.8 of what perf_analyzer sends.
"""

import socket
import struct
from collections.abc import Mapping
from functools import lru_cache
from http.client import HTTPException
from urllib.parse import unquote

import grpc
import hpack

from validator.serving.access import Access
from validator.serving.reply import Reply
from validator.serving.senders import Sender

_PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
_DATA, _HEADERS, _RESET, _SETTINGS, _PING, _GOAWAY, _WINDOW_UPDATE = 0, 1, 3, 4, 6, 7, 8
_END_STREAM, _ACK, _END_HEADERS, _PADDED, _PRIORITY = 1, 1, 4, 8, 32
_TABLE_SIZE, _INITIAL_WINDOW = 1, 4  # settings
_DEFAULT_WINDOW, _LARGEST_WINDOW, _LARGEST_FRAME = 65_535, (1 << 31) - 1, 16_384
_FRAME = struct.Struct(">IBI")  # the length with the type, the flags, the stream
_SETTING, _NUMBER = struct.Struct(">HI"), struct.Struct(">I")
_MESSAGE = struct.Struct(">xI")  # not compressed; its length
_STATUSES = {str(code.value[0]): code.name for code in grpc.StatusCode}


class GrpcSender(Sender):
    _alpn = "h2"

    def __init__(self, host: str, port: int, access: Access, path: str) -> None:
        super().__init__(host, port, access)
        headers = {
            ":method": "POST",
            ":scheme": "https" if access.is_secure else "http",
            ":path": path,
            ":authority": self._authority,
            "content-type": "application/grpc",
            "te": "trailers",
            **{name.lower(): value for name, value in access.headers.items()},
        }
        unindexed = [hpack.NeverIndexedHeaderTuple(*header) for header in headers.items()]
        self._headers = hpack.Encoder().encode(unindexed, huffman=False)

    def _begin(self, connection: socket.socket) -> None:
        self._read, self._write = connection.makefile("rb").read, connection.sendall
        self._stream, self._last_stream, self._received = -1, _LARGEST_WINDOW, 0
        self._connection_window = self._initial_window = _DEFAULT_WINDOW  # bytes that we may send
        # With no table of headers, equal bytes always mean equal headers.
        settings = _SETTING.pack(_TABLE_SIZE, 0) + _SETTING.pack(_INITIAL_WINDOW, _LARGEST_WINDOW)
        self._outgoing = [_PREFACE, _frame(_SETTINGS, 0, 0, settings)]
        self._let_server_send(_LARGEST_WINDOW - _DEFAULT_WINDOW)

    def _exchange(self, body: bytes) -> bytes | Reply:
        self._stream += 2
        self._stream_window = self._initial_window
        self._outgoing.append(_frame(_HEADERS, _END_HEADERS, self._stream, self._headers))
        # In two parts, so that no client holds a copy of a large body.
        first = memoryview(_MESSAGE.pack(len(body)) + body[:_LARGEST_FRAME])
        unsent = [part for part in (first, memoryview(body)[_LARGEST_FRAME:]) if part]
        headers: dict[str, str] = {}
        content, has_ended = bytearray(), False
        while not has_ended:
            self._send_what_fits(unsent)
            kind, flags, stream, payload = self._next_frame()
            if stream != self._stream or kind not in (_DATA, _HEADERS, _RESET):
                self._obey(kind, flags, stream, payload)
                continue
            if kind == _RESET:
                return Reply("UNAVAILABLE", error=f"the server reset the call (HTTP/2 error {payload[-1]})")
            if kind == _DATA:
                content += _unpadded(flags, payload)
            else:
                headers.update(_decoded(self._header_block(flags, payload)))
            has_ended = bool(flags & _END_STREAM)
        if unsent or self._last_stream < _LARGEST_WINDOW:
            self._disconnect()
        status = _STATUSES.get(headers.get("grpc-status", ""), f"HTTP {headers.get(':status')}")
        if status == "OK":
            return bytes(memoryview(content)[_MESSAGE.size :])
        return Reply(status, error=unquote(headers.get("grpc-message", "")))

    def _send_what_fits(self, unsent: list[memoryview]) -> None:
        while unsent and (room := min(self._connection_window, self._stream_window, _LARGEST_FRAME)) > 0:
            data, unsent[0] = unsent[0][:room], unsent[0][room:]
            if not unsent[0]:
                del unsent[0]
            self._outgoing.append(_frame(_DATA, 0 if unsent else _END_STREAM, self._stream, data))
            self._connection_window -= len(data)
            self._stream_window -= len(data)
        if self._outgoing:
            self._write(b"".join(self._outgoing))
            self._outgoing.clear()

    def _next_frame(self) -> tuple[int, int, int, bytes]:
        head, flags, stream = _FRAME.unpack(self._exactly(_FRAME.size))
        size, kind = divmod(head, 256)
        if size > _LARGEST_FRAME:
            raise HTTPException("the reply is not HTTP/2")
        if kind == _DATA:
            self._received += size
            if self._received > _LARGEST_WINDOW // 2:
                self._let_server_send(self._received)
                self._received = 0
        return kind, flags, stream, self._exactly(size)

    def _exactly(self, size: int) -> bytes:
        if len(data := self._read(size)) < size:
            raise ConnectionResetError("the server closed it")
        return data

    def _header_block(self, flags: int, payload: bytes) -> bytes:
        block = _unpadded(flags, payload)[5 if flags & _PRIORITY else 0 :]
        while not flags & _END_HEADERS:
            _, flags, _, more = self._next_frame()
            block += more
        return block

    def _obey(self, kind: int, flags: int, stream: int, payload: bytes) -> None:
        """A frame that concerns the connection."""
        if kind == _WINDOW_UPDATE and stream == 0:
            self._connection_window += _NUMBER.unpack(payload)[0]
        elif kind == _WINDOW_UPDATE and stream == self._stream:
            self._stream_window += _NUMBER.unpack(payload)[0]
        elif kind == _PING and not flags & _ACK:
            self._outgoing.append(_frame(_PING, _ACK, 0, payload))
        elif kind == _SETTINGS and not flags & _ACK:
            window = dict(_SETTING.iter_unpack(payload)).get(_INITIAL_WINDOW, self._initial_window)
            self._stream_window += window - self._initial_window
            self._initial_window = window
            self._outgoing.append(_frame(_SETTINGS, _ACK, 0, b""))
        elif kind == _GOAWAY:
            self._last_stream = min(_NUMBER.unpack_from(payload)[0], _LARGEST_WINDOW - 1)
            if self._stream > self._last_stream:
                raise ConnectionResetError("the server takes no more calls on it")

    def _let_server_send(self, size: int) -> None:
        self._outgoing.append(_frame(_WINDOW_UPDATE, 0, 0, _NUMBER.pack(size)))


def _frame(kind: int, flags: int, stream: int, payload: bytes | memoryview) -> bytes:
    return _FRAME.pack(len(payload) * 256 + kind, flags, stream) + payload


def _unpadded(flags: int, payload: bytes) -> bytes:
    return payload[1 : len(payload) - payload[0]] if flags & _PADDED else payload


@lru_cache(64)
def _decoded(block: bytes) -> Mapping[str, str]:
    try:
        return {str(name): str(value) for name, value in hpack.Decoder().decode(block)}
    except hpack.HPACKError as error:
        raise HTTPException("the reply's headers cannot be read") from error
