"""The main process's CPU time and memory for a whole run with 63 MiB of JSON, beside `json.load`'s.

Usage: python benchmarks/large_inputs.py IMAGE [LAYOUT...]

"""

import json
import random
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from measuring import VALIDATOR, medians

MODEL = Path(__file__).parents[1] / "examples" / "model"
SIZE = 63 << 20
LOAD = "import json, os, sys; kept = [json.loads(line) for line in open(sys.argv[1])]; os._exit(0)"


def floats(digits: int) -> list[float]:
    return [round(random.random(), digits) for _ in range(3)]


# Layout -> the number of requests, and a row's text.
LAYOUTS: dict[str, tuple[int, Callable[[], str]]] = {
    "short floats": (1, lambda: f"{floats(1)}, "),
    "long floats": (1, lambda: f"{floats(17)}, "),
    "digits": (1, lambda: "[{},{},{}],".format(*random.choices(range(10), k=3))),
    "named rows": (1, lambda: json.dumps({"features": floats(1)}) + ", "),
    "100 lines": (100, lambda: f"{floats(4)}, "),
    "10,000 lines": (10_000, lambda: f"{floats(4)}, "),
}


def write_requests(path: Path, layout: str) -> None:
    random.seed(0)
    count, row = LAYOUTS[layout]
    pool = "".join(row() + "\n" for _ in range(1000))
    length = SIZE // count - 20
    rows = (pool * (length // (len(pool) - 1000) + 1)).splitlines()
    rows = rows[: length * 1000 // (len(pool) - 1000)]
    path.write_text(f'{{"instances": [{"".join(rows).rstrip(", ")}]}}\n' * count)


def main(image: str, *layouts: str) -> None:
    print("| Layout | Size | CPU time | `json.load` | Ratio | Main process |\n|---|---|---|---|---|---|")
    for layout in layouts or LAYOUTS:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "requests.jsonl")
            write_requests(path, layout)
            ours = (*VALIDATOR, "--model", MODEL, "--image", image, "--inputs", path)
            floor, run = medians([(sys.executable, "-c", LOAD, path), ours], 1)
            print(
                f"| {layout} | {path.stat().st_size / (1 << 20):.0f} MiB | {run.cpu_seconds:.1f} s | "
                f"{floor.cpu_seconds:.1f} s | {run.cpu_seconds / floor.cpu_seconds:.1f} | "
                f"{run.megabytes:.0f} MB |",
                flush=True,
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
