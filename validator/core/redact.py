"""Keeping secrets out of reports."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields, is_dataclass, replace
from enum import Enum
from typing import Any

from validator.core.report import Report
from validator.core.secrets import Masker, find_secrets, possible_secrets

_OUR_OWN = frozenset({"id", "blocked_by", "command", "runtime", "platform"})  # fields that programs read
_QUOTING = frozenset({"cause", "evidence", "log", "log_tail", "flags"})  # fields that may quote the server


def redact(report: Report, env: Mapping[str, str], flags: Sequence[str] = ()) -> Report:
    """Mask what is secret everywhere, and what may be secret wherever the server is quoted."""
    secrets = find_secrets(env, flags)
    masked: Report = _masked(report, Masker(secrets), Masker([*secrets, *possible_secrets(env, flags)]))
    return masked


def with_texts(report: Report, change: Callable[[str], str]) -> Report:
    """The report with `change` applied to each text that is for people."""

    def changed(text: str, _key: str = "") -> str:
        return change(text)

    result: Report = _masked(report, changed, changed)
    return result


def _masked(value: Any, mask: Callable[..., str], in_quotes: Callable[..., str], key: str = "") -> Any:
    if isinstance(value, str) and not isinstance(value, Enum):
        return mask(value, key)
    if is_dataclass(value) and not isinstance(value, type):
        names = [field.name for field in fields(value) if field.name not in _OUR_OWN]
        maskers = {name: in_quotes if name in _QUOTING else mask for name in names}
        return replace(
            value, **{name: _masked(getattr(value, name), maskers[name], in_quotes) for name in names}
        )
    if isinstance(value, Mapping):  # platforms are keyed by our words, tensors and variables by the user's
        return {
            mask(key) if isinstance(each, str) else key: _masked(each, mask, in_quotes, key)
            for key, each in value.items()
        }
    if isinstance(value, tuple | list):
        return tuple(_masked(each, mask, in_quotes) for each in value)
    return value
