"""Where each model that the server is told to load comes from, and how it gets there."""

import posixpath
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from validator.core.deployment import Deployment, Mount
from validator.core.errors import UnavailableError, UsageError
from validator.facts.facts import Misdirection
from validator.image.view import ImageView
from validator.pipeline.stage import Stage, open_to_all
from validator.savedmodel.layout import find_layout
from validator.savedmodel.model import Layout, ModelError
from validator.savedmodel.warmup import WARMUP_FILE
from validator.serving.configs import ModelEntry

_LOADED = ("saved_model.pb", "variables", "assets")


@dataclass(frozen=True)
class Placement:
    entry: ModelEntry
    layout: Layout  # on this machine; a copy, for a model inside the image
    supplied: bool  # by us; otherwise the image or the user's mounts have it at the base path

    @property
    def versions(self) -> dict[int, Path]:
        return {number: self.layout.versions[number] for number in self.entry.served(self.layout.versions)}


def place_one(stage: Stage, entry: ModelEntry, model: Path | None) -> Placement:
    if model is None:
        return _already_there(stage, entry)
    layout = find_layout(model)
    if layout.base is None and len(named := {*entry.specific, *entry.labels.values()}) == 1:
        layout = Layout(None, dict.fromkeys(named, *layout.versions.values()))  # it is ours to number
    there = stage.view.on_host(entry.base_path)
    mounted = there is not None and layout.base is not None and there.resolve() == layout.base.resolve()
    return Placement(entry, layout, supplied=not mounted)


def place_listed(stage: Stage, entry: ModelEntry, model: Path | None, alone: bool) -> Placement:
    """A config file's model: from `--model`, a mount, the image, or the same path on this machine."""
    names = [name for name in (PurePosixPath(entry.base_path).name, entry.name) if name]
    if model is not None:
        whole = model.absolute()
        inside = next((model / name for name in names if (model / name).is_dir()), None)
        named = (whole.parent if whole.name.isdigit() else whole).name in names
        if inside or alone or named:
            return place_one(stage, entry, inside or model)
    if not has_versions(stage.view, entry.base_path) and Path(entry.base_path).is_dir():
        return place_one(stage, entry, Path(entry.base_path))
    return _already_there(stage, entry)


def is_placed(model: Path, placements: Sequence[Placement]) -> bool:
    root = (model.parent if model.is_file() else model).resolve()
    folders = (folder for placement in placements for folder in placement.layout.versions.values())
    return any(root == path.resolve() for folder in folders for path in (folder, *folder.parents))


def _already_there(stage: Stage, entry: ModelEntry) -> Placement:
    view, base = stage.view, entry.base_path
    if "://" in base:
        raise UnavailableError(
            f"Model {entry.name} is at {base}, which we cannot read.", "Validate a local copy, with --model."
        )
    numbers = {int(name): name for name in _version_names(view, base)}
    if not numbers:
        raise ModelError(
            "model.layout",
            f"There is no version of model {entry.name} in {base}. "
            "The server loads only numbered folders, and polls for ever until it finds one.",
            f"Put the SavedModel in {posixpath.join(base, '1')}, or give it with --model.",
        )
    versions = {}
    for number in entry.served(numbers):
        inside = posixpath.join(base, numbers[number])
        if (folder := view.on_host(inside)) is None:
            stage.progress(f"Copying {inside} out of the image")
            view.copy(inside, folder := stage.new_folder() / numbers[number])
        versions[number] = folder
    return Placement(entry, Layout(view.on_host(base), versions), supplied=False)


def _version_names(view: ImageView, base: str) -> list[str]:
    base = posixpath.normpath(base)
    mounted = (
        posixpath.basename(mount.target) for mount in view.mounts if posixpath.dirname(mount.target) == base
    )
    return [name for name in (*view.names(base), *mounted) if name.isascii() and name.isdigit()]


def has_versions(view: ImageView, base: str) -> bool:
    return bool(_version_names(view, base))


def find_misdirection(
    stage: Stage, base: str, deployment: Deployment, layout: Layout | None
) -> Misdirection | None:
    """Look for a model beside the place where the server will find none."""
    view = stage.view
    if stage.runtime.shares_files or not base.startswith("/") or has_versions(view, base):
        return None
    base = posixpath.normpath(base)
    parents = {posixpath.dirname(base), stage.info.env.get("MODEL_BASE_PATH", "/models"), "/models"} - {"/"}
    mounted = [path for mount in view.mounts for path in (mount.target, posixpath.dirname(mount.target))]
    beside = [posixpath.join(parent, name) for parent in sorted(parents) for name in view.names(parent)]
    others = (path for path in dict.fromkeys((*mounted, *beside)) if _graph_sizes(view, path))
    found = [Misdirection(base, path, layout is None or _is_same(view, path, layout)) for path in others]
    chosen = any(name in deployment.env for name in ("MODEL_NAME", "MODEL_BASE_PATH"))
    # Other models in a shared image are no cause for a warning, unless the user turned away from one.
    return next((item for item in found if item.certain), found[0] if found and chosen else None)


def _graph_sizes(view: ImageView, base: str) -> set[int]:
    graphs = (
        f"{base}/{name}/saved_model.{kind}" for name in _version_names(view, base) for kind in ("pb", "pbtxt")
    )
    return {info.size for path in graphs if (info := view.stat(path))}


def _is_same(view: ImageView, base: str, layout: Layout) -> bool:
    ours = (
        path
        for folder in layout.versions.values()
        for path in folder.glob("saved_model.pb*")
        if path.exists()
    )
    return bool(_graph_sizes(view, base) & {path.stat().st_size for path in ours})


def expose(stage: Stage, placement: Placement, warmups: Mapping[Path, Path]) -> tuple[Path, list[Mount]]:
    """A base folder for the server, and the mounts that put it at the base path.

    `warmups` maps a version's folder to a file that is to stand in for its warmup file.
    """
    layout, target = placement.layout, posixpath.normpath(placement.entry.base_path)
    if layout.base and not warmups.keys() & layout.versions.values():
        return layout.base.resolve(), [Mount(layout.base.resolve(), target)]
    # A skeleton of mount points hides any version that the image has, and leaves the model untouched.
    skeleton, mounts = stage.new_folder(), []
    for inside, source in _pieces(layout, warmups):
        point = skeleton / inside
        point.parent.mkdir(parents=True, exist_ok=True)
        if stage.runtime.shares_files:
            point.symlink_to(source.resolve())
        else:
            point.mkdir() if source.is_dir() else point.touch()
            mounts.append(Mount(source.resolve(), f"{target}/{inside}"))
    open_to_all(skeleton)
    return skeleton, [Mount(skeleton, target), *mounts]


def _pieces(layout: Layout, warmups: Mapping[Path, Path]) -> Iterator[tuple[PurePosixPath, Path]]:
    for number, folder in layout.versions.items():
        version = PurePosixPath(str(number))
        if folder not in warmups:
            yield version, folder
            continue
        extras = WARMUP_FILE.parent.name
        yield from (
            (version / child.name, child)
            for child in folder.iterdir()
            if child.name != extras and child.exists()
        )
        others = (
            child for child in folder.glob(f"{extras}/*") if child.name != WARMUP_FILE.name and child.exists()
        )
        yield from ((version / extras / child.name, child) for child in others)
        yield version / WARMUP_FILE, warmups[folder]


def plain_mounts(placement: Placement) -> list[Mount]:
    """How a person would mount the model."""
    layout, target = placement.layout, posixpath.normpath(placement.entry.base_path)
    if layout.base:
        return [Mount(layout.base.resolve(), target)]
    return [Mount(folder.resolve(), f"{target}/{number}") for number, folder in layout.versions.items()]


def lost_links(links: Mapping[Path, Path], placement: Placement, mounts: Sequence[Mount]) -> dict[Path, Path]:
    """Of the links that leave a version's folder, those that the server opens and finds dangling."""
    base = placement.layout.base

    def is_opened(link: Path) -> bool:
        folders = (folder for folder in placement.layout.versions.values() if folder in link.parents)
        folder = next(folders, None)
        return folder is None or link.relative_to(folder).parts[0].startswith(_LOADED)

    def survives(link: Path, target: Path) -> bool:
        if link.is_symlink() and not link.readlink().is_absolute():
            return base is not None and link.resolve().is_relative_to(base.resolve())
        return any(target.is_relative_to(mount.target) for mount in mounts)

    return {link: target for link, target in links.items() if is_opened(link) and not survives(link, target)}


def require_local(base: str, model: Path) -> None:
    if "://" in base:
        raise UsageError(
            f"The server is told to load {base}, so it would never see {model}.",
            "Give --model_base_path a path inside the container for this run.",
        )
