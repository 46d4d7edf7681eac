"""The entry point: signals, errors and the exit code."""

import gc
import os
import signal
import sys
from collections.abc import Sequence
from types import FrameType
from typing import NoReturn

from validator.cli import console
from validator.cli.parser import parse
from validator.core.errors import BrokenError, UsageError, ValidatorError

_ENDING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class _Signalled(KeyboardInterrupt):
    """Unwinds every `with` block, and so removes every container."""

    def __init__(self, number: int) -> None:
        self.number = number


def _on_signal(number: int, _frame: FrameType | None) -> None:
    for ending in _ENDING_SIGNALS:  # a second one must not cut the clean-up short
        signal.signal(ending, lambda *_: None)
    raise _Signalled(number)


def main(arguments: Sequence[str]) -> int:
    """Run one command, and return its exit code."""
    console.keep_secret({}, arguments)
    try:
        with console.writing_to(sys.stdout):  # --help and --version end in here
            name, given = parse(arguments)
        console.keep_secret(dict(given.get("env", ())), given.get("flags", ()))
        from validator.cli.commands import run_command

        return run_command(name, given)
    except ValidatorError as error:
        console.say("\n".join(filter(None, (f"error: {error.message}", error.fix))))
        if isinstance(error, UsageError):
            return 2
        return 1 if isinstance(error, BrokenError) else 3
    except BrokenPipeError:
        return 128 + signal.SIGPIPE
    except Exception as error:
        console.say(f"error: validate-serving has a bug. {type(error).__name__}: {error}\nPlease report it.")
        return 3


def run() -> NoReturn:
    for number in _ENDING_SIGNALS:
        if number != signal.SIGHUP or signal.getsignal(number) is not signal.SIG_IGN:  # as under nohup
            signal.signal(number, _on_signal)
    console.open_streams()
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    gc.set_threshold(100_000)  # imports and graphs make many objects that stay, and few cycles
    try:
        code = main(sys.argv[1:])
    except _Signalled as signalled:
        console.say(f"Stopped by {signal.Signals(signalled.number).name}.")
        code = 128 + signalled.number
    gc.freeze()  # or the interpreter's last collections take 0.1 s
    sys.exit(code)
