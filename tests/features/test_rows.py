"""Which rows are sent together and alone, and what is concluded from the answers."""

from dataclasses import replace

import numpy as np
import pytest

from tests.support.models import model_path
from tests.support.numpy_server import NumpyServer, given, trial_of
from validator.calls.served import ServedModel
from validator.calls.trial import Axis
from validator.core.deployment import Deployment
from validator.core.options import Options
from validator.features.answers.prober import Prober, Sampling
from validator.features.facts import Facts, Models
from validator.features.rows.checks import rows as check_rows
from validator.features.rows.first_axis import first_axis
from validator.inputs.invent import invent
from validator.launch.record import LaunchRecord, Ports
from validator.savedmodel.model import Needs, Site
from validator.savedmodel.reader import read_model

ROWS = (None, 3)
ONE, THREE = [[1, 2, 4]], [[1, 2, 4], [3, 1, 0], [0, 5, 2]]
W = np.float32([[1, -2], [0.5, 1], [2, 0.25]])
MIXED, IGNORED, REFUSED = "depends on the other rows", "for only one row", "and refuses"
SAME, RANKED, POOLED = "the same answer", "ranks the rows", "one result for each"


def needing(*ops, **fields):
    return Needs({op: Site(op, "node") for op in ops}, **fields)


def probed(compute, rows=ONE, inputs=None, output=(None, 2), needs=None, seconds=0.001):
    """The finding of probe.rows, and the requests that the server got."""
    inputs = inputs or {"x": ROWS}
    trial = trial_of(inputs, {"y": output})
    trial = replace(trial, signature=replace(trial.signature, needs=needs or Needs()))
    served = ServedModel("model", 1, trial.model, requests=(given(**dict.fromkeys(inputs, rows)),))
    server = NumpyServer(compute, lambda **_: seconds)
    prober = Prober(server, trial, Sampling(count=1))
    prober.probe(served, ())
    run = LaunchRecord(True, Ports(8500, None), trials=(prober.trial,))
    (found,) = check_rows.judge(Facts(Deployment(), Options(), Models((served,)), run))
    return found, server.received


def softmax(x):
    return np.exp(x) / np.exp(x).sum(0)


def centred(x):
    return x - x.mean(0)


def score(x):
    return x @ W[:, 0] / 10


@pytest.mark.parametrize("rows", [ONE, THREE])
@pytest.mark.parametrize(
    ("compute", "options", "status", "words"),
    [
        (lambda x: x @ W, {}, "pass", SAME),
        (lambda x: np.squeeze(x @ W), {}, "pass", SAME),
        (lambda x: x @ x.T, {}, "pass", SAME),
        (centred, {}, "warn", MIXED),
        (lambda x: np.cumsum(x, 0), {}, "warn", MIXED),
        (lambda x: np.squeeze(softmax(x @ W)), {}, "warn", MIXED),
        (lambda x: np.repeat(x[:1], len(x), 0), {}, "warn", MIXED),
        (lambda x: x[:1] @ W, {}, "warn", IGNORED),
        (lambda x: x[-1:] @ W, {}, "warn", IGNORED),
        (lambda x: np.zeros_like(x[:1]), {}, "warn", IGNORED),
        (lambda x: np.zeros_like(x[:1]), {"needs": needing("Where")}, "skip", POOLED),
        (lambda x: x.mean(0, keepdims=True), {"output": (1, 3)}, "skip", POOLED),
        (lambda x: x[score(x).argmax()], {"output": (3,)}, "skip", POOLED),
        (lambda x: softmax(score(x)), {}, "skip", RANKED),
        (lambda x: np.log(softmax(score(x))), {}, "skip", RANKED),
        (lambda x: x[np.argsort(-score(x))] + centred(x).std(), {"needs": needing("TopKV2")}, "skip", RANKED),
        (lambda x: np.argsort(score(x))[::-1], {"needs": needing("TopKV2")}, "skip", RANKED),
        (lambda x: np.arange(len(x)), {}, "skip", "depends on its position"),
    ],
)
def test_what_the_answers_show(compute, options, status, words, rows):
    found, _ = probed(compute, rows, **options)
    assert (found.status, words in found.summary) == (status, True), found


@pytest.mark.parametrize(
    ("rows", "words"),
    [(ONE, "takes one row, and refuses 2 rows"), (THREE, "takes 3 rows, and refuses one row")],
)
def test_a_fixed_number_of_rows(rows, words):
    found, _ = probed(lambda x: x.reshape(len(rows), 3), rows)
    assert (found.status, words in found.summary) == ("warn", True)


@pytest.mark.parametrize("name", ["sequence_features", "candidates", "audio", "image"])
@pytest.mark.parametrize("shape", [(None, 2), (None, None)])
def test_the_name_of_an_input_decides_nothing(name, shape):
    found, _ = probed(lambda **inputs: centred(inputs[name]), [[1, 2]], {name: shape})
    assert (found.status, MIXED in found.summary) == ("warn", True)


@pytest.mark.parametrize(
    ("compute", "ops", "shape", "status"),
    [
        (centred, (), ROWS, "fail"),
        (centred, ("If",), ROWS, "fail"),
        (centred, (), (None, None, 3), "fail"),
        (centred, ("If",), (None, None, 3), "skip"),
        (lambda x: x, (), ROWS, "warn"),
        (lambda x: x, ("If",), ROWS, "pass"),
    ],
)
def test_training_mode_fails_where_the_answers_show_it(compute, ops, shape, status):
    needs = needing(*ops, batch_statistics=Site("FusedBatchNormV3", "norm"))
    found, _ = probed(compute, ONE if shape == ROWS else [ONE], {"x": shape}, needs=needs)
    assert found.status == status


def test_a_list_may_have_a_least_length():
    found, _ = probed(lambda x: np.partition(x, 2, 0), THREE, needs=needing("TopKV2"))
    assert found.status == "skip"


def test_an_input_may_be_shared_by_all_rows():
    found, _ = probed(lambda x, query: x * query.reshape(3), inputs={"x": ROWS, "query": ROWS})
    assert (found.status, found.evidence) == ("pass", ("the same for all rows: query",))


def test_an_input_whose_rows_mix_is_not_taken_for_a_shared_one():
    found, _ = probed(lambda a, b: softmax(a) + b, inputs={"a": ROWS, "b": ROWS})
    assert (found.status, MIXED in found.summary) == ("warn", True)


def test_a_key_that_is_passed_through_does_not_count_as_the_rows():
    found, _ = probed(
        lambda x, key: {"y": x.reshape(1, 3), "key": key.astype(int)}, inputs={"x": ROWS, "key": ROWS}
    )
    assert (found.status, REFUSED in found.summary) == ("warn", True)


def test_a_refusal_of_our_second_row_is_not_held_against_the_model():
    def picky(x):
        if (x != ONE).any():
            raise ValueError("out of range")
        return x @ W

    assert probed(picky)[0].status == "pass"


def test_a_slow_signature_gets_one_further_request():
    found, received = probed(lambda x: x @ W, seconds=10)
    assert (found.status, [len(inputs["x"]) for inputs in received]) == ("pass", [1, 2])


@pytest.mark.parametrize(
    ("model", "axis", "signatures"),
    [
        ("sound_rows", Axis.BATCH, "serving_default layer_norm shared_query ragged"),
        ("sound_rows", Axis.ONE_EXAMPLE, "waveform one_image series stereo attention grey_image"),
        ("sound_rows", Axis.UNKNOWN, "tokens"),
        ("sound_rows", None, "ragged_input"),
        ("wrong_rows", Axis.BATCH, "mixed_records mixed_ids first_picture named_sequence named_audio"),
    ],
)
def test_what_the_graph_shows_of_the_first_axis(model, axis, signatures):
    saved = read_model(model_path(model) / "1", frozenset({"serve"}))
    for name in signatures.split():
        signature = saved.signatures[name]
        first = first_axis(saved, signature, next(invent(saved, signature)))
        assert (first and first.axis) is axis, name
