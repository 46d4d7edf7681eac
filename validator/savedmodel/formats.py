"""What a file or folder is, when it is not the SavedModel that it was given as."""

import re
import zipfile
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from validator.savedmodel.model import ModelError

GRAPH_FILES = ("saved_model.pb", "saved_model.pbtxt")

_HEAD = 4096
_EXPORT_KERAS = 'Load it with keras.saving.load_model() and call model.export("models/NAME/1").'
_FROM_ORIGINAL = "Export the original model as a SavedModel, with tf.saved_model.save() or model.export()."


class FileType(NamedTuple):
    what: str  # completes "... is"
    fix: str
    meaning: str | None = None  # what such a file holds, if its name does not say

    def error(self, check: str, lead: str) -> ModelError:
        """`lead` is the start of the sentence, such as "PATH is"."""
        stop = "" if self.meaning else "."
        return ModelError(check, f"{lead} {self.what}{stop}", self.fix, cause=self.meaning)


EMPTY = FileType("empty", "Copy or export it again.")
LFS_POINTER = FileType(
    "a Git LFS pointer, not the file that it stands for",
    "Run `git lfs pull`; with actions/checkout, set `lfs: true`.",
)
DVC_POINTER = FileType("a DVC pointer, not the file that it stands for", "Run `dvc pull`.")
FROZEN_GRAPH = FileType(
    "a frozen graph (a GraphDef), which has no tags or signatures",
    "Import it with tf.graph_util.import_graph_def() and call tf.compat.v1.saved_model.simple_save().",
)
_KERAS = FileType("a Keras model file, which TF Serving cannot load", _EXPORT_KERAS)
_HDF5 = FileType("a Keras HDF5 file, which TF Serving cannot load", _EXPORT_KERAS)
_TFLITE = FileType("a TensorFlow Lite model", _FROM_ORIGINAL)
_ONNX = FileType(
    "an ONNX model", "Convert it to a SavedModel, for example with onnx2tf, or serve it with ONNX Runtime."
)
_CONVERT = "Build the model in TensorFlow or Keras, load these weights, and export a SavedModel."
_PYTORCH = FileType("a PyTorch model", _CONVERT)
_SAFETENSORS = FileType("a safetensors file", _CONVERT, "weights with no graph.")
_PICKLE = FileType("a Python pickle, as PyTorch and scikit-learn write", _FROM_ORIGINAL)
_GGUF = FileType("a GGUF model, for llama.cpp", _FROM_ORIGINAL)
ARCHIVE = FileType("an archive", "Unpack it, and give the folder that holds saved_model.pb.")
_WEB_PAGE = FileType("a web page, probably from a failed download", "Download the model again.")
_CHECKPOINT = FileType(
    "a TensorFlow checkpoint",
    "Build the model, restore the checkpoint, and export it with tf.saved_model.save() or model.export().",
    "weights with no signatures.",
)
_HUGGING_FACE = FileType(
    "a Hugging Face model",
    "Load it with TFAutoModel, call save_pretrained(DIR, saved_model=True), and give DIR/saved_model.",
)
_TFJS = FileType("a TensorFlow.js model", _FROM_ORIGINAL)
_MISNAMED = FileType(
    "the graph of a SavedModel under another name",
    "Name it saved_model.pb (saved_model.pbtxt if it is text), beside its variables folder.",
)

_POINTERS = (
    (rb"\Z", EMPTY),
    (rb"(\xef\xbb\xbf)?version https://(git-lfs|hawser)", LFS_POINTER),
    (rb"(outs:\s+- |md5: [0-9a-f]{32}\s)", DVC_POINTER),
)
_CONTENTS = (
    *_POINTERS,
    (rb"\x89HDF", _HDF5),
    (rb"....TFL3", _TFLITE),
    (rb"GGUF", _GGUF),
    (rb"\x1f\x8b|BZh|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf|.{257}ustar", ARCHIVE),
    (rb"....\0\0\0\0\{\s*\"", _SAFETENSORS),
    (rb"\x80[\x02-\x05]", _PICKLE),
    (rb"\s*<(?i:!doctype|html|\?xml)", _WEB_PAGE),
    (rb"\x08\x01\x12|\s*(saved_model_schema_version|meta_graphs)\b", _MISNAMED),
    (rb"\x08[\x03-\x0f][\x12\x1a\x28\x3a]", _ONNX),  # the IR version, where a SavedModel has 1
    (rb"\n.{1,5}\n.{1,2}[\w./-]+\x12.[A-Z_]|\s*node\s*\{", FROZEN_GRAPH),  # a node's name, then its op
)
_NAMES = (
    (r"\.keras$", _KERAS),
    (r"\.(h5|hdf5)$", _HDF5),
    (r"\.tflite$", _TFLITE),
    (r"\.onnx$", _ONNX),
    (r"\.safetensors$", _SAFETENSORS),
    (r"\.(pt|pth)$|^pytorch_model.*\.bin$", _PYTORCH),
    (r"^checkpoint$|\.(index|ckpt|meta)$|\.data-\d+-of-\d+$", _CHECKPOINT),
    (r"\.dvc$", DVC_POINTER),
    (r"^model\.json$", _TFJS),
)


def head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(_HEAD)


def placeholder(path: Path) -> FileType | None:
    """Whether the file is empty, or only stands for the real one."""
    return _first_match(_POINTERS, head(path))


def identify_content(path: Path) -> FileType | None:
    """None for what we do not know, and for a SavedModel's graph under its proper name."""
    start = head(path)
    if start.startswith(b"PK\x03\x04"):
        return _identify_zip(path)
    found = _first_match(_CONTENTS, start)
    return None if found is _MISNAMED and path.name in GRAPH_FILES else found


def identify_file(path: Path) -> FileType | None:
    by_name = next((found for pattern, found in _NAMES if re.search(pattern, path.name.lower())), None)
    return identify_content(path) or by_name


def identify_folder(entries: list[Path]) -> FileType | None:
    """What a folder with these entries holds."""
    names = {entry.name for entry in entries}
    if {"config.json", "metadata.json"} <= names:
        return _KERAS
    if "config.json" in names and any(name.endswith((".safetensors", ".bin", ".h5")) for name in names):
        return _HUGGING_FACE
    for entry in sorted(entries)[:100]:
        if entry.is_file() and (found := identify_file(entry)) not in (None, EMPTY, _WEB_PAGE):
            return found and found._replace(what=f"{entry.name}, {found.what}")
    return None


def _first_match(patterns: Iterable[tuple[bytes, FileType]], start: bytes) -> FileType | None:
    return next((found for pattern, found in patterns if re.match(pattern, start, re.DOTALL)), None)


def _identify_zip(path: Path) -> FileType:
    try:
        with zipfile.ZipFile(path) as archive:
            names = {name.rpartition("/")[2] for name in archive.namelist()}
    except (zipfile.BadZipFile, ValueError, NotImplementedError, OSError):
        return ARCHIVE
    if {"config.json", "metadata.json"} <= names:
        return _KERAS
    return _PYTORCH if "data.pkl" in names else ARCHIVE
