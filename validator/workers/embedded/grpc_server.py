"""The gRPC prediction and model services."""

import math
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import grpc
from tensorflow_serving.apis import (
    classification_pb2,
    get_model_metadata_pb2,
    get_model_status_pb2,
    inference_pb2,
    model_management_pb2,
    predict_pb2,
    regression_pb2,
)

from . import config, examples
from .flags import ServerOptions
from .log import log
from .manager import Manager
from .metrics import MetricsRegistry
from .servable import Servable
from .status import ServingError, invalid

_LONGEST_ERROR = 1024
_Method = Callable[[Any, float], Any]
"""A request and its deadline -> the reply."""


def start(host: str, options: ServerOptions, manager: Manager, metrics: MetricsRegistry) -> Any:
    arguments = {"grpc.max_receive_message_length": 2**31 - 1, **dict(config.grpc_arguments(options))}
    threads = ThreadPoolExecutor(max(1, options["grpc_max_threads"]))
    server = grpc.server(threads, _Services(manager, metrics).handlers(), options=list(arguments.items()))
    addresses = {}
    if port := options["port"]:
        addresses[f"{host}:{port}"] = f"{host}:{port}"
    if path := options["grpc_socket_path"]:
        addresses[f"unix:{path}"] = f"UNIX socket {path}"
    log.info("Using InsecureServerCredentials")
    try:
        for address in addresses:
            server.add_insecure_port(address)
    except RuntimeError as error:
        raise invalid("Failed to BuildAndStart gRPC server") from error
    server.start()
    for description in addresses.values():
        log.info("Running gRPC ModelServer at %s ...", description)
    return server


class _Services:
    def __init__(self, manager: Manager, metrics: MetricsRegistry) -> None:
        self._manager, self._metrics = manager, metrics

    def handlers(self) -> list[Any]:
        prediction = {
            "Predict": self._inference("Predict", predict_pb2.PredictRequest, Servable.predict_message),
            "Classify": self._inference(
                "Classify", classification_pb2.ClassificationRequest, examples.classify
            ),
            "Regress": self._inference("Regress", regression_pb2.RegressionRequest, examples.regress),
            "MultiInference": _handler(inference_pb2.MultiInferenceRequest, self._multi_inference),
            "GetModelMetadata": _handler(get_model_metadata_pb2.GetModelMetadataRequest, self._metadata),
        }
        model = {
            "GetModelStatus": _handler(get_model_status_pb2.GetModelStatusRequest, self._status),
            "HandleReloadConfigRequest": _handler(model_management_pb2.ReloadConfigRequest, self._reload),
        }
        return [
            grpc.method_handlers_generic_handler("tensorflow.serving.PredictionService", prediction),
            grpc.method_handlers_generic_handler("tensorflow.serving.ModelService", model),
        ]

    def _inference(self, api: str, request_type: Any, infer: Callable[[Servable, Any, float], Any]) -> Any:
        def call(request: Any, deadline: float) -> Any:
            with self._metrics.request(request.model_spec.name, api, "GRPC"):
                return infer(self._manager.servable(request.model_spec), request, deadline)

        return _handler(request_type, call)

    def _multi_inference(self, request: Any, deadline: float) -> Any:
        if not request.tasks:
            raise invalid("Missing ModelSpec")
        servable = self._manager.servable(request.tasks[0].model_spec)
        return examples.multi_inference(servable, request, deadline)

    def _metadata(self, request: Any, deadline: float) -> Any:
        if not request.metadata_field:
            raise invalid("GetModelMetadataRequest must specify at least one metadata_field")
        for field in request.metadata_field:
            if field != "signature_def":
                raise invalid(f"Metadata field {field} is not supported")
        return self._manager.metadata(request.model_spec)

    def _status(self, request: Any, deadline: float) -> Any:
        return self._manager.status(request.model_spec)

    def _reload(self, request: Any, deadline: float) -> Any:
        if not request.config.HasField("model_config_list"):
            raise invalid("ServerModelConfig type not supported by HandleReloadConfigRequest.")
        self._manager.configure(request.config)
        return model_management_pb2.ReloadConfigResponse(status={})


def _handler(request_type: Any, call: _Method) -> Any:
    def handle(request: Any, context: Any) -> Any:
        try:
            return call(request, time.monotonic() + (context.time_remaining() or math.inf))
        except ServingError as error:
            cut = "...TRUNCATED" if len(error.message) > _LONGEST_ERROR else ""
            return context.abort(grpc.StatusCode[error.code.name], error.message[:_LONGEST_ERROR] + cut)

    return grpc.unary_unary_rpc_method_handler(
        handle, request_type.FromString, lambda reply: reply.SerializeToString()
    )
