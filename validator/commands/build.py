"""Building an image from a spec, and validating what was built."""

from dataclasses import dataclass, replace
from pathlib import Path

from validator.commands.inspect import inspect
from validator.commands.validate import build_failure, refuse_misuse, run, with_note
from validator.core.deployment import Deployment
from validator.core.errors import BrokenError, UnavailableError
from validator.core.options import Options
from validator.core.progress import Progress, silent
from validator.core.report import Report
from validator.definitions.build import build_spec
from validator.definitions.spec import Spec


@dataclass(frozen=True)
class Destination:
    """One of `tag` and `output`."""

    tag: str | None = None
    output: Path | None = None
    template: Path | None = None


def build(
    spec: Spec, to: Destination, deployment: Deployment, options: Options, progress: Progress = silent
) -> Report:
    """`deployment` says how to run the result. With no model in it, the image alone is checked."""
    refuse_misuse(deployment, options)
    try:
        image = build_spec(
            spec,
            tag=to.tag,
            output=to.output,
            template=to.template,
            runtime=deployment.runtime,
            pull=deployment.pull,
            progress=progress,
        )
    except (BrokenError, UnavailableError) as error:
        return build_failure(deployment, options, error)
    # The model, the flags and the variables are in the image now, and it must work without our help.
    deployment = replace(deployment, image=image, model=None, flags=(), env={}, pull="never")
    has_model = spec.model or deployment.mounts
    report = (run if has_model else inspect)(deployment, options, progress)
    assert isinstance(report, Report)  # of one image, with no --model
    if not has_model:
        report = with_note(
            report, "The image holds no model, so only test models were served. Give yours with --model."
        )
    return replace(report, outputs=(image, *report.outputs))
