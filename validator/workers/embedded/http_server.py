"""HTTP for the REST API and the metrics page."""

import gzip
import socketserver
import sys
import threading
import zlib
from http.server import BaseHTTPRequestHandler
from typing import Any

from . import config, counters, json_tensors
from .flags import ServerOptions
from .metrics import MetricsRegistry
from .rest_api import RestApi
from .status import Code, ServingError, invalid

_HTTP_STATUS = {
    Code.INVALID_ARGUMENT: 400,
    Code.FAILED_PRECONDITION: 400,
    Code.OUT_OF_RANGE: 400,
    Code.UNAUTHENTICATED: 401,
    Code.PERMISSION_DENIED: 403,
    Code.NOT_FOUND: 404,
    Code.ALREADY_EXISTS: 409,
    Code.ABORTED: 409,
    Code.RESOURCE_EXHAUSTED: 429,
    Code.CANCELLED: 499,
    Code.UNIMPLEMENTED: 501,
    Code.UNAVAILABLE: 503,
    Code.DEADLINE_EXCEEDED: 504,
}
_CORS = {
    "Access-Control-Allow-Origin": "*",
    "Access-Control-Allow-Methods": "POST, GET",
    "Access-Control-Allow-Headers": "Content-Type",
}
_NOT_FOUND = (
    b"<HTML><HEAD>\n<TITLE>404 Not Found</TITLE>\n</HEAD><BODY>\n<H1>Not Found</H1>\n</BODY></HTML>\n"
)


class HttpServer(socketserver.ThreadingTCPServer):
    """Not `http.server.HTTPServer`, which looks its own name up in DNS as it starts."""

    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = 256

    def __init__(self, host: str, options: ServerOptions, api: RestApi, metrics: MetricsRegistry) -> None:
        self.api, self.metrics = api, metrics
        self.metrics_path = config.metrics_path(options)
        self.api_headers = _CORS if options["rest_api_enable_cors_support"] else {}
        self.turns = threading.Semaphore(max(1, options["rest_api_num_threads"]))
        super().__init__((host, options["rest_api_port"]), _Handler)

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exc_info()[1], ConnectionError):  # A client may hang up whenever it likes.
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    server: HttpServer
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, format: str, *args: Any) -> None:
        """TF Serving keeps no access log."""

    def _handle(self) -> None:
        path, server = self.path.partition("?")[0], self.server
        try:
            body = self._body()
            if path == server.metrics_path:
                self._send(200, "text/plain", server.metrics.page(counters.read()).encode())
            elif not path.startswith("/v1/"):
                self._send(404, "text/html", _NOT_FOUND)
            elif self.command == "OPTIONS":
                self._send_json(200, self._preflight())
            else:
                with server.turns:
                    document = server.api.answer(self.command, path, body)
                self._send_json(200, document)
        except ServingError as error:
            self._send_json(_HTTP_STATUS.get(error.code, 500), {"error": error.message})

    do_GET = do_POST = do_PUT = do_DELETE = do_OPTIONS = _handle

    def _preflight(self) -> dict[str, str]:
        if not self.headers.get("Origin", "").startswith(("http://", "https://")):
            raise ServingError(Code.FAILED_PRECONDITION, "Origin header is missing in CORS preflight")
        return {}

    def _body(self) -> bytes:
        try:
            if self.headers.get("Transfer-Encoding") == "chunked":
                body = b"".join(iter(self._chunk, b""))
            else:
                body = self.rfile.read(max(0, int(self.headers.get("Content-Length", 0))))
            return gzip.decompress(body) if self.headers.get("Content-Encoding") == "gzip" else body
        except (ValueError, EOFError, gzip.BadGzipFile, zlib.error) as error:
            self.close_connection = True
            raise invalid(f"Could not read the request body: {error}") from error

    def _chunk(self) -> bytes:
        chunk = self.rfile.read(int(self.rfile.readline().partition(b";")[0], 16))
        self.rfile.readline()
        return chunk

    def _send_json(self, status: int, document: Any) -> None:
        self._send(status, "application/json", json_tensors.dump(document), **self.server.api_headers)

    def _send(self, status: int, content_type: str, body: bytes, **headers: str) -> None:
        self.send_response_only(status)
        for name, value in {"Content-Type": content_type, "Content-Length": len(body), **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)
