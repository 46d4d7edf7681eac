"""Reading YAML or JSON into Nodes.

PyYAML's own values will not do: they have no lines, and its rules for unquoted text (`22:22` is 1342)
are not those of Kubernetes.
"""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import yaml

from validator.core.declared import Place
from validator.core.errors import UsageError
from validator.core.text import read_text, shorten
from validator.deployments.nodes import Node, error_at

_STANDARD_INPUT = Path("/dev/stdin")
_MAX_DEPTH = 64
_MAX_VALUES = 1_000_000  # with every alias written out
_NULLS = ("", "~", "null", "Null", "NULL")
_SURROGATE_PAIR = re.compile(r"(?<!\\)\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}", re.IGNORECASE)  # JSON only
# libyaml, of which Compose and kubectl use a port, takes the tabs that PyYAML's own parser refuses.
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


@dataclass(frozen=True)
class YamlFile:
    path: Path
    text: str = field(repr=False)
    documents: tuple[Node, ...]

    @property
    def is_piped(self) -> bool:
        """Then it cannot be read again."""
        return self.path == _STANDARD_INPUT or not self.path.is_file()

    @property
    def folder(self) -> Path:
        """That its relative paths start from."""
        return Path() if self.is_piped else self.path.parent


def read_yaml(path: Path) -> YamlFile:
    """The path `-` is standard input. Raises UsageError."""
    path = _STANDARD_INPUT if path == Path("-") else path
    text = read_text(path, "the deployment file")
    if text.lstrip().startswith("{"):
        text = _SURROGATE_PAIR.sub(lambda pair: json.loads(f'"{pair[0]}"'), text)
    try:
        return YamlFile(path, text, tuple(_Builder(path, yaml.parse(text, _LOADER)).documents()))
    except (yaml.YAMLError, UsageError) as error:
        if re.search(r"\{\{-? *(\.(Values|Release|Chart)|include |if |range |toYaml )", text):
            fix = "Render it first: helm template . | validate-serving --deployment -"
            raise UsageError(f"Cannot use {path}: it is a Helm template.", fix) from error
        if isinstance(error, UsageError):
            raise
        if isinstance(error, yaml.MarkedYAMLError) and error.problem_mark:
            place = Place(path, error.problem_mark.line + 1)
            fix = "Check the indentation and the quotes there. Tabs and no-break spaces are not spaces."
            raise error_at(place, f"it is not valid YAML ({error.problem})", fix) from error
        raise UsageError(f"Cannot use {path}: it is not valid YAML ({shorten(str(error))}).") from error


@dataclass
class _Builder:
    """Makes Nodes of the parser's events. An alias shares its anchor's Node, so nothing is copied."""

    path: Path
    events: Iterator[Any]
    anchors: dict[str, tuple[Node, int, int]] = field(default_factory=dict)  # with its values and height
    count: int = 0
    deepest: int = 0

    def documents(self) -> Iterator[Node]:
        for event in self.events:
            if isinstance(event, yaml.NodeEvent) and (node := self._node(event, 0)):
                yield node

    def _node(self, event: Any, depth: int) -> Node:
        place = Place(self.path, event.start_mark.line + 1)
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self.anchors:
                problem = "an alias comes before the end of its anchor, or has none"
                raise error_at(place, problem, "If the value starts with *, put it in quotes.")
            node, count, height = self.anchors[event.anchor]
            self._count_in(count, depth + height, place)
            return node
        count_before, deepest_outside, self.deepest = self.count, self.deepest, depth
        self._count_in(1, depth, place)
        if isinstance(event, yaml.ScalarEvent):
            quoted = bool(event.style) or event.tag == "tag:yaml.org,2002:str"
            node = Node(None if event.value in _NULLS and not quoted else event.value, place, quoted=quoted)
        else:
            children = []
            while not isinstance(child := next(self.events), yaml.CollectionEndEvent):
                children.append(self._node(child, depth + 1))
            is_list = isinstance(event, yaml.SequenceStartEvent)
            node = Node(tuple(children) if is_list else _entries(children), place)
        if event.anchor:
            self.anchors[event.anchor] = node, self.count - count_before, self.deepest - depth
        self.deepest = max(self.deepest, deepest_outside)
        return node

    def _count_in(self, count: int, depth: int, place: Place) -> None:
        self.count += count
        self.deepest = max(self.deepest, depth)
        if depth > _MAX_DEPTH:
            raise error_at(place, "it is nested too deeply")
        if self.count > _MAX_VALUES:
            raise error_at(place, f"it has more than {_MAX_VALUES:,} values")


def _entries(children: list[Node]) -> dict[str, Node]:
    """A key may be repeated with the same value, as Helm charts repeat labels."""
    own: dict[str, Node] = {}
    merged: dict[str, Node] = {}
    for key, value in zip(children[::2], children[1::2], strict=True):
        if key.is_list or key.is_mapping:
            raise error_at(key.place, "a key must be text", "Put a value that has braces in quotes.")
        node = replace(value, name=key.text(), place=key.place)
        if node.name == "<<" and not key.quoted:
            for other in node.items() if node.is_list else [node]:
                merged = {**other.entries(), **merged}
        elif (first := own.setdefault(node.name, node)) is not node and first.as_json() != node.as_json():
            fix = "Remove one of them. If a second object starts here, put a line of --- before it."
            raise node.error(f"is already set on line {first.place.line}", fix)
    return {**merged, **own}
