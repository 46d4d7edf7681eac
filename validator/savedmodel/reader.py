"""Reading one version of a model."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from validator.core import protos
from validator.core.tensors import dtype_name
from validator.savedmodel import faults
from validator.savedmodel.graph import Graph, Ref, attribute, shape_from
from validator.savedmodel.layout import unreadable
from validator.savedmodel.loading import LOADER_SIGNATURES, reach_loading
from validator.savedmodel.model import Encoding, Method, Needs, SavedModel, Signature, TensorSpec
from validator.savedmodel.needs import NeedsFinder, variables_read
from validator.savedmodel.parsing import load_meta_graph
from validator.savedmodel.producers import UNKNOWN
from validator.savedmodel.reach import Reach, Reachability
from validator.savedmodel.warmup import WARMUP_FILE, stray_warmup

_METHODS = {"tensorflow/serving/classify": Method.CLASSIFY, "tensorflow/serving/regress": Method.REGRESS}
_ENCODINGS = {"coo_sparse": Encoding.SPARSE, "composite_tensor": Encoding.COMPOSITE}


def read_model(folder: Path, tags: frozenset[str]) -> SavedModel:
    """Raises ModelError if it is unusable, UnavailableError beyond our limits, UsageError if unreadable."""
    try:
        return _read(folder, tags)
    except OSError as error:
        raise unreadable(error, folder) from error


def from_signatures(definitions: Mapping[str, protos.Message]) -> SavedModel:
    """A model with no files and an empty graph, from its SignatureDefs alone."""
    meta_graph = protos.message("tensorflow.core.protobuf.meta_graph_pb2", "MetaGraphDef")()
    graph = Graph(meta_graph.graph_def)
    signatures = {
        name: Signature(
            name,
            _METHODS.get(definition.method_name, Method.PREDICT),
            {key: _input_spec(definition.inputs[key], graph) for key in sorted(definition.inputs)},
            {key: _spec(definition.outputs[key]) for key in sorted(definition.outputs)},
            Needs(),
            dict(definition.defaults),
        )
        for name, definition in sorted(definitions.items())
        if name not in LOADER_SIGNATURES
    }
    return SavedModel(
        Path(os.devnull), frozenset(), None, signatures, Needs(), (), {}, False, meta_graph, graph
    )


def _read(folder: Path, tags: frozenset[str]) -> SavedModel:
    meta_graph = load_meta_graph(folder, tags)
    graph = Graph(meta_graph.graph_def)
    reachability = Reachability(graph)
    names = sorted(set(meta_graph.signature_def).difference(LOADER_SIGNATURES))
    definitions = {name: meta_graph.signature_def[name] for name in names}
    reached = {name: _reach(reachability, definition) for name, definition in definitions.items()}
    finder = NeedsFinder(graph, reach_loading(meta_graph, graph, reachability), list(reached.values()))
    found = (
        faults.variables_fault(folder, needed=finder.needs_checkpoint(), opened=finder.opens_checkpoint()),
        faults.assets_fault(folder, finder.opened_assets(), finder.opened_assets(by_op="InitializeTable")),
        faults.warmup_fault(folder, meta_graph.signature_def),
    )
    return SavedModel(
        path=folder,
        tags=tags,
        exporter=meta_graph.meta_info_def.tensorflow_version or None,
        signatures={
            name: _signature(name, definitions[name], reached[name], finder, graph) for name in names
        },
        loading=finder.loading(),
        faults=tuple(filter(None, found)),
        escaping_links=faults.escaping_links(folder),
        has_warmup=(folder / WARMUP_FILE).exists(),
        meta_graph=meta_graph,
        graph=graph,
        restored=finder.restored(),
        reassigned=finder.reassigned(),
        stray_warmup=stray_warmup(folder),
        has_tflite=(folder / "model.tflite").exists(),
    )


def _reach(reachability: Reachability, definition: protos.Message) -> Reach:
    fetched = [name for key in sorted(definition.outputs) for name in _tensors(definition.outputs[key])]
    fed = {Ref.parse(name): UNKNOWN for info in definition.inputs.values() for name in _tensors(info)}
    return reachability.run(fetched, fed)


def _signature(
    name: str, definition: protos.Message, reach: Reach, finder: NeedsFinder, graph: Graph
) -> Signature:
    inputs = {key: _input_spec(definition.inputs[key], graph) for key in sorted(definition.inputs)}
    outputs = {key: _spec(definition.outputs[key]) for key in sorted(definition.outputs)}
    needs = finder.signature(reach, {key: spec.tensor for key, spec in outputs.items()})
    method = _METHODS.get(definition.method_name, Method.PREDICT)
    return Signature(
        name, method, inputs, outputs, needs, dict(definition.defaults), variables_read(reach), reach.nodes
    )


def _spec(info: protos.Message) -> TensorSpec:
    encoding = _ENCODINGS.get(info.WhichOneof("encoding"), Encoding.DENSE)
    dtype = dtype_name(info.dtype)
    # An absent shape would read as a scalar's, and hand-written signatures often leave it out.
    shape = shape_from(info.tensor_shape) if info.HasField("tensor_shape") else None
    return TensorSpec(info.name, dtype, shape, encoding)


def _input_spec(info: protos.Message, graph: Graph) -> TensorSpec:
    """The server feeds the node whatever the signature says, so where the two differ the node is right."""
    spec = _spec(info)
    node = graph.main.nodes.get(Ref.parse(info.name).node)
    if node is None or not node.op.startswith("Placeholder"):
        return replace(spec, shape_is_sure=False)
    dtype = dtype_name(attribute(node, "dtype").type) if "dtype" in node.attr else spec.dtype
    own = shape_from(node.attr["shape"].shape) if "shape" in node.attr else None
    if spec.dtype not in (dtype, "invalid"):  # then the declared shape is another tensor's too
        return replace(spec, dtype=dtype, shape=own or None, declared_dtype=spec.dtype, shape_is_sure=False)
    shape = spec.shape if info.HasField("tensor_shape") else own or None
    return replace(spec, dtype=dtype, shape=shape, shape_is_sure=shape == own)


def _tensors(info: protos.Message) -> Iterator[str]:
    """The graph's tensors behind one input or output of a signature."""
    todo = [info]
    for part in todo:
        sparse = part.coo_sparse
        names = (
            part.name,
            sparse.values_tensor_name,
            sparse.indices_tensor_name,
            sparse.dense_shape_tensor_name,
        )
        yield from filter(None, names)
        todo.extend(part.composite_tensor.components)
