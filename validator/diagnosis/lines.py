"""Log lines as other programs pass them on: coloured, escaped and prefixed."""

import re

from validator.core.text import shorten
from validator.diagnosis.pattern import words_of

_COLOUR = re.compile(r"(?:\x1b|\\u001[bB]|\\x1[bB]|\\033|#033|\^\[)\[[0-9;?]{0,32}[A-Za-z]")
_ESCAPES = (
    ("\\\\", "\\"),  # twice, for a reply quoted in a log that was stored as JSON
    ("\\\\", "\\"),
    ('\\"', '"'),
    ("\\'", "'"),
    ("\\n", "\n"),
    ("\\t", "\t"),
    ("\\r", ""),
    ("\\/", "/"),
)
# What web pages, chat programs and word processors put in place of plain spaces and quotes.
_TYPOGRAPHY = str.maketrans(
    {
        **dict.fromkeys("\u00a0\u2002\u2003\u2007\u2009\u202f\u3000", " "),
        **dict.fromkeys("\u00ad\u200b\u2060\ufeff", ""),
        **dict.fromkeys("\u2018\u2019", "'"),
        **dict.fromkeys("\u201c\u201d", '"'),
        "\u2011": "-",
    }
)
_CODE_POINT = re.compile(r"\\u([0-9a-fA-F]{4})")

_TIME = r"\d\d:\d\d:\d\d(?:[.,]\d{1,9})?(?:Z|[+-]\d\d:?\d\d)?"
# TensorFlow's own prefix, old and new. Whatever stands before it was added by some other program.
_LOGGER = re.compile(r"(?:\b[IWEF]\d{4} [\d:.]{8,30} {1,12}\d{0,20} ?|\b[IWEF] )[\w./+-]{1,200}:\d{1,6}\] ?")
_PREFIX = re.compile(
    rf"""\s*(?:
        \[pod/[^\]]+\]                                          # kubectl --prefix
      | [\w.-]+\s+\|                                            # compose
      | (?:\d{{4}}-\d\d-\d\d[T\ ]|[A-Z][a-z]{{2}}\ [\ \d]\d\ ){_TIME}:?  # a time, then...
        (?:\ std(?:out|err)\ [FP]                               # ...CRI
         | \ [\w.-]+\ [\w./@-]+\[\d+\]:)?                       # ...or the journal
      | \{{.*?"(?:log|message|MESSAGE|textPayload)"\ ?:\ ?"     # json-file and its kin
    )(?:\ |(?<=")|$)""",
    re.VERBOSE,
)
_JSON_TAIL = re.compile(r'\s?"(?:, ?"\w{1,30}" ?:.*|\s{0,4}\}\s{0,4})$', re.DOTALL)
_REPLY = re.compile(r"""\{?\s{0,8}["']error["'] ?: ?["']|details = \"""")
_SERVABLE = re.compile(r"\{name: ([^{}]{1,300}) version: (\d{1,19})\}")
_RELAY = re.compile(r"OP_REQUIRES failed at \S{1,200} : |Local rendezvous is aborting with status: ")

_STATUSES = (
    *("CANCELLED", "UNKNOWN", "INVALID_ARGUMENT", "DEADLINE_EXCEEDED", "NOT_FOUND", "ALREADY_EXISTS"),
    *("PERMISSION_DENIED", "UNAUTHENTICATED", "RESOURCE_EXHAUSTED", "FAILED_PRECONDITION", "ABORTED"),
    *("OUT_OF_RANGE", "UNIMPLEMENTED", "INTERNAL", "UNAVAILABLE", "DATA_LOSS"),
)
_OLD_STATUSES = [status.replace("_", " ").capitalize() for status in _STATUSES]
# A word that must be in the line, which is quick to test, and what then makes the line an error.
_SIGNS = {
    **{words_of(name)[0]: re.compile(f"{name}: ") for name in (*_STATUSES, *_OLD_STATUSES)},
    b"E": re.compile(r"E(?:\d{4} \d\d:| [\w./+-]{1,200}:\d{1,6}\])"),
    b"F": re.compile(r"F(?:\d{4} \d\d:| [\w./+-]{1,200}:\d{1,6}\])"),
    b"error": re.compile(r"""error(?:["'] ?: ?["'{]|: |\] )"""),
    b"Error": re.compile(r"Error(?:: | response| parsing)"),
    b"ERROR": re.compile(r"ERROR\b"),
    b"FATAL": re.compile(r"FATAL\b"),
    b"details": re.compile(r'details ?= ?"'),
    b"terminate": re.compile(r"terminate called"),
    b"REQUIRES": re.compile(r"OP_REQUIRES failed"),
}
_SIGN_WORDS = frozenset(_SIGNS)
_EXCEPTION = re.compile(r"[a-z](?:Error|Exception): ")
# Parts of the usage text, and lines that only frame an error whose own text is on another line.
_FRAMES = ("\tstring\t", "\tbool\t", "\tint32\t", "\tint64\t", "RPC that terminated", "debug_error_string")


def decode(text: str) -> str:
    """The text without colour codes or typography, and with the escapes of JSON and of repr undone."""
    text = _plain(text)
    if "\x1b" in text or "\\" in text or "#033" in text or "^[" in text:
        text = _COLOUR.sub("", text)
    if "\\" in text and ('"' in text or "'" in text):
        for escape, plain in _ESCAPES:
            text = text.replace(escape, plain)
        if "\\u" in text:
            text = _plain(_CODE_POINT.sub(lambda escape: chr(int(escape[1], 16)), text))
    return text


def _plain(text: str) -> str:
    return text if text.isascii() else text.translate(_TYPOGRAPHY)


def looks_like_error(text: str, words: list[bytes]) -> bool:
    """Whether a line that no rule knows reports an error."""
    for word in _SIGN_WORDS.intersection(words):
        if _SIGNS[word].search(text):
            break
    else:
        if not (("Error: " in text or "Exception: " in text) and _EXCEPTION.search(text)):
            return False
    may_be_frame = "\t" in text or "RPC" in text or "debug_" in text  # quicker than the whole list
    return not (may_be_frame and any(frame in text for frame in _FRAMES))


def message_of(text: str) -> str:
    """What a decoded line says, without the prefixes, on one line of readable length."""
    text = text[:2000].strip()
    quoted = text.startswith("{")
    for _ in range(4):  # one program's output is often another's input
        if prefix := _PREFIX.match(text):
            text = text[prefix.end() :].lstrip()
    if reply := _REPLY.match(text):
        text = text[reply.end() :].removesuffix('"')
    if logger := _LOGGER.search(text):
        text = text[logger.end() :]
    if quoted:
        text = _JSON_TAIL.sub("", text)
    return shorten(text, 400)


def version_named_in(text: str) -> tuple[str, int] | None:
    """The model and version that a line is about, if it is about just one."""
    named = set(_SERVABLE.findall(text[:2000])) if "{name: " in text else set()
    if len(named) != 1:
        return None
    name, version = named.pop()
    return name, int(version)


def gist_of(message: str) -> str:
    """What stays the same when an error is repeated with other numbers, or passed on by another layer."""
    return re.sub(r"0x[0-9a-f]+|\b[0-9a-f]{8,}\b|\d+", "", _RELAY.sub("", message))
