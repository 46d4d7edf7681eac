"""The Python API. It installs no signal handler, sets up no logging, and may be called from any thread."""

import os
from collections.abc import Iterable, Mapping
from typing import Any, Literal

from validator.core.deployment import Deployment
from validator.core.errors import UsageError
from validator.core.options import Options
from validator.core.progress import Progress, silent
from validator.core.report import Comparison, Report
from validator.settings.setting import Setting, first

PathLike = str | os.PathLike[str]


def validate(
    model: PathLike | Iterable[PathLike] | None = None,
    image: PathLike | Iterable[PathLike] | None = None,
    *,
    flags: Iterable[str] = (),
    env: Mapping[str, str] | None = None,
    mounts: Iterable[str] = (),
    env_file: PathLike | Iterable[PathLike] = (),
    entrypoint: str | None = None,
    deployment: PathLike | Iterable[PathLike] = (),
    service: str | None = None,
    definition: PathLike | None = None,
    build_context: PathLike | None = None,
    build_args: Mapping[str, str] | None = None,
    server_binary: PathLike | None = None,
    url: str | None = None,
    headers: Mapping[str, str] | None = None,
    ca_file: PathLike | None = None,
    runtime: str = "auto",
    pull: Literal["missing", "always", "never"] = "missing",
    platform: Literal["auto", "cpu", "cuda"] = "auto",
    gpu_model: str | None = None,
    gpus: str | None = None,
    simulate_gpu: bool = True,
    memory: str | int | None = None,
    cpus: float | None = None,
    user: str | None = None,
    namespace: str | None = None,
    context: str | None = None,
    model_claim: str | None = None,
    signatures: Iterable[str] = (),
    inputs: PathLike | Iterable[PathLike] = (),
    expect: PathLike | Iterable[PathLike] = (),
    write_expected: PathLike | None = None,
    baseline: PathLike | None = None,
    max_drift: float | None = None,
    live_update: bool | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    max_latency: float | None = None,
    concurrency: int | None = None,
    rate: float | None = None,
    duration: float | None = None,
    protocol: Literal["grpc", "rest"] | None = None,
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
) -> Report | Comparison:
    """Each argument is the option of the same name; no configuration file is read.

    One model on one image gives a Report. Several of either give a Comparison, whose `runs` are Reports.
    Raises UsageError where the command would exit with 2. Every other outcome is a report.
    """
    arguments = dict(locals())
    from validator.commands.validate import run
    from validator.settings.paths import safe_outputs
    from validator.settings.table import VALIDATION, filled, require_no_launch

    given = {}
    for setting in VALIDATION:
        if (argument := arguments[setting.argument_name]) is not None:
            given[setting.name] = _read(setting, argument)
    require_no_launch(given)
    models, images = given.get("model", ()), given.get("image", ())
    with safe_outputs(given):
        return run(filled(Deployment, given), filled(Options, given), progress, models=models, images=images)


def format_report(
    report: Report | Comparison, format: Literal["text", "json", "junit", "markdown", "html"] = "text"
) -> str:
    """The report as the command prints or writes it."""
    import io

    from validator.reports.formats import FORMATS
    from validator.reports.terminal import print_report

    if format != "text":
        return FORMATS[format](report)
    screen = io.StringIO()
    print_report(report, screen)
    return screen.getvalue()


def _read(setting: Setting, argument: Any) -> Any:
    if setting.is_switch:
        return bool(argument)
    if setting.collect is dict and isinstance(argument, Mapping):
        return [(name, str(value)) for name, value in argument.items()]
    if setting.collect is None:
        return _value(setting, argument)
    is_lone = isinstance(argument, str | os.PathLike)
    items = [argument] if is_lone else argument
    values = [_value(setting, item) for item in items]
    if setting.collect is first and not values:  # an empty search for models must not pass for the default
        raise UsageError(f"Bad {setting.argument_name}: it is empty.")
    return values


def _value(setting: Setting, item: object) -> Any:
    text = os.fspath(item) if isinstance(item, os.PathLike) else str(item)
    try:
        return setting.value_of(text)
    except ValueError as error:
        raise UsageError(f"Bad {setting.argument_name}: {error}.") from error
