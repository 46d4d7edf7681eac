"""What is worth remembering of a stretch of code, whoever calls it."""

import re
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from validator.savedmodel import ops
from validator.savedmodel.graph import Body, Node, Ref, attribute, data_inputs, text_attribute
from validator.savedmodel.model import Site, XlaModule
from validator.savedmodel.ops import Trait
from validator.savedmodel.producers import UNKNOWN, Producer, ProducerKind, Tracer, state_of

_DEVICE_TYPE = re.compile(r"(?:device:|/)(GPU|TPU|XLA_[A-Z]+|gpu|tpu)\b")
_LOG_STREAMS = re.compile(r"|stdout|stderr|log\(\w+\)")
_BATCH_MOMENTS = re.compile(
    r"(batch_?norm|(^|[/_])bn(?![a-z]))[^/]*/(cond[^/]*/)?moments/variance$", re.IGNORECASE
)
_MOST_STEPS = 200  # back from a string op, in search of anything that is not a constant


class Mark(Enum):
    """Why a node is remembered."""

    OP = auto()
    PYTHON = auto()
    XLA = auto()
    XLA_CANNOT = auto()  # would be uncompilable, were a caller to compile it
    UNCOMPILABLE = auto()
    RANDOM = auto()
    SEEDED = auto()
    PINNED = auto()
    CHANNELS_FIRST = auto()
    BATCH_STATISTICS = auto()


_MARKS = {
    Trait.PYTHON: Mark.PYTHON,
    Trait.XLA: Mark.XLA,
    Trait.RANDOM: Mark.RANDOM,
    Trait.SEEDED: Mark.SEEDED,
}
_HANDLED_BY_XLA = (Mark.XLA, Mark.CHANNELS_FIRST)


class Access(NamedTuple):
    """An op READS, WRITES or CHECKS the state `target`, or touches the FILES at that path."""

    trait: Trait
    target: Producer
    value: Producer = UNKNOWN  # what it assigns


def is_compiled(node: Node) -> bool:
    return bool(attribute(node, "_XlaMustCompile").b)


@dataclass
class CodeSummary:
    marks: dict[Mark, dict[str, Site]] = field(default_factory=lambda: {mark: {} for mark in Mark})
    compiled: dict[str, None] = field(default_factory=dict)  # names of functions, in order
    modules: dict[tuple[int, tuple[str, ...]], XlaModule] = field(default_factory=dict)
    accesses: dict[Access, Site] = field(default_factory=dict)
    state: dict[Producer, Node] = field(default_factory=dict)  # all that is named, for whatever purpose
    arguments: set[int] = field(default_factory=set)  # those that are used
    depth: int = 0

    def note(self, body: Body, node: Node, tracer: Tracer) -> None:
        op = node.op
        self._mark(Mark.OP, body, node)
        if (device := node.device) and (match := _DEVICE_TYPE.search(device)):
            self.marks[Mark.PINNED].setdefault(match[1].upper(), Site.of(body, node))
        if op in ops.SHARED_STATE:
            self.state[state_of(node, body)] = node
        for trait in ops.traits(op):
            if trait in _MARKS:
                self._mark(_MARKS[trait], body, node)
            if trait is Trait.LAYOUT:
                if text_attribute(node, "data_format").startswith(("NC", "CHANNELS_FIRST")):
                    self._mark(Mark.CHANNELS_FIRST, body, node)
            elif trait in (Trait.STRING, Trait.PYTHON):
                if _reaches_the_compiler(body, node):
                    self._mark(Mark.XLA_CANNOT, body, node)
            elif (access := _access(trait, body, node, tracer)) and access not in self.accesses:
                self.accesses[access] = Site.of(body, node)
        if _uses_batch_statistics(body, node):
            self._mark(Mark.BATCH_STATISTICS, body, node)
        if op == "XlaCallModule":
            module = _module(body, node)
            self.modules.setdefault((module.version, module.platforms), module)

    def include(self, callee: "CodeSummary", compiled_as: str | None) -> None:
        """Add all but a callee's `accesses`, which the caller must first put in its own terms."""
        for mark, sites in callee.marks.items():
            if sites and not (compiled_as and mark in _HANDLED_BY_XLA):
                self.marks[mark].update(sites)
        if compiled_as:
            self.marks[Mark.UNCOMPILABLE].update(callee.marks[Mark.XLA_CANNOT])
        self.compiled.update({compiled_as: None} if compiled_as else callee.compiled)
        self.modules.update(callee.modules)
        self.state.update(callee.state)
        self.depth = max(self.depth, callee.depth + 1)

    def sites(self, mark: Mark) -> tuple[Site, ...]:
        return tuple(site for _, site in sorted(self.marks[mark].items()))

    def _mark(self, mark: Mark, body: Body, node: Node) -> None:
        if node.op not in self.marks[mark]:
            self.marks[mark][node.op] = Site.of(body, node)


def _access(trait: Trait, body: Body, node: Node, tracer: Tracer) -> Access | None:
    if trait is Trait.STAGES:
        return Access(Trait.WRITES, Producer(ProducerKind.STATE, node.name, node.op))
    if trait in (Trait.FILES, Trait.WRITES_FILE):
        path = _path(body, node, tracer) if trait is Trait.FILES else _written_path(body, node, tracer)
        return Access(trait, path) if path else None
    if trait not in (Trait.READS, Trait.WRITES, Trait.CHECKS):
        return None
    inputs = data_inputs(node)
    target = tracer.of_input(body, inputs, 1 if node.op == "MakeIterator" else 0)
    if node.op in ops.ASSIGNMENTS:
        return Access(trait, target, tracer.of_input(body, inputs, 1))
    return Access(trait, target)


def _uses_batch_statistics(body: Body, node: Node) -> bool:
    """Whether this is batch normalization in training mode."""
    if node.op == "Mean":
        return bool(_BATCH_MOMENTS.search(node.name))
    if not node.op.startswith("FusedBatchNorm") or "Grad" in node.op or len(node.input) < 2:
        return False
    scale = body.nodes.get(Ref.parse(node.input[1]).node)
    if scale is not None and scale.op in ("Fill", "Const"):  # layer normalization borrows the op this way
        return False
    return "is_training" not in node.attr or bool(node.attr["is_training"].b)


def _path(body: Body, node: Node, tracer: Tracer) -> Producer | None:
    """The file that an op reads; unknown if it may do anything else; None if it turns out to touch none."""
    if node.op in ops.PATH_INPUT:
        return tracer.of_input(body, data_inputs(node), ops.PATH_INPUT[node.op])
    if node.op.startswith("SimpleMLLoadModelFromPath"):
        return _folder_of_forest(body, node, tracer)
    if node.op in ops.PATH_ATTRIBUTE:
        return None if _LOG_STREAMS.fullmatch(text_attribute(node, ops.PATH_ATTRIBUTE[node.op])) else UNKNOWN
    return UNKNOWN


def _folder_of_forest(body: Body, node: Node, tracer: Tracer) -> Producer:
    """Decision Forests finds the assets folder by taking the name off the path of its asset `done`."""
    inputs = data_inputs(node)
    cut = body.nodes.get(Ref.parse(inputs[-1]).node) if inputs else None
    if cut is None or cut.op != "StaticRegexReplace" or text_attribute(cut, "rewrite"):
        return UNKNOWN
    is_name = re.fullmatch(r"\w*done", text_attribute(cut, "pattern"))
    return tracer.of_input(body, data_inputs(cut), 0) if is_name else UNKNOWN


def _written_path(body: Body, node: Node, tracer: Tracer) -> Producer | None:
    if node.op in ops.WRITTEN_PATH_INPUT:
        return tracer.of_input(body, data_inputs(node), ops.WRITTEN_PATH_INPUT[node.op])
    stream = text_attribute(node, "output_stream")
    if not stream.startswith("file://"):
        return None
    return Producer(ProducerKind.CONSTANT, texts=(stream.removeprefix("file://"),))


def _reaches_the_compiler(body: Body, node: Node) -> bool:
    """Ops on constants are folded away before XLA sees them, and some are marked to stay outside."""
    if "_xla_outside_compilation" in node.attr:
        return False
    todo = [node]
    for _ in range(_MOST_STEPS):
        if not todo:
            return False
        current = todo.pop()
        if ops.traits(current.op) & {Trait.PYTHON, Trait.RANDOM}:
            return True
        if current.op in ("Shape", "Size", "Rank"):  # known when compiling, so constants too
            continue
        for text in data_inputs(current):
            if (source := body.nodes.get(text.partition(":")[0])) is None:
                return True
            todo.append(source)
    return False


def _module(body: Body, node: Node) -> XlaModule:
    platforms = attribute(node, "platforms").list.s
    if b"platform" in attribute(node, "disabled_checks").list.s:
        platforms = ()
    names = tuple(platform.decode(errors="replace").upper() for platform in platforms)
    return XlaModule(Site.of(body, node), attribute(node, "version").i, names)
