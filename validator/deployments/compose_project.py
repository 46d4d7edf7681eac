"""From Compose files to their services: `.env`, several files, `include` and `extends`.

Nothing is merged ahead of time. A service is the stack of its definitions, and each value is resolved
when it is asked for, so it keeps its own file and line, and other services' variables need not be set.
"""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from validator.core.text import did_you_mean
from validator.deployments.env_files import Variable, read_compose_env_file
from validator.deployments.interpolation import Lookup, interpolate
from validator.deployments.nodes import Node, YamlFile, error_at, read_yaml

_SECTIONS = ("services", "volumes", "configs", "secrets")
_MAX_CHAIN = 32


@dataclass(frozen=True)
class Merged:
    """The definitions of one value. Later ones override or add to earlier ones."""

    nodes: tuple[Node, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.nodes)

    @property
    def last(self) -> Node:
        return self.nodes[-1]

    def get(self, *keys: str) -> "Merged":
        merged = self
        for key in keys:
            merged = Merged().plus(*(node.get(key) for node in merged.nodes))
        return merged

    def plus(self, *later: Node) -> "Merged":
        nodes = self.nodes
        for node in later:
            # A key that is written with no value resets these, and leaves any other as it was.
            is_unset = node.name in ("command", "entrypoint") and node.position.key_line and not node
            if is_unset or node.tag in ("!reset", "!override"):
                nodes = ()
            if node and node.tag != "!reset":
                nodes = (*nodes, node)
        return Merged(nodes)

    def names(self) -> list[str]:
        return [key for key in {key: None for node in self.nodes for key in node.entries()} if self.get(key)]

    def items(self) -> list[Node]:
        return [item for node in self.nodes for item in node.items()]

    def texts_or_items(self) -> list[Node]:
        """For the keys that take one value or a list of them."""
        return [item for node in self.nodes for item in (node.items() if node.is_list else [node])]

    def text(self, default: str = "") -> str:
        return self.last.text() if self else default


@dataclass(frozen=True)
class Element:
    """A service, volume, config or secret, with the variables of the project that it came from."""

    merged: Merged
    lookup: Lookup


Project = Mapping[str, Mapping[str, Element]]
"""Section -> name -> definition."""


def is_compose(file: YamlFile) -> bool:
    mappings = [document for document in file.documents if document.is_mapping]
    return any({"services", "include"} & one.entries().keys() and not one.get("kind") for one in mappings)


def load_project(files: Sequence[YamlFile]) -> Project:
    """Paths in every file, and `.env`, start from the folder of the first."""
    folder = files[0].documents[0].source.folder
    return _load(files, folder, _with_env_files(os.environ.get, _dot_env(folder)), ())


def _dot_env(folder: Path) -> list[Path]:
    return [folder / ".env"] if (folder / ".env").is_file() else []


def _with_env_files(outer: Lookup, paths: Sequence[Path]) -> Lookup:
    variables: dict[str, Variable] = {}
    for path in paths:
        variables = read_compose_env_file(path, outer, variables)

    def lookup(name: str) -> str | None:
        value = outer(name)
        return variables[name].value if value is None and name in variables else value

    return lookup


def _load(files: Sequence[YamlFile], folder: Path, lookup: Lookup, including: tuple[Path, ...]) -> Project:
    project: dict[str, dict[str, Element]] = {section: {} for section in _SECTIONS}
    lookup = _with_defaults(lookup, files, folder)
    for document in (document for file in files for document in _documents(file, folder, lookup)):
        for included in _included(document, lookup, including):
            for section in _SECTIONS:
                project[section].update(included[section])
        for section, known in project.items():
            for name, node in document.get(section).entries().items():
                earlier = known.get(name, Element(Merged(), lookup))
                merged = _extended(node, document, lookup, 0) if section == "services" else [node]
                known[name] = Element(earlier.merged.plus(*merged), earlier.lookup)
    return project


def _with_defaults(lookup: Lookup, files: Sequence[YamlFile], folder: Path) -> Lookup:
    """Compose sets the project's name, and a shell would have set PWD."""

    def with_defaults(name: str) -> str | None:
        value = lookup(name)
        if value is None and name == "COMPOSE_PROJECT_NAME":
            names = Merged().plus(*(one for file in files for one in _documents(file, folder, lookup)))
            return names.get("name").text(folder.resolve().name.lower())
        return str(Path.cwd()) if value is None and name == "PWD" else value

    return with_defaults


def _documents(file: YamlFile, folder: Path, lookup: Lookup) -> Iterator[Node]:
    if file.repeated_keys:
        node = file.repeated_keys[0]
        raise error_at(node.key_place, f"the key {node.name} is repeated", "Compose refuses that. Keep one.")
    for document in file.documents:
        source = replace(document.source, folder=folder, substitute=partial(interpolate, lookup=lookup))
        yield replace(document, source=source)


def _included(document: Node, lookup: Lookup, including: tuple[Path, ...]) -> Iterator[Project]:
    chain = (*including, document.source.file.resolve())
    for entry in document.get("include").items():
        names = Merged().plus(entry.required("path") if entry.is_mapping else entry).texts_or_items()
        paths = [_local_file(name) for name in names]
        if not paths or any(path.resolve() in chain for path in paths):
            raise entry.error("names no file, or one that includes this one")
        folder, env_files = paths[0].parent, []
        if entry.is_mapping:
            folder = entry.get("project_directory").path() if entry.get("project_directory") else folder
            env_files = [name.path() for name in Merged().plus(entry.get("env_file")).texts_or_items()]
        inner = _with_env_files(lookup, env_files or _dot_env(folder))
        yield _load([read_yaml(path) for path in paths], folder, inner, chain)


def _extended(service: Node, document: Node, lookup: Lookup, depth: int) -> list[Node]:
    """The service, after those that it extends."""
    if not (extends := service.get("extends")):
        return [service]
    if depth > _MAX_CHAIN:
        raise extends.error("forms a loop of services that extend each other")
    name = (extends.required("service") if extends.is_mapping else extends).text()
    if extends.is_mapping and extends.get("file"):
        path = _local_file(extends.get("file"))
        if not (documents := list(_documents(read_yaml(path), path.parent, lookup))):
            raise extends.error(f"names the file {path}, which is empty")
        document = documents[0]
    services = document.get("services").entries()
    if name not in services:
        raise extends.error(f"names the service {name}, which does not exist", did_you_mean(name, services))
    return [*_extended(services[name], document, lookup, depth + 1), service]


def _local_file(name: Node) -> Path:
    if "://" in name.text() or name.text().startswith("git@"):
        fix = "Write the whole project to one file first: docker compose config > serving.yaml"
        raise name.error("is a remote file, which is not fetched", fix)
    return name.path()
