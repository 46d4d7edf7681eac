"""The main job: one deployment in, one report out."""

import os
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

from validator.checks.catalogue import require_known
from validator.checks.judge import judge
from validator.core.deadline import Deadline
from validator.core.deployment import Deployment
from validator.core.errors import BrokenError, UnavailableError, UsageError
from validator.core.findings import Basis
from validator.core.options import Options
from validator.core.progress import Progress, silent
from validator.core.report import Comparison, Report
from validator.definitions.deployments.resolve import resolved
from validator.facts.errors import StageError
from validator.facts.facts import Facts
from validator.pipeline.assemble import assemble
from validator.pipeline.outputs import is_inside
from validator.pipeline.validation import validate_deployment

_SIDE_BY_SIDE = 4


def run(
    deployment: Deployment,
    options: Options,
    progress: Progress = silent,
    cancelled: threading.Event | None = None,
) -> Report:
    """Raises UsageError for a request that makes no sense. Every other ending is a report."""
    with resolved(deployment) as deployment:
        return _run(deployment, options, progress, cancelled)


def _run(
    deployment: Deployment, options: Options, progress: Progress, cancelled: threading.Event | None
) -> Report:
    refuse_misuse(deployment, options)
    _require_a_model(deployment)
    if deployment.definition is None:
        return validate_deployment(deployment, options, Deadline(options.timeout, cancelled), progress)
    from validator.definitions.build import built

    with ExitStack() as stack:
        building = built(
            deployment.definition,
            folder=deployment.build_context,
            runtime=deployment.runtime,
            pull=deployment.pull,
            progress=progress,
        )
        try:
            image = stack.enter_context(building)
        except (BrokenError, UnavailableError) as error:
            return build_failure(deployment, options, error)
        report = _run(
            replace(deployment, image=image, definition=None, pull="never"), options, progress, cancelled
        )
    return with_note(report, f"The image was built from {deployment.definition}, and is removed.")


def with_note(report: Report, note: str) -> Report:
    return replace(report, target=replace(report.target, notes=(*report.target.notes, note)))


def build_failure(deployment: Deployment, options: Options, error: BrokenError | UnavailableError) -> Report:
    check = "image.build" if isinstance(error, BrokenError) else "image.available"
    facts = Facts(deployment, options, errors=(StageError(check, error, basis=Basis.LIVE),))
    return assemble(facts, judge(facts))


def compare(
    deployment: Deployment, images: Sequence[str], options: Options, progress: Progress = silent
) -> Comparison:
    """Validate on each image: side by side, unless they would share a GPU or spoil each other's timings."""
    if options.write_warmup:
        raise UsageError("--write-warmup works with one image at a time.")
    if not all(image.strip() for image in images):
        raise UsageError("--image is empty.")
    with resolved(deployment) as deployment:
        return _compare(deployment, images, options, progress)


def _compare(
    deployment: Deployment, images: Sequence[str], options: Options, progress: Progress
) -> Comparison:
    alone = deployment.resources.gpus or options.max_latency_ms is not None
    cancelled = threading.Event()

    def one(image: str) -> Report:
        return run(replace(deployment, image=image), options, partial(_labelled, progress, image), cancelled)

    with ThreadPoolExecutor(1 if alone else _SIDE_BY_SIDE) as pool:
        try:
            return Comparison(tuple(pool.map(one, images)))
        finally:
            cancelled.set()  # on an error or a signal, the other runs clean up and end


def _labelled(progress: Progress, image: str, line: str) -> None:
    progress(f"{image}: {line}")


def _require_a_model(deployment: Deployment) -> None:
    """Without `--model`, there must be an image to hold one, or a flag to name one."""
    named = any(flag.startswith(("--model_config_file=", "--model_base_path=")) for flag in deployment.flags)
    holders = (deployment.model, deployment.image, deployment.definition, deployment.declared)
    if not named and all(holder is None for holder in holders):
        raise UsageError("There is no model to validate.", "Give --model PATH. See validate-serving --help.")


def refuse_misuse(deployment: Deployment, options: Options) -> None:
    """Raises UsageError, before any slow step."""
    require_known(options.select, "--select")
    require_known(options.ignore, "--ignore")
    require_known(options.allow_unverified, "--allow-unverified")
    paths = [
        ("--model", deployment.model),
        ("--definition", deployment.definition),
        ("--baseline", options.baseline),
        *(("--inputs", path) for path in options.inputs),
        *(("--mount", mount.source) for mount in deployment.mounts),
    ]
    for option, path in paths:
        if path is not None and not os.path.lexists(path):
            raise UsageError(f"{option} {path} does not exist.")
    if deployment.definition and (deployment.image is not None or deployment.server_binary):
        raise UsageError(
            "--definition builds the image to validate.", "Leave out --image and --server-binary."
        )
    if deployment.cluster.model_claim and deployment.model is None:
        raise UsageError(
            "--model-claim needs --model too.", "Give a local copy of the model, to read its signatures from."
        )
    if options.write_warmup and is_inside(options.write_warmup, deployment.model):
        raise UsageError(
            "--write-warmup points into the model, which we never write to.",
            "Choose another folder, and copy the file into assets.extra.",
        )
