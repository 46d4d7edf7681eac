"""Calling TF Serving's gRPC API."""

import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path

import grpc
from google.protobuf.wrappers_pb2 import Int32Value, StringValue

from validator.core import protos
from validator.core.tensors import Tensor, Tensors
from validator.serving import rpc
from validator.serving.access import OPEN, Access
from validator.serving.configs import ModelEntry, model_config
from validator.serving.reply import NO_CONNECTION, OK, Address, Reply
from validator.serving.rpc import aim, api_message
from validator.serving.rpc_sender import GrpcSender

_OPTIONS = (
    ("grpc.max_receive_message_length", -1),
    ("grpc.max_send_message_length", -1),
    ("grpc.enable_http_proxy", 0),
    ("grpc.use_local_subchannel_pool", 1),  # or a new channel inherits the last one's back-off
)
_PREDICTION, _MODEL = "/tensorflow.serving.PredictionService/", "/tensorflow.serving.ModelService/"
_SERVING = 1
# How gRPC itself words an UNAVAILABLE, which a server with a full queue answers too.
_TRANSPORT = ("connect", "socket", "recvmsg", "sendmsg", "stream", "transport", "end of", "goaway", "http2")


class GrpcClient:
    def __init__(self, host: str, port: int, access: Access = OPEN) -> None:
        target = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
        self._headers = tuple((name.lower(), value) for name, value in access.headers.items())
        if access.is_secure:
            trusted = Path(access.ca_file).read_bytes() if access.ca_file else None
            self._channel = grpc.secure_channel(target, grpc.ssl_channel_credentials(trusted), _OPTIONS)
        else:
            self._channel = grpc.insecure_channel(target, _OPTIONS)
        self.sender = partial(GrpcSender, host, port, access, _PREDICTION + "Predict")

    def close(self) -> None:
        self._channel.close()

    def status(self, model: str, timeout: float) -> Reply:
        request = api_message("get_model_status", "GetModelStatusRequest")(model_spec={"name": model})
        return self._call(_MODEL + "GetModelStatus", request, rpc.read_status, timeout)

    def metadata(self, address: Address, timeout: float) -> Reply:
        request = api_message("get_model_metadata", "GetModelMetadataRequest")()
        request.metadata_field.append(rpc.METADATA_FIELD)
        aim(request, address, "")
        return self._call(_PREDICTION + "GetModelMetadata", request, rpc.read_metadata, timeout)

    def health(self, service: str, timeout: float) -> Reply:
        """The standard health check. Its two messages are a string and a number, each in field 1."""

        def read(content: bytes) -> Reply:
            return Reply(OK) if Int32Value.FromString(content).value == _SERVING else Reply("NOT_SERVING")

        return self._call("/grpc.health.v1.Health/Check", StringValue(value=service), read, timeout)

    def predict(self, address: Address, signature: str, inputs: Tensors, timeout: float) -> Reply:
        request = rpc.prediction(address, signature, inputs)
        return self._call(_PREDICTION + "Predict", request, rpc.read_prediction, timeout)

    def examples(
        self, address: Address, method: str, signature: str, records: Tensor, timeout: float
    ) -> Reply:
        """Call the classify or regress API with serialized `tf.Example` records."""
        kind = "classification" if method == "classify" else "regression"
        request = api_message(kind, f"{kind.title()}Request")()
        aim(request, address, signature)
        for record in records.flat:
            request.input.example_list.examples.add().ParseFromString(record)
        read = rpc.read_classes if method == "classify" else rpc.read_regressions
        return self._call(_PREDICTION + method.title(), request, read, timeout)

    def load(self, entries: Iterable[ModelEntry], timeout: float) -> Reply:
        """Have the running server serve exactly these models. Returns once they are loaded."""
        request = api_message("model_management", "ReloadConfigRequest")(config=model_config(entries))
        return self._call(_MODEL + "HandleReloadConfigRequest", request, rpc.read_reload, timeout)

    def _call(
        self, method: str, request: protos.Message, read: Callable[[bytes], Reply], timeout: float
    ) -> Reply:
        data = request.SerializeToString()
        start = time.perf_counter()
        try:
            content = self._channel.unary_unary(method)(data, timeout=timeout, metadata=self._headers)
        except grpc.RpcError as error:
            return replace(_refusal(error), seconds=time.perf_counter() - start)
        seconds = time.perf_counter() - start
        return replace(rpc.read_reply(read, content), seconds=seconds, size=len(content))


def _refusal(error: grpc.RpcError) -> Reply:
    status, details = error.code().name, error.details() or ""
    if status == "UNAVAILABLE" and any(word in details.lower() for word in _TRANSPORT):
        status = NO_CONNECTION
    return Reply(status, error=details)
