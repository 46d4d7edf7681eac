"""The body of a REST request, read as the server reads it."""

import contextlib

import numpy as np

from validator.core import protos
from validator.core.tensors import Tensors
from validator.core.text import did_you_mean, listing, shorten
from validator.inputs.given import fit
from validator.inputs.given.fit import MisfitError, located
from validator.inputs.given.json_tensors import from_leaves, is_list, names_tensors, read_tensor, shown
from validator.inputs.request import Origin, Request
from validator.savedmodel.model import Signature
from validator.serving.packed_json import Columns, Json, unpacked

EXAMPLE = 'A request looks like {"instances": [[1.0, 2.0, 3.0]]}.'

_PAYLOADS = ("instances", "inputs", "examples")


def is_body(value: Json) -> bool:
    return isinstance(value, dict) and any(key in value for key in _PAYLOADS)


def read_request(body: Json, label: str, signature: Signature) -> Request:
    # An input may itself be called "inputs", and then a bare instance that has others too is no body.
    bare = isinstance(body, dict) and len(body) > 1 and body.keys() == signature.inputs.keys()
    if bare or not is_body(body):
        return Request(signature.name, _bare(body, signature), Origin.GIVEN, label)
    payload, *others = (key for key in _PAYLOADS if key in body)
    if others:
        raise MisfitError(f"it has {listing([payload, *others])}, and a request may have only one of them")
    for key in body.keys() - {payload, "signature_name"}:  # the server ignores these, and so hides a slip
        if guess := did_you_mean(key, ["signature_name"]):
            raise MisfitError(f"{shown(key)} is not a valid key of a request", guess)
    if payload == "examples":
        inputs = _examples(body, signature)
    else:
        inputs = (_rows if payload == "instances" else _columns)(body[payload], signature)
    return Request(signature.name, inputs, Origin.GIVEN, label, row_format=payload == "instances")


def _bare(value: Json, signature: Signature) -> Tensors:
    """A line as batch prediction services take it: one instance. Failing that, whole tensors."""
    if names_tensors(value, set(signature.inputs)) and not value.keys() & signature.inputs.keys():
        guesses = (did_you_mean(key, [*_PAYLOADS, *signature.inputs]) for key in value)
        message = f"it has no instances, inputs or examples, and no input of {signature.name}"
        raise MisfitError(message, next(filter(None, guesses), EXAMPLE))
    try:
        return _rows([value], signature)
    except MisfitError:
        with contextlib.suppress(MisfitError):
            return _columns(value, signature)
        raise


def _by_name(value: Json, signature: Signature) -> dict[str, Json]:
    if names_tensors(value, set(signature.inputs)):
        fit.check_names(value, signature)
        return dict(value)
    if len(signature.inputs) != 1:
        raise MisfitError(
            f"it must be an object that names the inputs: {listing(signature.inputs) or 'none'}"
        )
    return dict.fromkeys(signature.inputs, value)


def _rows(instances: Json, signature: Signature) -> Tensors:
    if not is_list(instances) or (isinstance(instances, list) and not instances):
        raise MisfitError("instances must be a list that is not empty", EXAMPLE)
    if isinstance(instances, Columns) and names_tensors(instances.by_name, set(signature.inputs)):
        return _columns(instances.by_name, signature)
    if not isinstance(instances, list):
        return _columns(instances, signature)
    columns: dict[str, list[Json]] = {name: [] for name in signature.inputs}
    for number, instance in enumerate(instances, 1):
        try:
            for name, value in _by_name(instance, signature).items():
                columns[name].append(unpacked(value))
        except MisfitError:
            with located(f"instance {number}"):  # only now, since there may be millions
                raise
    return _columns(columns, signature)


def _columns(value: Json, signature: Signature) -> Tensors:
    named, inputs = _by_name(value, signature), {}
    for name, spec in signature.inputs.items():
        with located(f"input {name}"):
            inputs[name] = read_tensor(named[name], spec)
            fit.check_shape(inputs[name].shape, spec)
    return inputs


def _examples(body: dict[str, Json], signature: Signature) -> Tensors:
    name = fit.only_string_input(signature)
    if not isinstance(body["examples"], list) or not body["examples"]:
        raise MisfitError("examples must be a list that is not empty")
    with located("context"):
        context = _example(body.get("context", {}))
    records = []
    for number, features in enumerate(body["examples"], 1):
        with located(f"example {number}"):
            records.append(context + _example(features))  # joining two messages merges them
    return {name: np.array(records, object)}


def _example(features: Json) -> bytes:
    if not isinstance(features, dict):
        raise MisfitError("it must be an object of features")
    example = protos.message("tensorflow.core.example.example_pb2", "Example")()
    for key, value in features.items():
        leaves = value if isinstance(value, list) else [value]
        feature, kinds = example.features.feature[fit.encoded(key).decode()], set(map(type, leaves))
        with located(f"feature {shorten(key, 80)}"):
            if kinds & {str, dict}:
                feature.bytes_list.value.extend(from_leaves(leaves, "string"))
            elif kinds == {int}:
                feature.int64_list.value.extend(from_leaves(leaves, "int64").tolist())
            elif kinds:
                feature.float_list.value.extend(from_leaves(leaves, "float32").tolist())
    return bytes(example.SerializeToString(deterministic=True))
