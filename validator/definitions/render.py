"""A spec as a Dockerfile or a Singularity definition."""

import traceback
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import jinja2
from jinja2.sandbox import ImmutableSandboxedEnvironment

from validator.core.deployment import Mount
from validator.core.errors import UsageError
from validator.core.text import did_you_mean, listing, read_text
from validator.definitions import quoting
from validator.definitions.base import Base
from validator.definitions.contents import contents_of
from validator.definitions.spec import Spec
from validator.definitions.staging import is_public

TEMPLATES = {"docker": "Dockerfile.j2", "singularity": "Singularity.def.j2"}
STAGING = "validate-serving-files"


@dataclass(frozen=True)
class CopiedFile:
    """A file or folder for the image, as a template sees it."""

    source: str
    target: str
    folder: bool
    origin: str | None = None  # set if the reader must first copy it from here to `source`
    private: bool = False  # some users cannot read it as it is


def render(spec: Spec, format: str, template: Path | None = None) -> str:
    """A definition to build by hand from the working directory."""
    if format not in TEMPLATES:
        raise UsageError(f"There is no format {format!r}.", f"The formats are {listing(TEMPLATES)}.")
    copies = [_by_hand(copy, index, format) for index, copy in enumerate(contents_of(spec).copies)]
    return fill(spec, Base.parse(spec.base), copies, format, template)


def fill(spec: Spec, base: Base, copies: Sequence[CopiedFile], format: str, template: Path | None) -> str:
    """The definition, given where the builder will find the base and the files."""
    if format == "docker" and not base.is_reference:
        raise UsageError(
            f"A Dockerfile cannot start from {spec.base}.",
            "Give an image reference, or use the Singularity format.",
        )
    contents = contents_of(spec)
    values = {
        **vars(contents),
        "base": base.name,
        "bootstrap": base.bootstrap,
        "copies": tuple(copies),
        "model_name": contents.env["MODEL_NAME"],
    }
    if template is None:
        return _environment().get_template(TEMPLATES[format]).render(values)
    source = read_text(template, "the template")
    if not source.strip():
        raise UsageError(f"Cannot use the template {template}: it is empty.")
    try:
        return _environment().from_string(source).render(values)
    except Exception as error:  # a template can raise anything, down to a division by zero
        raise _template_error(template, error, list(values)) from error


def _by_hand(copy: Mount, index: int, format: str) -> CopiedFile:
    source, here = copy.source.resolve(), Path.cwd()
    inside = source.is_relative_to(here)
    path = f"./{source.relative_to(here)}" if inside else str(source)
    entries = [source, *source.rglob("*")]
    # Docker reads nothing outside its context, and copies links as links.
    reachable = format != "docker" or (inside and not any(map(Path.is_symlink, entries)))
    private = not all(map(is_public, entries))
    if reachable and quoting.is_plain_path(path):
        return CopiedFile(path, copy.target, source.is_dir(), private=private)
    origin = quoting.one_line(str(source), f"The path {str(source)!r}")
    return CopiedFile(f"./{STAGING}-{index}", copy.target, source.is_dir(), origin, private)


def _environment() -> jinja2.Environment:
    package = Path(__file__).parent
    environment = ImmutableSandboxedEnvironment(
        loader=jinja2.FileSystemLoader(  # the wheel's folder, or the checkout's
            next(filter(Path.is_dir, (package / "templates", package.parent.parent / "templates")))
        ),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {"shell": quoting.shell, "docker": quoting.docker, "json_text": quoting.json_text}
    return environment


def _template_error(template: Path, error: Exception, names: Sequence[str]) -> UsageError:
    lines = [
        frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == "<template>"
    ]
    line = error.lineno if isinstance(error, jinja2.TemplateSyntaxError) else next(reversed(lines), None)
    problem, fix = str(error) or type(error).__name__, None
    if isinstance(error, jinja2.TemplateNotFound):
        problem = f"it refers to {error.name!r}, and only {listing(TEMPLATES.values())} can be used"
    elif isinstance(error, jinja2.UndefinedError):
        fix = did_you_mean(problem.split("'")[1], names) if problem.endswith("' is undefined") else None
        fix = fix or (
            f"The names are {listing(sorted(names), len(names))}. "
            "Put Apptainer's own {{ arguments }} between {% raw %} and {% endraw %}."
        )
    where = f", line {line}" if line else ""
    return UsageError(f"Cannot use the template {template}{where}: {problem.rstrip('.')}.", fix)
