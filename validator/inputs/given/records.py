"""TFRecord files: of `PredictionLog`s, as for warmup, or of examples."""

import functools
import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from validator.core import protos
from validator.core.tensors import Tensors
from validator.inputs.given import fit
from validator.inputs.given.fit import MisfitError, Signatures, located
from validator.inputs.request import Origin, Request
from validator.savedmodel import warmup
from validator.savedmodel.model import DEFAULT_SIGNATURE, SavedModel, Signature


@dataclass(frozen=True, eq=False)
class Records:
    records: tuple[bytes, ...]

    @classmethod
    def parse(cls, data: bytes) -> "Records":
        try:
            return cls(tuple(warmup.read_records(io.BytesIO(data), len(data))))
        except warmup.RecordLimitError as error:
            raise MisfitError("a record is cut short") from error
        except warmup.RecordError as error:
            raise MisfitError(str(error)) from error

    def requests(self, file_name: str, signatures: Signatures) -> Iterator[Request]:
        read = _from_logs if _is_log(self.records[0]) else _from_examples
        try:
            yield from read(self.records, file_name, signatures)
        except warmup.RecordError as error:
            raise MisfitError(str(error)) from error


def replayable(log: protos.Message, model: SavedModel) -> Iterator[tuple[str, Tensors]]:
    """A warmup record's calls. The server replays them whatever shapes the signature declares."""
    for written, request in _calls(log):
        signature = fit.signature_called(written or DEFAULT_SIGNATURE, model.signatures)
        if log.WhichOneof("log_type") != "predict_log":
            yield signature.name, _examples_in(request.input, signature)
        # A record that asks for some outputs only may not suit the others, and we ask for all.
        elif not request.output_filter or set(request.output_filter) == set(signature.outputs):
            inputs = fit.decoded({**signature.defaults, **request.inputs})
            fit.check_names(inputs, signature)
            yield signature.name, inputs


def _is_log(record: bytes) -> bool:
    try:
        calls = _calls(warmup.parse_log(record, 1))
    except (warmup.RecordError, MisfitError):
        return False
    return any(not hasattr(request, "input") or request.input.WhichOneof("kind") for _, request in calls)


def _calls(log: protos.Message) -> list[tuple[str, protos.Message]]:
    if (calls := warmup.calls_in(log)) is None:
        raise MisfitError("it is not a predict, classify, regress or multi-inference request")
    return calls


def _from_logs(records: Sequence[bytes], file_name: str, signatures: Signatures) -> Iterator[Request]:
    total = 0
    for number, record in enumerate(records, 1):
        with located(f"record {number}"):
            for name, call in _calls(warmup.parse_log(record, number)):
                convert = functools.partial(_logged, call, f"record {number} of {file_name}")
                request = fit.for_best_signature(name, signatures, convert)
                total += sum(tensor.nbytes for tensor in request.inputs.values())
                if total > fit.MAX_DECODED_BYTES:
                    raise MisfitError("the tensors up to here are beyond the size limit", "Give a sample.")
                yield request


def _logged(call: protos.Message, label: str, signature: Signature) -> Request:
    if hasattr(call, "input"):
        return Request(signature.name, _examples_in(call.input, signature), Origin.GIVEN, label)
    return Request(signature.name, fit.fit_arrays(fit.decoded(call.inputs), signature), Origin.GIVEN, label)


def _examples_in(source: protos.Message, signature: Signature) -> Tensors:
    with_context = source.example_list_with_context
    context = with_context.context.SerializeToString(deterministic=True)
    examples = [*source.example_list.examples, *with_context.examples]
    if not examples:
        raise MisfitError("it holds no examples")
    records = [context + example.SerializeToString(deterministic=True) for example in examples]
    return {fit.only_string_input(signature): np.array(records, object)}


def _from_examples(records: Sequence[bytes], file_name: str, signatures: Signatures) -> Iterator[Request]:
    """A request for each record, unless the signature fixes a larger batch."""
    chosen = fit.for_best_signature(None, signatures, functools.partial(_batch, records[:1], ""))
    (tensor,) = chosen.inputs.values()
    for start in range(0, len(records), tensor.size):
        group = records[start : start + tensor.size]
        yield _batch(group, f"record {start + 1} of {file_name}", signatures[chosen.signature])


def _batch(records: Sequence[bytes], label: str, signature: Signature) -> Request:
    name = fit.only_string_input(signature)
    declared = signature.inputs[name].shape
    shape = (1,) if declared is None else tuple(size or 1 for size in declared)
    if len(shape) > 8 or np.prod(shape, dtype=float) > 100_000:
        raise MisfitError(f"input {name} takes {signature.inputs[name]}, which is beyond the size limit")
    return Request(signature.name, {name: np.resize(np.array(records, object), shape)}, Origin.GIVEN, label)
