"""From summaries of code to what that code asks of a server."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from validator.core.tensors import dtype_name
from validator.savedmodel import ops
from validator.savedmodel.graph import Graph, Node, attribute, shape_from
from validator.savedmodel.influence import from_state, from_traits
from validator.savedmodel.loading import Loading
from validator.savedmodel.model import Needs, Site
from validator.savedmodel.ops import Trait
from validator.savedmodel.producers import UNKNOWN, Producer, ProducerKind
from validator.savedmodel.reach import Reach
from validator.savedmodel.summary import CodeSummary, Mark

_SETTERS = ("Assign", "LookupTableImport", "InitializeTable")
_MOVING_STATISTICS = re.compile(r"moving_(mean|variance)(_\d+)?$")
_OWN_FILES = (ProducerKind.ASSET, ProducerKind.CHECKPOINT)


class NeedsFinder:
    """Knows the whole model, since what one signature may rely on depends on loading and on the others."""

    def __init__(self, graph: Graph, loading: Loading, signatures: Sequence[Reach]) -> None:
        self._restore, self._init = loading.restore.summary, loading.init.summary
        self._placed = loading.placed
        self._signatures = [reach.summary for reach in signatures]
        self._graph = graph
        self._random = from_traits(graph, Trait.RANDOM)
        self._seeded = from_traits(graph, Trait.SEEDED)
        changed = {target.name for summary in self._signatures for target, _ in _changes(summary)}
        self._changed = from_state(graph, changed)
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
        return self._needs(both, _samples(site for _, site in _targets(Trait.WRITES, both)), ())

    def signature(self, reach: Reach, outputs: Mapping[str, str]) -> Needs:
        summary = reach.summary
        changes = _changes(summary)
        unset = [state for state in _read(summary) if state.name not in self._provided]
        needs = self._needs(
            summary, _samples(site for _, site in changes), [] if self._sets_unknown else unset
        )
        return replace(
            needs,
            random_outputs=self._random_outputs(reach, outputs),
            stateful_outputs=self._stateful_outputs(reach, outputs, changes),
            batch_statistics=_batch_statistics(summary),
        )

    def _random_outputs(self, reach: Reach, outputs: Mapping[str, str]) -> dict[str, Site]:
        summary = reach.summary
        random = self._random.outputs(outputs, reach.nodes) if summary.marks[Mark.RANDOM] else {}
        seeds = {target.name for target, _ in _targets(Trait.WRITES, summary) if _is_seed(target, summary)}
        if seeds and summary.marks[Mark.SEEDED]:
            from_seeds = from_state(self._graph, seeds).outputs(outputs, reach.nodes)
            seeded = self._seeded.outputs(outputs, reach.nodes)
            random = {name: site for name, site in seeded.items() if name in from_seeds} | random
        return random

    def _stateful_outputs(
        self, reach: Reach, outputs: Mapping[str, str], changes: Sequence[tuple[Producer, Site]]
    ) -> dict[str, Site]:
        for target, site in changes:
            if target.op not in ops.SHARED_STATE:  # we cannot tell what reads it
                return dict.fromkeys(outputs, site)
        return self._changed.outputs(outputs, reach.nodes) if changes else {}

    def restored(self) -> dict[str, str]:
        """Each variable that the restore op fills, with its key in the checkpoint."""
        return {
            access.target.name: access.value.name
            for access in self._restore.accesses
            if access.target.op in ops.VARIABLES and access.value.kind is ProducerKind.RESTORED
        }

    def reassigned(self) -> dict[str, Site]:
        restored = self.restored()
        return {
            target.name: site
            for target, site in _targets(Trait.WRITES, self._init)
            if target.name in restored
        }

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
        opened = (each for each in opened if not each[1].op.startswith("SimpleML"))  # it reads the folder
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

    def _needs(self, summary: CodeSummary, writes: tuple[Site, ...], unset: Sequence[Producer]) -> Needs:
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
            writes=writes,
            outside_files=_samples(site for _, site in outside),
            fixed_paths=_constant_texts(path for path, _ in outside),
            written_paths=_constant_texts(written),
            pinned=dict(summary.marks[Mark.PINNED]),
            channels_first=summary.sites(Mark.CHANNELS_FIRST),
            unrestored_variables=tuple(sorted({state.name for state in unset if state.op in ops.VARIABLES})),
            uninitialized_tables=tuple(sorted({s.name for s in unset if s.op in ops.FIXED_TABLES})),
        )


def variables_read(reach: Reach) -> frozenset[str]:
    """Those that a signature reads and leaves as they are."""
    read = {state.name for state in _read(reach.summary) if state.op in ops.VARIABLES}
    return frozenset(read - {target.name for target, _ in _targets(Trait.WRITES, reach.summary)})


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


def _changes(summary: CodeSummary) -> list[tuple[Producer, Site]]:
    """The writes that could change a later answer, other than by drawing random numbers."""
    writes = _targets(Trait.WRITES, summary)
    return [
        (target, site) for target, site in writes if _lasts(target, site) and not _is_seed(target, summary)
    ]


def _batch_statistics(summary: CodeSummary) -> Site | None:
    updates = (site for target, site in _changes(summary) if _MOVING_STATISTICS.search(target.name))
    return next(iter((*summary.sites(Mark.BATCH_STATISTICS), *updates)), None)


def _lasts(target: Producer, site: Site) -> bool:
    fills_once = target.op in ops.FIXED_TABLES
    return not (target.kind is ProducerKind.TEMPORARY or fills_once or ops.GENERATORS.fullmatch(site.op))


def _is_seed(target: Producer, summary: CodeSummary) -> bool:
    """Keras keeps a seed and a counter in a variable, and hands them to stateless random ops."""
    node: Node | None = summary.state.get(target)
    if node is None or not (summary.marks[Mark.SEEDED] or "seed" in target.name):
        return False
    is_pair = shape_from(attribute(node, "shape").shape) == (2,)
    return is_pair and "int" in dtype_name(attribute(node, "dtype").type)


def _constant_texts(paths: Iterable[Producer]) -> tuple[str, ...]:
    return tuple(sorted({text for path in paths for text in path.texts if text}))


def _samples(sites: Iterable[Site]) -> tuple[Site, ...]:
    return tuple(site for _, site in sorted({site.op: site for site in sites}.items()))
