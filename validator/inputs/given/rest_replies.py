"""A recorded REST reply, read as the answer that a request must get."""

from validator.core.tensors import Tensors
from validator.core.text import listing
from validator.inputs.given import fit
from validator.inputs.given.fit import MisfitError, located
from validator.inputs.given.json_tensors import is_list, names_tensors, read_tensor, shown
from validator.inputs.request import Expectation, Request
from validator.savedmodel.model import Method, Signature
from validator.serving.packed_json import Columns, Json, unpacked

ANSWER_KEYS = ("predictions", "outputs", "results")
HOW_TO_WRITE = (
    'Write each request with its answer, as in {"instances": [[1.0, 2.0]], "predictions": [[0.5]]}, '
    "or put its reply right after it. Requests with no answer go in --inputs."
)


def read_answer(reply: Json, request: Request, signature: Signature) -> Expectation:
    keys = [key for key in ANSWER_KEYS if key in reply] if isinstance(reply, dict) else []
    if not keys:
        is_error = isinstance(reply, dict) and "error" in reply
        raise MisfitError("its reply is an error" if is_error else "it has no answer", HOW_TO_WRITE)
    if len(keys) > 1:
        raise MisfitError(f"it has {listing(keys)}, and a reply may have only one of them")
    key = keys[0]
    if key == "results":
        return _from_results(reply[key], request, signature)
    named = _from_rows(reply[key], signature) if key == "predictions" else _by_name(reply[key], signature)
    return Expectation(request, _tensors(named, signature))


def _tensors(named: dict[str, Json], signature: Signature) -> Tensors:
    fit.check_output_names(named, signature)
    outputs = {}
    for name, value in named.items():
        with located(f"output {name}"):
            outputs[name] = read_tensor(value, signature.outputs[name], exact_types=False)
    return outputs


def _by_name(value: Json, signature: Signature) -> dict[str, Json]:
    if names_tensors(value, set(signature.outputs)):
        return dict(value)
    if len(signature.outputs) != 1:
        raise MisfitError(
            f"its answer names no output, and {signature.name} has {listing(signature.outputs) or 'none'}",
            'Name the outputs, as in "outputs": {"NAME": [...]} or "predictions": [{"NAME": ...}].',
        )
    return dict.fromkeys(signature.outputs, value)


def _from_rows(rows: Json, signature: Signature) -> dict[str, Json]:
    if not is_list(rows):
        raise MisfitError(
            f"predictions must be a list of rows, and it is {shown(rows)}",
            'For whole tensors by name, use the key "outputs".',
        )
    if isinstance(rows, Columns) and names_tensors(rows.by_name, set(signature.outputs)):
        return rows.by_name
    if not (isinstance(rows, list) and rows and names_tensors(rows[0], set(signature.outputs))):
        return _by_name(rows, signature)
    for number, row in enumerate(rows, 1):
        if not isinstance(row, dict) or row.keys() != rows[0].keys():
            raise MisfitError(f"prediction {number} does not have the same outputs as the first")
    return {name: [unpacked(row[name]) for row in rows] for name in rows[0]}


def _from_results(results: Json, request: Request, signature: Signature) -> Expectation:
    """Regress gives a number for each example, and classify a list of labels, each with its score."""
    if signature.method is Method.PREDICT:
        raise MisfitError(
            f"results come from classify or regress, and {signature.name} is neither",
            'Add the signature_name that was called, or give the answer as "predictions".',
        )
    if signature.method is Method.REGRESS:
        return Expectation(request, _tensors({"outputs": results}, signature), flat=True)
    if not isinstance(results, list) or not all(map(_is_classification, results)):
        raise MisfitError('the results of classify look like [[["cat", 0.9], ["dog", 0.1]]]')
    labels = [[label for label, _ in row] for row in results]
    scores = [[score for _, score in row] for row in results]
    return Expectation(request, _tensors(fit.classification(labels, scores, signature), signature))


def _is_classification(row: Json) -> bool:
    return isinstance(row, list) and all(isinstance(pair, list) and len(pair) == 2 for pair in row)
