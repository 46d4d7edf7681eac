"""What we know of TensorFlow's ops, by name."""

import functools
import re
from enum import Enum, auto


def names(text: str) -> frozenset[str]:
    return frozenset(text.split())


EVERYDAY = names("""
    Add AddV2 Assert AssignVariableOp BatchMatMulV2 BiasAdd Cast ConcatV2 Const Conv2D Equal ExpandDims Fill
    FusedBatchNormV3 GatherV2 Identity MatMul Mean Mul NoOp Pack Placeholder Prod Range ReadVariableOp RealDiv
    Relu Reshape Rsqrt SelectV2 Shape Softmax SquaredDifference Squeeze StopGradient StridedSlice Sub Tile
    Transpose VarHandleOp
""")
"""Most of any graph. They run no functions, which spares us a look through their attributes."""

ALIASES = names("""
    Identity RefIdentity Snapshot StopGradient PreventGradient GuaranteeConst DeepCopy EnsureShape
    Enter RefEnter Switch RefSwitch
""")
"""Every output is the first input."""

REFERENCE_VARIABLES = names("Variable VariableV2")
VARIABLES = REFERENCE_VARIABLES | {"VarHandleOp"}
FIXED_TABLES = names("HashTable HashTableV2")
SHARED_STATE = VARIABLES | FIXED_TABLES | names("""
    MutableHashTable MutableHashTableV2 MutableHashTableOfTensors MutableHashTableOfTensorsV2
    MutableDenseHashTable MutableDenseHashTableV2 FIFOQueue FIFOQueueV2 PaddingFIFOQueue PaddingFIFOQueueV2
    RandomShuffleQueue RandomShuffleQueueV2 PriorityQueue PriorityQueueV2 Iterator IteratorV2 OneShotIterator
""")  # fmt: skip
"""They name something that outlives a request."""

ASSIGNMENTS = names("Assign AssignVariableOp")
CONDITIONALS = names("If StatelessIf Case StatelessCase Switch RefSwitch")

GENERATORS = re.compile(r"Rng(ReadAnd)?Skip|Stateful(Uniform|Standard|Truncated|Random).*")
"""They draw from, and advance, the state in a variable."""

PATH_INPUT = {
    "ReadFile": 0,
    "InitializeTableFromTextFile": 1,
    "InitializeTableFromTextFileV2": 1,
    "Restore": 0,
    "RestoreSlice": 0,
    "RestoreV2": 0,
    "LoadAndRemapMatrix": 0,
    "MatchingFiles": 0,
    "TextLineDataset": 0,
    "TFRecordDataset": 0,
    "TFRecordDatasetV2": 0,
    "CSVDataset": 0,
    "CSVDatasetV2": 0,
    "FixedLengthRecordDataset": 0,
    "FixedLengthRecordDatasetV2": 0,
}
"""The ops that only read, and which of their inputs holds the path."""

WRITTEN_PATH_INPUT = {
    **dict.fromkeys(names("WriteFile Save SaveSlices SaveV2"), 0),
    **dict.fromkeys(names("MergeV2Checkpoints CreateSummaryFileWriter DatasetToTFRecord"), 1),
    **dict.fromkeys(names("CacheDataset CacheDatasetV2 SaveDataset SaveDatasetV2 SnapshotDatasetV2"), 1),
}
"""The ops that write files, and which of their inputs holds the path."""

PATH_ATTRIBUTE = {"FixedUnigramCandidateSampler": "vocab_file", "PrintV2": "output_stream"}
"""The ops that touch a file only if this attribute names one."""


class Trait(Enum):
    PYTHON = auto()
    XLA = auto()
    STRING = auto()
    RANDOM = auto()  # or a clock
    SEEDED = auto()  # random only if its seed changes
    FILES = auto()  # or hosts
    WRITES_FILE = auto()  # at a path that we can look for; all such ops are FILES too
    READS = auto()  # the state in its first input
    WRITES = auto()  # the same
    STAGES = auto()  # keeps state that no input names
    CHECKS = auto()  # asks whether a variable has a value
    LAYOUT = auto()  # its CPU kernel may refuse channels first


_PATTERNS = {
    Trait.PYTHON: r"(Eager)?PyFunc(Stateless)?",
    Trait.XLA: r"Xla(?!ConcatND|SplitND|Sparse).+",
    Trait.STRING: r"""String.+ | AsString | Substr | ReduceJoin | (Static)?Regex.+ | Unicode.+
        | (De|En)code(Base64|Jpeg|Png|Wav) | Decode(Image|Gif|Bmp|AndCropJpeg|CSV|Raw|PaddedRaw|JSONExample)
        | Parse(Single)?(Sequence)?Example(V2)? | (Parse|Serialize)Tensor""",
    Trait.RANDOM: rf"""Random(?!GammaGrad|IndexShuffle|ShuffleQueue).+ | (Parameterized)?TruncatedNormal
        | Multinomial | SampleDistortedBoundingBox(V2)? | .*(Unigram|Uniform)CandidateSampler | Timestamp
        | (Shuffle|ShuffleAndRepeat|Sampling)Dataset.* | {GENERATORS.pattern}""",
    Trait.SEEDED: r"Stateless(?!If|While|Case).+ | XlaCallModule | XlaRngBitGenerator",
    Trait.FILES: rf"""{"|".join([*PATH_INPUT, *PATH_ATTRIBUTE])} | WriteFile | Save(V2|Slices)?
        | MergeV2Checkpoints | GenerateVocabRemapping | ImmutableConst | RecordInput | Skipgram
        | ReaderRead.* | CreateSummary.+Writer | Debug(Identity|NanCount|NumericSummary).*
        | FileSystemSetConfiguration | DistributedSave | (Try)?Rpc.* | IO>.+ | SimpleMLLoad.+
        | (Experimental)?(CSV|LMDB|MatchingFiles|Sql|Cache|Save|Load|Register|DataService)Dataset.*
        | .*Snapshot.*Dataset.* | .*Dataset(ToTFRecord|FromGraph)""",
    Trait.WRITES_FILE: "|".join([*WRITTEN_PATH_INPUT, "PrintV2"]),
    Trait.READS: r"ReadVariableOp | ResourceGather(Nd)? | LookupTable(Find|Size|Export)(V2)?",
    Trait.WRITES: rf"""Assign(Add|Sub)?(VariableOp)? | (Resource)?CountUpTo | (Resource)?StridedSliceAssign
        | (Resource)?Scatter(Nd)?(Add|Sub|Mul|Div|Min|Max|Update) | (Resource)?(Sparse)?Apply.+
        | DestroyResourceOp | LookupTable(Insert|Import|Remove)(V2)? | InitializeTable.*
        | Queue(Enqueue|Dequeue|Close).* | MakeIterator | IteratorGetNext.* | {GENERATORS.pattern}""",
    Trait.STAGES: r"(Ordered)?(Map)?(Stage|Unstage)(NoKey|Clear)?",
    Trait.CHECKS: r"VarIsInitializedOp | IsVariableInitialized",
    Trait.LAYOUT: r"""Conv([23]D(BackpropInput(V2)?)?)? | DepthwiseConv2dNative(BackpropInput)?
        | (Max|Avg)Pool(V2|3D)? | DepthToSpace | SpaceToDepth""",
}


@functools.lru_cache(maxsize=4096)
def traits(op: str) -> frozenset[Trait]:
    return frozenset(trait for trait, pattern in _PATTERNS.items() if re.fullmatch(pattern, op, re.VERBOSE))
