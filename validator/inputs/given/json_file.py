"""A file of JSON: one document, a list of them, or one after another. A request may come with its reply."""

import functools
import itertools
import json
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

from validator.inputs.given import fit
from validator.inputs.given.fit import MisfitError, Recording, Signatures, located
from validator.inputs.given.json_tensors import shown
from validator.inputs.given.rest_bodies import EXAMPLE, is_body, read_request
from validator.inputs.given.rest_replies import ANSWER_KEYS, HOW_TO_WRITE, read_answer
from validator.inputs.request import Expectation, Request
from validator.serving import packed_json
from validator.serving.packed_json import Json
from validator.serving.reply import Address

_BLANK = re.compile(r"[\s\ufeff\x1a]*")  # files that were joined may have a byte-order mark between them
_REPLY_KEYS = (*ANSWER_KEYS, "error")


@dataclass(frozen=True, eq=False)
class _Entry:
    where: str
    body: Json
    reply: Json = None


@dataclass(frozen=True, eq=False)
class JsonFile:
    entries: tuple[_Entry, ...]

    @classmethod
    def parse(cls, text: str) -> "JsonFile":
        return cls(tuple(itertools.islice(_entries(text), fit.MAX_REQUESTS + 1)))

    def requests(self, file_name: str, signatures: Signatures) -> Iterator[Request]:
        for entry in self.entries:
            with located(entry.where):
                request = _request(entry, file_name, signatures)
            yield request

    def has_answers(self, signatures: Signatures) -> bool:
        return any(entry.reply is not None for entry in self.entries)

    def recordings(self, file_name: str) -> Iterator[Recording]:
        for entry in self.entries:
            with located(entry.where):
                if entry.reply is None:
                    is_stray = _is_reply(entry.body)
                    message = "it is a reply with no request before it" if is_stray else "it has no answer"
                    raise MisfitError(message, HOW_TO_WRITE)
                address = _address(entry.body)
            yield Recording(entry.where, address, functools.partial(_expectation, entry, file_name))


def _request(entry: _Entry, file_name: str, signatures: Signatures) -> Request:
    name = entry.body.get("signature_name") if isinstance(entry.body, dict) else None
    if not isinstance(name, str | None):
        raise MisfitError("signature_name is not a string")
    convert = functools.partial(read_request, entry.body, f"{entry.where} of {file_name}")
    return fit.for_best_signature(name, signatures, convert)


def _expectation(entry: _Entry, file_name: str, signatures: Signatures) -> Expectation:
    request = _request(entry, file_name, signatures)
    return read_answer(entry.reply, request, signatures[request.signature])


def _address(body: dict[str, Json]) -> Address:
    name, version = body.get("model_name", ""), body.get("model_version")
    if not isinstance(name, str):
        raise MisfitError("model_name is not a string")
    if version is not None and type(version) is not int:
        raise MisfitError("model_version is not a whole number")
    return Address(name, version)


def _entries(text: str) -> Iterator[_Entry]:
    """A reply that is a document of its own belongs to the request just before it."""
    last = None
    for where, value in _documents(text):
        if last and last.reply is None and is_body(last.body) and _is_reply(value):
            last = replace(last, reply=value)
            continue
        if last:
            yield last
        last = _entry(where, value)
    if last:
        yield last


def _entry(where: str, value: Json) -> _Entry:
    if _is_pair(value):
        return _Entry(where, *value)
    if _is_wrapper(value):
        return _Entry(where, value["request"], value.get("response", value.get("reply")))
    if isinstance(value, dict) and value.keys() >= {"instance", "prediction"}:  # from a batch prediction job
        return _Entry(where, {"instances": [value["instance"]]}, {"predictions": [value["prediction"]]})
    has_reply = is_body(value) and any(key in value for key in _REPLY_KEYS)
    return _Entry(where, value, value if has_reply else None)


def _is_reply(value: Json) -> bool:
    return isinstance(value, dict) and not is_body(value) and any(key in value for key in _REPLY_KEYS)


def _is_pair(value: Json) -> bool:
    return isinstance(value, list) and len(value) == 2 and is_body(value[0]) and _is_reply(value[1])


def _is_wrapper(value: Json) -> bool:
    return isinstance(value, dict) and is_body(value.get("request"))


def _is_entry(value: Json) -> bool:
    return is_body(value) or _is_pair(value) or _is_wrapper(value)


def _documents(text: str) -> Iterator[tuple[str, Json]]:
    decoder = json.JSONDecoder(object_pairs_hook=_object)
    line, counted, start = 1, 0, _skip_blank(text, 0)
    while start < len(text):
        line, counted = line + text.count("\n", counted, start), start
        with located(f"line {line}"):
            value, end = _decode(decoder, text, start)
        if isinstance(value, list) and value and _is_entry(value[0]) and not _is_pair(value):
            yield from ((f"line {line}, item {number}", item) for number, item in enumerate(value, 1))
        else:
            yield f"line {line}", value
        start = _skip_blank(text, end)


def _skip_blank(text: str, position: int) -> int:
    match = _BLANK.match(text, position)
    return match.end() if match else position


def _decode(decoder: json.JSONDecoder, text: str, start: int) -> tuple[Json, int]:
    try:
        return packed_json.decode(decoder, text, start)
    except json.JSONDecodeError as error:
        where = f"line {error.lineno}, column {error.colno}"
        raise MisfitError(f"it is not JSON ({error.msg.removesuffix(' at')} at {where})", EXAMPLE) from error
    except (RecursionError, ValueError) as error:
        raise MisfitError("its lists are nested too deeply, or a number is too long") from error


def _object(pairs: list[tuple[str, Json]]) -> dict[str, Json]:
    if len(members := dict(pairs)) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise MisfitError(f"the key {shown(key)} appears twice in one object")
    return members
