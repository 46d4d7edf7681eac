"""Gateways on loopback, with TLS and a token, in front of a model server."""

import http.client
import http.server
import json
import ssl
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import grpc

TOKEN = "t0ken-0f-the-gateway"

# Routes that change the outputs of a prediction.
DAMAGE = {
    "no-rows": lambda rows: [],
    "more-rows": lambda rows: rows * 3,
    "strings": lambda rows: [list(map(str, row)) for row in rows],
    "nulls": lambda rows: [[None] * len(row) for row in rows],
}


@dataclass(frozen=True)
class Certificates:
    ca: Path
    certificate: Path  # for localhost
    key: Path


def make_certificates(folder):
    ca, certificate, key = (folder / name for name in ("ca.pem", "server.pem", "server.key"))
    new = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
    authority = ["-subj", "/CN=Test CA", "-addext", "keyUsage=keyCertSign"]
    signed = ["-subj", "/CN=localhost", "-CA", ca, "-CAkey", folder / "ca.key"]
    signed += ["-addext", "subjectAltName=DNS:localhost", "-addext", "basicConstraints=CA:FALSE"]
    for options, out, secret in ((authority, ca, folder / "ca.key"), (signed, certificate, key)):
        subprocess.run([*new, *options, "-out", out, "-keyout", secret], check=True, capture_output=True)
    return Certificates(ca, certificate, key)


@contextmanager
def rest_gateway(port, certificates, seen):
    """Passes on all that is under /all, and predictions under /predict. Each request is added to `seen`."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            _, route, path = self.path.split("/", 2)
            seen.append(f"{self.command} /{path}")
            if (given := self.headers.get("Authorization")) != f"Bearer {TOKEN}":
                status, reply = 401, f"no such token: {given}".encode()
            elif route == "login":
                status, reply = 302, b""
            elif route == "down":
                status, reply = 502, b"Bad Gateway"
            elif route in ("all", "any-version", *DAMAGE) or (
                route == "predict" and path.endswith(":predict")
            ):
                server = http.client.HTTPConnection("127.0.0.1", port)
                path = path.replace("/versions/7", "") if route == "any-version" else path
                server.request(self.command, f"/{path}", body)
                answer = server.getresponse()
                status, reply = answer.status, answer.read()
                server.close()
                if route in DAMAGE and path.endswith(":predict"):
                    reply = json.dumps({"outputs": DAMAGE[route](json.loads(reply)["outputs"])}).encode()
            else:
                status, reply = 404, b"<h1>Not Found</h1>"
            self.send_response(status)
            self.end_headers()
            self.wfile.write(reply)

        do_POST = do_GET

        def log_message(self, *_):
            pass

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificates.certificate, certificates.key)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as gateway:
        gateway.socket = context.wrap_socket(gateway.socket, server_side=True)
        threading.Thread(target=gateway.serve_forever, daemon=True).start()
        yield gateway.server_port
        gateway.shutdown()


@contextmanager
def grpc_gateway(port, certificates, seen):
    channel = grpc.insecure_channel(f"127.0.0.1:{port}", [("grpc.enable_http_proxy", 0)])

    class Everything(grpc.GenericRpcHandler):
        def service(self, details):
            def pass_on(request, context):
                seen.append(details.method.rpartition("/")[2])
                if (given := dict(details.invocation_metadata).get("authorization")) != f"Bearer {TOKEN}":
                    context.abort(grpc.StatusCode.UNAUTHENTICATED, f"no such token: {given}")
                try:
                    return channel.unary_unary(details.method)(request)
                except grpc.RpcError as error:
                    return context.abort(error.code(), error.details())

            return grpc.unary_unary_rpc_method_handler(pass_on)

    gateway = grpc.server(ThreadPoolExecutor(2), handlers=[Everything()])
    pair = (certificates.key.read_bytes(), certificates.certificate.read_bytes())
    own_port = gateway.add_secure_port("127.0.0.1:0", grpc.ssl_server_credentials([pair]))
    gateway.start()
    with channel:
        yield own_port
        gateway.stop(None)
