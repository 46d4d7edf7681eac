import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from tests.support.models import CHECKOUT, model_names, model_path
from tests.support.models.editing import SERVE, building, copy_of, editing, read
from validator.core.tensors import dtype_of
from validator.inputs.invent import invent
from validator.inputs.request import NoRequestError, Origin
from validator.savedmodel.model import Encoding
from validator.savedmodel.reader import read_model

RUN = [
    *model_names("inputs"),
    *("dtypes", "embedding", "examples", "image_bytes", "keras3_export", "lookup", "no_inputs", "resaved"),
    *("tf1_classify", "tf1_regress", "tf1_vocabulary", "tf1_fed_midway"),
]


def requests_for(name, signature="serving_default", **options):
    model = read(name)
    return list(invent(model, model.signatures[signature], **options))


def first_shapes(name, signature="serving_default", **options):
    return {key: value.shape for key, value in requests_for(name, signature, **options)[0].inputs.items()}


def with_input(folder, **changes):
    with building(folder) as graph:
        graph.graph_def.node.add(name="y", op="Identity", input=["x"])
    model = read_model(folder, SERVE)
    signature = model.signatures["serving_default"]
    return model, replace(signature, inputs={"x": replace(signature.inputs["x"], **changes)})


@pytest.fixture(scope="module")
def trials():
    command = [sys.executable, "-m", "tests.support.models.trial", *map(model_path, RUN)]
    child = subprocess.run(command, cwd=CHECKOUT, capture_output=True, text=True)
    assert child.returncode == 0, child.stderr[-3000:]
    return json.loads(child.stdout)


def test_tensorflow_answers_the_first_request_at_any_size(trials):
    """One test, so that parallel runs do not each load TensorFlow."""
    outcomes = {f"{model}/{name}": found for model in RUN for name, found in trials[model].items()}
    assert len(outcomes) > 80
    assert {
        name: found for name, found in outcomes.items() if found != {"tried": ["ok"], "resized": "ok"}
    } == {}


@pytest.mark.parametrize("name", ["dtypes", "sizes", "composites", "parsers"])
def test_every_request_fits_the_signature_and_is_new(name):
    model = read(name)
    for signature in model.signatures.values():
        requests = list(invent(model, signature))
        contents = {
            tuple((t.shape, repr(t.flat[:400].tolist())) for t in r.inputs.values()) for r in requests
        }
        assert 1 < len(contents) == len(requests) <= 13
        for request in requests:
            assert (request.signature, request.origin) == (signature.name, Origin.INVENTED)
            for key, spec in signature.inputs.items():
                tensor = request.inputs[key]
                assert dtype_of(tensor) == spec.dtype
                declared = tensor.shape if spec.shape is None else spec.shape
                assert all(size in (None, got) for size, got in zip(declared, tensor.shape, strict=True))


def test_the_first_request_is_varied_and_seeded():
    first, again, other = (requests_for("affine", seed=seed)[0].inputs["x"] for seed in (0, 0, 1))
    assert len(np.unique(first)) == 3
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


@pytest.mark.parametrize(
    "is_finite",
    [
        lambda a, b: a > 273,
        lambda a, b: a < 0,
        lambda a, b: (a > 1) & (a < 10),
        lambda a, b: (b > a) & (a[:, :1] < a[:, -1:]),
        lambda a, b: (b < a) & (a[:, :1] > a[:, -1:]),
    ],
)
def test_some_request_suits_a_model_with_a_narrow_domain(is_finite):
    model = read("affine")
    signature = model.signatures["serving_default"]
    requests = invent(model, replace(signature, inputs=dict.fromkeys("ab", signature.inputs["x"])))
    assert any(is_finite(**request.inputs).all() for request in requests)


def test_positions_keep_their_strategy():
    for name in ("affine", "variable_length", "lookup"):
        usual, resized = requests_for(name), requests_for(name, batch=3, length=5, seed=2)
        assert [request.label for request in usual] == [request.label for request in resized]


def test_batch_and_length_size_only_what_is_free():
    assert first_shapes("variable_length", batch=3, length=5) == {"x": (3, 5)}
    assert first_shapes("sizes", "matmul", batch=3, length=5) == {"x": (3, 13)}
    assert first_shapes("sizes", "top_k", length=50) == {"x": (1, 50)}
    assert first_shapes("sizes", "top_k", length=3) != first_shapes("sizes", "top_k", length=4)


def test_real_keys_are_used():
    words = requests_for("lookup", batch=30)[0].inputs["word"]
    assert set(words) == {b"red", b"green", b"blue"}


def test_no_keys_are_read_through_a_link_out_of_the_model(tmp_path):
    version = copy_of("lookup", tmp_path)
    (tmp_path / "private.txt").write_text("private\n")
    (version / "assets/vocab.txt").unlink()
    (version / "assets/vocab.txt").symlink_to(tmp_path / "private.txt")
    model = read_model(version, SERVE)
    requests = invent(model, model.signatures["serving_default"])
    assert b"private" not in {word for request in requests for word in request.inputs["word"].flat}


def test_no_inputs_is_one_request():
    assert [request.inputs for request in requests_for("no_inputs")] == [{}]


def test_a_wrongly_declared_shape_gets_a_second_guess(tmp_path):
    version = copy_of("affine", tmp_path)
    with editing(version) as graph:
        graph.signature_def["serving_default"].inputs["x"].tensor_shape.dim[1].size = 1
    model = read_model(version, SERVE)
    widths = [request.inputs["x"].shape[1] for request in invent(model, model.signatures["serving_default"])]
    assert (widths[0], 3 in widths) == (1, True)


def test_inputs_that_are_too_large_together_are_refused_by_their_size(tmp_path):
    model, signature = with_input(tmp_path, shape=(60_000_000,))
    thirty = replace(signature, inputs={f"x{number}": signature.inputs["x"] for number in range(30)})
    with pytest.raises(NoRequestError, match=r"the 30 inputs together would take 6\.7 GiB"):
        next(invent(model, thirty))


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"dtype": "resource"}, "resource tensor"),
        ({"dtype": "variant"}, "variant tensor"),
        ({"encoding": Encoding.SPARSE}, "sparse tensor"),
        ({"shape": (10**6, 10**6)}, "exceeds the limit"),
        ({"shape": (10**6,), "dtype": "string"}, "exceed the limit"),
    ],
)
def test_when_no_request_can_be_made(tmp_path, changes, said):
    with pytest.raises(NoRequestError, match=said):
        next(invent(*with_input(tmp_path, **changes)))
