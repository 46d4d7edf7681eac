"""What we know of a SavedModel once its files are read."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from validator.core import protos
from validator.core.errors import BrokenError
from validator.core.findings import Word
from validator.core.tensors import DTYPES
from validator.savedmodel.graph import Body, Graph, Node, Ref

DEFAULT_SIGNATURE = "serving_default"

_EXAMPLE_PARSERS = {"ParseExample", "ParseExampleV2", "ParseSingleExample"}
_EXAMPLE_WRAPPERS = {"DecodeJSONExample", "DecodeBase64", "DecodeCompressed", "ParseTensor", "ReadFile"}


class ModelError(BrokenError):
    """The files are no usable SavedModel. `check` is `model.layout`, `model.format` or `model.tags`."""

    def __init__(self, check: str, summary: str, fix: str, *, cause: str | None = None) -> None:
        super().__init__(summary, fix, cause=cause)
        self.check = check


@dataclass(frozen=True)
class Layout:
    """The versions under a path. `base` is None when the path is one SavedModel, not a base folder."""

    base: Path | None
    versions: Mapping[int, Path]  # never empty; a lone SavedModel has its folder's number, or else 1


class Method(Word):
    PREDICT = "predict"
    CLASSIFY = "classify"
    REGRESS = "regress"


class Encoding(Word):
    DENSE = "dense"
    SPARSE = "sparse"
    COMPOSITE = "composite"  # ragged, for one


@dataclass(frozen=True)
class TensorSpec:
    tensor: str  # its name in the graph; empty unless dense
    dtype: str
    shape: tuple[int | None, ...] | None  # None: unknown rank
    encoding: Encoding = Encoding.DENSE
    declared_dtype: str | None = None  # of an input, if the signature gives another dtype than its node
    shape_is_sure: bool = True  # False for an input whose node does not bear the declared shape out

    @property
    def unsendable(self) -> str | None:
        """The encoding or the dtype for which no request can carry this tensor."""
        if self.encoding is not Encoding.DENSE:
            return self.encoding
        return None if self.dtype in DTYPES else self.dtype

    def __str__(self) -> str:
        if self.shape is None:
            return f"{self.dtype} of any shape"
        return f"{self.dtype} [{', '.join('?' if n is None else str(n) for n in self.shape)}]"


@dataclass(frozen=True)
class Site:
    """A node. `function` is None in the main graph."""

    op: str
    node: str
    function: str | None = None

    @classmethod
    def of(cls, body: Body, node: Node) -> "Site":
        return cls(node.op, node.name, body.name)

    def __str__(self) -> str:
        return f"{self.op} (node {self.node}{f' in {self.function}' if self.function else ''})"


@dataclass(frozen=True)
class XlaModule:
    """An XlaCallModule node, as jax2tf writes."""

    site: Site
    version: int
    platforms: tuple[str, ...]  # upper case; empty if it runs on any, or the check is disabled


@dataclass(frozen=True)
class Needs:
    """What the code reachable from one entry point asks of a server. Sites are samples, one for each op."""

    ops: Mapping[str, Site] = field(default_factory=dict)  # every op type; calls of functions are not ops
    must_compile: tuple[str, ...] = ()  # names of functions that only XLA may run
    xla_ops: tuple[Site, ...] = ()  # Xla* ops outside such functions, XlaCallModule included
    xla_modules: tuple[XlaModule, ...] = ()
    uncompilable: tuple[Site, ...] = ()  # string and Python ops inside a must-compile function
    python_ops: tuple[Site, ...] = ()
    random_outputs: Mapping[str, Site] = field(default_factory=dict)  # output name -> random or clock op
    writes: tuple[Site, ...] = ()  # ops that change variables, tables or queues
    # Of a signature that writes: output name -> the variable or table behind it that requests change.
    stateful_outputs: Mapping[str, Site] = field(default_factory=dict)
    batch_statistics: Site | None = None  # batch normalization in training mode, perhaps in a branch
    outside_files: tuple[Site, ...] = ()  # ops that may touch files, or hosts, other than the model's own
    fixed_paths: tuple[str, ...] = ()  # constant paths and URLs outside the model that those ops read
    written_paths: tuple[str, ...] = ()  # and those that they write
    pinned: Mapping[str, Site] = field(default_factory=dict)  # device type (GPU, TPU...) -> op placed on it
    channels_first: tuple[Site, ...] = ()
    unrestored_variables: tuple[str, ...] = ()  # read here, and never given a value on loading
    uninitialized_tables: tuple[str, ...] = ()

    @property
    def xla(self) -> bool:
        return bool(self.must_compile or self.xla_ops)

    def has_op(self, pattern: re.Pattern[str]) -> bool:
        return any(map(pattern.match, self.ops))

    @property
    def has_loop(self) -> bool:
        return not self.ops.keys().isdisjoint({"While", "StatelessWhile", "LoopCond"})

    @property
    def reasons_for_xla(self) -> list[str]:
        functions = [f"function {name} (jit_compile=True)" for name in self.must_compile]
        return [*(f"op {site}" for site in self.xla_ops), *functions]


@dataclass(frozen=True)
class Signature:
    name: str
    method: Method
    inputs: Mapping[str, TensorSpec]
    outputs: Mapping[str, TensorSpec]
    needs: Needs
    # TensorProtos for the inputs that a gRPC request may leave out. REST demands every input.
    defaults: Mapping[str, protos.Message] = field(default_factory=dict, repr=False)
    variables: frozenset[str] = field(default=frozenset(), repr=False)  # read, and not written
    nodes: frozenset[str] = field(default=frozenset(), repr=False)  # those of the main graph that it runs

    @property
    def outputs_that_are_inputs(self) -> list[str]:
        fed = {Ref.parse(spec.tensor) for spec in self.inputs.values() if spec.tensor}
        return [name for name, spec in self.outputs.items() if Ref.parse(spec.tensor) in fed]

    @property
    def example_input(self) -> str | None:
        """The input that takes serialized `tf.Example` records, where no other reading is possible."""
        strings = [name for name, spec in self.inputs.items() if spec.dtype == "string"]
        used = self.needs.ops.keys()
        if len(strings) == 1 and used & _EXAMPLE_PARSERS and not used & _EXAMPLE_WRAPPERS:
            return strings[0]
        return None


@dataclass(frozen=True)
class FileFault:
    """Something wrong with the files beside the graph."""

    check: str  # model.variables, model.assets or model.warmup
    message: str
    fix: str


@dataclass(frozen=True)
class SavedModel:
    """One version of a model: the graph with the tags asked for."""

    path: Path
    tags: frozenset[str]
    exporter: str | None  # the TensorFlow version that wrote it
    signatures: Mapping[str, Signature]  # without the loader's own, such as __saved_model_init_op
    loading: Needs  # of the restore and init ops, and of any Python or foreign op in the main graph
    faults: tuple[FileFault, ...]
    escaping_links: Mapping[Path, Path]  # symbolic link -> its target, outside the folder or absolute
    has_warmup: bool
    meta_graph: protos.Message = field(repr=False, compare=False)
    graph: Graph = field(repr=False, compare=False)
    restored: Mapping[str, str] = field(default_factory=dict, repr=False)  # variable -> key in the checkpoint
    reassigned: Mapping[str, Site] = field(default_factory=dict)  # those that the init op then writes to
    stray_warmup: str | None = None  # a warmup file that is not where the server looks, from `path`
    has_tflite: bool = False

    @property
    def has_graph(self) -> bool:
        """False for a model of which we know only what a server's metadata says."""
        return bool(self.meta_graph.graph_def.node)
