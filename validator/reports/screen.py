"""Lines for a terminal: wrapped under their labels there, and left whole anywhere else."""

import os
import textwrap
from collections.abc import Sequence
from typing import TextIO

from rich.cells import cell_len
from rich.color import ColorSystem
from rich.style import Style

from validator.reports.tables import NONE, TONES, Table
from validator.reports.text import plain

STYLES = {"fail": "red", "unverified": "magenta", "warn": "yellow", "pass": "green", "skip": "dim"}
_WIDEST = 120
_NARROWEST_TEXT = 30

Span = tuple[str, str]  # text, and its style


def wants_colour(file: TextIO) -> bool:
    if os.environ.get("NO_COLOR"):
        return False
    return bool(os.environ.get("FORCE_COLOR")) or (file.isatty() and os.environ.get("TERM") != "dumb")


class Screen:
    def __init__(self, file: TextIO) -> None:
        self._file = file
        self._colours = ColorSystem.STANDARD if wants_colour(file) else None
        self._width = _width_of(file)
        self._started = self._gap = False

    def gap(self) -> None:
        """An empty line, if there is something both before and after it."""
        self._gap = self._started

    def line(self, lead: Sequence[Span], text: str = "", style: str = "", *, wrap: bool = True) -> None:
        """`text` after `lead`, with any further lines of it aligned under the first."""
        lead = [(plain(part), part_style) for part, part_style in lead]
        indent = sum(cell_len(part) for part, _ in lead)
        pieces = [plain(text)]
        if wrap and self._width and indent + cell_len(pieces[0]) > self._width:
            if self._width - indent < _NARROWEST_TEXT and "".join(part for part, _ in lead).strip():
                self._write(lead)
                indent = 4
                lead = [(" " * indent, "")]
            room = max(self._width - indent, 10)
            pieces = textwrap.wrap(pieces[0], room, break_long_words=False, break_on_hyphens=False)
        for piece in pieces:
            self._write([*lead, (plain(piece), style)])
            lead = [(" " * indent, "")]

    def table(self, table: Table) -> None:
        """Aligned columns with no borders. The last one, often prose, is the only one that wraps."""
        if not table.rows:
            return
        self.gap()
        rows = [[plain(cell) for cell in row] for row in (table.headings, *table.rows)]
        widths = [max(map(cell_len, column)) + 2 for column in zip(*rows, strict=True)]
        cramped = self._width and self._width - sum(widths[:-1]) < min(_NARROWEST_TEXT, widths[-1] - 2)
        for number, row in enumerate(rows):
            styles = [
                _cell_style(table, column, cell) if number else "bold" for column, cell in enumerate(row)
            ]
            cells = zip(row, widths, styles, strict=True)
            *lead, _ = [(cell + " " * (width - cell_len(cell)), style) for cell, width, style in cells]
            if table.evidence == len(row) - 1 and (row[-1] == NONE or (cramped and not number)):
                self.line(lead)
            else:
                self.line(lead, row[-1], styles[-1])
        self.gap()

    def _write(self, spans: Sequence[Span]) -> None:
        shown = list(spans)
        while shown and not shown[-1][0].strip():
            shown.pop()
        if shown:
            shown[-1] = (shown[-1][0].rstrip(), shown[-1][1])
        line = "".join(Style.parse(style).render(text, color_system=self._colours) for text, style in shown)
        encoding = getattr(self._file, "encoding", None) or "utf-8"
        self._file.write("\n" * self._gap + line.encode(encoding, "backslashreplace").decode(encoding) + "\n")
        self._started, self._gap = True, False


def _cell_style(table: Table, column: int, cell: str) -> str:
    if column in table.judging:
        return STYLES[TONES[cell]] if cell in TONES else ""
    return "dim" if column == table.evidence else ""


def _width_of(file: TextIO) -> int | None:
    if not file.isatty():
        return None
    try:
        return min(os.get_terminal_size(file.fileno()).columns or 80, _WIDEST)
    except (OSError, ValueError):
        return 80
