"""Classify, Regress and MultiInference: the calls that feed a model serialized `tf.Example`s."""

from typing import Any

import numpy as np
from tensorflow_serving.apis.classification_pb2 import ClassificationRequest, ClassificationResponse
from tensorflow_serving.apis.inference_pb2 import MultiInferenceResponse
from tensorflow_serving.apis.regression_pb2 import RegressionRequest, RegressionResponse

from . import dtypes
from .dtypes import Array, Tensors
from .servable import DEFAULT_SIGNATURE, Servable
from .status import Code, ServingError, invalid

_METHODS = {"classification": "tensorflow/serving/classify", "regression": "tensorflow/serving/regress"}


def classify(servable: Servable, request: Any, deadline: float) -> Any:
    name, signature = _signature(servable, request, "classification")
    if len(signature.outputs) not in (1, 2):
        raise invalid(f"Expected one or two output Tensors, found {len(signature.outputs)}")
    aliases = [alias for alias in ("classes", "scores") if alias in signature.outputs]
    if not aliases:
        raise invalid(
            'Expected classification signature outputs to contain at least one of "classes" or "scores". '
            f"Signature was: {signature}"
        )
    examples = _serialize(request.input)
    outputs = _run(servable, signature, examples, aliases, deadline)
    _check_classification(outputs, len(examples))
    shape = outputs[aliases[0]].shape
    labels = outputs.get("classes", np.full(shape, b"", object)).tolist()
    scores = outputs.get("scores", np.zeros(shape)).tolist()
    rows = [
        {"classes": [{"label": x.decode(errors="replace"), "score": y} for x, y in zip(*row, strict=True)]}
        for row in zip(labels, scores, strict=True)
    ]
    return ClassificationResponse(model_spec=servable.spec(name), result={"classifications": rows})


def regress(servable: Servable, request: Any, deadline: float) -> Any:
    name, signature = _signature(servable, request, "regression")
    if len(signature.outputs) != 1:
        raise invalid("Expected one output Tensor.")
    if "outputs" not in signature.outputs:
        raise invalid(f"No regression outputs found in SignatureDef: {signature}")
    examples = _serialize(request.input)
    values = _run(servable, signature, examples, ["outputs"], deadline)["outputs"]
    if values.ndim == 0 or values.shape[1:] not in ((), (1,)):
        raise invalid(
            "Expected output Tensor shape to be either [batch_size] or [batch_size, 1] "
            f"but got {_shape(values)}"
        )
    if len(values) != len(examples):
        raise invalid(f"Input batch size did not match output batch size: {len(examples)} vs. {len(values)}")
    if _type(values) != "DT_FLOAT":
        raise invalid(f"Expected output Tensor of DT_FLOAT.  Got: {_type(values)}")
    rows = [{"value": value} for value in values.ravel().tolist()]
    return RegressionResponse(model_spec=servable.spec(name), result={"regressions": rows})


def multi_inference(servable: Servable, request: Any, deadline: float) -> Any:
    results = []
    for task in request.tasks:
        fields = {"model_spec": task.model_spec, "input": request.input}
        if task.model_spec.name != request.tasks[0].model_spec.name:
            raise invalid("All ModelSpecs in a MultiInferenceRequest must access the same model name.")
        if task.method_name == _METHODS["classification"]:
            reply = classify(servable, ClassificationRequest(**fields), deadline)
            results.append({"model_spec": reply.model_spec, "classification_result": reply.result})
        elif task.method_name == _METHODS["regression"]:
            reply = regress(servable, RegressionRequest(**fields), deadline)
            results.append({"model_spec": reply.model_spec, "regression_result": reply.result})
        else:
            raise ServingError(Code.UNIMPLEMENTED, f"Unsupported signature method_name: {task.method_name}")
    return MultiInferenceResponse(results=results)


def _signature(servable: Servable, request: Any, kind: str) -> tuple[str, Any]:
    name = request.model_spec.signature_name or DEFAULT_SIGNATURE
    if name not in servable.signatures:
        raise invalid(f"No signature was found with the name: {name}")
    signature = servable.signatures[name]
    if servable.checks_method_names and signature.method_name != _METHODS[kind]:
        raise invalid(
            f"Expected {kind} signature method_name to be {_METHODS[kind]}. Was: {signature.method_name}"
        )
    if len(signature.inputs) != 1:
        raise invalid("Expected one input Tensor.")
    if "inputs" not in signature.inputs:
        raise invalid(f"No {kind} inputs found in SignatureDef: {signature}")
    return name, signature


def _serialize(given: Any) -> Array:
    """Concatenated messages parse as one, which merges the context into each example."""
    context = given.example_list_with_context.context.SerializeToString()
    examples = given.example_list.examples or given.example_list_with_context.examples
    if not examples:
        raise invalid("Input is empty.")
    return np.array([context + example.SerializeToString() for example in examples], dtype=object)


def _run(servable: Servable, signature: Any, examples: Array, aliases: list[str], deadline: float) -> Tensors:
    fetches = [signature.outputs[alias].name for alias in aliases]
    outputs = servable.run({signature.inputs["inputs"].name: examples}, fetches, deadline)
    return dict(zip(aliases, outputs, strict=True))


def _check_classification(outputs: Tensors, rows: int) -> None:
    for alias, array in outputs.items():
        expected = "DT_STRING" if alias == "classes" else "DT_FLOAT"
        if array.ndim != 2:
            raise invalid(f"Expected Tensor shape: [batch_size num_classes] but got {_shape(array)}")
        if _type(array) != expected:
            raise invalid(f"Expected {alias} Tensor of {expected}. Got: {_type(array)}")
        if len(array) != rows:
            raise invalid(f"Expected {alias} output batch size of {rows}. Got: {len(array)}")
    widths = [str(array.shape[1]) for array in outputs.values()]
    if len(set(widths)) > 1:
        raise invalid(f"Tensors class and score should match in dim_size(1). Got {' vs. '.join(widths)}")


def _shape(array: Array) -> str:
    return f"[{','.join(map(str, array.shape))}]"


def _type(array: Array) -> str:
    return f"DT_{dtypes.of(array).name.upper()}"
