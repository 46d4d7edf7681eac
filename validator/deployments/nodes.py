"""The values of a deployment file, each with its key and line. No error quotes one: it may be a password."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from validator.core.declared import Place
from validator.core.errors import UsageError

_TRUE, _FALSE = ("true", "yes", "on", "y"), ("false", "no", "off", "n")
_INTEGER = re.compile(r"[-+]?(0[xX][0-9a-fA-F]{1,16}|0[oO]?[0-7]{1,22}|0[bB][01]{1,64}|0|[1-9][0-9]{0,18})")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]{1,2})?")
_JOINED_LISTS = ("args", "env", "envFrom", "ports", "volumeMounts", "volumes")


@dataclass(frozen=True)
class Node:
    """One value. A key that is absent gives a null Node, which reads as an empty list or mapping."""

    value: "str | tuple[Node, ...] | Mapping[str, Node] | None" = field(repr=False)
    place: Place  # of its key, if it has one
    name: str = "the document"  # the key that leads to it
    quoted: bool = False

    def __bool__(self) -> bool:
        return self.value is not None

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
            node = node.entries().get(key, Node(None, node.place, key))
        return node

    def find(self, *keys: str) -> "Node":
        """As `get`, in an object of unknown kind, which may have anything at these keys."""
        node = self
        for key in keys:
            node = node.get(key) if node.is_mapping else Node(None, node.place, key)
        return node

    def required(self, key: str) -> "Node":
        if not (node := self.get(key)):
            raise self.error(f"has no {key}")
        return node

    def entries(self) -> Mapping[str, "Node"]:
        if self and not isinstance(self.value, dict):
            raise self.error("must be a mapping")
        return self.value if isinstance(self.value, dict) else {}

    def items(self) -> list["Node"]:
        if self and not isinstance(self.value, tuple):
            raise self.error("must be a list")
        items = self.value if isinstance(self.value, tuple) else ()
        return [replace(item, name=f"an item of {self.name}") for item in items]

    def text(self, default: str = "") -> str:
        if self.value is None:
            return default
        if not isinstance(self.value, str):
            fix = "If it holds a colon or starts with a bracket, put it in quotes."
            raise self.error("must be text", fix)
        return self.value

    def texts(self) -> tuple[str, ...]:
        return tuple(item.text() for item in self.items())

    def integer(self, default: int = 0, least: int = 0) -> int:
        number = _number(self.text().strip()) if self else default
        if not isinstance(number, int) or number < least:
            raise self.error("must be a whole number")
        return number

    def boolean(self, default: bool = False) -> bool:
        word = self.text(str(default)).lower()
        if word not in (*_TRUE, *_FALSE):
            raise self.error("must be true or false")
        return word in _TRUE

    def as_json(self) -> Any:
        """As Kubernetes' API server would get it, less the keys that are null. It takes `yes` for true."""
        if self.is_mapping:
            return {key: node.as_json() for key, node in self.entries().items() if node}
        if self.is_list:
            return [item.as_json() for item in self.items()]
        if not isinstance(self.value, str) or self.quoted:
            return self.value
        word = self.value.lower()
        if word in (*_TRUE, *_FALSE) and self.value in (word, word.upper(), word.title()):
            return word in _TRUE
        number = _number(self.value)
        return self.value if number is None else number

    def holding(self, data: object) -> "Node":
        """JSON data in this value's place. Any Node in it keeps its own place and name."""
        if isinstance(data, Node):
            return data
        if isinstance(data, dict):
            return replace(self, value={key: self.find(key).holding(each) for key, each in data.items()})
        if isinstance(data, list):
            return replace(self, value=tuple(map(replace(self, value=None).holding, data)))
        return replace(self, value=None if data is None else str(data), quoted=isinstance(data, str))

    def without(self, *keys: str) -> "Node":
        return replace(self, value={key: node for key, node in self.entries().items() if key not in keys})

    def under(self, data: object) -> "Node":
        """This value, overridden by `data`. Mappings are merged, and so are lists such as `env`."""
        other = self.holding(data)
        if self.is_mapping and other.is_mapping:
            merged = {key: self.get(key).under(node) for key, node in other.entries().items()}
            return replace(other, value={**self.entries(), **merged})
        if self.is_list and other.is_list and self.name in _JOINED_LISTS:
            return replace(other, value=(*self.items(), *other.items()))
        return other or self


def error_at(place: Place, problem: str, fix: str | None = None) -> UsageError:
    return UsageError(f"Cannot use {place.file}: line {place.line}: {problem}.", fix)


def _number(text: str) -> int | float | None:
    digits = text if text.startswith("_") else text.replace("_", "")
    if _INTEGER.fullmatch(digits):
        return int(digits, 8 if re.fullmatch(r"[-+]?0[0-7]+", digits) else 0)
    return float(digits) if _FLOAT.fullmatch(digits) else None
