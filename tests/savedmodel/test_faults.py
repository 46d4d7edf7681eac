import io
import shutil

import numpy as np
import pytest

from tests.support.models.editing import SERVE, copy_of
from validator.core.tensors import to_proto
from validator.savedmodel import warmup
from validator.savedmodel.reader import read_model

INDEX, SHARD = "variables/variables.index", "variables/variables.data-00000-of-00001"
POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n" + b" " * 2000
X = np.ones((1, 3), np.float32)


def faults_after(tmp_path, model, file, change):
    """`change` maps the file's bytes to new ones, or to None to remove it."""
    version = copy_of(model, tmp_path)
    path = version / file
    content = change(path.read_bytes() if path.exists() else b"")
    path.parent.mkdir(exist_ok=True)
    path.unlink() if content is None else path.write_bytes(content)
    return [f"{fault.check}: {fault.message}" for fault in read_model(version, SERVE).faults]


def log(signature="", **inputs):
    record = warmup.prediction_log()
    record.predict_log.request.model_spec.signature_name = signature
    for name, value in inputs.items():
        record.predict_log.request.inputs[name].CopyFrom(to_proto(value))
    return warmup.write_records([record.SerializeToString()])


@pytest.mark.parametrize("model", ["affine", "tf1_vocabulary"])
@pytest.mark.parametrize("file", [INDEX, SHARD])
@pytest.mark.parametrize(
    ("change", "said"),
    [
        (lambda data: None, "missing"),
        (lambda data: b"", "empty"),
        (lambda data: POINTER, "a Git LFS pointer"),
        (lambda data: data[:-1], "truncated"),
    ],
)
def test_weights(tmp_path, model, file, change, said):
    (fault,) = faults_after(tmp_path, model, file, change)
    assert fault.startswith(f"model.variables: {file} is {said}")


@pytest.mark.parametrize("file", [INDEX, SHARD])
def test_a_model_without_variables_does_without_the_files(tmp_path, file):
    assert faults_after(tmp_path, "clusterable", file, lambda data: None) == []


@pytest.mark.parametrize("model", ["lookup", "tf1_vocabulary", "resaved"])
@pytest.mark.parametrize(
    ("content", "said"), [(None, "missing"), (POINTER, "a Git LFS pointer")], ids=["gone", "lfs"]
)
def test_assets(tmp_path, model, content, said):
    (fault,) = faults_after(tmp_path, model, "assets/vocab.txt", lambda data: content)
    assert fault.startswith(f"model.assets: assets/vocab.txt is {said}")


def test_an_asset_that_nothing_opens_may_be_missing(tmp_path):
    assert faults_after(tmp_path, "unused_asset", "assets/licence.txt", lambda data: None) == []


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (lambda: b"a few lines\nof plain text\n", "not in TFRecord format"),
        (lambda: log(x=X)[:-1], "record 1 is cut short"),
        (lambda: log(x=X) + log(x=X)[:-1] + b"?", "record 2 is damaged"),
        (lambda: warmup.write_records([b"\xff"]), "not a PredictionLog"),
        (lambda: log(x=X) * 1001, "more than the 1000"),
        (lambda: log("predict", x=X), "calls the signature predict"),
        (lambda: log(z=X), "sends z, but serving_default takes x"),
        (lambda: log(), "lacks x"),
        (lambda: log(x=X.astype(float)), "sends x as float64"),
    ],
)
def test_a_warmup_file_that_fails_the_load(tmp_path, content, said):
    (fault,) = faults_after(tmp_path, "affine", warmup.WARMUP_FILE, lambda _: content())
    assert fault.startswith("model.warmup")
    assert said in fault


@pytest.mark.parametrize(
    "content",
    [
        lambda: log(x=X) * 1000,
        lambda: log(x=X) + b"\n",
        lambda: b"short",
        lambda: warmup.write_records([b""]),
    ],
)
def test_a_warmup_file_that_a_real_server_accepts(tmp_path, content):
    assert faults_after(tmp_path, "affine", warmup.WARMUP_FILE, lambda _: content()) == []


def test_records_are_framed_as_tensorflow_frames_them():
    written = bytes.fromhex("0300000000000000b099490e6162636e57f121")
    assert warmup.write_records([b"abc"]) == written
    assert list(warmup.read_records(io.BytesIO(written * 2))) == [b"abc", b"abc"]


def test_links_that_a_mount_would_break(tmp_path):
    version = copy_of("lookup", tmp_path)
    shutil.move(version / "variables", tmp_path / "blobs")
    (version / "variables").symlink_to("../blobs")
    (version / "absolute").symlink_to(version / "saved_model.pb")
    (version / "assets/inside").symlink_to("../saved_model.pb")
    assert read_model(version, SERVE).escaping_links == {
        version / "variables": tmp_path / "blobs",
        version / "absolute": version / "saved_model.pb",
    }
