"""From summaries of code to what that code asks of a server."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from validator.core.tensors import dtype_name
from validator.savedmodel import ops
from validator.savedmodel.graph import Graph, Node, attribute, shape_from
from validator.savedmodel.loading import Loading
from validator.savedmodel.model import Needs, Site
from validator.savedmodel.ops import Trait
from validator.savedmodel.producers import UNKNOWN, Producer, ProducerKind
from validator.savedmodel.randomness import Randomness
from validator.savedmodel.reach import Reach
from validator.savedmodel.summary import CodeSummary, Mark

_SETTERS = ("Assign", "LookupTableImport", "InitializeTable")
_OWN_FILES = (ProducerKind.ASSET, ProducerKind.CHECKPOINT)


class NeedsFinder:
    """Knows the whole model, since what one signature may rely on depends on loading and on the others."""

    def __init__(self, graph: Graph, loading: Loading, signatures: Sequence[Reach]) -> None:
        self._restore, self._init = loading.restore.summary, loading.init.summary
        self._placed = loading.placed
        self._signatures = [reach.summary for reach in signatures]
        self._random = Randomness(graph, frozenset({Trait.RANDOM}))
        self._reseeded = Randomness(graph, frozenset({Trait.RANDOM, Trait.SEEDED}))
        self._values: dict[Producer, set[Producer]] = defaultdict(set)  # all that is written to each state
        for summary in (self._restore, self._init, *self._signatures):
            for access in summary.accesses:
                if access.trait is Trait.WRITES:
                    self._values[access.target].add(access.value)
        # Anything that loading so much as names may get its value there, by an op that we do not know.
        self._provided = {state.name for state in (*self._restore.state, *self._init.state, *self._values)}
        self._provided.update(target.name for target, _ in _targets(Trait.CHECKS, *self._signatures))
        self._sets_unknown = any(
            target.kind is ProducerKind.UNKNOWN and site.op.startswith(_SETTERS)
            for target, site in _targets(Trait.WRITES, *self._signatures)
        )

    def loading(self) -> Needs:
        both = CodeSummary()
        for summary in (self._restore, self._init, self._placed):
            both.include(summary, compiled_as=None)
            both.accesses.update(summary.accesses)
        return self._needs(both, {}, _samples(site for _, site in _targets(Trait.WRITES, both)), ())

    def signature(self, reach: Reach, outputs: Mapping[str, str]) -> Needs:
        summary = reach.summary
        writes = [(target, site) for target, site in _targets(Trait.WRITES, summary) if _lasts(target, site)]
        seeds = {target for target, _ in writes if _is_seed(target, summary)}
        random: Mapping[str, Site] = {}
        if seeds or summary.marks[Mark.RANDOM]:
            random = (self._reseeded if seeds else self._random).outputs(outputs, reach.nodes)
        changes = _samples(site for target, site in writes if target not in seeds)
        unset = [state for state in _read(summary) if state.name not in self._provided]
        return self._needs(summary, random, changes, [] if self._sets_unknown else unset)

    def needs_checkpoint(self) -> bool:
        """Whether anything reads a variable that only the checkpoint fills."""
        from_init = {target.name for target, _ in _targets(Trait.WRITES, self._init)}
        restored = {state.name for state in self._restore.state if state.op in ops.VARIABLES} - from_init
        return any(state.name in restored for state in _read(self._init, *self._signatures))

    def opens_checkpoint(self) -> bool:
        """With nothing to restore, the server optimizes the restore op away and never looks at the files."""
        reads = any(path.kind is ProducerKind.CHECKPOINT for path, _ in _targets(Trait.FILES, self._restore))
        return reads and any(_targets(Trait.WRITES, self._restore))

    def opened_assets(self, by_op: str = "") -> list[str]:
        """The assets that are read, by the ops whose names start with `by_op`."""
        opened = _targets(Trait.FILES, self._restore, self._init, *self._signatures)
        paths = (self._resolve(path) for path, site in opened if site.op.startswith(by_op))
        return sorted({path.name for path in paths if path.kind is ProducerKind.ASSET})

    def _resolve(self, path: Producer) -> Producer:
        """TensorFlow 2 keeps each asset's path in a variable, which the init op sets."""
        if not path.content:
            return path
        values = self._values.get(path._replace(content=False), set())
        if path.kind is not ProducerKind.STATE or len(values) != 1 or self._sets_unknown:
            return UNKNOWN
        (value,) = values
        return UNKNOWN if value.content else value

    def _needs(
        self,
        summary: CodeSummary,
        random: Mapping[str, Site],
        writes: tuple[Site, ...],
        unset: Sequence[Producer],
    ) -> Needs:
        paths = [(self._resolve(path), site) for path, site in _targets(Trait.FILES, summary)]
        outside = [(path, site) for path, site in paths if path.kind not in _OWN_FILES]
        written = [self._resolve(path) for path, _ in _targets(Trait.WRITES_FILE, summary)]
        return Needs(
            ops=dict(sorted(summary.marks[Mark.OP].items())),
            must_compile=tuple(summary.compiled),
            xla_ops=summary.sites(Mark.XLA),
            xla_modules=tuple(summary.modules.values()),
            uncompilable=summary.sites(Mark.UNCOMPILABLE),
            python_ops=summary.sites(Mark.PYTHON),
            random_outputs=random,
            writes=writes,
            outside_files=_samples(site for _, site in outside),
            fixed_paths=_constant_texts(path for path, _ in outside),
            written_paths=_constant_texts(written),
            pinned=dict(summary.marks[Mark.PINNED]),
            channels_first=summary.sites(Mark.CHANNELS_FIRST),
            unrestored_variables=tuple(sorted({state.name for state in unset if state.op in ops.VARIABLES})),
            uninitialized_tables=tuple(sorted({s.name for s in unset if s.op in ops.FIXED_TABLES})),
        )


def _targets(trait: Trait, *summaries: CodeSummary) -> Iterator[tuple[Producer, Site]]:
    """The state or the path of each access of one kind, with the op that makes the access."""
    for summary in summaries:
        yield from ((each.target, site) for each, site in summary.accesses.items() if each.trait is trait)


def _read(*summaries: CodeSummary) -> Iterator[Producer]:
    for summary in summaries:  # any op at all can read a reference variable, so being reached is being read
        yield from (state for state in summary.state if state.op in ops.REFERENCE_VARIABLES)
    for target, site in _targets(Trait.READS, *summaries):
        asks_size = site.op.startswith("LookupTableSize")  # an empty table has one too
        if target.kind is ProducerKind.STATE and not asks_size:
            yield target


def _lasts(target: Producer, site: Site) -> bool:
    """Whether a write could change a later answer, other than by drawing random numbers."""
    fills_once = target.op in ops.FIXED_TABLES
    return not (target.kind is ProducerKind.TEMPORARY or fills_once or ops.GENERATORS.fullmatch(site.op))


def _is_seed(target: Producer, summary: CodeSummary) -> bool:
    """Keras keeps a seed and a counter in a variable, and hands them to stateless random ops."""
    node: Node | None = summary.state.get(target)
    if node is None or not summary.marks[Mark.SEEDED]:
        return False
    is_pair = shape_from(attribute(node, "shape").shape) == (2,)
    return is_pair and "int" in dtype_name(attribute(node, "dtype").type)


def _constant_texts(paths: Iterable[Producer]) -> tuple[str, ...]:
    return tuple(sorted({text for path in paths for text in path.texts if text}))


def _samples(sites: Iterable[Site]) -> tuple[Site, ...]:
    return tuple(site for _, site in sorted({site.op: site for site in sites}.items()))
