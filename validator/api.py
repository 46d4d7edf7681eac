"""The Python API. It installs no signal handler, sets up no logging, and may be called from any thread."""

import os
from collections.abc import Callable, Iterable, Mapping
from typing import Literal, TypeVar

from validator.core import values
from validator.core.deployment import Cluster, Deployment, Resources
from validator.core.errors import UsageError
from validator.core.options import Options
from validator.core.progress import Progress, silent
from validator.core.report import Report

PathLike = str | os.PathLike[str]
T = TypeVar("T")


def validate(
    model: PathLike | None = None,
    image: PathLike | None = None,
    *,
    flags: Iterable[str] = (),
    env: Mapping[str, str] | None = None,
    mounts: Iterable[str] = (),
    definition: PathLike | None = None,
    server_binary: PathLike | None = None,
    runtime: str = "auto",
    pull: Literal["missing", "always", "never"] = "missing",
    platform: Literal["auto", "cpu", "cuda"] = "auto",
    gpus: str | None = None,
    memory: str | int | None = None,
    cpus: float | None = None,
    user: str | None = None,
    namespace: str | None = None,
    context: str | None = None,
    pod_template: PathLike | None = None,
    model_claim: str | None = None,
    signatures: Iterable[str] = (),
    inputs: PathLike | Iterable[PathLike] = (),
    baseline: PathLike | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    max_latency: float | None = None,
    write_warmup: PathLike | None = None,
    reference: bool = True,
    verify_fix: bool = True,
    trust_model: bool = False,
    fail_fast: bool = False,
    strict: bool = False,
    allow_unverified: Iterable[str] = (),
    select: Iterable[str] = (),
    ignore: Iterable[str] | Mapping[str, str] = (),
    timeout: float = Options.timeout,
    progress: Progress = silent,
) -> Report:
    """Validate one deployment. Each argument is the option of the same name; no configuration file is read.

    Raises UsageError where the command would exit with 2. Every other outcome is a report.
    """
    from validator.commands.validate import run

    deployment = Deployment(
        model=_read("model", values.path, model),
        image=_read("image", str, image),
        definition=_read("definition", values.path, definition),
        server_binary=_read("server_binary", values.path, server_binary),
        runtime=runtime,
        pull=pull,
        platform=platform,
        flags=_each("flags", str, flags),
        env={name: str(value) for name, value in (env or {}).items()},
        mounts=_each("mounts", values.mount, mounts),
        resources=Resources(
            gpus, _read("memory", values.memory, memory), _read("cpus", values.positive, cpus), user
        ),
        cluster=Cluster(namespace, context, _read("pod_template", values.path, pod_template), model_claim),
    )
    options = Options(
        signatures=_each("signatures", str, signatures),
        inputs=_each("inputs", values.path, inputs),
        baseline=_read("baseline", values.path, baseline),
        rtol=_read("rtol", values.number, rtol),
        atol=_read("atol", values.number, atol),
        max_latency_ms=_read("max_latency", values.positive, max_latency),
        write_warmup=_read("write_warmup", values.path, write_warmup),
        reference=reference,
        verify_fix=verify_fix,
        trust_model=trust_model,
        fail_fast=fail_fast,
        strict=strict,
        timeout=_read("timeout", values.positive, timeout) or Options.timeout,
        allow_unverified=_each("allow_unverified", str, allow_unverified),
        select=_each("select", str, select),
        ignore=dict(ignore)
        if isinstance(ignore, Mapping)
        else dict.fromkeys(_each("ignore", str, ignore), ""),
    )
    return run(deployment, options, progress)


def format_report(
    report: Report, format: Literal["text", "json", "junit", "markdown", "html"] = "text"
) -> str:
    """The report as the command prints or writes it."""
    import io

    from validator.reports.formats import FORMATS
    from validator.reports.terminal import print_report

    if format != "text":
        return FORMATS[format](report)
    print_report(report, screen := io.StringIO())
    return screen.getvalue()


def _read(name: str, parse: Callable[[str], T], value: object) -> T | None:
    return None if value is None else _each(name, parse, [value])[0]


def _each(name: str, parse: Callable[[str], T], items: PathLike | Iterable[object]) -> tuple[T, ...]:
    """A lone string is one item, not a sequence of letters."""
    listed = [items] if isinstance(items, str | os.PathLike) else items
    try:
        return tuple(
            parse(os.fspath(item) if isinstance(item, os.PathLike) else str(item)) for item in listed
        )
    except ValueError as error:
        raise UsageError(f"Bad {name}: {error}.") from error
