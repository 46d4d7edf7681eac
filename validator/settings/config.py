"""Settings from `[tool.validate-serving]` in pyproject.toml, or from a file of their own."""

import sys
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from validator.core.deployment import Mount
from validator.core.errors import UsageError
from validator.core.text import did_you_mean, read_text
from validator.core.values import url_of
from validator.settings.setting import Setting, Values
from validator.settings.table import FLAGS, LAUNCH_ONLY, REPORTS, RUNNING, VALIDATION

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

_TABLE = "validate-serving"
_SERVERS = ("image", "definition", "server-binary")
_FOR_URL = tuple(setting.name for setting in RUNNING)
_KEYS = {setting.name: setting for setting in (*VALIDATION, *REPORTS)}
_FORMER_KEYS = {"pod-template": _KEYS["deployment"]}
_NEGATED_KEYS = {f"no-{name}": setting for name, setting in _KEYS.items() if setting.is_switch}


def with_config(given: Values) -> dict[str, Any]:
    """An option replaces the file's value, except that variables are merged by name."""
    path = given.get("config") or _nearest_pyproject()
    stored = _load(path, explicit="config" in given) if path else {}
    if any(name in given for name in _SERVERS):
        unused = _SERVERS if "definition" in given else (*_SERVERS, "build-context", "build-arg")
        stored = {name: value for name, value in stored.items() if name not in unused}
    if "deployment" in given:  # a stored image or service belongs to the stored deployment
        stored = {name: value for name, value in stored.items() if name not in (*_SERVERS, "service")}
    if "url" in given:  # a stored token is for the stored URL, and goes to no other
        stale = {*LAUNCH_ONLY, *(("header",) if stored.get("url", given["url"]) != given["url"] else ())}
        stored = {name: value for name, value in stored.items() if name not in stale}
    elif "url" not in stored or any(name in given for name in (*_SERVERS, "deployment")):
        stored = {name: value for name, value in stored.items() if name not in _FOR_URL}
    merged = {**stored, **given, "config": path}
    for name in ("env", "build-arg"):
        merged[name] = [*stored.get(name, ()), *given.get(name, ())]
    reasons = dict(stored.get("ignore", ()))  # only the file can give them
    merged["ignore"] = [(check, reasons.get(check, "")) for check, _ in merged.get("ignore", ())]
    return merged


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
        name = key.replace("_", "-")
        setting = _KEYS.get(name) or _NEGATED_KEYS.get(name) or _FORMER_KEYS.get(name)
        if setting is None:
            hint = did_you_mean(key, _KEYS) or "The keys are the options' names, and `flags`."
            raise UsageError(f"{path} has an unknown key, {key}.", hint)
        try:
            parsed = _read(setting, value, path.parent)
        except ValueError as error:
            raise UsageError(f"In {path}, {key}: {error}.") from error
        if setting.name == "deployment":  # two keys may give it
            parsed = [*stored.get(setting.name, ()), *parsed]
        stored[setting.name] = not parsed if name in _NEGATED_KEYS else parsed
    return stored


def _mentions_us(path: Path) -> bool:
    try:
        content = path.read_bytes().replace(b"\0", b"")  # the zeros of UTF-16
    except OSError:
        return False
    return _TABLE.encode() in content.replace(b"_", b"-")


def _read(setting: Setting, value: Any, folder: Path) -> Any:
    """Raises ValueError with the reason."""
    if setting is FLAGS:
        if not (isinstance(value, list) and all(isinstance(flag, str) for flag in value)):
            raise ValueError('it must be a list of strings, such as ["--enable_batching"]')
        return value
    if setting.is_switch:
        if not isinstance(value, bool):
            raise ValueError("it must be true or false")
        return value
    if setting.name == "ignore" and isinstance(value, dict):
        return [(check, reason) for key, reason in _flattened(value) for check, _ in setting.read(key)]
    if setting.name in ("env", "build-arg") and isinstance(value, dict):
        value = [f"{key}={_text(item)}" for key, item in value.items()]
    if setting.name == "header" and isinstance(value, dict):
        value = [f"{key}: {_text(item)}" for key, item in value.items()]
    items = value if setting.collect and isinstance(value, list) else [value]
    found: list[Any] = []
    for text in map(_text, items):
        found += (_relative_to(folder, setting, text, parsed) for parsed in setting.read(text))
    return found if setting.collect else found[0]


def _flattened(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    """TOML reads an unquoted `probe.repeat` as a table within a table."""
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield prefix + key, _text(value)


def _text(value: Any) -> str:
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        raise ValueError("expected text or a number")  # the value may be a secret
    return str(value)


def _relative_to(folder: Path, setting: Setting, text: str, parsed: Any) -> Any:
    """Paths are relative to the file."""
    if isinstance(parsed, Mount):
        return replace(parsed, source=folder / parsed.source)
    if setting.name == "image":
        is_path = text.endswith(".sif") or text.startswith(("./", "../"))
        return str(folder.absolute() / text) if is_path and ":" not in text else text
    if setting.name == "server-binary" and "/" not in text and not (folder / parsed).exists():
        return parsed  # a program to look for on PATH
    return folder / parsed if isinstance(parsed, Path) and not url_of(parsed) else parsed
