"""The `/v1/` paths: method, path and body in, a JSON document out."""

import inspect
import math
import re
import time
from typing import Any
from urllib.parse import unquote

from google.protobuf import json_format
from tensorflow.core.example.feature_pb2 import Feature
from tensorflow_serving.apis.classification_pb2 import ClassificationRequest
from tensorflow_serving.apis.model_pb2 import ModelSpec
from tensorflow_serving.apis.regression_pb2 import RegressionRequest

from . import dtypes, examples, json_tensors
from .json_tensors import bad_value
from .manager import Manager
from .metrics import MetricsRegistry
from .servable import DEFAULT_SIGNATURE
from .status import invalid

_MODEL = r"(?i)/v1/models/(?P<name>[^/:]+)(?:/versions/(?P<version>[0-9]{1,18})|/labels/(?P<label>[^/:]+))?"
_PATHS = {
    "GET": re.compile(_MODEL + "(?:/(?P<call>metadata))?"),
    "POST": re.compile(_MODEL + ":(?P<call>predict|classify|regress)"),
}


class RestApi:
    def __init__(self, manager: Manager, metrics: MetricsRegistry, timeout_ms: int) -> None:
        self._manager, self._metrics = manager, metrics
        self._timeout = timeout_ms / 1000 if timeout_ms > 0 else math.inf

    def answer(self, method: str, path: str, body: bytes) -> Any:
        match = _PATHS[method].fullmatch(path) if method in _PATHS else None
        if not match:
            raise invalid(f"Malformed request: {method} {path}")
        spec, call = _model_spec(match), (match["call"] or "status").lower()
        with self._metrics.request(spec.name, call, "REST"):
            if call == "status":
                return _as_json(self._manager.status(spec))
            if call == "metadata":
                reply = _as_json(self._manager.metadata(spec))
                del reply["metadata"]["signature_def"]["@type"]
                return reply
            document = json_tensors.parse(body)
            name = json_tensors.to_bytes(document.get("signature_name", ""))
            spec.signature_name = name.decode(errors="replace")
            calls = {"predict": self._predict, "classify": self._classify, "regress": self._regress}
            return calls[call](spec, document, time.monotonic() + self._timeout)

    def _predict(self, spec: Any, document: dict[str, Any], deadline: float) -> Any:
        servable, name = self._manager.servable(spec), spec.signature_name or DEFAULT_SIGNATURE
        if name not in servable.signatures:
            raise invalid(f'Serving signature name: "{name}" not found in signature def')
        declared = servable.signatures[name].inputs
        if not declared:
            raise invalid(f"Failed to get input map for signature: {name}")
        types = {alias: dtypes.numbered(info.dtype) for alias, info in declared.items()}
        outputs = servable.predict(name, json_tensors.read_inputs(document, types), deadline)
        return json_tensors.write_outputs(outputs, as_rows="instances" in document)

    def _classify(self, spec: Any, document: dict[str, Any], deadline: float) -> Any:
        request = ClassificationRequest(model_spec=spec, input=_input(document))
        rows = examples.classify(self._manager.servable(spec), request, deadline).result.classifications
        return {"results": [[[x.label, json_tensors.shortest(x.score)] for x in row.classes] for row in rows]}

    def _regress(self, spec: Any, document: dict[str, Any], deadline: float) -> Any:
        request = RegressionRequest(model_spec=spec, input=_input(document))
        rows = examples.regress(self._manager.servable(spec), request, deadline).result.regressions
        return {"results": json_tensors.shortest([row.value for row in rows])}


def _model_spec(match: re.Match[str]) -> Any:
    spec = ModelSpec(name=unquote(match["name"]))
    if match["version"]:
        spec.version.value = int(match["version"])
    elif match["label"]:
        spec.version_label = unquote(match["label"])
    return spec


def _as_json(message: Any) -> dict[str, Any]:
    """With the fields that hold their default; protobuf 5 renamed the option for that."""
    option = "always_print_fields_with_no_presence"
    if option not in inspect.signature(json_format.MessageToDict).parameters:
        option = "including_default_value_fields"
    options: dict[str, Any] = {option: True, "preserving_proto_field_name": True}
    return json_format.MessageToDict(message, **options)


def _input(document: dict[str, Any]) -> dict[str, Any]:
    if "examples" not in document:
        raise bad_value(document, "When method is classify or regress, key 'examples' is expected.")
    if not isinstance(document["examples"], list) or not document["examples"]:
        raise bad_value(document, "Expecting 'examples' to be a list that is not empty")
    listed = [_example(each) for each in document["examples"]]
    if "context" in document:
        return {"example_list_with_context": {"examples": listed, "context": _example(document["context"])}}
    return {"example_list": {"examples": listed}}


def _example(value: Any) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise invalid("Example must be JSON object.")
    features = {name: Feature(**_feature(name, each)) for name, each in value.items()}
    return {"features": {"feature": features}}


def _feature(name: str, value: Any) -> dict[str, Any]:
    values = value if isinstance(value, list) else [value]
    if not values:
        return {}
    if all(json_tensors.is_bytes(each) for each in values):
        return {"bytes_list": {"value": [json_tensors.to_bytes(each) for each in values]}}
    if all(type(each) is float for each in values):
        return {"float_list": {"value": values}}
    if all(type(each) is int and -(2**63) <= each < 2**63 for each in values):
        return {"int64_list": {"value": values}}
    raise bad_value(value, f"for feature: {name} must hold only strings, only floats or only int64 values")
