"""Keeping secrets out of reports."""

import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import fields, is_dataclass, replace
from enum import Enum
from itertools import pairwise
from typing import Any
from urllib.parse import quote, unquote

from validator.core.report import Report

MASK = "***"

_SECRET_WORD = re.compile(
    r"\w*(?:token|secret|password|passwd|passphrase|apikey|accesskey|privatekey)"
    r"|secrets|pass|pwd|key|auth|authorization|credentials?|creds|cookie|pat|sas|sig"
)
_POINTS_AT_ONE = frozenset({"file", "path", "dir", "sock"})  # the last word of a name
_TRIVIAL = frozenset({"", "0", "1", "true", "false", "yes", "no", "on", "off", "none", "null"})
_SHORTEST = 4  # a shorter value is masked only after its name
_DISTINCTIVE = 8  # a shorter value is masked only as a whole word
_SETTING = re.compile(r"(?<![\w.-])([\w.-]{1,100})=(?=([^\s,;&]{1,4000}))")
_IN_TEXT = re.compile(r"""(?<![\w.-])([\w.-]{1,100})(=["']?)([^\s,;&?"']{4,})""")  # as in a pasted log
# `docker://name:tag@sha256:...` has the same form, and no password.
_URL_PASSWORD = re.compile(r"(://[^\s/:@]{0,200}:)([^\s/]{1,500})(?=@(?!sha256:)|(?<=\.\.\.)$)")
_URL_TOKEN = re.compile(r"(://)([\w-]{20,500})(?=@(?!sha256:))")
_OUR_OWN = frozenset({"id", "blocked_by", "command", "runtime", "platform"})  # fields that programs read


def redact(report: Report, env: Mapping[str, str], flags: Sequence[str] = ()) -> Report:
    """The report with the values of secret-looking variables and flags, and passwords in URLs, masked."""
    settings = [*env.items(), *_flag_settings(flags)]
    masked: Report = _everywhere(report, _Masker(list(_secrets(settings))))
    return masked


def looks_secret(name: str, value: str) -> bool:
    words = re.findall(r"[a-z0-9]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower())
    if not words or name == "PWD" or words[-1] in _POINTS_AT_ONE or value.strip().lower() in _TRIVIAL:
        return False
    if words[-1] == "credentials" and re.fullmatch(r"/[\w./-]+", value):  # GOOGLE_APPLICATION_CREDENTIALS
        return False
    return words[-2:] == ["amz", "signature"] or any(_SECRET_WORD.fullmatch(word) for word in words)


def _flag_settings(flags: Sequence[str]) -> Iterator[tuple[str, str]]:
    for flag, following in pairwise([*flags, "-"]):
        name, equals, value = flag.partition("=")
        if equals:
            yield name, value
        elif flag.startswith("-") and not following.startswith("-"):
            yield flag, following


def _secrets(settings: list[tuple[str, str]]) -> Iterator[tuple[str, str]]:
    """Names and values, with those inside a value too: `?token=...`, `Password=...;`, a URL's password."""
    for name, value in settings:
        yield from (pair for pair in [(name, value), *_SETTING.findall(value)] if looks_secret(*pair))
        for _, password in _URL_PASSWORD.findall(value):
            yield from ((name, password), (name, unquote(password)))


def _forms(value: str) -> set[str]:
    """The ways in which a value, or one line of it, turns up in messages and commands."""
    lines = [line.strip() for line in value.splitlines()]
    parts = {value, *(line for line in lines if len(line) >= _DISTINCTIVE or len(lines) == 1)}
    parts |= set(re.findall(r"^(?:Bearer|Basic) (\S+)$", value))
    forms = set()
    for part in parts:
        escaped = json.dumps(part)[1:-1]
        forms |= {part, escaped, json.dumps(part, ensure_ascii=False)[1:-1], json.dumps(escaped)[1:-1]}
        forms |= {repr(part)[1:-1], repr('"' + part)[2:-1], part.replace("'", "'\"'\"'")}
        forms.add(quote(part, safe="", errors="replace"))
    return forms | {" ".join(form.split()) for form in forms}


class _Masker:
    def __init__(self, secrets: list[tuple[str, str]]) -> None:
        self._short = {(name, value) for name, value in secrets if len(value) < _SHORTEST}
        forms = {form for _, value in secrets if len(value) >= _SHORTEST for form in _forms(value)}
        self._forms = sorted((form for form in forms if len(form) >= _SHORTEST), key=len, reverse=True)

    def __call__(self, text: str, name: str = "") -> str:
        """`name` is the key under which the text is stored, if any."""
        if (name, text) in self._short:
            return MASK
        for form in self._forms:
            if len(form) >= _DISTINCTIVE:
                text = _mask_beginnings(text.replace(form, MASK), form)
            elif form in text:
                text = re.sub(rf"(?<![A-Za-z0-9]){re.escape(form)}(?![A-Za-z0-9])", MASK, text)
        for key, value in self._short:
            text = re.sub(rf"({re.escape(key)}[= ]['\"]?){re.escape(value)}(?!\w)", rf"\1{MASK}", text)
        text = _IN_TEXT.sub(lambda m: m[1] + m[2] + MASK if looks_secret(m[1], m[3]) else m[0], text)
        return _URL_TOKEN.sub(rf"\1{MASK}", _URL_PASSWORD.sub(rf"\1{MASK}", text))


def _mask_beginnings(text: str, secret: str) -> str:
    """Mask the secret where a message was cut short in the middle of it."""
    start = text.find(secret[:_SHORTEST])
    while start >= 0:
        end = text.find("...", start + _SHORTEST)
        if end < 0 and len(text) - start >= _DISTINCTIVE:
            end = len(text)
        if end >= 0 and secret.startswith(text[start:end]):
            text = text[:start] + MASK + text[end:]
        start = text.find(secret[:_SHORTEST], start + 1)
    return text


def _everywhere(value: Any, mask: Callable[[str, str], str], name: str = "") -> Any:
    if isinstance(value, str) and not isinstance(value, Enum):
        return mask(value, name)
    if is_dataclass(value) and not isinstance(value, type):
        names = (field.name for field in fields(value) if field.name not in _OUR_OWN)
        return replace(value, **{each: _everywhere(getattr(value, each), mask) for each in names})
    if isinstance(value, Mapping):  # platforms are keyed by our words, tensors and variables by the user's
        return {
            mask(key, "") if isinstance(each, str) else key: _everywhere(each, mask, key)
            for key, each in value.items()
        }
    if isinstance(value, tuple | list):
        return tuple(_everywhere(each, mask) for each in value)
    return value
