"""From summaries of code to what that code asks of a server."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from validator.core.tensors import dtype_name
from validator.savedmodel import ops
from validator.savedmodel.graph import Node, Program, attribute, shape_from
from validator.savedmodel.loading import Loading
from validator.savedmodel.model import Needs, Site
from validator.savedmodel.ops import Trait
from validator.savedmodel.origins import UNKNOWN, Kind, Origin
from validator.savedmodel.randomness import Randomness
from validator.savedmodel.reach import Reach
from validator.savedmodel.summary import Mark, Summary, Use


class Judge:
    """Knows the whole model, since what one signature may rely on depends on loading and on the others."""

    def __init__(self, program: Program, loading: Loading, signatures: Sequence[Reach]) -> None:
        self._restore, self._init = loading.restore.summary, loading.init.summary
        self._placed = loading.placed
        self._signatures = [reach.summary for reach in signatures]
        self._random = Randomness(program, frozenset({Trait.RANDOM}))
        self._reseeded = Randomness(program, frozenset({Trait.RANDOM, Trait.SEEDED}))
        self._values: dict[Origin, set[Origin]] = defaultdict(set)  # all that is ever written to each state
        for summary in (self._restore, self._init, *self._signatures):
            for use, _ in _uses(summary, Trait.WRITES):
                self._values[use.target].add(use.value)
        # Anything that loading so much as names may get its value there, by an op that we do not know.
        self._provided = {origin.name for origin in (*self._restore.state, *self._init.state, *self._values)}
        for summary in self._signatures:
            self._provided.update(use.target.name for use, _ in _uses(summary, Trait.CHECKS))
        self._blind = any(_writes_blindly(summary) for summary in self._signatures)

    def loading(self) -> Needs:
        both = Summary()
        for summary in (self._restore, self._init, self._placed):
            both.include(summary, compiled_as=None)
            both.uses.update(summary.uses)
        return self._needs(both, {}, _samples(site for _, site in _uses(both, Trait.WRITES)), ())

    def signature(self, reach: Reach, outputs: Mapping[str, str]) -> Needs:
        summary = reach.summary
        writes = [
            (use.target, site) for use, site in _uses(summary, Trait.WRITES) if _lasts(use.target, site)
        ]
        seeds = {target for target, _ in writes if _is_seed(target, summary)}
        random: Mapping[str, Site] = {}
        if seeds or summary.marks[Mark.RANDOM]:
            random = (self._reseeded if seeds else self._random).outputs(outputs, reach.nodes)
        changes = _samples(site for target, site in writes if target not in seeds)
        unset = [] if self._blind else [state for state in _read(summary) if state.name not in self._provided]
        return self._needs(summary, random, changes, unset)

    def needs_checkpoint(self) -> bool:
        """Whether anything reads a variable that only the checkpoint fills."""
        from_init = {use.target.name for use, _ in _uses(self._init, Trait.WRITES)}
        restored = {state.name for state in self._restore.state if state.op in ops.VARIABLES} - from_init
        return any(
            state.name in restored for code in (self._init, *self._signatures) for state in _read(code)
        )

    def opens_checkpoint(self) -> bool:
        """With nothing to restore, the server optimizes the restore op away and never looks at the files."""
        reads = any(use.target.kind is Kind.CHECKPOINT for use, _ in _uses(self._restore, Trait.FILES))
        return reads and any(_uses(self._restore, Trait.WRITES))

    def opened_assets(self) -> list[str]:
        summaries = (self._restore, self._init, *self._signatures)
        paths = (self._resolve(use.target) for code in summaries for use, _ in _uses(code, Trait.FILES))
        return sorted({path.name for path in paths if path.kind is Kind.ASSET})

    def _resolve(self, path: Origin) -> Origin:
        """TensorFlow 2 keeps each asset's path in a variable, which the init op sets."""
        if not path.content:
            return path
        values = self._values.get(path._replace(content=False), set())
        if path.kind is not Kind.STATE or len(values) != 1 or self._blind:
            return UNKNOWN
        (value,) = values
        return UNKNOWN if value.content else value

    def _needs(
        self, summary: Summary, random: Mapping[str, Site], writes: tuple[Site, ...], unset: Sequence[Origin]
    ) -> Needs:
        paths = [(self._resolve(use.target), site) for use, site in _uses(summary, Trait.FILES)]
        outside = [(path, site) for path, site in paths if path.kind not in (Kind.ASSET, Kind.CHECKPOINT)]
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
            fixed_paths=tuple(sorted({text for path, _ in outside for text in path.texts if text})),
            pinned=dict(summary.marks[Mark.PINNED]),
            channels_first=summary.sites(Mark.CHANNELS_FIRST),
            unrestored_variables=tuple(sorted({state.name for state in unset if state.op in ops.VARIABLES})),
            uninitialized_tables=tuple(sorted({s.name for s in unset if s.op in ops.FIXED_TABLES})),
        )


def _uses(summary: Summary, trait: Trait) -> Iterator[tuple[Use, Site]]:
    return ((use, site) for use, site in summary.uses.items() if use.trait is trait)


def _read(summary: Summary) -> Iterator[Origin]:
    # Any op at all can read a reference variable, so being reached is being read.
    yield from (state for state in summary.state if state.op in ops.REFERENCE_VARIABLES)
    for use, site in _uses(summary, Trait.READS):
        if use.target.kind is Kind.STATE and not site.op.startswith(
            "LookupTableSize"
        ):  # an empty table has one
            yield use.target


def _writes_blindly(summary: Summary) -> bool:
    """Whether the code may set a variable or table that we cannot name."""
    setters = ("Assign", "LookupTableImport", "InitializeTable")
    return any(
        use.target.kind is Kind.UNKNOWN and site.op.startswith(setters)
        for use, site in _uses(summary, Trait.WRITES)
    )


def _lasts(target: Origin, site: Site) -> bool:
    """Whether a write could change a later answer, other than by drawing random numbers."""
    fills_once = target.op in ops.FIXED_TABLES
    return not (target.kind is Kind.TEMPORARY or fills_once or ops.GENERATORS.fullmatch(site.op))


def _is_seed(target: Origin, summary: Summary) -> bool:
    """Keras keeps a seed and a counter in a variable, and hands them to stateless random ops."""
    node: Node | None = summary.state.get(target)
    if node is None or not summary.marks[Mark.SEEDED]:
        return False
    is_pair = shape_from(attribute(node, "shape").shape) == (2,)
    return is_pair and "int" in dtype_name(attribute(node, "dtype").type)


def _samples(sites: Iterable[Site]) -> tuple[Site, ...]:
    return tuple(site for _, site in sorted({site.op: site for site in sites}.items()))
