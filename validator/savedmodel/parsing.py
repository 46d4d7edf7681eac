"""From `saved_model.pb` or `.pbtxt` to the graph with the wanted tags."""

import functools
import os
from pathlib import Path

from google.protobuf.message import DecodeError

from validator.core import protos
from validator.core.errors import UnavailableError
from validator.core.text import listing, shorten, size
from validator.savedmodel import formats
from validator.savedmodel.layout import no_model_in
from validator.savedmodel.model import ModelError

MAX_BINARY_BYTES = 2 << 30  # protobuf's own limit
MAX_TEXT_BYTES = 64 << 20  # text is parsed in Python, at a megabyte or two a second
MAX_NODES = 3_000_000

_AGAIN = "Copy or export the model again."

_format_error = functools.partial(ModelError, "model.format")


def load_meta_graph(folder: Path, tags: frozenset[str]) -> protos.Message:
    file = _graph_file(folder)
    graphs = _parse(file).meta_graphs
    if not graphs:
        raise _format_error(
            f"{file} holds no graph", _AGAIN, cause="it is truncated, or is not a SavedModel."
        )
    for meta_graph in graphs:
        if frozenset(meta_graph.meta_info_def.tags) == tags:
            _check_size(file, meta_graph.graph_def)
            return meta_graph
    raise _wrong_tags(file, tags, [sorted(graph.meta_info_def.tags) for graph in graphs])


def _graph_file(folder: Path) -> Path:
    _require(folder, is_folder=True)
    files = [folder / name for name in formats.GRAPH_FILES if os.path.lexists(folder / name)]
    if not files and (folder / "saved_model.cpb").exists():
        raise UnavailableError(f"{folder} has its graph in chunks (saved_model.cpb), which we cannot read.")
    if not files:
        raise no_model_in(folder)
    file = next((file for file in files if file.exists()), files[0])
    _require(file, is_folder=False)
    return file


def _require(path: Path, *, is_folder: bool) -> None:
    if path.is_dir() if is_folder else path.is_file():
        return
    path.lstat()  # with nothing there at all, it is the path that is wrong, not the model
    if path.is_symlink() and not path.exists():
        summary = f"{path} is a link to {path.readlink()}, which does not exist."
        fix = "Copy the model with its links resolved (`cp -rL`), or fetch what they point to."
    elif is_folder:
        summary = (
            f"{path} is not a folder, and the server treats every entry whose name is a number as a version."
        )
        fix = "Remove or rename it."
    elif (path / "saved_model.pb").is_file():
        summary = f"{path} is a folder with a SavedModel inside, where the graph's file should be."
        fix = f"Export to the version folder itself, {path.parent}, not to a file name within it."
    else:
        found = "a folder" if path.is_dir() else "a pipe or a device"
        summary = f"{path} is {found}, where a file should be."
        fix = f"Docker makes a folder when the source of a mount is missing. {_AGAIN}"
    raise ModelError("model.layout", summary, fix)


def _parse(file: Path) -> protos.Message:
    if file_type := formats.identify_content(file):
        raise file_type.error("model.format", f"{file} is")
    is_text = file.suffix == ".pbtxt"
    limit = MAX_TEXT_BYTES if is_text else MAX_BINARY_BYTES
    if (length := file.stat().st_size) > limit:
        raise UnavailableError(
            f"{file} is {size(length)}, beyond our limit of {size(limit)}.",
            "Export it in binary form." if is_text else "Keep the weights in variables, not in constants.",
        )
    model = protos.message("tensorflow.core.protobuf.saved_model_pb2", "SavedModel")()
    data = file.read_bytes()
    if is_text:
        return _parse_text(file, data, model)
    try:
        model.ParseFromString(data)
    except DecodeError as error:
        if data.lstrip().startswith((b"saved_model_schema_version", b"meta_graphs")):
            raise _format_error(f"{file} is text.", "Rename it to saved_model.pbtxt.") from error
        summary = f"{file} ({size(length)}) does not parse"
        raise _format_error(summary, _AGAIN, cause="it is truncated or damaged.") from error
    return model


def _parse_text(file: Path, data: bytes, model: protos.Message) -> protos.Message:
    from google.protobuf import text_format

    if data.startswith(b"\x08\x01"):
        raise _format_error(f"{file} is binary.", "Rename it to saved_model.pb.")
    # TF1 packs assets in an Any, whose type can be found only once its module is in the pool.
    pool = model.DESCRIPTOR.file.pool
    try:
        return text_format.Merge(data.decode(), model, allow_unknown_field=True, descriptor_pool=pool)
    except (text_format.ParseError, ValueError, TypeError, RecursionError) as error:
        cause = f"it is truncated or damaged ({shorten(str(error), 120)})."
        raise _format_error(f"{file} does not parse", _AGAIN, cause=cause) from error


def _check_size(file: Path, graph: protos.Message) -> None:
    nodes = len(graph.node) + sum(len(function.node_def) for function in graph.library.function)
    if nodes > MAX_NODES:
        raise UnavailableError(f"{file} has {nodes:,} nodes, beyond our limit of {MAX_NODES:,}.")


def _wrong_tags(file: Path, wanted: frozenset[str], present: list[list[str]]) -> ModelError:
    sets = listing(f"{{{', '.join(tags)}}}" for tags in present)
    fix = "Export it with tf.saved_model.save(), which tags it serve."
    if usable := max(present, key=lambda tags: ("serve" in tags, bool(tags))):
        fix = f"Give the server --saved_model_tags={','.join(usable)}, or export with the tags asked for."
    summary = f"{file} has no graph tagged {{{', '.join(sorted(wanted))}}}, only {sets}."
    return ModelError("model.tags", summary, fix)
