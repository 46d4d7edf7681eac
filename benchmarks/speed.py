"""The validator's cost beside the floors, as a Markdown table.

Usage: python benchmarks/speed.py IMAGE MODELS [ROW...]

MODELS is the folder that export_models.py filled. The rows: small, many, resnet50, bart_generate and image.
The row gpu needs a CUDA image, and runs only when it is named.
"""

import json
import os
import shutil
import statistics
import sys
import tempfile
import time
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from measuring import VALIDATOR, XLA, Measured, median, medians

from validator.core.deadline import Deadline
from validator.core.deployment import Deployment
from validator.core.progress import silent
from validator.features.image.steps import inspect_image
from validator.inputs.invent import invent
from validator.launch.workspace import open_workspace
from validator.runtimes.select import select_runtime
from validator.savedmodel.reader import read_model
from validator.serving.rest import request_body

HERE = Path(__file__).parent
FLOOR = (sys.executable, HERE / "floors.py")
PATIENT = "--rest_api_timeout_in_ms=900000"


def row(work: str, ours: Measured, floor: float | None, target: str) -> None:
    against = f"{floor:.1f} s | {ours.seconds / floor:.2f}" if floor else " | "
    print(f"| {work} | {ours.seconds:.2f} s | {against} | {target} | {ours.megabytes:.0f} MB |", flush=True)


def write_body(base: Path, scratch: Path) -> Path:
    model = read_model(base / "1", frozenset({"serve"}))
    request = next(invent(model, model.signatures["serving_default"]))
    body = scratch / "body.json"
    body.write_text(json.dumps(request_body(request.signature, request.inputs)))
    return body


def model_rows(name: str, base: Path, image: str, scratch: Path) -> None:
    small, large = name == "small", name == "bart_generate"
    repeats, flags = (7, []) if small else (1, [PATIENT, XLA]) if large else (3, [])
    body = write_body(base, scratch)
    ours = (*VALIDATOR, "--model", base, "--image", image)
    bare = (*FLOOR, "serve", base, body, image, *flags)
    serve, python, run = medians([bare, (*FLOOR, "python", base, body), (*ours, "--", *flags)], repeats)
    row(f"{name}: default run", run, serve.seconds + python.seconds, "0.7 x" if small else "1.0 x")
    if small:
        serve, run = medians([bare, (*ours, "--no-reference")], repeats)
        row("small: `--no-reference`", run, serve.seconds, "1.75 x")
        row(
            "small: `inspect --model`", median((*VALIDATOR, "inspect", "--model", base), repeats), None, "1 s"
        )
        row("`--help`", median((*VALIDATOR, "--help"), repeats), None, "0.3 s")
    if large:
        row(f"{name}: `--fail-fast`, no XLA flag", median((*ours, "--fail-fast"), 3, code=1), None, "3 s")


def many_models(image: str, scratch: Path) -> None:
    for number in range(10):
        shutil.copytree(HERE.parent / "examples" / "model", scratch / f"model-{number}")
    ours = (*VALIDATOR, "--image", image, "--model")
    one, ten = medians([(*ours, scratch / "model-0"), (*ours, scratch)], 5)
    row("Ten small models in one job, against one", ten, one.seconds, "3 x")


def simulation_row(image: str, scratch: Path) -> None:
    """What the simulated GPU adds to a run. The small model takes no time to load or compile."""
    base = (HERE.parent / "examples" / "model").resolve()
    bare = (*FLOOR, "serve", base, write_body(base, scratch), image)
    ours = (*VALIDATOR, "--model", base, "--image", image, "--allow-unverified", "platform", "--json", "-")
    serve, without, run = medians([bare, (*ours, "--no-simulate-gpu"), ours], 7)
    if not run.report["target"]["simulated_gpu"]:
        raise SystemExit(f"No GPU was simulated on {image}:\n{run.output}")
    added = replace(run, seconds=run.seconds - without.seconds)
    row("small: added by the simulated GPU", added, serve.seconds, "1.0 x")


def look_once(image: str, streamed: set[str]) -> float:
    """The seconds to read all that we read from an uncached image. Notes the files that are scanned."""
    deployment = Deployment(image=image)
    with tempfile.TemporaryDirectory() as os.environ["VALIDATE_SERVING_CACHE"], ExitStack() as stack:
        start = time.perf_counter()
        workspace = stack.enter_context(
            open_workspace(select_runtime(deployment), deployment, Deadline(900), silent)
        )
        read = workspace.view.read
        workspace.view.read = lambda path: streamed.add(path) or read(path)
        inspect_image(workspace, deployment, will_scan=True)
        return time.perf_counter() - start


def first_look(image: str) -> None:
    streamed: set[str] = set()
    seconds = statistics.median(look_once(image, streamed) for _ in range(5))
    floor = median((*FLOOR, "stream", image, *streamed), 5)
    work = f"First look at an image ({int(floor.output) / 1e9:.1f} GB scanned)"
    print(f"| {work} | {seconds:.2f} s | {floor.seconds:.1f} s | {seconds / floor.seconds:.2f} | 1.5 x | |")


def main(image: str, models: str, *rows: str) -> None:
    print("| Work | Time | Floor | Ratio | Target | Main process |\n|---|---|---|---|---|---|")
    median((*VALIDATOR, "inspect", "--image", image, "--allow-unverified", "platform"), 1)  # fills the cache
    for name in rows or ("small", "many", "resnet50", "bart_generate", "image"):
        if name == "image":
            first_look(image)
            continue
        with tempfile.TemporaryDirectory() as scratch:
            if name == "gpu":
                simulation_row(image, Path(scratch))
                continue
            if name == "many":
                many_models(image, Path(scratch))
                continue
            base = HERE.parent / "examples" / "model" if name == "small" else Path(models, name)
            model_rows(name, base.resolve(), image, Path(scratch))


if __name__ == "__main__":
    main(*sys.argv[1:])
