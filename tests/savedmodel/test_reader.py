import subprocess
import sys

import pytest
from google.protobuf import text_format

from tests.support.models import model_path
from tests.support.models.editing import (
    SERVE,
    add_function,
    building,
    copy_of,
    editing,
    read,
    saved_model_class,
)
from validator.core.errors import UnavailableError
from validator.savedmodel import parsing
from validator.savedmodel.graph import MAX_NESTING
from validator.savedmodel.model import Method, ModelError
from validator.savedmodel.reader import read_model


def refusal(folder, tags=SERVE):
    with pytest.raises(ModelError) as caught:
        read_model(folder, tags)
    return caught.value


def test_signatures():
    model = read("affine")
    (signature,) = model.signatures.values()
    assert (signature.name, signature.method) == ("serving_default", Method.PREDICT)
    assert {name: str(spec) for name, spec in signature.inputs.items()} == {"x": "float32 [?, 3]"}
    assert model.exporter.startswith("2.")
    assert read("no_signature").signatures == {}
    assert read("tf1_classify").signatures["serving_default"].method is Method.CLASSIFY
    assert read("tf1_regress").signatures["serving_default"].method is Method.REGRESS
    assert read("ragged_output").signatures["serving_default"].outputs["words"].encoding == "composite"


def test_reading_does_not_load_tensorflow():
    program = (
        "import sys, pathlib; from validator.savedmodel.reader import read_model;"
        "read_model(pathlib.Path(sys.argv[1]), frozenset({'serve'})); sys.exit('tensorflow' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", program, model_path("lookup") / "1"]).returncode == 0


@pytest.mark.parametrize("name", ["lookup", "tf1_vocabulary"])
def test_text_reads_as_binary_does(tmp_path, name):
    version = copy_of(name, tmp_path)
    proto = saved_model_class().FromString((version / "saved_model.pb").read_bytes())
    (version / "saved_model.pb").unlink()
    text = text_format.MessageToString(proto, descriptor_pool=proto.DESCRIPTOR.file.pool)
    (version / "saved_model.pbtxt").write_text(text)
    model, original = read_model(version, SERVE), read(name)
    assert (model.signatures, model.loading, model.faults) == (original.signatures, original.loading, ())


def test_a_shape_that_is_left_out_is_the_placeholders(tmp_path):
    version = copy_of("affine", tmp_path)
    with editing(version) as graph:
        graph.signature_def["serving_default"].inputs["x"].ClearField("tensor_shape")
        graph.signature_def["serving_default"].outputs["y"].ClearField("tensor_shape")
    signature = read_model(version, SERVE).signatures["serving_default"]
    assert (signature.inputs["x"].shape, signature.outputs["y"].shape) == ((None, 3), None)


@pytest.mark.parametrize(
    ("damage", "said"),
    [
        (lambda data: b"", "is empty"),
        (lambda data: data[:2], "holds no graph"),
        (lambda data: data[: len(data) // 2], "truncated"),
        (lambda data: b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "Git LFS pointer"),
        (lambda data: b"outs:\n- md5: 0\n", "DVC pointer"),
        (lambda data: b"saved_model_schema_version: 1\nmeta_graphs {}", "is text"),
        (lambda data: read("affine").meta_graph.graph_def.SerializeToString(), "frozen graph"),
    ],
)
def test_an_unusable_graph_file(tmp_path, damage, said):
    file = copy_of("affine", tmp_path) / "saved_model.pb"
    file.write_bytes(damage(file.read_bytes()))
    error = refusal(file.parent)
    assert (error.check, said in error.message) == ("model.format", True)


@pytest.mark.parametrize(
    ("make", "said"),
    [
        (lambda version: version.touch(), "not a folder"),
        (lambda version: version.mkdir(), "is empty"),
        (lambda version: version.symlink_to("gone"), "link to gone"),
        (
            lambda version: (version / "saved_model.pb").mkdir(parents=True),
            "a folder, where a file should be",
        ),
        (lambda version: version.mkdir() or (version / "saved_model.pb").symlink_to("gone"), "link to gone"),
        (lambda version: copy_of("affine", version), "further down"),
    ],
)
def test_a_version_that_holds_no_graph_file(tmp_path, make, said):
    make(tmp_path / "2")
    error = refusal(tmp_path / "2")
    assert (error.check, said in error.message) == ("model.layout", True)


def test_tags_must_match_exactly():
    error = refusal(model_path("affine") / "1", frozenset({"serve", "gpu"}))
    assert error.check == "model.tags"
    assert "{gpu, serve}, only {serve}" in error.message
    assert "--saved_model_tags=serve," in error.fix


def test_recursive_functions(tmp_path):
    with building(tmp_path) as graph:
        add_function(graph, "ping", "Sin", "pong")
        add_function(graph, "pong", "RandomShuffle", "ReadFile", "ping")
        graph.graph_def.node.add(name="y", op="pong", input=["x"])
    needs = read_model(tmp_path, SERVE).signatures["serving_default"].needs
    assert set(needs.ops) == {"Sin", "RandomShuffle", "ReadFile"}
    assert [site.op for site in needs.outside_files] == ["ReadFile"]
    assert list(needs.random_outputs) == ["y"]


def nest(folder, depth):
    """Each function calls the next twice, so a reader that forgets what it has seen never ends."""
    with building(folder) as graph:
        for level in range(1, depth):
            add_function(graph, f"f{level}", f"f{level + 1}", f"f{level + 1}")
        add_function(graph, f"f{depth}", "RandomShuffle", "ReadFile")
        graph.graph_def.node.add(name="y", op="f1", input=["x"])
    return folder


def test_nesting_up_to_the_limit(tmp_path):
    needs = read_model(nest(tmp_path, MAX_NESTING), SERVE).signatures["serving_default"].needs
    assert needs.random_outputs["y"].function == f"f{MAX_NESTING}"
    with pytest.raises(UnavailableError, match="deep"):
        read_model(nest(tmp_path, MAX_NESTING + 1), SERVE)


def test_a_long_chain_needs_no_deep_stack(tmp_path):
    with building(tmp_path) as graph:
        add_function(graph, "long", "RandomShuffle", *["Identity"] * 5000, "ReadFile")
        graph.graph_def.node.add(name="y", op="long", input=["x"])
    assert read_model(tmp_path, SERVE).signatures["serving_default"].needs.random_outputs


@pytest.mark.parametrize("limit", ["MAX_BINARY_BYTES", "MAX_NODES"])
def test_a_model_beyond_our_limits_is_not_blamed(monkeypatch, limit):
    monkeypatch.setattr(parsing, limit, 10)
    with pytest.raises(UnavailableError, match="beyond our limit"):
        read("affine")
