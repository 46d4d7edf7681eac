"""Keeping secrets out of reports, progress lines and errors."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import fields, is_dataclass, replace
from enum import Enum
from typing import Any

from validator.core.deployment import Deployment
from validator.core.errors import ValidatorError
from validator.core.progress import Progress
from validator.core.report import Report
from validator.core.secrets import Masker, Pair, find_secrets, strict_masker

_OUR_OWN = frozenset({"id", "blocked_by", "command", "runtime", "platform"})  # fields that programs read
_QUOTING = frozenset({"cause", "evidence", "log", "log_tail", "flags"})  # fields that may quote the server


def redact(
    report: Report, env: Mapping[str, str], flags: Sequence[str] = (), declared: Sequence[Pair] = ()
) -> Report:
    """Mask what is secret everywhere, and what may be secret wherever the server is quoted."""
    everywhere = Masker([*find_secrets(env, flags), *declared])
    masked: Report = _masked(report, everywhere, strict_masker(env, flags, declared))
    return masked


@contextmanager
def masking(deployment: Deployment, progress: Progress) -> Iterator[Progress]:
    """Mask the deployment's secrets in any error that leaves the block, and in the block's progress lines."""
    mask = strict_masker(deployment.env, deployment.flags, deployment.secrets)
    try:
        yield lambda line: progress(mask(line))
    except Exception as error:
        error.args = _masked(error.args, mask, mask)
        if isinstance(error, ValidatorError):
            vars(error).update(_masked(vars(error), mask, mask))
        raise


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
