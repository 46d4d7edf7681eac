"""Which Python package an op comes from."""

import functools
import importlib.util
import re
from pathlib import Path

_OPS = {
    "tensorflow-text": r"""TFText>.+ | Sentencepiece.+ | (CaseFold|Normalize)UTF8.* | FindSourceOffsets
        | (Fast)?Wordpiece.+ | (Whitespace|UnicodeScript|SplitMerge)Tokenize.* | TokenizerFromLogits
        | RegexSplitWithOffsets | SentenceFragments(V2)? | ConstrainedSequence | MaxSpanningTree | RougeL
        | FastBertNormalize | BoiseTagsToOffsets | OffsetsToBoiseTags | TFSentencepiece.+""",
    "tensorflow-decision-forests": r"SimpleML.+",  # ydf exports through the same ops
    "tensorflow-addons": r"Addons>.+",
    "tensorflow-io": r"IO>.+ | Io[A-Z].+",
    "tensorflow-recommenders-addons": r"TFRA>.+ | Tfra[A-Z].+",
    "scann": r"Scann>.+ | Scann[A-Z].+ | TensorsToScann | Addons>Scann.+ | Addons>TensorsToScann",
    "struct2tensor": r"""DecodeProtoSparse(V\d)? | DecodeProtoMap(V\d)? | EquiJoin(Any)?Indices
        | RunLengthBefore | ParquetDataset""",
    "horovod": r"Horovod.+",
    "tensorflow-compression": r"""(UnboundedIndex)?Range(En|De)code | PmfToQuantizedCdf | Entropy(En|De)code.+
        | CreateRange(En|De)coder | RunLength(Gamma)?(En|De)code | StochasticRound | Y4MDataset""",
    "tensorflow-quantum": r"Tfq[A-Z].+",
    "tensorflow-graphics": r"Rasterize",
    "keras-cv": r"KerasCV.+",
    "nvidia-dali-tf-plugin": r"Dali | DALIDataset",
}
_XLA_OPS = "compiler/tf2xla/ops/gen_xla_ops.py"
_PUBLIC_OPS = ("_api/v2/raw_ops/__init__.py", "_api/v2/compat/v1/raw_ops/__init__.py")


def package_of(op: str) -> str | None:
    """The name to install with pip; None for TensorFlow's own ops and for ops that we do not know."""
    matches = [package for package, pattern in _OPS.items() if re.fullmatch(pattern, op, re.VERBOSE)]
    return matches[-1] if matches else None  # early ScaNN borrowed the prefix of Addons


def is_core_op(op: str) -> bool:
    """Whether the installed TensorFlow has the op, with no other package."""
    return op.startswith("_") or op in _core_ops()


@functools.cache
def _core_ops() -> frozenset[str]:
    """Read from TensorFlow's generated sources, which takes milliseconds where importing takes seconds."""
    spec = importlib.util.find_spec("tensorflow")
    found: set[str] = set()
    for root in (spec.submodule_search_locations or ()) if spec else ():
        for file in filter(Path.is_file, (Path(root, name) for name in (*_PUBLIC_OPS, _XLA_OPS))):
            found.update(re.findall(r'(?:_ops import |"raw_ops\.)([A-Z]\w+)', file.read_text("utf-8")))
    return frozenset(found)
