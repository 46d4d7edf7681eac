"""From the paths of `--deployment` to the one workload that is to be validated."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from validator.core.errors import UsageError
from validator.core.text import listing, read_text
from validator.deployments.compose import read_compose
from validator.deployments.ecs import read_task, task_in
from validator.deployments.manifest import read_manifest
from validator.deployments.workload import Overrides, Workload
from validator.deployments.yaml_files import read_yaml

_COMPOSE_NAMES = ("compose.yaml", "compose.yml", "docker-compose.yml", "docker-compose.yaml")
_COMPOSE_FILE = re.compile(r"""^(?:export +)?COMPOSE_FILE *= *["']?([^"'#\n]+)""", re.MULTILINE)
_RENDERERS = {"Chart.yaml": "helm template", "kustomization.yaml": "kubectl kustomize"}


def read_workload(paths: Sequence[Path], overrides: Overrides) -> Workload:
    """Several Compose files are merged in order, and several manifests are read as one.

    Raises UsageError, or UnavailableError for a Compose file without Compose.
    """
    names = [file for path in paths for file in _files_at(path)]
    files = [file for file in map(read_yaml, names) if file.documents]
    where = listing("standard input" if path == Path("-") else str(path) for path in paths)
    if not files:
        raise UsageError(f"Cannot use {where}: it is empty.", "Check the step that writes it.")
    documents = [document for file in files for document in file.documents]
    objects = [document for document in documents if document.find("kind")]
    tasks = [task for task in map(task_in, documents) if task]
    keys = {key for one in documents if one.is_mapping and not one.get("kind") for key in one.entries()}
    is_compose = bool(keys & {"services", "include"})
    if len(tasks) + is_compose + bool(objects) > 1:
        raise UsageError(f"{where} holds more than one deployment.", "Validate them in separate runs.")
    if tasks:
        return read_task(tasks[0], overrides, where)
    if not is_compose:
        return read_manifest(documents, overrides, where)
    workload = read_compose(files, overrides, where)
    override = _override_beside(names[0])
    if override is None or override in names:
        return workload
    note = f"{override} is not read, although `docker compose up` reads it. Add it with another --deployment."
    return replace(workload, declared=replace(workload.declared, notes=(note, *workload.declared.notes)))


def _files_at(path: Path) -> Iterator[Path]:
    """A folder is read as `docker compose` reads its own, or else as `kubectl apply -f` does."""
    if not os.path.isdir(path):  # noqa: PTH112 - Path's raises on a name that is too long
        yield path
    elif (path / ".env").is_file() and (
        listed := _COMPOSE_FILE.findall(read_text(path / ".env", "the file"))
    ):
        yield from (path / name for name in listed[-1].strip().split(os.pathsep))
    elif main := next((path / name for name in _COMPOSE_NAMES if (path / name).is_file()), None):
        yield from filter(None, (main, _override_beside(main)))
    elif renderer := next((command for name, command in _RENDERERS.items() if (path / name).exists()), None):
        fix = f"Run: {renderer} {path} | validate-serving --deployment -"
        raise UsageError(f"{path} must be rendered first.", fix)
    else:
        yield from sorted(file for file in path.glob("*") if file.suffix in (".yaml", ".yml", ".json"))


def _override_beside(main: Path) -> Path | None:
    overrides = (main.with_name(name.replace(".y", ".override.y")) for name in _COMPOSE_NAMES)
    return next((path for path in overrides if path.is_file()), None) if main.name in _COMPOSE_NAMES else None
