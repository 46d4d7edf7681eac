"""Reading a log of any size, however it was saved."""

import codecs
import gzip
import io
import json
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import chain
from typing import BinaryIO, cast

from validator.core.errors import UsageError
from validator.diagnosis.triage import Triage

_BLOCK = 1 << 20
_OVERLAP = 2000  # kept when a line is longer than a block, so that no message is cut in two
_EXACT_LINES = 20_000
_OTHER_ARCHIVES = {b"PK\x03\x04": "zip", b"\x28\xb5\x2f\xfd": "zstd", b"\xfd7zXZ": "xz", b"BZh9": "bzip2"}


class LogReader:
    """Feeds a stream to a Triage. Afterwards, its attributes say what there was to read."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.triage = Triage()
        self.lines = 0
        self.beginning = ""
        self.cut_short = False  # a gzip file that ends early; what came before was read

    def read(self, stream: BinaryIO) -> None:
        pending = ""
        for text in self._texts(stream):
            self.beginning = self.beginning or text.strip()[:1000]
            whole, newline, pending = (pending + text).rpartition("\n")
            if newline:
                self._take(whole)
            elif len(pending) > _BLOCK:
                self.triage.tally(pending, self.lines + 1)
                pending = pending[-_OVERLAP:]
        if pending:
            self._take(pending)

    def _take(self, block: str) -> None:
        """Tally whole lines. Deep in a long log, lines that differ only in numbers are judged once."""
        first, lines = self.lines + 1, block.split("\n")
        self.lines += len(lines)
        shapes: list[str] | list[bytes] = lines
        if self.lines > _EXACT_LINES:
            shapes = block.encode(errors="replace").translate(None, b"0123456789abcdef").split(b"\n")
        at, tally = 0, self.triage.tally
        for shape, count in Counter[str | bytes](shapes).items():  # in order of first appearance
            at = shapes.index(shape, at)  # type: ignore[arg-type]
            tally(lines[at], first + at, count)

    def _texts(self, stream: BinaryIO) -> Iterator[str]:
        blocks = self._blocks(stream)
        start = next(blocks, b"")
        decoder = codecs.getincrementaldecoder(json.detect_encoding(start))(errors="replace")
        lines = io.IncrementalNewlineDecoder(decoder, translate=True)
        for block in chain([start], blocks):
            yield lines.decode(block)
        yield lines.decode(b"", final=True)

    def _blocks(self, stream: BinaryIO) -> Iterator[bytes]:
        try:
            read = self._opened(stream)
            block = b""
            while piece := read(_BLOCK):
                block += piece
                if len(block) >= _BLOCK // 2:
                    yield block
                    block = b""
        except EOFError:
            self.cut_short = True
        except (OSError, zlib.error) as error:
            raise UsageError(f"Cannot read {self.name}: {error}.") from error
        yield block

    def _opened(self, stream: BinaryIO) -> Callable[[int], bytes]:
        file = io.BufferedReader(cast(io.RawIOBase, stream))  # it can look ahead, even in a pipe
        start = file.peek(8)
        for mark, kind in _OTHER_ARCHIVES.items():
            if start.startswith(mark):
                raise UsageError(f"Cannot read {self.name}: it is a {kind} file.", "Unpack it first.")
        return gzip.GzipFile(fileobj=file).read1 if start.startswith(b"\x1f\x8b") else file.read
