"""What the server's loader runs, and the paths that it feeds."""

from dataclasses import dataclass

from google.protobuf.message import DecodeError

from validator.core import protos
from validator.savedmodel.graph import Graph, Ref
from validator.savedmodel.model import Site
from validator.savedmodel.ops import Trait, traits
from validator.savedmodel.packages import is_core_op
from validator.savedmodel.producers import UNKNOWN, Producer, ProducerKind
from validator.savedmodel.reach import Reach, Reachability
from validator.savedmodel.summary import CodeSummary, Mark

INIT_SIGNATURE = "__saved_model_init_op"
LOADER_SIGNATURES = (INIT_SIGNATURE, "__saved_model_train_op")


@dataclass(frozen=True)
class Loading:
    restore: Reach
    init: Reach
    placed: CodeSummary  # never run, perhaps, but enough to fail the load


def reach_loading(meta_graph: protos.Message, graph: Graph, reachability: Reachability) -> Loading:
    assets = {ref: _asset(name) for ref, name in asset_tensors(meta_graph).items()}
    saver = meta_graph.saver_def
    checkpoint = {Ref.parse(saver.filename_tensor_name): Producer(ProducerKind.CHECKPOINT)}
    return Loading(
        restore=reachability.run([f"^{saver.restore_op_name}"], {**assets, **checkpoint}),
        init=reachability.run([f"^{name}" for name in init_ops(meta_graph)], assets),
        placed=_foreign_nodes(graph),
    )


def _foreign_nodes(graph: Graph) -> CodeSummary:
    """A new session needs a kernel for each node of the main graph, reachable or not."""
    summary = CodeSummary()
    for op, node in {node.op: node for node in graph.main.nodes.values()}.items():
        is_python = Trait.PYTHON in traits(op)
        if is_python or not (op in graph.functions or is_core_op(op)):
            summary.marks[Mark.OP][op] = Site.of(graph.main, node)
        if is_python:
            summary.marks[Mark.PYTHON][op] = Site.of(graph.main, node)
    return summary


def asset_tensors(meta_graph: protos.Message) -> dict[Ref, str]:
    """The tensors that the loader feeds with paths, and the file in `assets/` for each."""
    definitions = list(meta_graph.asset_file_def)
    if not definitions and "saved_model_assets" in meta_graph.collection_def:
        definition = protos.message("tensorflow.core.protobuf.meta_graph_pb2", "AssetFileDef")
        packed = meta_graph.collection_def["saved_model_assets"].any_list.value
        try:
            definitions = [definition.FromString(entry.value) for entry in packed]
        except DecodeError:
            return {}
    return {Ref.parse(entry.tensor_info.name): entry.filename for entry in definitions}


def _asset(filename: str) -> Producer:
    is_outside = ".." in filename.split("/") or filename.startswith("/")
    return UNKNOWN if is_outside else Producer(ProducerKind.ASSET, filename)


def init_ops(meta_graph: protos.Message) -> list[str]:
    """The loader takes the first of three places that has one."""
    if INIT_SIGNATURE in meta_graph.signature_def:
        return [output.name for output in meta_graph.signature_def[INIT_SIGNATURE].outputs.values()]
    for key in ("saved_model_main_op", "legacy_init_op"):
        if key in meta_graph.collection_def:
            return list(meta_graph.collection_def[key].node_list.value)
    return []
