"""Settings from `[tool.validate-serving]` in pyproject.toml, or from a file of their own."""

import sys
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from validator.cli.settings import SETTINGS, VALIDATE, Setting, Values
from validator.core.deployment import Mount
from validator.core.errors import UsageError
from validator.core.text import did_you_mean, read_text

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

_TABLE = "validate-serving"
_SERVERS = ("image", "definition", "server-binary")


def with_config(given: Values) -> dict[str, Any]:
    """An option replaces the file's value, except that variables are merged by name."""
    path = given.get("config") or _nearest_pyproject()
    stored = _load(path, explicit="config" in given) if path else {}
    if any(name in given for name in _SERVERS):
        stored = {name: value for name, value in stored.items() if name not in _SERVERS}
    return {**stored, **given, "env": [*stored.get("env", ()), *given.get("env", ())]}


def _nearest_pyproject() -> Path | None:
    for folder in (Path.cwd(), *Path.cwd().parents):
        if (folder / "pyproject.toml").is_file():
            return folder / "pyproject.toml"
        if (folder / ".git").exists():
            break
    return None


def _load(path: Path, explicit: bool) -> dict[str, Any]:
    if not explicit and not _mentions_us(path):  # then whatever else is wrong with it is not our business
        return {}
    try:
        document = tomllib.loads(read_text(path, "the configuration"))
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{path} is not valid TOML: {error}.") from error
    tools = document.get("tool")
    if isinstance(tools, dict) or path.name == "pyproject.toml":
        tools = tools or {}
        if _TABLE not in tools and (explicit or _TABLE.replace("-", "_") in tools):
            raise UsageError(f"{path} has no [tool.{_TABLE}] table.")
        document = tools.get(_TABLE, {})
    if not isinstance(document, dict):
        raise UsageError(f"In {path}, tool.{_TABLE} is not a table.")
    stored: dict[str, Any] = {}
    for key, value in document.items():
        try:
            stored.update(_entry(key.replace("_", "-"), value, path.parent))
        except ValueError as error:
            raise UsageError(f"In {path}, {key}: {error}.") from error
        except KeyError:
            hint = did_you_mean(key, (*VALIDATE, "flags")) or "The keys are the options' names, and `flags`."
            raise UsageError(f"{path} has an unknown key, {key}.", hint) from None
    return stored


def _mentions_us(path: Path) -> bool:
    try:
        content = path.read_bytes().replace(b"\0", b"")  # the zeros of UTF-16
    except OSError:
        return False
    return _TABLE.encode() in content.replace(b"_", b"-")


def _entry(name: str, value: Any, folder: Path) -> Iterator[tuple[str, Any]]:
    """Raises KeyError for an unknown key, and ValueError for a bad value."""
    if name == "flags":
        if not (isinstance(value, list) and all(isinstance(flag, str) for flag in value)):
            raise ValueError('it must be a list of strings, such as ["--enable_batching"]')
        yield name, value
        return
    negated = name.startswith("no-") and name[3:] in VALIDATE and SETTINGS[name[3:]].metavar is None
    if not negated and name not in VALIDATE:
        raise KeyError(name)
    setting = SETTINGS[name[3:] if negated else name]
    if setting.metavar is None:
        if not isinstance(value, bool):
            raise ValueError("it must be true or false")
        yield setting.name, value != negated
        return
    if name == "ignore" and isinstance(value, dict):
        reasons = dict(_flattened(value))
        yield "ignore-reasons", reasons
        value = list(reasons)
    elif name == "env" and isinstance(value, dict):
        value = [f"{key}={_text(item)}" for key, item in value.items()]
    if setting.repeats:
        yield name, [_read(setting, item, folder) for item in (value if isinstance(value, list) else [value])]
    else:
        yield name, _read(setting, value, folder)


def _flattened(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    """TOML reads an unquoted `probe.repeat` as a table within a table."""
    for key, value in table.items():
        yield from (
            _flattened(value, f"{prefix}{key}.")
            if isinstance(value, dict)
            else [(prefix + key, _text(value))]
        )


def _text(value: Any) -> str:
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        raise ValueError(f"expected text or a number, not {value!r}")
    return str(value)


def _read(setting: Setting, value: Any, folder: Path) -> Any:
    """Paths are relative to the file."""
    parsed = setting.read(_text(value))
    if isinstance(parsed, Mount):
        return replace(parsed, source=folder / parsed.source)
    if (
        setting.name == "image"
        and (parsed.endswith(".sif") or parsed.startswith(("./", "../")))
        and ":" not in parsed
    ):
        return str(folder.absolute() / parsed)
    bare_program = (
        setting.name == "server-binary" and "/" not in str(value) and not (folder / parsed).exists()
    )
    return folder / parsed if isinstance(parsed, Path) and not bare_program else parsed
