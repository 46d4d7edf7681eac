import gzip
import io
import pickle
import tarfile
import zipfile

import pytest

from tests.support.models import model_path
from tests.support.models.editing import copy_of, read
from validator.core.errors import UsageError
from validator.savedmodel.layout import find_layout
from validator.savedmodel.model import Layout, ModelError


def zipped(*names):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name in names:
            archive.writestr(name, "")
    return buffer.getvalue()


def refusal(path):
    with pytest.raises(ModelError) as caught:
        find_layout(path)
    return caught.value


def test_the_three_forms_name_the_same_model():
    base = model_path("affine").resolve()
    assert find_layout(base) == Layout(base, {1: base / "1"})
    assert find_layout(base / "1") == find_layout(base / "1/saved_model.pb") == Layout(None, {1: base / "1"})


@pytest.mark.parametrize(("name", "number"), [("0042", 42), ("export", 1), ("saved_model.pb", 1)])
def test_a_lone_model_has_its_folders_number(tmp_path, name, number):
    folder = copy_of("affine", tmp_path).rename(tmp_path / name)
    assert find_layout(folder) == Layout(None, {number: folder})


def test_every_number_is_a_version_even_when_empty(tmp_path):
    copy_of("affine", tmp_path)
    for name in ("010", "v11", "1.5", "9" * 30, "²"):
        (tmp_path / name).mkdir()
    assert find_layout(tmp_path).versions == {1: tmp_path / "1", 10: tmp_path / "010"}


def test_a_missing_path_is_misuse(tmp_path):
    (tmp_path / "model").mkdir()
    with pytest.raises(UsageError, match="no such file") as caught:
        find_layout(tmp_path / "modle")
    assert caught.value.fix == "Did you mean model?"


@pytest.mark.parametrize(
    ("place", "said", "advised"),
    [
        ("v1", "skips v1", "Rename"),
        ("0.1", "skips 0.1", "Rename"),
        ("name/1", "further down, in name/1", "/name."),
    ],
)
def test_a_misplaced_model_is_found(tmp_path, place, said, advised):
    base = tmp_path / "base"
    (base / place).parent.mkdir(parents=True)
    copy_of("affine", tmp_path).rename(base / place)
    error = refusal(base)
    assert (error.check, said in error.message, advised in error.fix) == ("model.layout", True, True)


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (zipped("config.json", "metadata.json", "model.weights.h5"), "a Keras model file"),
        (zipped("archive/data.pkl"), "a PyTorch model"),
        (zipped("1/saved_model.pb"), "an archive"),
        (gzip.compress(b"x", mtime=0), "an archive"),
        (tarfile.TarInfo("1").tobuf(), "an archive"),
        (b"\x89HDF\r\n\x1a\n", "HDF5"),
        (b"\x1c\0\0\0TFL3", "TensorFlow Lite"),
        (b"\x08\x08\x12\x07pytorch", "ONNX"),
        (b'\x02\0\0\0\0\0\0\0{"a":', "safetensors"),
        (pickle.dumps({}), "pickle"),
        (b"<!DOCTYPE html>", "web page"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        (b"", "empty"),
        (b"hello", "not a SavedModel"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_is_known_by_its_content(tmp_path, content, said):
    (tmp_path / "model").write_bytes(content)
    assert said in refusal(tmp_path / "model").message


def test_a_frozen_graph_and_a_renamed_graph_are_told_apart(tmp_path):
    (tmp_path / "a.pb").write_bytes(read("tf1_regress").meta_graph.graph_def.SerializeToString())
    (tmp_path / "b.pb").write_bytes((model_path("affine") / "1/saved_model.pb").read_bytes())
    assert "frozen graph" in refusal(tmp_path / "a.pb").message
    assert "under another name" in refusal(tmp_path / "b.pb").message


@pytest.mark.parametrize(
    ("names", "said"),
    [
        ((), "is empty"),
        (("checkpoint", "ckpt-1.index"), "checkpoint"),
        (("config.json", "model.safetensors"), "Hugging Face"),
        (("README", "net.keras"), "net.keras, a Keras model"),
        (("saved_model.pb.dvc", "variables"), "DVC"),
        (("fingerprint.pb", "variables"), "no saved_model.pb"),
        (("notes.txt",), "only notes.txt"),
    ],
)
def test_a_folder_is_known_by_its_entries(tmp_path, names, said):
    for name in names:
        (tmp_path / name).write_text("x")
    assert said in refusal(tmp_path).message


def test_a_part_of_a_model_points_to_the_whole():
    version = model_path("affine").resolve() / "1"
    assert refusal(version / "variables/variables.index").fix == f"Give the folder {version}."
