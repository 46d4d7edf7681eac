"""The Python API. It installs no signal handler, sets up no logging, and may be called from any thread."""

import functools
import inspect
import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, Literal, ParamSpec, TypeVar

from validator.core.deployment import Deployment
from validator.core.errors import UsageError
from validator.core.options import Options
from validator.core.progress import Progress, silent
from validator.core.report import Comparison, Report
from validator.settings.setting import Setting, first

PathLike = str | os.PathLike[str]
P = ParamSpec("P")
T = TypeVar("T")


def _without_defaults_if_configured(function: Callable[P, T]) -> Callable[P, T]:
    """With `config`, an argument that was left out is None, so that only the others replace the file's."""

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        if kwargs.get("config") is not None:
            parameters = inspect.signature(function).parameters
            for name in list(parameters)[len(args) :]:
                kwargs.setdefault(name, silent if name == "progress" else None)
        return function(*args, **kwargs)

    return call


@_without_defaults_if_configured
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
    inputs: PathLike | Mapping[str, Any] | Iterable[Any] = (),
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
    compare_flags: bool = False,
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
    config: PathLike | None = None,
    progress: Progress = silent,
) -> Report | Comparison:
    """Each argument is the option of the same name. A configuration file is read only if `config` names it.

    `inputs` is a file, an array, a mapping of arrays by name, a REST body, or a list of these.

    One model on one image gives a Report. Several of either give a Comparison, whose `runs` are Reports.
    Raises UsageError where the command would exit with 2. Every other outcome is a report.
    """
    arguments = dict(locals())
    from validator.commands.validate import run
    from validator.settings.config import with_config
    from validator.settings.paths import safe_outputs
    from validator.settings.table import VALIDATION, filled, require_no_launch

    in_memory: dict[Path, object] = {}
    if inputs is not None:
        arguments["inputs"], in_memory = _named_inputs(inputs)
    given = {}
    for setting in VALIDATION:
        if (argument := arguments[setting.argument_name]) is not None:
            given[setting.name] = _read(setting, argument)
    if config is not None:
        known = {setting.name for setting in VALIDATION} | {"config"}  # the caller writes the reports
        stored = with_config({**given, "config": Path(config)})
        given = {name: value for name, value in stored.items() if name in known}
    require_no_launch(given)
    models, images = given.get("model", ()), given.get("image", ())
    with safe_outputs(given):
        options = filled(Options, given, in_memory=in_memory)
        return run(filled(Deployment, given), options, progress, models=models, images=images)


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


def _named_inputs(inputs: Any) -> tuple[list[PathLike], dict[Path, object]]:
    """A name for each item, and by name those that are no files."""
    is_lone = isinstance(inputs, str | os.PathLike | Mapping) or hasattr(inputs, "__array__")
    names: list[PathLike] = []
    in_memory = {}
    for number, item in enumerate([inputs] if is_lone else inputs):
        if isinstance(item, str | os.PathLike):
            names.append(item)
        elif isinstance(item, Mapping) or hasattr(item, "__array__"):
            names.append(name := Path("inputs" if is_lone else f"inputs[{number}]"))
            in_memory[name] = item
        else:
            fix = 'Give rows as np.array(rows), or as {"instances": rows}.'
            raise UsageError(f"Bad inputs: item {number} is not a path, an array or a request body.", fix)
    return names, in_memory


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
