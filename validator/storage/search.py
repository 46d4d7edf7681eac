"""Finding the models under a folder that is no model itself."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from validator.core.errors import UsageError
from validator.core.text import listing
from validator.savedmodel import formats
from validator.savedmodel.layout import has_graph, version_number
from validator.storage.archives import is_archive

DEEPEST = 6  # levels of folders
MOST_FOLDERS = 10_000
_LIKE_A_VERSION = re.compile(r"(v|version)?[-_]?\d[\d._T:-]*", re.IGNORECASE)
_LIKE_A_COPY = re.compile(r"(v|version)?[-_]?\d+([._-]|$)|te?mp([._-]|\d|$)", re.IGNORECASE)  # 1.bak, temp-17
_LIKE_CHECKPOINTS = re.compile(r"checkpoint|ckpt", re.IGNORECASE)
_MODEL_PART = re.compile(r"saved_model\.c?pb.*|variables|fingerprint\.pb|keras_metadata\.pb")


@dataclass(frozen=True)
class Found:
    path: Path
    enclosing: Path | None = None  # a folder that holds this model further down, and no other


@dataclass(frozen=True)
class Contents:
    models: tuple[Found, ...]  # the broken ones and the archives too
    left_out: tuple[Path, ...] = ()  # the folders beside them that hold no model


def find_models(path: Path) -> Contents:
    """`path` itself, unless it holds models further down. What is wrong with a model is found later."""
    itself = Contents((Found(path),))
    if not path.is_dir() or has_graph(path) or _versions(path) or version_number(path.name) is not None:
        return itself
    by_child = _Search(path).by_child(path, depth=0)
    paths = [model for models in by_child.values() for model in models]
    if all(_is_misnamed_version(model, path) for model in paths):
        return itself
    found = [
        Found(model, child if len(models) == 1 and model != child else None)
        for child, models in by_child.items()
        for model in models
    ]
    return Contents(tuple(found), tuple(child for child, models in by_child.items() if not models))


def holds_a_model(folder: Path) -> bool:
    """Whether it is or holds a model, even a broken one or one in another format."""
    if _is_model(folder) or _is_failed_export(folder) or _holds_another_format(folder):
        return True
    return any(_Search(folder).by_child(folder, depth=0).values())


def refuse_mixed(folder: Path) -> None:
    """Raises UsageError if it has other models beside its versions: the server would ignore those."""
    versions = _version_folders(folder)
    if not versions or has_graph(folder):
        return
    others = [
        child.name
        for child, models in _Search(folder).by_child(folder, depth=0).items()
        if any(_is_model(model) for model in models)
        and not _LIKE_A_COPY.match(child.name)
        and not _LIKE_CHECKPOINTS.search(child.name)
        and not any(child.resolve() == version.resolve() for version in versions)  # such as `latest`
    ]
    if others:
        raise UsageError(
            f"Is {folder} a model, or a folder of models? It has the version folder {versions[-1].name}, "
            f"and beside it {listing(others)}.",
            f"Give each with its own --model, such as --model {versions[-1]} --model {folder / others[0]}.",
        )


def visible_entries(folder: Path) -> list[Path]:
    return [entry for entry in _entries(folder) if not entry.name.startswith((".", "__"))]


class _Search:
    def __init__(self, top: Path) -> None:
        self._top = top
        self._visited = 0

    def by_child(self, folder: Path, depth: int) -> dict[Path, list[Path]]:
        """The models in each of its folders. Beside a model, an archive or a failed export is one too."""
        self._visited += 1
        if self._visited > MOST_FOLDERS:
            raise UsageError(
                f"{self._top} is not a model, and has over {MOST_FOLDERS:,} folders to search for one.",
                "Give each model's own folder.",
            )
        # A link may lead back up.
        children = [
            child for child in _folders(folder) if not folder.resolve().is_relative_to(child.resolve())
        ]
        found = {child: self._under(child, depth + 1) for child in children}
        models = [model for each in found.values() for model in each]
        entries = visible_entries(folder)
        archives = [entry for entry in entries if is_archive(entry.name) and not entry.is_dir()]
        is_collection = any(model.parent == folder for model in models) or (depth == 0 and len(models) > 1)
        if is_collection or depth == 0:
            found |= {archive: [archive] for archive in archives}
        if is_collection or (depth == 0 and archives and not models):
            for entry in (entry for entry in entries if not found.get(entry)):
                # Beside one model, a folder in another format may be its checkpoints or a converted copy.
                if _is_failed_export(entry) or (len(models) > 1 and _holds_another_format(entry)):
                    found[entry] = [entry]
        return dict(sorted(found.items()))

    def _under(self, folder: Path, depth: int) -> list[Path]:
        if _is_model(folder) or (depth == 1 and _is_unusable(folder)):
            return [folder]
        by_child = self.by_child(folder, depth) if depth < DEEPEST else {}
        return [model for models in by_child.values() for model in models]


def _is_model(folder: Path) -> bool:
    """Whether it, or a version in it, has any of the parts of a SavedModel."""
    versions = _version_folders(folder)
    names = (entry.name for each in (folder, *versions) for entry in _entries(each))
    return any(map(_MODEL_PART.fullmatch, names)) or any(
        os.path.lexists(each / "assets") for each in versions
    )


def _is_unusable(folder: Path) -> bool:
    """Whether it cannot be looked into, or has an empty version."""
    if not os.access(folder, os.R_OK | os.X_OK):
        return folder.name != "lost+found"
    return any(not visible_entries(version) for version in _version_folders(folder))


def _is_failed_export(path: Path) -> bool:
    """A dead link, an empty folder, or a version that is empty or in another format."""
    if not os.path.isdir(path):  # noqa: PTH112 (never raises)
        return _is_dead_link(path)
    if path.name == "lost+found" or _LIKE_CHECKPOINTS.search(path.name):
        return False
    versions = _version_folders(path)
    return not visible_entries(path) or _is_unusable(path) or any(map(_holds_another_format, versions))


def _holds_another_format(folder: Path) -> bool:
    try:
        return formats.identify_folder(_entries(folder)) is not None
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
