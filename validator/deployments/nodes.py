"""YAML values that know their file and line.

PyYAML's own values will not do: they have no lines, and its rules for unquoted text (`22:22` is 1342)
are not those of Compose or Kubernetes. No error quotes a value, because it may be a password.
"""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import yaml

from validator.core.declared import Place
from validator.core.errors import UsageError
from validator.core.text import read_text, shorten

_MAX_DEPTH = 64
_MAX_VALUES = 1_000_000  # with every alias written out
_NULLS = ("", "~", "null", "Null", "NULL")
_TRUE, _FALSE = ("true", "yes", "on", "y"), ("false", "no", "off", "n")
_INTEGER = re.compile(r"[-+]?(0[xX][0-9a-fA-F]{1,16}|0[oO]?[0-7]{1,22}|0[bB][01]{1,64}|0|[1-9][0-9]{0,18})")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]{1,2})?")
_LINE_BREAK = re.compile("[\n\x85\u2028\u2029]")


@dataclass(frozen=True)
class YamlSource:
    """A file, and how to read the values in it."""

    file: Path
    lines: tuple[str, ...] = field(repr=False)
    folder: Path  # that relative paths start from
    substitute: Callable[[str, Place], str] | None = None


@dataclass(frozen=True)
class Position:
    """How a value is written. Lines count from 1, and columns from 0."""

    line: int
    last_line: int = 0
    end_column: int = 0
    style: str = ""  # a quote, | or > for text; [ for a list or mapping in brackets
    first_entry: tuple[int, int] = (0, 0)  # line and column, in a list or mapping
    key_line: int = 0  # in a mapping
    in_brackets: bool = False


@dataclass(frozen=True)
class Node:
    """One value. A key that is absent gives a null Node, which reads as an empty list or mapping."""

    value: "str | tuple[Node, ...] | Mapping[str, Node] | None" = field(repr=False)
    source: YamlSource = field(repr=False)
    position: Position
    tag: str | None = None
    name: str = "the document"  # the key that leads to it

    def __bool__(self) -> bool:
        return self.value is not None

    @property
    def place(self) -> Place:
        return Place(self.source.file, self.position.line)

    @property
    def key_place(self) -> Place:
        return Place(self.source.file, self.position.key_line or self.position.line)

    @property
    def is_text(self) -> bool:
        return isinstance(self.value, str)

    @property
    def is_list(self) -> bool:
        return isinstance(self.value, tuple)

    @property
    def is_mapping(self) -> bool:
        return isinstance(self.value, dict)

    def error(self, problem: str, fix: str | None = None) -> UsageError:
        return error_at(self.place, f"{self.name} {problem}", fix)

    def get(self, *keys: str) -> "Node":
        node = self
        for key in keys:
            absent = Node(None, self.source, Position(node.key_place.line))
            node = replace(node._mapping().get(key, absent), name=key, source=self.source)
        return node

    def required(self, key: str) -> "Node":
        if not (node := self.get(key)):
            raise self.error(f"has no {key}")
        return node

    def entries(self) -> dict[str, "Node"]:
        return {key: self.get(key) for key in self._mapping()}

    def items(self) -> list["Node"]:
        if self and not isinstance(self.value, tuple):
            raise self.error("must be a list")
        items = self.value if isinstance(self.value, tuple) else ()
        return [replace(item, name=f"an item of {self.name}", source=self.source) for item in items]

    def text(self, default: str = "") -> str:
        if self.value is None:
            return default
        if not isinstance(self.value, str):
            raise self.error(
                "must be text", "If it holds a colon or starts with a bracket, put it in quotes."
            )
        substitute = self.source.substitute
        return substitute(self.value, self.place) if substitute else self.value

    def integer(self, default: int = 0) -> int:
        if not self:
            return default
        number = _number(self.text().strip())
        if not isinstance(number, int) or number < 0:
            raise self.error("must be a whole number")
        return number

    def boolean(self, default: bool = False) -> bool:
        word = self.text(str(default)).lower()
        if word not in (*_TRUE, *_FALSE):
            raise self.error("must be true or false")
        return word in _TRUE

    def path(self) -> Path:
        if not (text := self.text()) or "\0" in text:
            raise self.error("must be a path")
        return self.source.folder / text

    def typed(self, yes_and_no: bool) -> str | bool | int | float | None:
        """Unquoted text as the number or truth value that it spells. Kubernetes takes `yes` for true."""
        if not isinstance(self.value, str) or self.position.style or self.tag:
            return self.text() if self else None
        word = self.value.lower()
        words = (*_TRUE, *_FALSE) if yes_and_no else ("true", "false")
        if word in words and self.value in (word, word.upper(), word.title()):
            return word in _TRUE
        number = _number(self.value)
        return self.text() if number is None else number

    def as_json(self) -> Any:
        """As Kubernetes' API server would get it, less the keys that are null."""
        if self.is_mapping:
            return {key: node.as_json() for key, node in self.entries().items() if node}
        return [item.as_json() for item in self.items()] if self.is_list else self.typed(yes_and_no=True)

    def _mapping(self) -> Mapping[str, "Node"]:
        if self and not isinstance(self.value, dict):
            raise self.error("must be a mapping")
        return self.value if isinstance(self.value, dict) else {}


@dataclass(frozen=True)
class YamlFile:
    documents: tuple[Node, ...]
    repeated_keys: tuple[Node, ...]  # the later of each two; it is the one that is kept


def error_at(place: Place, problem: str, fix: str | None = None) -> UsageError:
    return UsageError(f"Cannot use {place.file}: line {place.line}: {problem}.", fix)


def read_yaml(path: Path) -> YamlFile:
    """A file of YAML documents, or JSON. Raises UsageError."""
    text = read_text(path, "the deployment file")
    builder = _Builder(YamlSource(path, tuple(_LINE_BREAK.split(text)), path.parent))
    # libyaml, of which Compose and kubectl use a port, takes the tabs that PyYAML's own parser refuses.
    events = yaml.parse(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
    try:
        documents = tuple(builder.documents(events))
    except (yaml.YAMLError, UsageError) as error:
        if re.search(r"\{\{-? *(\.[A-Z]|include |if |range |toYaml )", text):
            fix = "Render it first: helm template . > serving.yaml"
            raise UsageError(f"Cannot use {path}: it is a Helm template.", fix) from error
        if isinstance(error, UsageError):
            raise
        if isinstance(error, yaml.MarkedYAMLError) and error.problem_mark:
            place = Place(path, error.problem_mark.line + 1)
            fix = (
                "Check the indentation and the quotes there. Tabs and no-break spaces do not count as spaces."
            )
            raise error_at(place, f"it is not valid YAML ({error.problem})", fix) from error
        raise UsageError(f"Cannot use {path}: it is not valid YAML ({shorten(str(error))}).") from error
    return YamlFile(documents, tuple(builder.repeated_keys))


def _number(text: str) -> int | float | None:
    digits = text if text.startswith("_") else text.replace("_", "")
    if _INTEGER.fullmatch(digits):
        return int(digits, 8 if re.fullmatch(r"[-+]?0[0-7]+", digits) else 0)
    return float(digits) if _FLOAT.fullmatch(digits) else None


class _Builder:
    """Makes Nodes of the parser's events. An alias shares its anchor's Node, so nothing is copied."""

    def __init__(self, source: YamlSource) -> None:
        self.repeated_keys: list[Node] = []
        self._source = source
        self._anchors: dict[str, tuple[Node, int, int]] = {}  # with its count of values, and its height
        self._count = 0
        self._deepest = 0
        self._last_line = 1

    def documents(self, events: Iterator[Any]) -> Iterator[Node]:
        for event in events:
            if isinstance(event, yaml.NodeEvent) and (node := self._node(event, events, 0, False)):
                yield node

    def _node(self, event: Any, events: Iterator[Any], depth: int, in_brackets: bool) -> Node:
        place = Place(self._source.file, event.start_mark.line + 1)
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                problem = "an alias comes before the end of its anchor, or has none"
                raise error_at(place, problem, "If the value starts with *, put it in quotes.")
            node, count, height = self._anchors[event.anchor]
            self._count_in(count, depth + height, place)
            self._last_line = place.line
            return node
        count_before, deepest_outside, self._deepest = self._count, self._deepest, depth
        self._count_in(1, depth, place)
        if isinstance(event, yaml.ScalarEvent):
            node = self._scalar(event, in_brackets)
        else:
            node = self._collection(event, events, depth, in_brackets)
        if event.anchor:
            self._anchors[event.anchor] = node, self._count - count_before, self._deepest - depth
        self._deepest = max(self._deepest, deepest_outside)
        return node

    def _count_in(self, count: int, depth: int, place: Place) -> None:
        self._count += count
        self._deepest = max(self._deepest, depth)
        if depth > _MAX_DEPTH:
            raise error_at(place, "it is nested too deeply")
        if self._count > _MAX_VALUES:
            raise error_at(place, f"it has more than {_MAX_VALUES:,} values")

    def _scalar(self, event: Any, in_brackets: bool) -> Node:
        style, end, line = event.style or "", event.end_mark, event.start_mark.line + 1
        ends_with_its_line = style in ("|", ">") and end.column == 0
        self._last_line = max(line, end.line if ends_with_its_line else end.line + 1)
        position = Position(line, self._last_line, end.column, style, in_brackets=in_brackets)
        is_null = not style and event.value in _NULLS and event.tag != "tag:yaml.org,2002:str"
        return Node(None if is_null else event.value, self._source, position, event.tag)

    def _collection(self, start: Any, events: Iterator[Any], depth: int, in_brackets: bool) -> Node:
        children, marks = [], []
        event = next(events)
        while not isinstance(event, yaml.CollectionEndEvent):
            marks.append((event.start_mark.line + 1, event.start_mark.column))
            children.append(self._node(event, events, depth + 1, bool(start.flow_style)))
            event = next(events)
        end: Any = event.end_mark
        if start.flow_style:
            self._last_line = end.line + 1
        position = Position(
            line=start.start_mark.line + 1,
            last_line=self._last_line,
            end_column=end.column,
            style="[" if start.flow_style else "",
            first_entry=marks[0] if marks else (0, 0),
            in_brackets=in_brackets,
        )
        is_list = isinstance(start, yaml.SequenceStartEvent)
        return Node(
            tuple(children) if is_list else self._entries(children), self._source, position, start.tag
        )

    def _entries(self, children: list[Node]) -> dict[str, Node]:
        own: dict[str, Node] = {}
        merged: dict[str, Node] = {}
        for key, value in zip(children[::2], children[1::2], strict=True):
            if key.is_list or key.is_mapping:
                raise error_at(key.place, "a key must be text", "Put a value that has braces in quotes.")
            if key.text() == "<<" and not key.position.style:
                merge = replace(value, name="<<")
                for other in merge.items() if merge.is_list else [merge]:
                    merged = {**other.entries(), **merged}
                continue
            node = replace(
                value, name=key.text(), position=replace(value.position, key_line=key.position.line)
            )
            if node.name in own:
                self.repeated_keys.append(node)
            own[node.name] = node
        return {**merged, **own}
