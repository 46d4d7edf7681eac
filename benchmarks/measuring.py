"""Timing whole commands, and the memory of their first process."""

import compileall
import contextlib
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

VALIDATOR = (sys.executable, "-m", "validator")
XLA = "--xla_cpu_compilation_enabled=true"

compileall.compile_dir(Path(__file__).parents[1] / "validator", quiet=1)  # as installing does


@dataclass(frozen=True)
class Measured:
    seconds: float
    megabytes: float  # the peak resident size of the process itself, without its children
    code: int
    output: str
    cpu_seconds: float  # also without its children

    @property
    def report(self) -> Any:
        return json.loads(self.output)


def once(command: Sequence[object]) -> Measured:
    with tempfile.TemporaryFile("w+") as output:
        start, peak = time.perf_counter(), 0
        process = subprocess.Popen([str(word) for word in command], stdout=output, stderr=subprocess.DEVNULL)
        while os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) is None:
            with contextlib.suppress(OSError):
                status = Path(f"/proc/{process.pid}/status").read_text()
                peak = max([peak, *map(int, re.findall(r"VmHWM:\s+(\d+)", status))])
            time.sleep(0.01)
        seconds = time.perf_counter() - start
        user, system = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()[11:13]
        cpu_seconds = (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")
        output.seek(0)
        return Measured(seconds, peak / 1024, process.wait(), output.read(), cpu_seconds)


def median(command: Sequence[object], repeats: int, code: int = 0) -> Measured:
    return medians([command], repeats, code)[0]


def medians(commands: Sequence[Sequence[object]], repeats: int, code: int = 0) -> list[Measured]:
    """The commands take turns, so that a machine that speeds up or slows down favours none."""
    rounds = [[once(command) for command in commands] for _ in range(repeats)]
    return [_summary(command, runs, code) for command, *runs in zip(commands, *rounds, strict=True)]


def _summary(command: Sequence[object], runs: Sequence[Measured], code: int) -> Measured:
    """A command that ends otherwise than it should has measured nothing."""
    if wrong := [run for run in runs if run.code != code]:
        raise SystemExit(f"{command} ended with {wrong[0].code}:\n{wrong[0].output}")
    return Measured(
        statistics.median(run.seconds for run in runs),
        max(run.megabytes for run in runs),
        code,
        runs[0].output,
        statistics.median(run.cpu_seconds for run in runs),
    )
