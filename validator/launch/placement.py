"""Where each model that the server is told to load comes from."""

import posixpath
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path, PurePosixPath

from validator.core.deployment import Deployment
from validator.core.errors import UnavailableError
from validator.image.command import Startup
from validator.image.view import ImageView
from validator.launch.workspace import Workspace
from validator.savedmodel.layout import find_layout
from validator.savedmodel.model import Layout, ModelError
from validator.serving.configs import ModelEntry


@dataclass(frozen=True)
class MisplacedModel:
    """The server looks for its model in one place, and the deployment holds one in another."""

    looks_in: str
    model_is_in: str
    certain: bool  # false if that may be some other model, and ours is mounted when deployed


@dataclass(frozen=True)
class Placement:
    entry: ModelEntry
    layout: Layout  # on this machine; a copy, for a model inside the image
    supplied: bool  # by us; otherwise the image or the user's mounts have it at the base path
    taken_from: str | None = None  # the folder from which the entrypoint copies or links it to the base path
    made_at_start: bool = False  # by the entrypoint
    writable: bool = False  # its base folder, which must then be one of ours

    @property
    def target(self) -> str:
        """Where it has to be mounted."""
        return self.taken_from or self.entry.base_path

    @property
    def versions(self) -> dict[int, Path]:
        return {number: self.layout.versions[number] for number in self.entry.served(self.layout.versions)}


def place_one(
    workspace: Workspace, entry: ModelEntry, model: Path | None, startup: Startup | None = None
) -> Placement:
    if model is None:
        return _already_there(workspace, entry, startup)
    layout = find_layout(model)
    named_versions = {*entry.specific, *entry.labels.values()}
    if layout.base is None and len(named_versions) == 1:  # a lone SavedModel is ours to number
        ((number, folder),) = layout.versions.items()
        numbered = workspace.view.on_host(f"{entry.base_path}/{number}")
        if numbered is None or numbered.resolve() != folder.resolve():  # unless the deployment has done so
            layout = Layout(None, {named_versions.pop(): folder})
    taken_from = startup.taken_from.get(entry.base_path) if startup else None
    there = workspace.view.on_host(taken_from or entry.base_path)
    mounted = there is not None and layout.base is not None and there.resolve() == layout.base.resolve()
    return Placement(entry, layout, supplied=not mounted, taken_from=taken_from)


def place_listed(
    workspace: Workspace, entry: ModelEntry, model: Path | None, alone: bool, startup: Startup | None = None
) -> Placement:
    """A config file's model: from `--model`, a mount, the image, or the same path on this machine."""
    names = [name for name in (PurePosixPath(entry.base_path).name, entry.name) if name]
    if model is not None:
        inside = next((model / name for name in names if (model / name).is_dir()), None)
        base = model.absolute().parent if model.absolute().name.isdigit() else model.absolute()
        if inside or alone or base.name in names:
            _refuse_path_of_host(workspace.view, entry)
            return place_one(workspace, entry, inside or model, startup)
    _refuse_path_of_host(workspace.view, entry)
    names_its_mounts = workspace.declared or workspace.view.mounts
    if not names_its_mounts and _is_only_on_host(workspace.view, entry.base_path):
        return place_one(workspace, entry, Path(entry.base_path))
    return _already_there(workspace, entry, startup)


def _is_only_on_host(view: ImageView, base: str) -> bool:
    return Path(base).is_dir() and not version_names(view, base)


def _refuse_path_of_host(view: ImageView, entry: ModelEntry) -> None:
    """Raises ModelError if the config names the source of a mount, where it should name the target."""
    if not _is_only_on_host(view, entry.base_path):
        return
    folder = Path(entry.base_path).resolve()
    for mount in view.mounts:
        source = mount.source.resolve()
        if folder.is_relative_to(source):
            inside = PurePosixPath(mount.target, folder.relative_to(source))
        elif source.parent == folder and source.name.isdigit():
            inside = PurePosixPath(mount.target).parent
        else:
            continue
        raise ModelError(
            "model.layout",
            f"The config looks for model {entry.name} in {entry.base_path}, which is a path on this machine.",
            f'In the config, write base_path: "{inside}".',
            cause=f"The container has that folder at {inside}. "
            'The server logs "Could not find base path" for ever, and never opens its ports.',
        )


def refuse_misplaced_mount(view: ImageView, placement: Placement, listed: bool) -> None:
    """Raises ModelError if the deployment mounts this same model, and leaves the base path without one.

    Our own mount would hide that.
    """
    base = PurePosixPath(placement.entry.base_path)
    if not view.mounts or not placement.supplied or placement.taken_from or _graph_sizes(view, str(base)):
        return
    for (number, folder), mount in product(placement.versions.items(), view.mounts):
        if not folder.resolve().is_relative_to(source := mount.source.resolve()):
            continue
        inside = PurePosixPath(mount.target, folder.resolve().relative_to(source))
        # For a model that no config lists, `find_misplaced_model` looks beside the base path.
        if inside.is_relative_to(base) or (listed and base.is_relative_to(mount.target)):
            fix = f"Mount {folder} at {base / str(number)}."
            if listed and inside.name.isdigit():
                fix = f'In the config, write base_path: "{inside.parent}".'
            raise ModelError(
                "model.layout",
                f"The deployment mounts the SavedModel at {inside}, where the server does not look.",
                fix,
                cause=f"The server looks for saved_model.pb only in the numbered folders of {base}.",
            )


def unplaced(model: Path, placements: Sequence[Placement]) -> Path | None:
    """`model`, if no placement comes from it. A folder of links stands for each of its models."""
    folders = [folder for placement in placements for folder in placement.layout.versions.values()]
    used = {path.resolve() for folder in folders for path in (folder, *folder.parents)}
    root = (model.parent if model.is_file() else model).resolve()
    if root in used:
        return None
    entries = sorted(root.iterdir())
    given = entries if entries and all(entry.is_symlink() for entry in entries) else [model]
    return next(
        (path for path in given if (path.parent if path.is_file() else path).resolve() not in used), None
    )


def _already_there(workspace: Workspace, entry: ModelEntry, startup: Startup | None) -> Placement:
    view, base = workspace.view, entry.base_path
    if startup and base in startup.made:
        return Placement(entry, find_layout(startup.made[base]), supplied=False, made_at_start=True)
    if "://" in base:
        raise UnavailableError(
            f"Model {entry.name} is at {base}, which we cannot read.", "Validate a local copy, with --model."
        )
    names = {int(name): name for name in version_names(view, base)}
    if not names:
        workspace.require_reachable(base, "Give a local copy of the model with --model.")
        raise ModelError(
            "model.layout",
            f"There is no version of model {entry.name} in {base}.",
            f"Put the SavedModel in {posixpath.join(base, '1')}, or give it with --model.",
            cause="The server loads only numbered folders, and waits for ever if there is none.",
        )
    versions = {}
    for number in entry.served(names):
        inside = posixpath.join(base, names[number])
        folder = view.on_host(inside)
        if folder is None:
            workspace.progress(f"Copying {inside} out of the image")
            folder = workspace.new_folder() / names[number]
            view.copy(inside, folder)
        versions[number] = folder
    return Placement(entry, Layout(view.on_host(base), versions), supplied=False)


def version_names(view: ImageView, base: str) -> list[str]:
    base = posixpath.normpath(base)
    targets = [posixpath.split(mount.target) for mount in view.mounts]
    mounted = [name for parent, name in targets if parent == base]
    return [name for name in (*view.names(base), *mounted) if name.isascii() and name.isdigit()]


def placement_notes(view: ImageView, placement: Placement, on_host: bool) -> Iterator[str]:
    """What the reader of the report must know about how the model got to the server."""
    base, layout = placement.entry.base_path, placement.layout
    if placement.made_at_start:
        yield f"Model {placement.entry.name} was read from {base}, which the entrypoint fills at start-up."
        return
    if placement.taken_from:
        yield f"The model was mounted at {placement.taken_from}; the entrypoint takes it to {base}."
        return
    if not placement.supplied:
        if view.on_host(base) is None:
            yield f"Model {placement.entry.name} was read from {base} in the image."
        return
    if not on_host and layout.base and layout.base.resolve() == Path(base).resolve():
        yield f"We mounted {base} from the same path on this machine. The deployment needs that mount too."
    if layout.base is None and not all(folder.name.isdigit() for folder in layout.versions.values()):
        yield (
            "The model has no version folder, so this run added one. In production, "
            "put the SavedModel in a numbered folder, such as model/1."
        )
    if not on_host and version_names(view, base):
        yield f"--model was mounted over the model that was already at {base}."


def find_misplaced_model(
    workspace: Workspace, base: str, deployment: Deployment, layout: Layout | None
) -> MisplacedModel | None:
    """Look in the container for a model beside the place where the server will find none."""
    view = workspace.view
    if not base.startswith("/") or version_names(view, base):
        return None
    base = posixpath.normpath(base)
    parents = {posixpath.dirname(base), workspace.info.env.get("MODEL_BASE_PATH", "/models"), "/models"} - {
        "/"
    }
    mounted = [path for mount in view.mounts for path in (mount.target, posixpath.dirname(mount.target))]
    beside = [posixpath.join(parent, name) for parent in sorted(parents) for name in view.names(parent)]
    others = [path for path in dict.fromkeys((*mounted, *beside)) if _graph_sizes(view, path)]
    for path in others:
        if layout is None or _is_same(view, path, layout):
            return MisplacedModel(base, path, certain=True)
    # Other models in a shared image call for a warning only if the user's variables point away from them.
    if others and any(name in deployment.env for name in ("MODEL_NAME", "MODEL_BASE_PATH")):
        return MisplacedModel(base, others[0], certain=False)
    return None


def _graph_sizes(view: ImageView, base: str) -> set[int]:
    graphs = (
        f"{base}/{name}/saved_model.{kind}" for name in version_names(view, base) for kind in ("pb", "pbtxt")
    )
    return {info.size for path in graphs if (info := view.stat(path))}


def _is_same(view: ImageView, base: str, layout: Layout) -> bool:
    graphs = [path for folder in layout.versions.values() for path in folder.glob("saved_model.pb*")]
    return bool(_graph_sizes(view, base) & {path.stat().st_size for path in graphs if path.exists()})
