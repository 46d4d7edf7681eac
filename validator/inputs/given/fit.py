"""Matching what a file holds to a signature, and saying where it does not match."""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from validator.core import protos
from validator.core.errors import UsageError
from validator.core.tensors import Tensor, Tensors, dtype_of, fits_shape, from_proto, is_inexact, numpy_dtype
from validator.core.text import did_you_mean, listing, shorten, size
from validator.inputs.request import Expectation, Request
from validator.savedmodel.model import DEFAULT_SIGNATURE, Method, Signature, TensorSpec
from validator.serving.reply import Address

Signatures = Mapping[str, Signature]

MAX_DECODED_BYTES = 256 << 20  # of one file's tensors, each of which may be written as a single value
MAX_REQUESTS = 10_000
FORMS = "Give a REST body, JSON Lines, a NumPy .npz file or a TFRecord file."

# The outputs that the Classify and Regress APIs can return.
_API_OUTPUTS: dict[Method, set[tuple[str, str]]] = {
    Method.PREDICT: set(),
    Method.CLASSIFY: {("classes", "string"), ("scores", "float32")},
    Method.REGRESS: {("outputs", "float32")},
}


class MisfitError(UsageError):
    """`message` is a clause. The readers above add where it applies, and the last of them the file."""

    where = ""


@dataclass(frozen=True, eq=False)
class Recording:
    """A request with its answer, as a file holds them."""

    where: str  # in the file
    address: Address  # the model's name is empty unless the file gives one
    fit: Callable[[Signatures], Expectation]  # raises MisfitError


@contextmanager
def located(where: str) -> Iterator[None]:
    try:
        yield
    except MisfitError as error:
        error.where = ", ".join(filter(None, (where, error.where)))
        raise


def for_best_signature(
    name: str | None, signatures: Signatures, convert: Callable[[Signature], Request]
) -> Request:
    """The request for the signature named, or else the default one, the only one, or the one that it fits."""
    if name or DEFAULT_SIGNATURE in signatures or not signatures:
        return _advising(convert, signature_called(name or DEFAULT_SIGNATURE, signatures))
    if len(signatures) == 1:
        return _advising(convert, *signatures.values())
    fitting, reasons = [], []
    for signature in signatures.values():
        try:
            fitting.append(convert(signature))
        except MisfitError as error:
            reasons.append(f"{signature.name} ({', '.join(filter(None, (error.where, error.message)))})")
    if len(fitting) == 1:
        return fitting[0]
    fix = "Name one with signature_name in the file, or with --signature."
    if fitting:
        raise MisfitError(
            f"it fits several signatures: {listing(request.signature for request in fitting)}", fix
        )
    raise MisfitError(f"it fits no signature. Tried {listing(reasons, 3)}", fix)


def _advising(convert: Callable[[Signature], Request], signature: Signature) -> Request:
    """Features sent as they are, to a signature that parses records, are a common mistake."""
    try:
        return convert(signature)
    except MisfitError as error:
        if signature.example_input and not error.fix:
            error.fix = _example_advice(signature)
        raise


def _example_advice(signature: Signature) -> str:
    advice = (
        f"The input {signature.example_input} takes serialized tf.Example messages. "
        'Clients must send each one as {"b64": "..."}.'
    )
    if len(signature.inputs) == 1:
        advice += ' In this file you can write {"examples": [{"FEATURE": VALUE}]} instead.'
    outputs = {(name, spec.dtype) for name, spec in signature.outputs.items()}
    if signature.inputs.keys() == {"inputs"} and outputs and outputs <= _API_OUTPUTS[signature.method]:
        advice += f" Clients can send that to :{signature.method} too."
    return advice


def signature_called(name: str, signatures: Signatures) -> Signature:
    if name not in signatures:
        known = listing(signatures) or "none"
        message = f"the signature {shorten(name, 80)} is not among those being checked ({known})"
        raise MisfitError(message, did_you_mean(name, signatures))
    return signatures[name]


def only_string_input(signature: Signature) -> str:
    """The input that takes serialized records."""
    if [spec.dtype for spec in signature.inputs.values()] != ["string"]:
        raise MisfitError(
            f"examples need one string input, but {signature.name} takes {_described(signature)}",
            "Choose a signature that parses examples with --signature, or give tensors instead.",
        )
    return next(iter(signature.inputs))


def check_size(count: int, limit: int) -> None:
    if count > limit:
        raise MisfitError(
            f"it holds more than the limit of {size(limit)}", "Put fewer or smaller requests in the file."
        )


def check_names(names: Collection[str], signature: Signature) -> None:
    if extra := [name for name in names if name not in signature.inputs]:
        message = f"{signature.name} has no input {shorten(extra[0], 80)}; it takes {_described(signature)}"
        raise MisfitError(message, did_you_mean(extra[0], signature.inputs))
    if missing := [name for name in signature.inputs if name not in names]:
        message = f"it lacks {listing(missing)}; {signature.name} takes {_described(signature)}"
        defaulted = signature.defaults.keys() >= set(missing)
        raise MisfitError(
            message, "The REST API does not use default values, so give every input." if defaulted else None
        )


def check_output_names(names: Collection[str], signature: Signature) -> None:
    """An answer may leave outputs out, but not all of them."""
    known = listing(signature.outputs) or "none"
    if not names:
        raise MisfitError("its answer holds no output", f"Record at least one of the outputs: {known}.")
    if extra := [name for name in names if name not in signature.outputs]:
        message = f"{signature.name} has no output {shorten(extra[0], 80)}; it has {known}"
        fix = "If the output was renamed or removed on purpose, do the same in the file."
        raise MisfitError(message, did_you_mean(extra[0], signature.outputs) or fix)


def classification(labels: list[list[Any]], scores: list[list[Any]], signature: Signature) -> dict[str, Any]:
    """The outputs behind a classify reply, which is blank in place of one that the signature lacks."""
    outputs = {"classes": labels, "scores": scores}
    return {name: rows for name, rows in outputs.items() if name in signature.outputs or any(map(any, rows))}


def check_dtype(spec: TensorSpec) -> None:
    if spec.unsendable:
        raise MisfitError(f"a request cannot contain a {spec.unsendable} tensor")


def check_shape(shape: tuple[int, ...], spec: TensorSpec) -> None:
    if spec.shape is None or not spec.shape_is_sure or fits_shape(shape, spec.shape):
        return
    fix = None
    lacks_first = fits_shape((1, *shape), spec.shape)
    if (
        shape
        and spec.shape[-1:] == (1,)
        and fits_shape(shape, spec.shape[:-1])
        and not (lacks_first and shape[1:])
    ):
        fix = "The last axis is missing: put each value in brackets of its own, or use array[..., None]."
    elif lacks_first:
        fix = "Add the batch dimension: one more pair of brackets, or array[None]."
    elif shape and fits_shape(shape[1:], spec.shape):
        fix = 'Leave out the first dimension. "instances" adds one; "inputs" does not.'
    raise MisfitError(f"its shape is {list(shape)}, but the signature takes {spec}", fix)


def decoded(written: Mapping[str, protos.Message], role: str = "input") -> Tensors:
    tensors = {}
    for name in sorted(written):
        try:
            tensors[name] = from_proto(written[name], MAX_DECODED_BYTES)
        except ValueError as error:
            raise MisfitError(f"{role} {name} cannot be read: {error}") from error
    return tensors


def fit_arrays(arrays: Tensors, signature: Signature) -> Tensors:
    """As over gRPC, an input with a default may be left out."""
    left_out = {name: value for name, value in signature.defaults.items() if name not in arrays}
    arrays = {**decoded(left_out), **arrays}
    check_names(arrays, signature)
    inputs = {}
    for name, spec in signature.inputs.items():
        with located(f"input {name}"):
            check_dtype(spec)
            check_shape(arrays[name].shape, spec)
            inputs[name] = cast(arrays[name], spec.dtype)
    return inputs


def fit_outputs(arrays: Tensors, signature: Signature) -> Tensors:
    """Shapes are left to the comparison, since old exports declare wrong ones."""
    check_output_names(arrays, signature)
    outputs = {}
    for name, array in arrays.items():
        with located(f"output {name}"):
            check_dtype(signature.outputs[name])
            outputs[name] = cast(array, signature.outputs[name].dtype)
    return outputs


def cast(array: Tensor, dtype: str) -> Tensor:
    """Floats may be rounded, since NumPy's default is float64. Nothing else about a value may change."""
    if array.dtype == numpy_dtype(dtype):
        return array
    if dtype == "string" and array.dtype.kind in "SU":
        texts = [text if isinstance(text, bytes) else encoded(text) for text in array.ravel().tolist()]
        return np.array(texts, object).reshape(array.shape)
    kinds = "iufc" if "complex" in dtype else "biuf"
    if dtype == "string" or (array.dtype.kind not in kinds and dtype_of(array) != "bfloat16"):
        held = "string" if array.dtype.kind in "SU" else dtype_of(array)
        raise MisfitError(f"it holds {held} values, but the signature has {dtype}")
    with np.errstate(all="ignore"):
        result = array.astype(numpy_dtype(dtype))
        changed = np.isfinite(array) & ~np.isfinite(result) if is_inexact(dtype) else result != array
    if np.any(changed):
        raise MisfitError(f"{array[changed].flat[0]} does not fit in {dtype}")
    return result


def encoded(text: str) -> bytes:
    try:
        return text.encode()
    except UnicodeEncodeError as error:
        raise MisfitError(
            "a string is not valid Unicode: it has half of a surrogate pair", 'Write bytes as {"b64": "..."}.'
        ) from error


def _described(signature: Signature) -> str:
    return listing(f"{name} ({spec})" for name, spec in signature.inputs.items()) or "no inputs"
