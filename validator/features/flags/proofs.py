"""Whether what was seen proves a setting. The table names these functions, under `seen` and `experiment`."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from validator.core.text import listing, size
from validator.features.facts import Facts
from validator.features.flags.circumstances import settings_of
from validator.features.flags.experiments import (
    Experiments,
    added_threads,
    retry_seconds,
    under_test,
)
from validator.features.flags.measuring import POLL_WAIT
from validator.features.flags.observing import CORS_HEADER, Observed
from validator.features.flags.undoing import cores_of
from validator.features.gpu.simulation import Simulation
from validator.launch.record import LaunchRecord
from validator.serving.flag_table import is_on, number
from validator.serving.markers import Marker
from validator.serving.reply import REST_TIMEOUT
from validator.serving.settings import Setting

_TIMING_ERROR = 0.45  # seconds


@dataclass(frozen=True)
class Result:
    proves: bool
    text: str


def signs(setting: Setting, facts: Facts, launch: LaunchRecord) -> Iterator[str]:
    """What the deployment's own server showed of this setting."""
    row, is_set = setting.row, is_on(setting.value)
    logged = [
        text
        for (pattern, text), times in launch.signs.items()
        if pattern == row.log and times >= row.log_times
    ]
    if is_set and logged:
        yield f"log: {logged[0]}"
    elif row.log and row.default == "true" and not (is_set or logged) and Marker.LISTENING in launch.markers:
        yield "the log lacks the line that the server writes when it is on"
    for name in row.seen if is_set else ():
        yield from _seen(name, setting, facts, launch)


def _seen(name: str, setting: Setting, facts: Facts, launch: LaunchRecord) -> Iterator[str]:
    observed, simulation = facts.get(Observed) or Observed(), facts.get(Simulation)
    replies = (call.reply for trial in launch.trials for call in trial.calls())
    match name:
        case "answers":
            yield from (f"it answers as {trial.address.model}" for trial in launch.trials if trial.answered)
        case "grpc" if launch.ready and launch.ports.grpc:
            yield "gRPC answered on this port"
        case "rest" if launch.has_rest:
            yield "REST answered on this port"
        case "metrics" if observed.has_metrics:
            yield "the metrics page answers"
        case "cors" if observed.allowed_origin:
            yield f"replies carry {CORS_HEADER}: {observed.allowed_origin}"
        case "health" if observed.has_health_service:
            yield "the health service answers"
        case "packed" if any(reply.packed for reply in replies):
            yield "gRPC replies hold tensor_content"
        case "timed_out" if any(reply.status == REST_TIMEOUT for reply in replies):
            yield "a slower request got HTTP 504"
        case "labels" if any(trial.labels for trial in launch.trials):
            yield "the server started with version labels"
        case "merged" if any(trial.batching and trial.batching.merged for trial in launch.trials):
            yield "concurrent requests ran in fewer batches"
        case "batch_limit" if str(observed.batch_limit) == setting.value:
            yield f"the server refuses a request of over {observed.batch_limit} rows"
        case "batch_wait" if (number((settings := settings_of(facts)).value("batch.wait_share")) or 0) > 0.5:
            yield f"a request alone takes {settings.value('batch.latency')}"
        case "gpu_fraction" if simulation and simulation.launch:
            limit, whole = simulation.launch.gpu_log.memory_limit, simulation.gpu.memory
            if limit and abs(limit / whole - float(setting.value)) < 0.002:
                yield f"the server may take {size(limit)} of the simulated GPU's {size(whole)}"


def _threads(setting: Setting, facts: Facts, found: Experiments) -> Result | None:
    """The pools have no names, so the total must change by what all the settings add up to."""
    cores = cores_of(facts)
    together = [each for each in under_test(facts) if each.row.pools]
    having, lacking = found.with_settings.threads, found.control.threads
    if between := found.with_more_threads:
        adds = added_threads(setting, cores) > 0
        together = [each for each in together if (added_threads(each, cores) > 0) == adds]
        having, lacking = (between.threads, lacking) if adds else (having, between.threads)
    if having is None or lacking is None:
        return None
    expected = lacking + sum(added_threads(each, cores) for each in together)
    others = "it" if len(together) == 1 else f"these {len(together)} settings"
    totals = f"{having} threads in all, and {lacking} without {others}"
    if having != expected:
        return Result(False, f"the server has {totals}; {expected} would prove it")
    default = setting.row.per_core * cores or "none"
    return Result(
        True, f"{setting.value} {listing(setting.row.pools)} threads; {default} without it ({totals})"
    )


def _grpc_threads(setting: Setting, facts: Facts, found: Experiments) -> Result | None:
    held, control = found.with_settings.held_calls, found.control.held_calls
    if not (held and control):
        return None
    limit, default = int(setting.value), setting.row.per_core * cores_of(facts)
    proves = held <= limit < control <= default or control <= default < held <= limit
    at_least = "at least " if proves and limit > default else ""
    return Result(proves, f"gRPC takes {at_least}{held} calls at once; {control} without it")


def _poll(setting: Setting, _facts: Facts, found: Experiments) -> Result | None:
    seconds, control, asked = found.with_settings.poll_seconds, found.control.poll_seconds, int(setting.value)
    if seconds is None or control is None or control > 1 + _TIMING_ERROR:
        return None
    without = f"{control:.1f} s without it"
    if seconds > POLL_WAIT:
        return Result(
            not 0 < asked < POLL_WAIT, f"a new version was not seen in {POLL_WAIT} s; after {without}"
        )
    return Result(
        abs(seconds - asked) < _TIMING_ERROR, f"a new version was seen after {seconds:.1f} s; {without}"
    )


def _timeout(setting: Setting, _facts: Facts, found: Experiments) -> Result | None:
    if (reply := found.with_settings.slow_reply) is None:
        return None
    if reply.status != REST_TIMEOUT:
        return Result(False, "a test model that never answers got no HTTP 504")
    proves = reply.seconds > 0.9 * int(setting.value) / 1000
    return Result(proves, f"a test model that never answers got HTTP 504 after {reply.seconds:.2f} s")


def _retries(setting: Setting, _facts: Facts, found: Experiments) -> Result | None:
    if (retries := found.control.retries) is None:
        return None
    return Result(
        retries == int(setting.value), f"a broken test model was given up after {retries} more tries"
    )


def _retry_interval(_setting: Setting, facts: Facts, found: Experiments) -> Result | None:
    retries, seconds = found.control.retries, found.control.retry_seconds
    if retries == 0:
        return Result(False, "with --max_num_load_retries=0, no load is tried again")
    if retries is None or seconds is None:
        return None
    proves = seconds > retry_seconds(facts) - _TIMING_ERROR
    return Result(proves, f"a broken test model was tried again every {seconds / retries:.1f} s")


def _method_name(_setting: Setting, _facts: Facts, found: Experiments) -> Result | None:
    if (reply := found.with_settings.unknown_method) is None:
        return None
    refused = "method_name" in reply.error
    return Result(refused, f"a test model with an unknown method name was {'' if refused else 'not '}refused")


def _gpu_memory(_setting: Setting, _facts: Facts, found: Experiments) -> Result | None:
    limit, control = found.with_settings.gpu_memory, found.control.gpu_memory
    if not (limit and control):
        return None
    differs = abs(limit - control) > control / 100
    return Result(differs, f"the server may take {size(limit)} of the GPU; {size(control)} without it")


EXPERIMENTS: dict[str, Callable[[Setting, Facts, Experiments], Result | None]] = {
    "threads": _threads,
    "grpc_threads": _grpc_threads,
    "poll": _poll,
    "timeout": _timeout,
    "retries": _retries,
    "retry_interval": _retry_interval,
    "method_name": _method_name,
    "gpu_memory": _gpu_memory,
}
"""Each gives None if it has no measurement."""
