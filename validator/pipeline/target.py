"""What a run was aimed at, in words for the report."""

import posixpath
from collections.abc import Iterator

from validator.launch.placement import has_versions
from validator.launch.plan import Survey
from validator.pipeline.stage import Stage


def choose_platform(asked: str, gpus: bool, cuda_runtime: str | None) -> tuple[str, str]:
    """The platform that the model will be deployed on, and why we think so."""
    if asked != "auto":
        return asked, f"--platform {asked} was given"
    if gpus:
        return "cuda", "a GPU was asked for"
    if cuda_runtime:
        return "cuda", f"the image ships the CUDA runtime, {posixpath.basename(cuda_runtime)}"
    return "cpu", "no GPU was asked for, and no CUDA runtime comes with the server"


def placement_notes(stage: Stage, survey: Survey) -> Iterator[str]:
    for placement in survey.placements:
        base, layout = placement.entry.base_path, placement.layout
        if not placement.supplied:
            if stage.view.on_host(base) is None:
                yield f"Model {placement.entry.name} was read from {base} in the image."
            continue
        if layout.base is None and not all(folder.name.isdigit() for folder in layout.versions.values()):
            yield (
                "We supplied the version folder: TF Serving needs the SavedModel in a numbered one, "
                "such as model/1."
            )
        if not stage.runtime.shares_files and has_versions(stage.view, base):
            yield f"--model covered the model that was already at {base}."
