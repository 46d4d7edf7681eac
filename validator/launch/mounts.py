"""Putting a model at the server's base path, without writing to the model."""

import posixpath
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path, PurePosixPath

from validator.core.deployment import Mount
from validator.core.files import open_to_all
from validator.launch.file_access import FileAccess
from validator.launch.placement import Placement
from validator.launch.workspace import Workspace
from validator.savedmodel.model import Layout, SavedModel
from validator.savedmodel.warmup import WARMUP_FILE

_LOADED = ("saved_model.pb", "variables", "assets")


def mount_model(
    workspace: Workspace, placement: Placement, warmups: Mapping[Path, Path]
) -> tuple[Path, tuple[Mount, ...]]:
    """A base folder for the server, and the mounts that put it at the base path.

    `warmups` maps a version's folder to a file that is to replace its warmup file.
    """
    files, layout = workspace.files, placement.layout
    target = posixpath.normpath(placement.target)
    if layout.base and not warmups.keys() & layout.versions.values():
        mounts = tuple(
            replace(one, read_only=not placement.writable) for one in plain_mounts(files, placement)
        )
        return layout.base.resolve(), mounts
    # A folder of mount points hides any version that the image has.
    base = workspace.new_folder()
    mounts = files.mounts_for(base, target)
    for inside, source in _contents(layout, warmups):
        (base / inside).parent.mkdir(parents=True, exist_ok=True)
        files.make_mount_point(base / inside, source.resolve())
        mounts += files.mounts_for(source.resolve(), f"{target}/{inside}")
    open_to_all(base)
    return base, mounts


def _contents(layout: Layout, warmups: Mapping[Path, Path]) -> Iterator[tuple[PurePosixPath, Path]]:
    """Each path under the base folder, with the file or folder that belongs there."""
    for number, folder in layout.versions.items():
        version = PurePosixPath(str(number))
        if folder not in warmups:
            yield version, folder
            continue
        extras = folder / WARMUP_FILE.parent
        for path in (*folder.iterdir(), *extras.glob("*")):
            if path.exists() and path not in (extras, folder / WARMUP_FILE):
                yield version / path.relative_to(folder), path
        yield version / WARMUP_FILE, warmups[folder]


def plain_mounts(files: FileAccess, placement: Placement) -> tuple[Mount, ...]:
    """How a person would mount the model."""
    layout, target = placement.layout, posixpath.normpath(placement.target)
    if layout.base:
        return files.mounts_for(layout.base.resolve(), target)
    ((number, folder),) = layout.versions.items()
    return files.mounts_for(folder.resolve(), f"{target}/{number}")


def lost_links(files: FileAccess, placement: Placement, model: SavedModel) -> dict[Path, Path]:
    """Of the links that leave a version's folder, those that the server opens and finds dangling."""

    def is_opened(link: Path) -> bool:
        for folder in placement.layout.versions.values():
            if folder in link.parents:
                return link.relative_to(folder).parts[0].startswith(_LOADED)
        return True

    return {
        link: leads_to
        for link, leads_to in model.escaping_links.items()
        if is_opened(link) and not files.can_follow(link, leads_to, placement.layout.base)
    }
