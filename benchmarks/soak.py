"""Many runs in a row on a sound model must all pass, and leave nothing.

Usage: python benchmarks/soak.py IMAGE [RUNS]     on a machine where nothing else starts containers
"""

import contextlib
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from measuring import VALIDATOR, once

MODEL = Path(__file__).parents[1] / "examples" / "model"


def inventory(scratch: str) -> set[str]:
    found = {f"file {path}" for path in (*Path(scratch).rglob("*"), *Path().iterdir())}
    for kind, command in (
        ("container", "docker ps -aq"),
        ("volume", "docker volume ls -q"),
        ("port", "ss -Hltn"),
    ):
        lines = subprocess.run(
            command.split(), capture_output=True, text=True, check=True
        ).stdout.splitlines()
        found |= {f"{kind} {' '.join(line.split())}" for line in lines}
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):  # whatever a run starts inherits its TMPDIR
            if f"TMPDIR={scratch}".encode() in (process / "environ").read_bytes():
                found.add(f"process {(process / 'cmdline').read_bytes()!r}")
    return found


def main(image: str, runs: str = "100") -> int:
    with tempfile.TemporaryDirectory() as os.environ["TMPDIR"]:
        before = inventory(os.environ["TMPDIR"])
        codes = [
            once((*VALIDATOR, "--model", MODEL, "--image", image, "--strict")).code for _ in range(int(runs))
        ]
        leaks = inventory(os.environ["TMPDIR"]) - before
    print(f"{codes.count(0)} of {runs} runs passed. Left behind: {sorted(leaks) or 'nothing'}")
    return int(any(codes) or bool(leaks))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
