"""From a spec, or from a user's own definition, to an image."""

import math
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from validator.core.deadline import Deadline
from validator.core.errors import UnavailableError, UsageError
from validator.core.progress import Progress, silent
from validator.core.text import read_text
from validator.definitions.base import Base
from validator.definitions.contents import contents_of
from validator.definitions.quoting import is_plain_path
from validator.definitions.reading import base_images, bootstraps, context_of, format_of
from validator.definitions.render import STAGING, CopiedFile, fill
from validator.definitions.spec import Spec
from validator.definitions.staging import stage
from validator.runtimes.apptainer.build import build_sif, temporary_sandbox
from validator.runtimes.apptainer.engine import ApptainerEngine, find_engine
from validator.runtimes.docker.build import build_image, temporary_image
from validator.runtimes.docker.build_context import BuildContext
from validator.runtimes.docker.endpoints import docker_is_installed
from validator.runtimes.docker.engine import DockerEngine
from validator.runtimes.docker.images import get_image
from validator.runtimes.host.scratch import scratch_folder
from validator.runtimes.select import Builder, builder_of, select_engine

_REGISTRIES = frozenset(("docker", "library", "oras", "shub"))
_TAG = re.compile(
    r"([a-zA-Z0-9.-]+(:[0-9]+)?/)?[a-z0-9]+(([._/]|__|-+)[a-z0-9]+)*(:\w[\w.-]{0,127})?", re.ASCII
)
_READS_CONTEXT = re.compile(rf"^\s*(COPY|ADD)\s(?!.*{STAGING})|--mount=", re.IGNORECASE | re.MULTILINE)


def build_spec(
    spec: Spec,
    *,
    tag: str | None = None,
    output: Path | None = None,
    template: Path | None = None,
    runtime: str = "auto",
    pull: str = "missing",
    progress: Progress = silent,
) -> str:
    """Build for Docker or Podman as `tag`, or a SIF file as `output`. Returns what to give as --image."""
    if tag is not None and output is None:
        return _build_tag(spec, tag, template, runtime, pull, progress)
    if output is not None and tag is None:
        return _build_file(spec, output.absolute(), template, runtime, pull, progress)
    raise UsageError(
        "Give either --tag NAME or --output FILE.sif.",
        "--tag builds with Docker or Podman, and --output with Apptainer or SingularityCE.",
    )


@contextmanager
def built(
    definition: Path,
    *,
    folder: Path | None = None,
    arguments: Mapping[str, str] | None = None,
    target: str | None = None,
    runtime: str = "auto",
    pull: str = "missing",
    progress: Progress = silent,
) -> Iterator[str]:
    """The image of a Dockerfile or a Singularity definition, for the length of the block.

    `folder` is the build's context. `target` is a stage of a Dockerfile.
    """
    text = read_text(definition, "the definition")
    if folder and not folder.is_dir():
        raise UsageError(f"The build context {folder} is not a folder.")
    folder, arguments = (folder or context_of(text, definition.parent)).absolute(), arguments or {}
    if format_of(text, definition) == "singularity":
        apptainer = _apptainer(runtime)
        _check_pull(text, pull)
        with temporary_sandbox(apptainer, text, folder, arguments, progress) as sandbox:
            yield str(sandbox)
        return
    own = definition.absolute().with_name(f"{definition.name}.dockerignore")
    ignore_file = own if own.exists() else folder / ".dockerignore"
    context = BuildContext(text, folder, ignore_file, arguments=arguments, target=target)
    for_apptainer = builder_of(runtime) is Builder.APPTAINER
    with select_engine("docker" if for_apptainer else runtime) as engine:
        _get_bases(engine, context, pull, progress)
        with temporary_image(engine, context, progress) as image:
            yield f"docker-daemon:{image}" if for_apptainer else image


def _build_tag(
    spec: Spec, tag: str, template: Path | None, runtime: str, pull: str, progress: Progress
) -> str:
    if not _TAG.fullmatch(tag):
        raise UsageError(f"{tag!r} cannot be an image's name.", "Write NAME[:TAG], with NAME in lower case.")
    files = contents_of(spec).copies
    names = [f"{STAGING}-{index}" for index in range(len(files))]
    copies = [
        CopiedFile(name, file.target, file.source.is_dir()) for name, file in zip(names, files, strict=True)
    ]
    text = fill(spec, Base.parse(spec.base), copies, "docker", template)
    folder = Path.cwd() if _READS_CONTEXT.search(text) else None  # a template may copy files of its own
    with select_engine(runtime) as engine, scratch_folder() as staged:
        context = BuildContext(text, folder, Path(".dockerignore"), staged, classic=template is None)
        _get_bases(engine, context, pull, progress)
        stage(files, [staged / name for name in names])
        build_image(engine, context, tag, progress)
    return tag


def _build_file(
    spec: Spec, output: Path, template: Path | None, runtime: str, pull: str, progress: Progress
) -> str:
    if output.exists() and not output.is_file():
        raise UsageError(
            f"Cannot write the image to {output}: it is not a file.", "Name a file, such as model.sif."
        )
    files, base = contents_of(spec).copies, Base.parse(spec.base)
    if base.bootstrap == "localimage" and not Path(base.name).exists():
        raise UsageError(f"The base image {base.name} does not exist.")
    apptainer = _apptainer(runtime)
    with scratch_folder() as staged:
        if files and not is_plain_path(str(staged)):
            raise UsageError(
                f"The path {staged.parent} has characters that a Singularity definition cannot contain.",
                "Set TMPDIR to another folder.",
            )
        places = [staged / str(index) for index in range(len(files))]
        copies = [
            CopiedFile(str(place), f.target, f.source.is_dir())
            for place, f in zip(places, files, strict=True)
        ]
        text = fill(spec, base if pull == "always" else _nearest(base), copies, "singularity", template)
        _check_pull(text, pull)
        stage(files, places)
        build_sif(apptainer, text, Path.cwd(), output, progress)
    return str(output)


def _apptainer(runtime: str) -> ApptainerEngine:
    if runtime != "auto" and builder_of(runtime) is not Builder.APPTAINER:
        raise UsageError(f"--runtime {runtime} cannot build a Singularity image.", "Use --runtime apptainer.")
    return find_engine(Deadline(60), "apptainer" if runtime == "auto" else runtime)


def _nearest(base: Base) -> Base:
    """Docker's copy of the image, if it has one: there may be no other."""
    if base.bootstrap == "docker" and "@" not in base.name and docker_is_installed():
        with suppress(UnavailableError), select_engine("docker") as engine:
            get_image(engine, base.name, "never", silent, Deadline(60))
            return base.in_daemon()
    return base


def _get_bases(engine: DockerEngine, context: BuildContext, pull: str, progress: Progress) -> None:
    """Fetch them first, so that an image that is not to be had is not taken for a faulty Dockerfile."""
    for image in dict.fromkeys(base_images(context.text, context.arguments, context.target)):
        get_image(engine, image, pull, progress, Deadline(math.inf))


def _check_pull(definition: str, pull: str) -> None:
    if pull == "never" and _REGISTRIES.intersection(bootstraps(definition)):
        raise UnavailableError(
            "The base image would come from a registry, and --pull is never.",
            "Start from a .sif file or from an image that Docker has, or use --pull missing.",
        )
