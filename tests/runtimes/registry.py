"""A registry on loopback, with one tag that a test can move."""

import gzip
import hashlib
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.runtimes import busybox, tar
from validator.runtimes.host.machine import architecture

_TYPE = "application/vnd.docker."
_MANIFEST = f"{_TYPE}distribution.manifest.v2+json"


class Registry(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.image = f"127.0.0.1:{self.server_port}/served:1"
        self.content = {"/v2/": b"{}"}
        self.refusal = (404, "MANIFEST_UNKNOWN", "manifest unknown")

    def publish(self, word):
        """Make the tag an image that prints `word`."""
        layer = tar({"bin/busybox": busybox().read_bytes(), "bin/sh": "busybox"})
        config = {
            "architecture": architecture(),
            "os": "linux",
            "config": {"Entrypoint": ["/bin/busybox", "echo", word]},
            "rootfs": {"type": "layers", "diff_ids": [_digest(layer)]},
        }
        manifest = {
            "schemaVersion": 2,
            "mediaType": _MANIFEST,
            "config": self._blob("container.image.v1+json", json.dumps(config).encode()),
            "layers": [self._blob("image.rootfs.diff.tar.gzip", gzip.compress(layer, 1))],
        }
        data = json.dumps(manifest).encode()
        for name in ("1", _digest(data)):
            self.content[f"/v2/served/manifests/{name}"] = data

    def _blob(self, kind, data):
        self.content[f"/v2/served/blobs/{_digest(data)}"] = data
        return {"mediaType": _TYPE + kind, "size": len(data), "digest": _digest(data)}


class _Handler(BaseHTTPRequestHandler):
    def handle(self):
        if self.rfile.peek(1)[:1].isalpha():
            super().handle()
        else:  # engines try TLS first, and fall back when they are answered in plain HTTP
            self.wfile.write(b"HTTP/1.0 400 Bad Request\r\n\r\n")

    def do_GET(self):
        found = self.server.content.get(self.path)
        status, code, message = self.server.refusal
        data = found or json.dumps({"errors": [{"code": code, "message": message}]}).encode()
        self.send_response(200 if found else status)
        self.send_header("Content-Type", _MANIFEST if found else "application/json")
        self.send_header("Content-Length", str(len(data)))
        self.send_header("Docker-Content-Digest", _digest(data))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(data)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@contextmanager
def running_registry():
    with Registry() as registry:
        threading.Thread(target=registry.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield registry
        finally:
            registry.shutdown()


def _digest(data):
    return f"sha256:{hashlib.sha256(data).hexdigest()}"
