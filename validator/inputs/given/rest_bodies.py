"""REST bodies, read as the server reads them: one, a list of them, or one after another."""

import base64
import contextlib
import functools
import itertools
import json
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from validator.core import protos
from validator.core.tensors import Tensor, Tensors, is_inexact, numpy_dtype
from validator.core.text import did_you_mean, listing, shorten
from validator.inputs.given import fit
from validator.inputs.given.fit import MisfitError, Signatures, located
from validator.inputs.request import Origin, Request
from validator.savedmodel.model import Signature

Json = Any

_PAYLOADS = ("instances", "inputs", "examples")
_BLANK = re.compile(r"[\s\ufeff\x1a]*")  # files that were joined may have a byte-order mark between them
_MAX_RANK = 32
_EXAMPLE = 'A request looks like {"instances": [[1.0, 2.0, 3.0]]}.'


@dataclass(frozen=True, eq=False)
class RestBodies:
    bodies: tuple[tuple[str, Json], ...]  # each with where in the file it is

    @classmethod
    def parse(cls, text: str) -> "RestBodies":
        return cls(tuple(itertools.islice(_bodies(text), fit.MAX_REQUESTS + 1)))

    def requests(self, file_name: str, signatures: Signatures) -> Iterator[Request]:
        for where, body in self.bodies:
            with located(where):
                name = body.get("signature_name") if isinstance(body, dict) else None
                if not isinstance(name, str | None):
                    raise MisfitError("signature_name is not a string")
                convert = functools.partial(_request, body, f"{where} of {file_name}")
                request = fit.for_best_signature(name, signatures, convert)
            yield request


def _bodies(text: str) -> Iterator[tuple[str, Json]]:
    decoder = json.JSONDecoder(object_pairs_hook=_object)
    line, counted, start = 1, 0, _skip_blank(text, 0)
    while start < len(text):
        line, counted = line + text.count("\n", counted, start), start
        with located(f"line {line}"):
            value, end = _decode(decoder, text, start)
        if isinstance(value, list) and value and all(map(_is_body, value)):
            yield from ((f"line {line}, item {number}", body) for number, body in enumerate(value, 1))
        else:
            yield f"line {line}", value
        start = _skip_blank(text, end)


def _skip_blank(text: str, position: int) -> int:
    match = _BLANK.match(text, position)
    return match.end() if match else position


def _decode(decoder: json.JSONDecoder, text: str, start: int) -> tuple[Json, int]:
    try:
        return decoder.raw_decode(text, start)
    except json.JSONDecodeError as error:
        where = f"line {error.lineno}, column {error.colno}"
        raise MisfitError(f"it is not JSON ({error.msg.removesuffix(' at')} at {where})", _EXAMPLE) from error
    except (RecursionError, ValueError) as error:
        raise MisfitError("its lists are nested too deeply, or a number is too long") from error


def _object(pairs: list[tuple[str, Json]]) -> dict[str, Json]:
    if len(members := dict(pairs)) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise MisfitError(f"the key {_shown(key)} appears twice in one object")
    return members


def _is_body(value: Json) -> bool:
    return isinstance(value, dict) and any(key in value for key in _PAYLOADS)


def _request(body: Json, label: str, signature: Signature) -> Request:
    # An input may itself be called "inputs", and then a bare instance that has others too is no body.
    bare = isinstance(body, dict) and len(body) > 1 and body.keys() == signature.inputs.keys()
    if bare or not _is_body(body):
        return Request(signature.name, _bare(body, signature), Origin.GIVEN, label)
    payload, *others = (key for key in _PAYLOADS if key in body)
    if others:
        raise MisfitError(f"it has {listing([payload, *others])}, and a request has only one of them")
    for key in body.keys() - {payload, "signature_name"}:  # the server ignores these, and so hides a slip
        if guess := did_you_mean(key, ["signature_name"]):
            raise MisfitError(f"a request has no key {_shown(key)}", guess)
    if payload == "examples":
        inputs = _examples(body, signature)
    else:
        inputs = (_rows if payload == "instances" else _columns)(body[payload], signature)
    return Request(signature.name, inputs, Origin.GIVEN, label, row_format=payload == "instances")


def _bare(value: Json, signature: Signature) -> Tensors:
    """A line as batch prediction services take it: one instance. Failing that, whole tensors."""
    if isinstance(value, dict) and "b64" not in value and not value.keys() & signature.inputs.keys():
        guesses = (did_you_mean(key, [*_PAYLOADS, *signature.inputs]) for key in value)
        message = f"it has no instances, inputs or examples, and no input of {signature.name}"
        raise MisfitError(message, next(filter(None, guesses), _EXAMPLE))
    try:
        return _rows([value], signature)
    except MisfitError:
        with contextlib.suppress(MisfitError):
            return _columns(value, signature)
        raise


def _by_name(value: Json, signature: Signature) -> dict[str, Json]:
    if isinstance(value, dict) and (value.keys() != {"b64"} or "b64" in signature.inputs):
        fit.check_names(value, signature)
        return value
    if len(signature.inputs) != 1:
        raise MisfitError(
            f"it must be an object that names the inputs: {listing(signature.inputs) or 'none'}"
        )
    return dict.fromkeys(signature.inputs, value)


def _rows(instances: Json, signature: Signature) -> Tensors:
    if not isinstance(instances, list) or not instances:
        raise MisfitError("instances must be a list, and not an empty one", _EXAMPLE)
    rows = []
    for number, instance in enumerate(instances, 1):
        with located(f"instance {number}"):
            rows.append(_by_name(instance, signature))
    return _columns({name: [row[name] for row in rows] for name in signature.inputs}, signature)


def _columns(value: Json, signature: Signature) -> Tensors:
    named, inputs = _by_name(value, signature), {}
    for name, spec in signature.inputs.items():
        with located(f"input {name}"):
            fit.check_dtype(spec)
            shape, leaves = _flatten(named[name])
            if not leaves and spec.shape:  # [] says nothing of the dimensions inside it
                shape += tuple(size or 0 for size in spec.shape[len(shape) :])
            inputs[name] = _tensor(leaves, spec.dtype).reshape(shape)
            fit.check_shape(shape, spec)
    return inputs


def _flatten(value: Json) -> tuple[tuple[int, ...], list[Json]]:
    shape: tuple[int, ...] = ()
    level = [value]
    while list in (kinds := set(map(type, level))):
        if len(kinds) > 1 or len(set(map(len, level))) > 1:
            raise MisfitError(
                f"its lists differ in length along dimension {len(shape)}", "Pad them to one length."
            )
        if len(shape) == _MAX_RANK:
            raise MisfitError(f"its lists are nested more than {_MAX_RANK} deep")
        shape, level = (*shape, len(level[0])), [item for items in level for item in items]
    return shape, level


def _tensor(leaves: list[Json], dtype: str) -> Tensor:
    if dtype == "string":
        return np.array([_bytes(leaf) for leaf in leaves], object)
    allowed = {bool} if dtype == "bool" else {int, float} if is_inexact(dtype) else {int}
    if not allowed.issuperset(map(type, leaves)):
        wrong = next(leaf for leaf in leaves if type(leaf) not in allowed)
        raise MisfitError(f"the server does not take {_shown(wrong)} as {dtype}")
    if allowed == {int}:
        limits = np.iinfo(dtype)
        for extreme in (min(leaves, default=0), max(leaves, default=0)):
            if not limits.min <= extreme <= limits.max:
                raise MisfitError(f"{_shown(extreme)} does not fit in {dtype}")
    try:
        return fit.cast(np.array(leaves, np.float64 if is_inexact(dtype) else numpy_dtype(dtype)), dtype)
    except OverflowError as error:
        raise MisfitError(f"a number does not fit in {dtype}") from error


def _bytes(leaf: Json) -> bytes:
    if isinstance(leaf, str):
        return fit.encoded(leaf)
    if not isinstance(leaf, dict) or leaf.keys() != {"b64"} or not isinstance(leaf["b64"], str):
        raise MisfitError(f"the server does not take {_shown(leaf)} as a string")
    text = "".join(leaf["b64"].split())
    try:
        return base64.b64decode(text + "=" * (-len(text) % 4), validate=True)
    except ValueError as error:
        fix = "Use the standard alphabet, with + and /; the server refuses the URL-safe one."
        raise MisfitError(f"{_shown(text)} is not base64", fix) from error


def _examples(body: dict[str, Json], signature: Signature) -> Tensors:
    name = fit.only_string_input(signature)
    if not isinstance(body["examples"], list) or not body["examples"]:
        raise MisfitError("examples must be a list, and not an empty one")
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
                feature.bytes_list.value.extend(_tensor(leaves, "string"))
            elif kinds == {int}:
                feature.int64_list.value.extend(_tensor(leaves, "int64").tolist())
            elif kinds:
                feature.float_list.value.extend(_tensor(leaves, "float32").tolist())
    return bytes(example.SerializeToString(deterministic=True))


def _shown(value: Json) -> str:
    if isinstance(value, list):
        return "a list"
    return "an object" if isinstance(value, dict) else shorten(json.dumps(value), 40)
