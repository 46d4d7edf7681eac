"""Finding the models under a folder that is no model itself."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from validator.core.errors import UsageError
from validator.savedmodel import formats
from validator.savedmodel.layout import has_graph, version_number
from validator.storage.archives import is_archive

DEEPEST = 6  # levels of folders
MOST_FOLDERS = 10_000
_LIKE_A_VERSION = re.compile(r"(v|version)?[-_]?\d[\d._T:-]*", re.IGNORECASE)


@dataclass(frozen=True)
class Found:
    path: Path
    enclosing: Path | None = None  # a folder that holds this model further down, and no other


@dataclass(frozen=True)
class Contents:
    models: tuple[Found, ...]
    left_out: tuple[Path, ...] = ()  # the folders and archives beside them that were not taken


def find_models(path: Path) -> Contents:
    """`path` itself, unless it holds models further down. What is wrong with a model is found later."""
    itself = Contents((Found(path),))
    if not path.is_dir() or has_graph(path) or _versions(path) or version_number(path.name) is not None:
        return itself
    search = _Search(path)
    by_child = {child: search.in_child(child) for child in _folders(path)}
    models = [found for each in by_child.values() for found in each]
    archives = [entry for entry in _entries(path) if is_archive(entry.name) and entry.is_file()]
    if not models:
        return Contents(tuple(map(Found, archives)), tuple(by_child)) if archives else itself
    if all(_is_misnamed_version(found.path, path) for found in models):
        return itself
    others = [child for child, found in by_child.items() if not found]
    broken = [child for child in others if any(map(_holds_another_format, (child, *_version_folders(child))))]
    broken += [entry for entry in visible_entries(path) if _is_dead_link(entry)]
    if len(models) == 1:  # beside one model, these may be the checkpoints of its training
        return Contents((Found(models[0].path, path),), (*broken, *archives))
    left_out = (*(child for child in others if child not in broken), *archives)
    return Contents(tuple(sorted((*models, *map(Found, broken)), key=lambda found: found.path)), left_out)


def visible_entries(folder: Path) -> list[Path]:
    return [entry for entry in _entries(folder) if not entry.name.startswith((".", "__"))]


class _Search:
    def __init__(self, top: Path) -> None:
        self._top = top
        self._visited = 0

    def in_child(self, child: Path) -> list[Found]:
        if _is_damaged_model(child):
            return [Found(child)]
        paths = list(self._under(child, depth=1))
        if len(paths) == 1 and paths[0] != child:
            return [Found(paths[0], child)]
        return [Found(path) for path in paths]

    def _under(self, folder: Path, depth: int) -> Iterator[Path]:
        self._visited += 1
        if self._visited > MOST_FOLDERS:
            raise UsageError(
                f"{self._top} is not a model, and has over {MOST_FOLDERS:,} folders to search for one.",
                "Give each model's own folder.",
            )
        children = _folders(folder)
        are_versions = (version_number(child.name) is not None and has_graph(child) for child in children)
        if has_graph(folder) or any(are_versions):
            yield folder
        elif depth < DEEPEST:
            for child in children:
                if not folder.resolve().is_relative_to(child.resolve()):  # a link that leads back up
                    yield from self._under(child, depth + 1)


def _is_damaged_model(folder: Path) -> bool:
    """Whether it is laid out as a model, but for its graph, or cannot be looked into."""
    if not os.access(folder, os.R_OK | os.X_OK):
        return folder.name != "lost+found"
    versions = _version_folders(folder)
    if any(not _entries(version) for version in versions):
        return True
    return any(os.path.lexists(each / "variables") for each in (folder, *versions))


def _holds_another_format(folder: Path) -> bool:
    """Or nothing at all, as a failed export leaves it."""
    entries = _entries(folder)
    try:
        return not entries or formats.identify_folder(entries) is not None
    except OSError:
        return True


def _is_dead_link(path: Path) -> bool:
    return not path.suffix and not os.path.exists(path)  # noqa: PTH110 (never raises)


def _is_misnamed_version(model: Path, folder: Path) -> bool:
    """Such as `v1` or `1.0`: then the folder is meant as a base path, and the server would find nothing."""
    return model.parent == folder and has_graph(model) and bool(_LIKE_A_VERSION.fullmatch(model.name))


def _versions(folder: Path) -> list[Path]:
    return [entry for entry in _entries(folder) if version_number(entry.name) is not None]


def _version_folders(folder: Path) -> list[Path]:
    return [version for version in _folders(folder) if version_number(version.name) is not None]


def _folders(folder: Path) -> list[Path]:
    return [entry for entry in visible_entries(folder) if os.path.isdir(entry)]  # noqa: PTH112 (never raises)


def _entries(folder: Path) -> list[Path]:
    try:
        return sorted(folder.iterdir())
    except OSError:  # reading it as a model reports that
        return []
