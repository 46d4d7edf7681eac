"""Draw the README's picture from a real run: `python -m assets.make_picture`."""

import fcntl
import io
import os
import pty
import shlex
import struct
import subprocess
import sys
import termios
from contextlib import suppress
from pathlib import Path

from rich.console import Console
from rich.terminal_theme import TerminalTheme
from rich.text import Text

PICTURE = Path(__file__).resolve().with_name("run.svg")
ROOT = PICTURE.parents[1]
ARGUMENTS = ("--model", "examples/xla_model")
COLUMNS = 104

_BLACK, _WHITE = (22, 27, 34), (230, 237, 243)
_RED_TO_CYAN = [
    (255, 123, 114),
    (86, 211, 100),
    (227, 179, 65),
    (121, 192, 255),
    (210, 168, 255),
    (86, 212, 221),
]
_THEME = TerminalTheme(_BLACK, _WHITE, [_BLACK, *_RED_TO_CYAN, _WHITE])
# Rich's own template loads a font from the network.
_TEMPLATE = """<svg viewBox="0 0 {width} {height}" xmlns="http://www.w3.org/2000/svg">
<style>
.{unique_id}-matrix {{ font: {char_height}px ui-monospace, Menlo, Consolas, "DejaVu Sans Mono", monospace }}
{styles}
</style>
<defs>{lines}</defs>
{chrome}
<g class="{unique_id}-matrix" transform="translate({terminal_x}, {terminal_y})">{matrix}</g>
</svg>
"""


def output() -> str:
    """What the tool prints in a terminal, with `python` and `$PWD` in place of this machine's paths."""
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 50, COLUMNS, 0, 0))
    command = [sys.executable, "-m", "validator", *ARGUMENTS]
    env = os.environ | {"FORCE_COLOR": "1", "NO_COLOR": "", "GITHUB_ACTIONS": ""}
    printed = b""
    with subprocess.Popen(command, cwd=ROOT, env=env, stdout=theirs, stderr=subprocess.DEVNULL):
        os.close(theirs)
        with suppress(OSError):  # reading a terminal that has closed
            while data := os.read(ours, 4096):
                printed += data
    os.close(ours)
    text = printed.decode().replace("\r\n", "\n")
    return text.replace(shlex.quote(sys.executable), "python").replace(str(ROOT), "$PWD")


def draw() -> str:
    console = Console(file=io.StringIO(), width=COLUMNS, record=True, force_terminal=True, no_color=False)
    console.print(Text(f"$ {shlex.join(['validate-serving', *ARGUMENTS])}", "bold"))
    console.print(Text.from_ansi(output().rstrip()))
    return console.export_svg(title="", theme=_THEME, code_format=_TEMPLATE, unique_id="run")


if __name__ == "__main__":
    PICTURE.write_text(draw(), encoding="utf-8")
