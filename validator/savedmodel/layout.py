"""Finding the versions of a model under the path that the user gave."""

import functools
import itertools
import os
import re
from pathlib import Path

from validator.core.errors import UsageError
from validator.core.text import did_you_mean, listing
from validator.core.values import url_of
from validator.savedmodel import formats
from validator.savedmodel.formats import GRAPH_FILES
from validator.savedmodel.model import Layout, ModelError

_EXPORT = 'Export one with tf.saved_model.save(model, "models/NAME/1") or, from Keras, model.export().'
_EXTRAS = {"fingerprint.pb", "keras_metadata.pb"}
_SEARCH_DEPTH = 3
_SEARCH_FOLDERS = 500

_error = functools.partial(ModelError, "model.layout")


def find_layout(path: Path) -> Layout:
    """Takes a SavedModel folder, a base folder of numbered versions, or the graph's file itself."""
    try:
        return _find(path)
    except OSError as error:
        raise unreadable(error, path) from error


def unreadable(error: OSError, path: Path) -> UsageError:
    return UsageError(f"Cannot read {error.filename or path}: {error.strerror}.")


def version_number(name: str) -> int | None:
    """The server takes any name that parses as a 64-bit integer, so 007 is 7."""
    return int(name) if re.fullmatch(r"\s*\+?[0-9]+\s*", name) and int(name) < 1 << 63 else None


def no_model_in(folder: Path) -> ModelError:
    """Why this folder, which has no graph file, is no SavedModel."""
    entries = list(folder.iterdir())
    names = sorted(entry.name for entry in entries)
    if not names:
        return _error(f"The folder {folder} is empty.", "Copy the model into it, or remove it. " + _EXPORT)
    if nested := _nested_models(folder):
        return _misplaced(folder, nested)
    if "variables" in names and not any(name.endswith((".pb", ".dvc")) for name in set(names) - _EXTRAS):
        return _error(f"{folder} has variables but no saved_model.pb.", "Copy the whole SavedModel again.")
    if file_type := formats.identify_folder(entries):
        return file_type.error("model.layout", f"{folder} holds no SavedModel, but")
    return _error(f"{folder} holds no saved_model.pb and no version folder, only {listing(names)}.", _EXPORT)


def _find(path: Path) -> Layout:
    if path.name in GRAPH_FILES and os.path.lexists(path) and not has_graph(path):
        return _lone(path.parent.resolve())
    if not path.exists():
        raise _no_such_path(path)
    if not path.is_dir():
        raise _other_file(path)
    folder = path.resolve()
    numbered = ((version_number(entry.name), entry) for entry in sorted(folder.iterdir()))
    versions = dict(sorted((number, entry) for number, entry in numbered if number is not None))
    if has_graph(folder) and not any(map(has_graph, versions.values())):
        return _lone(folder)
    if not versions:
        raise no_model_in(folder)
    return Layout(folder, versions)


def _lone(folder: Path) -> Layout:
    number = version_number(folder.name)
    return Layout(None, {1 if number is None else number: folder})


def has_graph(folder: Path) -> bool:
    return any(os.path.lexists(folder / name) for name in (*GRAPH_FILES, "saved_model.cpb"))


def _no_such_path(path: Path) -> UsageError:
    if url_of(path):
        return UsageError(
            "This command takes a model on this machine, not a URL.", "Copy the model here first."
        )
    if path.is_symlink():
        return UsageError(f"{path} is a link to {path.readlink()}, which does not exist.")
    if Path(f"{path}.dvc").is_file():
        return UsageError(f"There is no {path}, only its DVC pointer.", formats.DVC_POINTER.fix)
    siblings = [entry.name for entry in path.parent.iterdir()] if path.parent.is_dir() else []
    return UsageError(f"There is no such file or folder: {path}.", did_you_mean(path.name, siblings))


def _other_file(path: Path) -> ModelError:
    folder = path.resolve().parent
    if path.name in _EXTRAS or (folder.name in ("variables", "assets") and has_graph(folder.parent)):
        home = folder if path.name in _EXTRAS else folder.parent
        return _error(f"{path} is only one part of a SavedModel.", f"Give the folder {home}.")
    if path.is_file() and (file_type := formats.identify_file(path)):
        return file_type.error("model.format", f"{path} is")
    return ModelError(
        "model.format",
        f"{path} is not a SavedModel, or any other model format that validate-serving recognizes.",
        _EXPORT,
    )


def _nested_models(folder: Path) -> list[Path]:
    level = [folder]
    for _ in range(_SEARCH_DEPTH):
        readable = (parent for parent in level if os.access(parent, os.R_OK | os.X_OK))
        children = (child for parent in readable for child in sorted(parent.iterdir()) if child.is_dir())
        level = list(itertools.islice(children, _SEARCH_FOLDERS))
        if found := [child for child in level if has_graph(child)]:
            return found
    return []


def _misplaced(folder: Path, nested: list[Path]) -> ModelError:
    first = nested[0]
    where = listing(str(path.relative_to(folder)) for path in nested)
    further_down = f"the model is further down, in {where}."
    if version_number(folder.name) is not None:
        return _error(
            f"The version folder {folder} has no saved_model.pb",
            f"Move the contents of {first} up into {folder}.",
            cause=further_down,
        )
    if first.parent == folder:
        return _error(
            f"{folder} has no version folder",
            f"Rename {first} to {folder / '1'}; or, to check that model alone, give --model {first}.",
            cause=f"the server loads only folders whose name is a whole number, and skips {where}.",
        )
    base = first.parent if version_number(first.name) is not None else first
    return _error(f"{folder} has no version folder", f"Give --model {base}.", cause=further_down)
