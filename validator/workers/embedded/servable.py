"""One loaded version of a model, and the Predict call on it."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tensorflow_serving.apis.predict_pb2 import PredictResponse

from . import tensors
from .batching import Run
from .dtypes import Array, Tensors
from .metrics import MetricsRegistry
from .status import Code, ServingError, invalid

DEFAULT_SIGNATURE = "serving_default"
_METHODS = tuple(f"tensorflow/serving/{api}" for api in ("predict", "classify", "regress"))


@dataclass(frozen=True)
class Servable:
    name: str
    version: int
    signatures: Mapping[str, Any]
    run: Run
    metrics: MetricsRegistry
    checks_method_names: bool

    def spec(self, signature: str = "") -> dict[str, Any]:
        """The `ModelSpec` of a reply."""
        return {"name": self.name, "version": {"value": self.version}, "signature_name": signature}

    def predict_message(self, request: Any, deadline: float) -> Any:
        name = request.model_spec.signature_name or DEFAULT_SIGNATURE
        inputs = {alias: _parse(alias, proto) for alias, proto in request.inputs.items()}
        outputs = self.predict(name, inputs, deadline, request.output_filter)
        protos = {alias: tensors.to_proto(array) for alias, array in outputs.items()}
        return PredictResponse(model_spec=self.spec(name), outputs=protos)

    def predict(self, name: str, inputs: Tensors, deadline: float, only: Sequence[str] = ()) -> Tensors:
        if name not in self.signatures:
            raise ServingError(Code.FAILED_PRECONDITION, f'Serving signature key "{name}" not found.')
        signature = self.signatures[name]
        if self.checks_method_names and signature.method_name not in _METHODS:
            raise ServingError(
                Code.INTERNAL,
                f"Expected prediction signature method_name to be one of {{{', '.join(_METHODS)}}}. "
                f"Was: {signature.method_name}",
            )
        feeds, aliases = _feeds(signature, inputs), _output_aliases(signature, only)
        with self.metrics.timed("runtime_latency", model_name=self.name, API="Predict", runtime="TF1"):
            outputs = self.run(feeds, [signature.outputs[alias].name for alias in aliases], deadline)
        return dict(zip(aliases, outputs, strict=True))


def _parse(alias: str, proto: Any) -> Array:
    try:
        return tensors.from_proto(proto)
    except ServingError as error:
        raise invalid(f"tensor parsing error: {alias}") from error


def _feeds(signature: Any, inputs: Tensors) -> Tensors:
    sent, declared = set(inputs), set(signature.inputs)
    if len(sent) > len(declared) or (len(sent) < len(declared) and not signature.defaults):
        raise invalid(
            f"input size does not match signature: {len(sent)}!={len(declared)} "
            f"len({_set(sent)}) != len({_set(declared)}). "
            f"Sent extra: {_set(sent - declared)}. Missing but required: {_set(declared - sent)}."
        )
    feeds = {}
    for alias, info in signature.inputs.items():
        if alias not in inputs and alias not in signature.defaults:
            raise invalid(
                f"Signature input alias: {alias}(feed name: {info.name}) not found in request and no default "
                f"value provided. Inputs expected to be in the request {_set(sent)}, "
                f"or default input alias set: {','.join(signature.defaults)}"
            )
        feeds[info.name] = inputs[alias] if alias in inputs else _parse(alias, signature.defaults[alias])
    if extra := sent - declared:
        raise invalid(f"Inputs contains invalid name: {_set(extra)}")
    return feeds


def _output_aliases(signature: Any, only: Sequence[str]) -> Collection[str]:
    for index, alias in enumerate(only):
        if alias not in signature.outputs:
            raise invalid(
                f"output tensor alias not found in signature: {alias} "
                f"Outputs expected to be in the set {_set(signature.outputs)}."
            )
        if alias in only[:index]:
            raise invalid(f"duplicate output tensor alias: {alias}")
    return only or sorted(signature.outputs)


def _set(names: Iterable[str]) -> str:
    return f"{{{','.join(sorted(names))}}}"
