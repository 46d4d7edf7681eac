"""The main command: models and images in, a report for each pair out."""

import os
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path

from validator.core.deployment import Deployment
from validator.core.errors import BrokenError, UnavailableError, UsageError
from validator.core.findings import Basis, Status
from validator.core.options import Options, covering
from validator.core.outputs import protect, protect_flag_values
from validator.core.progress import Progress, silent
from validator.core.redact import masking
from validator.core.report import Comparison, Report
from validator.core.step_errors import StepError
from validator.core.values import url_of
from validator.deployments.resolve import resolved, with_files_read
from validator.features.expected.writing import require_json_name
from validator.features.facts import Facts
from validator.run.assemble import assemble
from validator.run.catalogue import require_known
from validator.run.job import lists_models, run_job
from validator.run.judge import judge
from validator.serving.configs import model_entries
from validator.storage.store import GivenModel, GivenModels, Store


def run(
    deployment: Deployment,
    options: Options,
    progress: Progress = silent,
    *,
    models: Sequence[Path] = (),
    images: Sequence[str] = (),
) -> Report | Comparison:
    """`models` and `images` are all that were given, where the deployment has only the first of each.

    Raises UsageError for a request that makes no sense. Every other ending is a report.
    """
    try:
        deployment = with_files_read(deployment)
    except UnavailableError as error:
        return build_failure(deployment, options, error)
    with (
        resolved(deployment) as deployment,
        masking(deployment, progress) as progress,
        Store(progress, every_version=lists_models(deployment)) as store,
    ):
        paths = list(models or filter(None, [deployment.model]))
        refuse_misuse(deployment, options)
        for path in paths[1:]:
            refuse_misuse(replace(deployment, model=path), options)
        _require_a_model(deployment)
        given = store.find(paths)
        _refuse_with_several(deployment, options, given.separate, images)
        baselines = store.find([options.baseline] if options.baseline else []).separate
        reports = _on_images(deployment, options, replace(given, baselines=baselines), images, progress)
        reports = with_unused_waivers(reports, options)
        reports = [store.relabelled(_without_commands(report, store.folder)) for report in reports]
    return reports[0] if len(reports) == 1 else Comparison(tuple(reports))


def _on_images(
    deployment: Deployment,
    options: Options,
    models: GivenModels,
    images: Sequence[str],
    progress: Progress,
) -> list[Report]:
    if deployment.definition is None:
        return run_job(deployment, options, models, images or [deployment.image], progress)
    from validator.definitions.build import built

    with ExitStack() as stack:
        building = built(
            deployment.definition,
            folder=deployment.build_context,
            arguments=deployment.build_args,
            target=deployment.build_target,
            runtime=deployment.runtime,
            pull=deployment.pull,
            progress=progress,
        )
        try:
            image = stack.enter_context(building)
        except (BrokenError, UnavailableError) as error:
            return [build_failure(deployment, options, error)]
        on_built = replace(deployment, definition=None, pull="never")
        reports = run_job(on_built, options, models, [image], progress)
    note = f"The image was built from {deployment.definition}, and was removed after the run."
    return [with_note(_without_commands(report, image), note) for report in reports]


def _without_commands(report: Report, removed: Path | str | None) -> Report:
    """A `Run` line cannot work if it needs a copy or an image that is removed when the job ends."""
    checks = (
        replace(check, fix_command=None) if removed and str(removed) in (check.fix_command or "") else check
        for check in report.checks
    )
    return replace(report, checks=tuple(checks))


def with_unused_waivers(reports: list[Report], options: Options) -> list[Report]:
    """Note each waiver that matched nothing, since it would hide a new fault. A blocked check is a match."""
    checks = [check for report in reports for check in report.checks]
    waivers = (
        ("--ignore", options.ignore, (Status.FAIL, Status.WARN, Status.UNVERIFIED)),
        ("--allow-unverified", options.allow_unverified, (Status.UNVERIFIED,)),
    )
    for option, names, statuses in waivers:
        needed = [check.id for check in checks if check.status in statuses or check.blocked_by]
        for name in (name for name in names if not any(covering([name], check) for check in needed)):
            reports = [with_note(each, f"{option} {name} matched nothing in this run.") for each in reports]
    return reports


def with_note(report: Report, note: str) -> Report:
    return replace(report, target=replace(report.target, notes=(*report.target.notes, note)))


def build_failure(deployment: Deployment, options: Options, error: BrokenError | UnavailableError) -> Report:
    check = "image.build" if isinstance(error, BrokenError) else "image.available"
    facts = Facts(deployment, options, errors=(StepError(check, error, basis=Basis.LIVE),))
    return assemble(facts, judge(facts))


def _refuse_with_several(
    deployment: Deployment, options: Options, models: Sequence[GivenModel], images: Sequence[str]
) -> None:
    if len(images) > 1 and not all(image.strip() for image in images):
        raise UsageError("--image is empty.")
    written = {"--write-warmup": options.write_warmup, "--write-expected": options.write_expected}
    for option, value in written.items():
        if value and len(images) > 1:
            raise UsageError(f"{option} works with one image at a time.")
        if value and len(models) > 1 and not lists_models(deployment):
            raise UsageError(f"{option} works with one model at a time.")
    if deployment.url and len(models) > 1:
        raise UsageError("--url names one model, and --model gives several.", "Run once for each.")
    if deployment.cluster.model_claim and len(models) > 1 and not lists_models(deployment):
        raise UsageError(
            "--model-claim works with one model at a time.", "Leave it out to copy each model in."
        )


def _require_a_model(deployment: Deployment) -> None:
    """Without `--model`, there must be an image to hold one, or a flag to name one."""
    named = any(flag.startswith(("--model_config_file=", "--model_base_path=")) for flag in deployment.flags)
    holders = (deployment.model, deployment.image, deployment.definition, deployment.declared, deployment.url)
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
        ("--ca-file", deployment.ca_file),
        ("--baseline", options.baseline),
        *(("--inputs", path) for path in options.inputs if path not in options.in_memory),
        *(("--expect", path) for path in options.expect),
        *(("--mount", mount.source) for mount in deployment.mounts),
    ]
    for option, path in paths:
        may_be_remote = option in ("--model", "--baseline")
        if path is not None and not os.path.lexists(path) and not (may_be_remote and url_of(path)):
            raise UsageError(f"{option} {path} does not exist.")
    if options.max_drift is not None and options.baseline is None:
        raise UsageError("--max-drift needs --baseline.", "Name the model that is deployed now.")
    if deployment.url is None and (deployment.headers or deployment.ca_file):
        raise UsageError("--header and --ca-file apply only to --url.")
    if deployment.definition and (deployment.image is not None or deployment.server_binary):
        raise UsageError(
            "--definition builds the image to validate.", "Leave out --image and --server-binary."
        )
    if deployment.definition is None and (deployment.build_context or deployment.build_args):
        raise UsageError(
            "--build-context and --build-arg have no effect: nothing is built.", "Add --definition."
        )
    if deployment.cluster.model_claim and deployment.model is None:
        raise UsageError(
            "--model-claim needs --model too.", "Give a local copy of the model, to read its signatures from."
        )
    if options.load and options.load.seconds >= options.timeout:
        raise UsageError(f"--timeout leaves no time for a load of {options.load.seconds:g} s.", "Raise it.")
    if (url := deployment.url) and options.load.protocol not in (None, "grpc" if url.is_grpc else "rest"):
        raise UsageError("--protocol is not that of --url.", "Leave it out: the URL gives the protocol.")
    if options.write_expected:
        require_json_name(options.write_expected)
    _protect_files(deployment)


def _protect_files(deployment: Deployment) -> None:
    """Keep outputs from overwriting the inputs that only a deployment file or a model config names."""
    for mount in deployment.mounts:
        protect(mount.source, "the mount")
    if deployment.definition:
        protect(deployment.definition, "the definition")
        protect(deployment.build_context or deployment.definition.parent, "the build context")
    protect_flag_values(deployment.flags)
    for name, _, value in (flag.partition("=") for flag in deployment.flags):
        if name == "--model_config_file":
            with suppress(OSError):  # it may be a path in the image
                text = Path(value).read_text(errors="replace") if Path(value).is_file() else ""
                for entry in model_entries(text):
                    protect(Path(entry.base_path), "the base path")
