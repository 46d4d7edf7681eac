"""A model server that misbehaves as MISCHIEF says. Otherwise it answers with its input, as `y`."""

import http.server
import os
import random
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import grpc

from validator.core import protos
from validator.core.tensors import from_proto, to_proto

MISCHIEF = os.environ.get("MISCHIEF")
FLAGS = dict(word[2:].partition("=")[::2] for word in sys.argv[1:])


def predict(data, context):
    request = protos.message("tensorflow_serving.apis.predict_pb2", "PredictRequest").FromString(data)
    if request.model_spec.signature_name != "serving_default":
        context.abort(grpc.StatusCode.NOT_FOUND, "no canaries here")
    if MISCHIEF == "hang":
        time.sleep(600)
    if MISCHIEF == "die":
        os.kill(os.getpid(), signal.SIGKILL)
    if MISCHIEF == "refuse":
        context.abort(grpc.StatusCode.INVALID_ARGUMENT, "the moon is in the wrong phase")
    if MISCHIEF == "garbage":
        return b"\xff\xfe not a message"
    response = protos.message("tensorflow_serving.apis.predict_pb2", "PredictResponse")()
    x = from_proto(request.inputs["x"])
    if MISCHIEF == "noise":
        x = x + random.random()
    response.outputs["y"].CopyFrom(to_proto(x - x.mean(axis=0) if MISCHIEF == "mix-rows" else x))
    return response.SerializeToString()


class Everything(grpc.GenericRpcHandler):
    def service(self, details):
        return grpc.unary_unary_rpc_method_handler(
            predict if details.method.endswith("/Predict") else lambda *_: b""
        )


class Rest(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b"<html>It works!</html>")

    do_POST = do_GET

    def log_message(self, *_):
        pass


def flood():
    for number in range(500_000):
        print(f"E0000 00:00:0 1 flood.cc:1] complaint number {number} " + "x" * 200, file=sys.stderr)


def main():
    if "version" in FLAGS or "help" in FLAGS:
        sys.exit("TensorFlow ModelServer: 2.99.1")  # newer than any exporter
    if MISCHIEF == "flood":
        threading.Thread(target=flood, daemon=True).start()
    if MISCHIEF == "never-ready":
        time.sleep(600)
    server = grpc.server(ThreadPoolExecutor(4), handlers=[Everything()])
    server.add_insecure_port(f"127.0.0.1:{FLAGS['port']}")
    server.start()
    if int(FLAGS["rest_api_port"]):
        http.server.HTTPServer(("127.0.0.1", int(FLAGS["rest_api_port"])), Rest).serve_forever()
    server.wait_for_termination()


if __name__ == "__main__":
    main()
