"""From the paths of `--deployment` to the one workload that is to be validated."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from validator.core.errors import UsageError
from validator.core.text import listing
from validator.deployments.compose import read_compose
from validator.deployments.compose_project import is_compose
from validator.deployments.env_files import read_compose_env_file
from validator.deployments.manifest import read_manifest
from validator.deployments.nodes import read_yaml
from validator.deployments.workload import Overrides, Workload

_COMPOSE_NAMES = ("compose.yaml", "compose.yml", "docker-compose.yml", "docker-compose.yaml")


def read_workload(paths: Sequence[Path], overrides: Overrides) -> Workload:
    """Several Compose files are merged in order, and several manifests are read as one. Raises UsageError."""
    names = [file for path in paths for file in _files_at(path)]
    files = [file for file in map(read_yaml, names) if file.documents]
    if names and not files:
        raise UsageError(f"Cannot use {names[0]}: it is empty.", "Check the step that writes this file.")
    if not any(map(is_compose, files)):
        return read_manifest(files, overrides, listing(map(str, paths)))
    if any(document.is_mapping and document.get("kind") for file in files for document in file.documents):
        raise UsageError(
            "--deployment was given both a Compose file and a manifest.", "Validate them in separate runs."
        )
    workload = read_compose(files, overrides)
    override = _override_beside(names[0])
    if override is None or override in names:
        return workload
    note = f"{override} is not read, although `docker compose up` reads it. Add it with another --deployment."
    declared = replace(workload.declared, not_applied=(note, *workload.declared.not_applied))
    return replace(workload, declared=declared)


def _files_at(path: Path) -> Iterator[Path]:
    """A folder is read as `docker compose` reads its own, or else as `kubectl apply -f` does."""
    if not os.path.isdir(path):  # noqa: PTH112 - Path's raises on a name that is too long
        yield path
    elif listed := _compose_file_variable(path / ".env"):
        yield from (path / name for name in listed.split(os.pathsep))
    elif main := next((path / name for name in _COMPOSE_NAMES if (path / name).is_file()), None):
        yield from filter(None, (main, _override_beside(main)))
    elif (path / "Chart.yaml").exists():
        raise UsageError(f"{path} is a Helm chart.", f"Render it first: helm template {path} > serving.yaml")
    elif (path / "kustomization.yaml").exists():
        raise UsageError(
            f"{path} is a kustomization.", f"Render it first: kubectl kustomize {path} > serving.yaml"
        )
    else:
        yield from sorted(file for file in path.glob("*") if file.suffix in (".yaml", ".yml", ".json"))


def _compose_file_variable(dot_env: Path) -> str:
    variables = read_compose_env_file(dot_env, os.environ.get, {}) if dot_env.is_file() else {}
    return variables["COMPOSE_FILE"].value if "COMPOSE_FILE" in variables else ""


def _override_beside(main: Path) -> Path | None:
    overrides = (main.with_name(name.replace(".y", ".override.y")) for name in _COMPOSE_NAMES)
    return next((path for path in overrides if path.is_file()), None) if main.name in _COMPOSE_NAMES else None
