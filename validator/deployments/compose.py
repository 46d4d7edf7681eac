"""One service of a Compose project."""

import itertools
import json
import os
import posixpath
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from functools import cache, reduce
from pathlib import Path

from validator.core.errors import UnavailableError, UsageError
from validator.core.outputs import protect
from validator.deployments.compose_config import Compose, Config, shown
from validator.deployments.compose_service import workload_of
from validator.deployments.keys import COMPOSE_SERVICE
from validator.deployments.nodes import Node
from validator.deployments.workload import Candidate, Overrides, Workload, choose
from validator.deployments.yaml_files import YamlFile, read_yaml

_EVERY_PROFILE = "--profile=*"
_NAME_FILES = ("include", "extends", "env_file", "label_file", "file")


def read_compose(files: Sequence[YamlFile], overrides: Overrides, where: str) -> Workload:
    for file in files:
        for path in _inputs(file, files, set()):
            protect(path, "the Compose project's file")
    compose = Compose(files)
    config = compose.config()
    active = config.project.get("services", {})
    options: tuple[str, ...] = ()
    try:
        config, options = compose.config(_EVERY_PROFILE), (_EVERY_PROFILE,)
    except UsageError:
        if overrides.service not in (None, *active) or not active:
            raise
    # The files as they are written give each key its line.
    written = reduce(Node.under, (document for file in files for document in file.documents))
    services = written.holding(config.project).get("services")
    name = choose_service(services, overrides, where, active)
    variable, writable = cache(compose.variable), set(_writable(written, name))

    def read(config: Config) -> Workload:
        project = written.holding(config.project)
        service = project.get("services", name)
        unapplied = COMPOSE_SERVICE.others_in(service)
        return workload_of(service, project, overrides, unapplied, variable, writable)

    workload = read(config)
    for unset in config.unset:
        with suppress(UsageError):
            if read(compose.config(*options, env={unset: "1"})) == workload:
                continue
        raise services.get(name).error(
            f"needs {shown(unset)}, which is not set",
            "Set it, or write ${NAME:-} if it may be empty. For a dollar sign, write $$.",
        )
    return workload


def choose_service(services: Node, overrides: Overrides, where: str, active: Collection[str] = ()) -> str:
    if not services.value:
        raise UsageError(f"Cannot use {where}: it has no service.")
    candidates = [
        Candidate(
            name,
            (name,),
            image=service.get("image").text(),
            command=json.dumps([service.get(key).as_json() for key in ("entrypoint", "command")]),
            ports=json.dumps([service.get(key).as_json() for key in ("ports", "expose")]),
            preferred=name in active,
        )
        for name, service in services.entries().items()
    ]
    return choose(candidates, overrides, where, "service")


def _inputs(file: YamlFile, project: Sequence[YamlFile], seen: set[str]) -> Iterator[Path]:
    """The other files that Compose reads. It does not say which those are.

    Paths in a further `--file` start from the project's folder, and in an included file from its own.
    """
    folders = {file.folder, project[0].folder}
    names = {".env", *(name for document in file.documents for name in _files_named(document))}
    for name, folder in itertools.product([name for name in names if "$" in name], folders):
        with suppress(UsageError, UnavailableError):  # reading the project will report it
            names.add(Compose(project).interpolated(name, folder))
    for name, folder in itertools.product(sorted(names), folders):
        yield (path := folder / os.path.expanduser(name))  # noqa: PTH111 (never raises)
        if path.suffix in (".yaml", ".yml") and os.path.realpath(path) not in seen:
            seen.add(os.path.realpath(path))
            with suppress(UsageError):  # Compose will say what is wrong with it
                yield from _inputs(read_yaml(path), project, seen)


def _files_named(node: Node, is_inside: bool = False) -> Iterator[str]:
    if isinstance(node.value, str):
        yield from [node.value] if is_inside and "\0" not in node.value else []
        return
    for child in node.items() if node.is_list else node.entries().values():
        yield from _files_named(child, is_inside or child.name in _NAME_FILES)


def _writable(written: Node, name: str) -> Iterator[str]:
    """The targets of the mounts that say `rw`. Compose prints them as it does those that say nothing."""
    volumes = written.find("services", name, "volumes")
    for volume in volumes.items() if volumes.is_list else ():
        if volume.find("read_only").as_json() is False:
            yield posixpath.normpath(volume.get("target").text())
        elif found := re.search(r":(/[^:]*):(\w+,)*rw(,\w+)*$", "" if volume.is_mapping else volume.text()):
            yield posixpath.normpath(found[1])
