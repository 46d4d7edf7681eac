"""The address of a model on a server that is already running, and the headers to send with each request."""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from urllib.parse import unquote, urlsplit

from validator.core.errors import UsageError
from validator.core.secrets import find_secrets

_FORMS = "http(s)://HOST:PORT/v1/models/NAME or grpc(s)://HOST:PORT/NAME"
_DEFAULT_PORTS = {"http": 80, "https": 443, "grpc": 8500, "grpcs": 443}
_MODEL = r"(?P<model>[^/:]+)(?:/versions/(?P<version>[0-9]{1,18})|/labels/(?P<label>[^/:]+))?"
_REST_PATH = re.compile(rf"(?P<prefix>.*?)/v1/models/{_MODEL}(?::(?:predict|classify|regress)|/metadata)?/?")
_GRPC_PATH = re.compile(rf"(?P<prefix>)/{_MODEL}/?")
_HEADER_NAME = re.compile(r"[\w.-]+", re.ASCII)
_VARIABLE = re.compile(r"\$\{(\w+)\}")


@dataclass(frozen=True)
class ModelUrl:
    text: str
    is_grpc: bool
    is_secure: bool
    host: str
    port: int
    prefix: str  # what a gateway puts before /v1/models
    model: str
    version: int | None = None
    label: str | None = None

    def __str__(self) -> str:
        return self.text


def model_url(text: str) -> ModelUrl:
    """Raises ValueError, which never quotes the text: a token may be in it."""
    try:
        parts = urlsplit(text.strip())
        port = parts.port
    except ValueError:
        raise ValueError(f"its host or port cannot be read; write {_FORMS}") from None
    if "@" in parts.netloc or parts.query or parts.fragment:
        raise ValueError("it must not contain a password or a query; send a token with --header")
    is_grpc = parts.scheme.startswith("grpc")
    path = (_GRPC_PATH if is_grpc else _REST_PATH).fullmatch(parts.path)
    if parts.scheme not in _DEFAULT_PORTS or not parts.hostname or path is None:
        raise ValueError(f"write it as {_FORMS}")
    return ModelUrl(
        text.strip(),
        is_grpc,
        is_secure=parts.scheme.endswith("s"),
        host=parts.hostname,
        port=_DEFAULT_PORTS[parts.scheme] if port is None else port,
        prefix=path["prefix"],
        model=unquote(path["model"]),
        version=int(path["version"]) if path["version"] else None,
        label=unquote(path["label"]) if path["label"] else None,
    )


def header(text: str) -> tuple[str, str]:
    """`NAME: VALUE`. Raises ValueError, which never quotes the text."""
    name, colon, value = text.partition(":")
    if not colon or not _HEADER_NAME.fullmatch(name):
        raise ValueError("write it as 'NAME: VALUE', in quotes")
    if not value.strip():
        raise ValueError(f"{name} has no value; write 'NAME: VALUE', in quotes")
    return name, value


def headers_to_send(headers: Mapping[str, str]) -> dict[str, str]:
    """With each `${VARIABLE}` replaced. Raises UsageError, which never quotes a value."""
    for name, value in headers.items():
        if not _HEADER_NAME.fullmatch(name):
            raise UsageError(
                "A header's name may contain only letters, digits, hyphens, dots and underscores."
            )
        if unset := [variable for variable in _VARIABLE.findall(value) if not os.environ.get(variable)]:
            raise UsageError(f"The header {name} uses the variable {unset[0]}, which is not set.")
        if not re.fullmatch(r"[ -~]+", _expanded(value)):
            raise UsageError(f"The value of the header {name} must be one line of ASCII.")
    return {name: _expanded(value) for name, value in headers.items()}


def header_secrets(headers: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    """Each variable that a header uses, the whole value, and what follows a scheme such as Bearer."""
    for name, value in headers.items():
        yield from ((variable, os.environ.get(variable, "")) for variable in _VARIABLE.findall(value))
        yield from find_secrets({f"{name} token": _expanded(value)})
        yield from find_secrets({f"{name} token": _expanded(value).rpartition(" ")[2]})


def _expanded(value: str) -> str:
    return _VARIABLE.sub(lambda found: os.environ.get(found[1], ""), value).strip()
