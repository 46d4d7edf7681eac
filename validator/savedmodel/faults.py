"""What is wrong with the files beside the graph."""

import itertools
import os
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path

from validator.core import protos
from validator.core.errors import UnavailableError
from validator.core.tensors import dtype_name
from validator.core.text import listing, size
from validator.savedmodel import checkpoint, formats, warmup
from validator.savedmodel.model import DEFAULT_SIGNATURE, FileFault

_MOST_FOLDERS = 10_000
_COPY = (
    "Copy the whole model to a temporary folder, then rename that to the version number, "
    "so that the server never sees half of it."
)
_REWRITE = "Write it again as a TFRecord file of PredictionLog records (see --write-warmup), or remove it."


def variables_fault(folder: Path, *, needed: bool, opened: bool) -> FileFault | None:
    """`needed`: requests read variables. `opened`: the restore op reads the checkpoint, if there is one."""
    index = folder / checkpoint.INDEX_FILE
    if not index.exists():  # the server takes this for a model that has no weights, and loads it
        problem = _absence(folder, index) if needed else None
    else:
        problem = _checkpoint_problem(folder, index) if opened else None
    return FileFault("model.variables", *problem) if problem else None


def assets_fault(folder: Path, opened: Iterable[str], vocabularies: Collection[str]) -> FileFault | None:
    """`vocabularies` are those of the opened assets that fill a lookup table."""
    found = (_asset_problem(folder, folder / "assets" / name, name in vocabularies) for name in opened)
    problems = [problem for problem in found if problem]
    if not problems:
        return None
    message, fix = problems[0]
    others = f" {len(problems)} assets in total are missing or damaged." if len(problems) > 1 else ""
    return FileFault("model.assets", message + others, fix)


def warmup_fault(folder: Path, signatures: Mapping[str, protos.Message]) -> FileFault | None:
    try:
        logs = warmup.read_warmup(folder)
    except UnavailableError:  # too large for us, which leaves it to the server to judge
        return None
    except warmup.RecordError as error:
        path = folder / warmup.WARMUP_FILE
        if path.is_file() and (file_type := formats.placeholder(path)):
            return FileFault("model.warmup", f"{warmup.WARMUP_FILE} is {file_type.what}.", file_type.fix)
        return FileFault("model.warmup", f"The server cannot use {warmup.WARMUP_FILE}: {error}.", _REWRITE)
    for number, log in enumerate(logs, 1):
        if misfit := next(_misfits(log, signatures), None):
            return FileFault("model.warmup", f"Record {number} of {warmup.WARMUP_FILE} {misfit}.", _REWRITE)
    return None


def escaping_links(folder: Path) -> dict[Path, Path]:
    """The links that break when the folder alone is mounted or copied elsewhere."""
    home, found = folder.resolve(), {}
    for parent, folders, files in itertools.islice(os.walk(folder), _MOST_FOLDERS):
        for link in filter(Path.is_symlink, (Path(parent, name) for name in sorted([*folders, *files]))):
            target = Path(os.path.realpath(link))
            written = os.path.normpath(link.parent.relative_to(folder) / link.readlink())
            if written.split("/")[0] in ("", "..") or not target.is_relative_to(home):
                found[link] = target
    return found


def _absence(folder: Path, path: Path) -> tuple[str, str] | None:
    name = path.relative_to(folder)
    if os.path.isfile(path):  # noqa: PTH113 - unlike Path.is_file, it takes any name that a graph may hold
        file_type = formats.placeholder(path)
        return (f"{name} is {file_type.what}.", file_type.fix) if file_type else None
    if os.path.islink(path):  # noqa: PTH114
        fix = "Copy the model with `cp -rL`."
        return f"{name} is a link to {path.readlink()}, which does not exist.", fix
    if any(os.path.lexists(f"{pointed}.dvc") for pointed in (path, path.parent)):
        return f"{name} is missing; only its DVC pointer is here.", formats.DVC_POINTER.fix
    return f"{name} is missing, and the graph needs it.", _COPY


def _checkpoint_problem(folder: Path, index: Path) -> tuple[str, str] | None:
    if problem := _absence(folder, index):
        return problem
    try:
        lengths = checkpoint.shard_lengths(folder)
    except ValueError as error:
        return f"variables/variables.index is truncated or damaged: {error}.", _COPY
    for name, length in lengths.items():
        shard = index.with_name(name)
        if (problem := _absence(folder, shard)) and (length or not shard.is_file()):
            return problem
        if (actual := shard.stat().st_size) < length:
            return f"variables/{name} is truncated: it has {size(actual)} of {size(length)}.", _COPY
    return None


def _asset_problem(folder: Path, path: Path, is_vocabulary: bool) -> tuple[str, str] | None:
    if os.path.isdir(path) or any(mark in path.name for mark in "*?["):  # noqa: PTH112
        return None
    if os.path.isfile(path) and formats.placeholder(path) is formats.EMPTY:  # noqa: PTH113
        if not is_vocabulary:  # any other asset may be empty on purpose
            return None
        message = f"{path.relative_to(folder)} is empty, and the model fills a lookup table from it."
        return message, "Copy that file again from the export."
    # A checkpoint among the assets is named by the prefix of its files.
    return None if os.path.lexists(f"{path}.index") else _absence(folder, path)


def _misfits(log: protos.Message, signatures: Mapping[str, protos.Message]) -> Iterator[str]:
    kind = log.WhichOneof("log_type")
    calls = warmup.calls_in(log)
    if kind and calls is None:  # the server passes over a record of no kind
        yield f"is a {kind}, which the server does not replay"
    for written, request in calls or ():
        name = written or DEFAULT_SIGNATURE
        if name not in signatures:
            yield f"calls the signature {name}, which the model does not have"
        elif kind == "predict_log":
            yield from _input_misfits(request.inputs, name, signatures[name])


def _input_misfits(sent: Mapping[str, protos.Message], name: str, signature: protos.Message) -> Iterator[str]:
    if extra := sorted(set(sent) - set(signature.inputs)):
        yield f"sends {listing(extra)}, but {name} takes {listing(sorted(signature.inputs)) or 'no inputs'}"
    if missing := sorted(set(signature.inputs) - set(sent) - set(signature.defaults)):
        yield f"lacks {listing(missing)}, which {name} takes"
    for key in sorted(set(sent) & set(signature.inputs)):
        given, wanted = dtype_name(sent[key].dtype), dtype_name(signature.inputs[key].dtype)
        if given != wanted and wanted != "invalid":
            yield f"sends {key} as {given}, but {name} takes {wanted}"
