"""Many runs in a row on a sound model must all pass, and leave nothing.

Usage: python benchmarks/soak.py IMAGE CUDA_IMAGE [RUNS]

One run in five uses CUDA_IMAGE, on a simulated GPU. Nothing else may start containers meanwhile.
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


def passes(image: str, simulate: bool) -> bool:
    waiver = ("--allow-unverified", "platform") if simulate else ()
    run = once((*VALIDATOR, "--model", MODEL, "--image", image, "--strict", "--json", "-", *waiver))
    if run.code == 0 and bool(run.report["target"]["simulated_gpu"]) == simulate:
        return True
    print(run.output, file=sys.stderr)
    return False


def main(image: str, cuda_image: str, runs: str = "100") -> int:
    simulated = [number % 5 == 4 for number in range(int(runs))]
    with tempfile.TemporaryDirectory() as os.environ["TMPDIR"]:
        before = inventory(os.environ["TMPDIR"])
        passed = [passes(cuda_image if simulate else image, simulate) for simulate in simulated]
        leaks = inventory(os.environ["TMPDIR"]) - before
    print(f"{sum(passed)} of {runs} runs passed; {sum(simulated)} had a simulated GPU.")
    print(f"Left behind: {sorted(leaks) or 'nothing'}")
    return int(not all(passed) or bool(leaks))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
