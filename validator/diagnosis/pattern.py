"""Patterns for messages: fixed text with holes, as in `No versions of servable <model> found`.

The fixed parts are looked for one after another, with no backtracking, so the time that a match takes
grows with the length of the line and nothing else.
"""

import re
import string
from collections.abc import Mapping
from dataclasses import dataclass

_HOLE = re.compile(r"<([a-z_]+(?:\.\.\.)?)>")
_SLOT = re.compile(r"<([a-z_]+)(?:\|([^<>]*))?>")
_WORD_END = re.compile(r"""[\s"']""")
_WIDEST_HOLE = 1000
_ONLY_LETTERS = bytes(byte if chr(byte) in string.ascii_letters else ord(" ") for byte in range(256))


def words_of(text: str) -> list[bytes]:
    """The runs of letters. As bytes, because splitting those is several times quicker."""
    return text.encode("ascii", "replace").translate(_ONLY_LETTERS).split()


@dataclass(frozen=True)
class Pattern:
    """`<name>` is any text between two fixed parts, or one word at either end.

    `<name...>` at the end is the rest of the line, and `<_>` is not kept.
    """

    before: str | None  # the hole in front of the first fixed part
    first: str
    steps: tuple[tuple[str, str], ...]  # a hole, and the fixed part that closes it
    words: frozenset[bytes]  # what every matching line holds as whole words

    @classmethod
    def parse(cls, source: str) -> "Pattern":
        parts = _HOLE.split(source)
        before = None
        if not parts[0]:
            before, parts = parts[1], parts[2:]
        # A word that touches a hole may be only part of a word in the line.
        whole = re.sub(r"[A-Za-z]*<[a-z_.]+>[A-Za-z]*", " ", source)
        steps = tuple(zip(parts[1::2], parts[2::2], strict=True))
        return cls(before, parts[0], steps, frozenset(words_of(whole)))

    def match(self, text: str) -> dict[str, str] | None:
        """What the holes hold, or None if the text is another message."""
        start = text.find(self.first)
        if start < 0:
            return None
        found = {}
        at = start + len(self.first)
        for name, closing in self.steps:
            if not closing:
                found[name.rstrip(".")] = _ending(text[at : at + _WIDEST_HOLE], name)
                break
            end = text.find(closing, at, at + _WIDEST_HOLE)
            if end < 0:
                return None
            found[name] = text[at:end].strip()
            at = end + len(closing)
        if self.before:
            found[self.before] = _token(text[max(start - _WIDEST_HOLE, 0) : start][::-1])[::-1]
        found.pop("_", None)
        return found


def fill(text: str, details: Mapping[str, str]) -> str:
    """Put details into a sentence. `<name|other words>` is for one that not every wording gives."""
    return _SLOT.sub(lambda slot: details.get(slot[1]) or slot[2] or "", text)


def _ending(rest: str, name: str) -> str:
    if name.endswith("..."):
        line = rest.partition("\n")[0]
        return line.removesuffix('"}').removesuffix("}, }").strip().rstrip(".")
    word = _token(rest)
    return word.rstrip(".,;:}") or word


def _token(text: str) -> str:
    return _WORD_END.split(text, maxsplit=1)[0]
