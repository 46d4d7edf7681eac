"""SavedModel folder -> session, by the steps of TensorFlow's C++ loader: graph, restore op, init op."""

import math
import os
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf import message, text_format
from tensorflow.core.protobuf.meta_graph_pb2 import AssetFileDef, SignatureDef
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from .config import read_file
from .dtypes import Array, Tensors
from .log import log
from .session import Session
from .status import Code, ServingError

_INIT_SIGNATURE = "__saved_model_init_op"


def load(folder: Path, tags: Sequence[str], config: Any) -> tuple[Session, dict[str, Any]]:
    """The initialised session and its signatures."""
    started, outcome = time.monotonic(), "success: OK"
    try:
        graph = _meta_graph(_read(folder), tags)
        session = Session(graph.graph_def, config)
        assets = _assets(graph, folder)
        _restore(session, graph, folder, assets)
        if init_op := _init_op(graph):
            log.info("Running initialization op on SavedModel bundle at path: %s", folder)
            session.run(assets, (), math.inf, [init_op])
        # Copies, because a part of a message keeps the whole graph in memory.
        copy = SignatureDef.FromString
        return session, {name: copy(each.SerializeToString()) for name, each in graph.signature_def.items()}
    except ServingError as error:
        outcome = f"fail: {error}"
        raise
    finally:
        took = (time.monotonic() - started) * 1e6
        log.info("SavedModel load for tags %s; Status: %s. Took %d microseconds.", _set(tags), outcome, took)


def _read(folder: Path) -> Any:
    binary, text = folder / "saved_model.pb", folder / "saved_model.pbtxt"
    log.info("Reading SavedModel from: %s", folder)
    try:
        if _exists(binary):
            return SavedModel.FromString(read_file(binary))
        if _exists(text):
            return text_format.Parse(read_file(text), SavedModel())
    except message.DecodeError as error:
        raise ServingError(Code.DATA_LOSS, f"Can't parse {binary} as binary proto") from error
    except (text_format.ParseError, UnicodeError) as error:
        log.error("Error parsing text-format tensorflow.SavedModel: %s", error)
        raise ServingError(Code.DATA_LOSS, f"Can't parse {text} as text proto") from error
    raise ServingError(
        Code.NOT_FOUND,
        "Specified file path does not appear to contain a SavedModel bundle "
        f"(should have a file called `saved_model.pb`)\nSpecified file path: {folder}",
    )


def _exists(path: Path) -> bool:
    """A broken link or a closed folder counts, so that reading it names the real fault."""
    try:
        path.lstat()
    except OSError as error:
        return isinstance(error, PermissionError)
    return True


def _meta_graph(model: Any, tags: Sequence[str]) -> Any:
    for graph in model.meta_graphs:
        if set(graph.meta_info_def.tags) == set(tags):
            return graph
    raise ServingError(
        Code.NOT_FOUND,
        f"Could not find meta graph def matching supplied tags: {_set(tags)}. To inspect available "
        "tag-sets in the SavedModel, please use the SavedModel CLI: `saved_model_cli`",
    )


def _assets(graph: Any, folder: Path) -> Tensors:
    collected = graph.collection_def["saved_model_assets"].any_list.value
    assets = graph.asset_file_def or [AssetFileDef.FromString(each.value) for each in collected]
    return {asset.tensor_info.name: _scalar(f"{folder}/assets/{asset.filename}") for asset in assets}


def _restore(session: Session, graph: Any, folder: Path, assets: Tensors) -> None:
    if not graph.HasField("saver_def"):
        return
    log.info("Restoring SavedModel bundle.")
    index = folder / "variables" / "variables.index"
    if not _exists(index):
        log.info(
            "The specified SavedModel has no variables; no checkpoints were restored. "
            "File does not exist: %s",
            index,
        )
        return
    feeds = {graph.saver_def.filename_tensor_name: _scalar(str(index.with_suffix(""))), **assets}
    session.run(feeds, (), math.inf, [graph.saver_def.restore_op_name])


def _init_op(graph: Any) -> str:
    if _INIT_SIGNATURE in graph.signature_def:
        return str(graph.signature_def[_INIT_SIGNATURE].outputs[_INIT_SIGNATURE].name)
    for key in ("saved_model_main_op", "legacy_init_op"):
        if key in graph.collection_def:
            names = graph.collection_def[key].node_list.value
            if len(names) != 1:
                raise ServingError(Code.FAILED_PRECONDITION, f"Expected exactly one main op in {key}")
            return str(names[0])
    return ""


def _scalar(path: str) -> Array:
    return np.array(os.fsencode(path), dtype=object)


def _set(tags: Sequence[str]) -> str:
    return f"{{ {' '.join(tags)} }}"
