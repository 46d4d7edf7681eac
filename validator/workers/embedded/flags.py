"""TensorFlow's command-line parser, which forgives an unknown word but not a bad value."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from .flag_table import FLAGS, Flag, Value

_BY_OPTION = {f"--{flag.name}": flag for flag in FLAGS}
_BOOLEANS = {"true": True, "1": True, "false": False, "0": False}
_BITS = {"int32": 31, "int64": 63}


class FlagError(Exception):
    """Help was asked for, or values were bad: then the arguments are the complaints."""


@dataclass(frozen=True)
class ServerOptions:
    given: Mapping[str, Value]
    unknown: tuple[str, ...]

    def __getitem__(self, name: str) -> Any:
        return self.given.get(name, _BY_OPTION[f"--{name}"].default)

    def unimplemented(self) -> list[str]:
        return [flag.name for flag in FLAGS if not flag.implemented and self[flag.name] != flag.default]


def parse(arguments: Sequence[str]) -> ServerOptions:
    given: dict[str, Value] = {}
    unknown: list[str] = []
    complaints = []
    for index, argument in enumerate(arguments):
        if argument == "--":
            unknown += arguments[index:]
            break
        option, equals, text = argument.partition("=")
        flag = _BY_OPTION.get(option)
        if flag is None or not (equals or flag.type == "bool"):
            unknown.append(argument)
            continue
        try:
            given[flag.name] = _value(flag, text) if equals else True
        except (KeyError, ValueError):
            complaints.append(f"Couldn't interpret value {text} for flag {flag.name}.")
    if complaints or unknown[:1] == ["--help"]:
        raise FlagError(*complaints)
    return ServerOptions(given, tuple(unknown))


def usage() -> str:
    lines = (f"\t{f'--{flag.name}={_default(flag)}':<33}\t{flag.type}\t{flag.help}\n" for flag in FLAGS)
    return "usage: tensorflow_model_server\nFlags:\n" + "".join(lines)


def _value(flag: Flag, text: str) -> Value:
    if flag.type == "string":
        return text
    if flag.type == "bool":
        return _BOOLEANS[text.lower()]
    if flag.type == "float" and "_" not in text:
        return float(text)
    if re.fullmatch(r"\s*[-+]?[0-9]+", text) and int(text).bit_length() <= _BITS[flag.type]:
        return int(text)
    raise ValueError(text)


def _default(flag: Flag) -> str:
    if flag.type == "string":
        return f'"{flag.default}"'
    return f"{flag.default:f}" if flag.type == "float" else str(flag.default).lower()
