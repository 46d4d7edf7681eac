"""TFRecord files: of `PredictionLog`s, as for warmup, or of examples."""

import functools
import io
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from validator.core import protos
from validator.core.tensors import Tensors, size_of_proto
from validator.inputs.given import fit
from validator.inputs.given.fit import MisfitError, Recording, Signatures, located
from validator.inputs.request import Expectation, Origin, Request
from validator.savedmodel import warmup
from validator.savedmodel.model import DEFAULT_SIGNATURE, SavedModel, Signature
from validator.serving.reply import Address

_NEEDS_RESPONSES = "Give PredictionLogs with their responses. Requests with no answer go in --inputs."


@dataclass(frozen=True, eq=False)
class Records:
    records: tuple[bytes, ...]

    @classmethod
    def parse(cls, data: bytes) -> "Records":
        try:
            return cls(tuple(warmup.read_records(io.BytesIO(data), len(data))))
        except warmup.RecordLimitError as error:
            raise MisfitError("a record is truncated") from error
        except warmup.RecordError as error:
            raise MisfitError(str(error)) from error

    def requests(self, file_name: str, signatures: Signatures) -> Iterator[Request]:
        if not _is_log(self.records[0]):
            yield from _from_examples(self.records, file_name, signatures)
            return
        for call in _logged_calls(self.records):
            with located(call.where):
                request = _request(call, file_name, signatures)
            yield request

    def has_answers(self, signatures: Signatures) -> bool:
        calls = _logged_calls(self.records) if _is_log(self.records[0]) else ()
        return any(call.response is not None for call in calls)

    def recordings(self, file_name: str) -> Iterator[Recording]:
        if not _is_log(self.records[0]):
            raise MisfitError("its records are not PredictionLogs, so it holds no answers", _NEEDS_RESPONSES)
        for call in _logged_calls(self.records, decode_responses=True):
            if call.response is None:
                with located(call.where):
                    raise MisfitError("it has no response", _NEEDS_RESPONSES)
            version = call.spec.version.value if call.spec.HasField("version") else None
            address = Address(call.spec.name, version, call.spec.version_label or None)
            yield Recording(call.where, address, functools.partial(_expectation, call, file_name))


@dataclass(frozen=True, eq=False)
class _LoggedCall:
    """A PredictionLog, or one task of a multi-inference log."""

    where: str
    spec: protos.Message
    request: protos.Message
    response: protos.Message | None  # a PredictResponse, a ClassificationResult or a RegressionResult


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


def _logged_calls(records: Sequence[bytes], *, decode_responses: bool = False) -> Iterator[_LoggedCall]:
    total = 0
    for number, record in enumerate(records, 1):
        try:
            log = warmup.parse_log(record, number)
        except warmup.RecordError as error:
            raise MisfitError(str(error)) from error
        with located(f"record {number}"):
            calls = list(_calls_with_responses(log, f"record {number}"))
            total += sum(_decoded_size(call, decode_responses) for call in calls)
            if total > fit.MAX_DECODED_BYTES:
                raise MisfitError(
                    "the tensors up to this record exceed the size limit",
                    "Put fewer or smaller requests in the file.",
                )
        yield from calls


def _calls_with_responses(log: protos.Message, where: str) -> Iterator[_LoggedCall]:
    _calls(log)  # refuses the other kinds of log
    kind = log.WhichOneof("log_type")
    request, response = getattr(log, kind).request, getattr(log, kind).response
    if kind == "predict_log":
        yield _LoggedCall(where, request.model_spec, request, response if response.outputs else None)
    elif kind != "multi_inference_log":
        result = response.result if response.HasField("result") else None
        yield _LoggedCall(where, request.model_spec, request, result)
    else:
        for task, answer in itertools.zip_longest(request.tasks, response.results[: len(request.tasks)]):
            field = None if answer is None else answer.WhichOneof("result")
            yield _LoggedCall(where, task.model_spec, request, getattr(answer, field) if field else None)


def _decoded_size(call: _LoggedCall, with_response: bool) -> int:
    """A TensorProto may give one value for a tensor of any size."""
    if not hasattr(call.request, "inputs"):
        return int(call.request.ByteSize())
    outputs = call.response.outputs if with_response and call.response is not None else {}
    return sum(map(size_of_proto, [*call.request.inputs.values(), *outputs.values()]))


def _request(call: _LoggedCall, file_name: str, signatures: Signatures) -> Request:
    convert = functools.partial(_logged, call.request, f"{call.where} of {file_name}")
    return fit.for_best_signature(call.spec.signature_name, signatures, convert)


def _expectation(call: _LoggedCall, file_name: str, signatures: Signatures) -> Expectation:
    request = _request(call, file_name, signatures)
    signature = signatures[request.signature]
    response: protos.Message = call.response
    is_regression = hasattr(response, "regressions")
    if is_regression:
        outputs: Tensors = {"outputs": np.array([row.value for row in response.regressions], np.float32)}
    elif hasattr(response, "classifications"):
        outputs = _classes(response.classifications, signature)
    else:
        outputs = fit.decoded(response.outputs, "output")
    return Expectation(request, fit.fit_outputs(outputs, signature), flat=is_regression)


def _classes(rows: Sequence[protos.Message], signature: Signature) -> Tensors:
    if len({len(row.classes) for row in rows}) > 1:
        raise MisfitError("the examples in its response have different numbers of classes")
    labels = [[item.label.encode() for item in row.classes] for row in rows]
    scores = [[item.score for item in row.classes] for row in rows]
    outputs = fit.classification(labels, scores, signature)
    dtypes = {"classes": "object", "scores": "float32"}
    return {name: np.array(values, dtypes[name]) for name, values in outputs.items()}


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
        raise MisfitError(f"input {name} takes {signature.inputs[name]}, which exceeds the size limit")
    return Request(signature.name, {name: np.resize(np.array(records, object), shape)}, Origin.GIVEN, label)
