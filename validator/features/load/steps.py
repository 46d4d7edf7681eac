"""Sending the burst and the load, and noting what they did to the server."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from validator.calls.caller import rest_limit
from validator.calls.running import RunningServer
from validator.calls.served import bytes_on_disk
from validator.calls.trial import Trial
from validator.core.errors import UnavailableError
from validator.core.findings import Subject
from validator.core.options import Load
from validator.core.progress import Progress
from validator.features.facts import Facts
from validator.features.load.facts import LoadRun, LoadRuns
from validator.features.load.growth import growth_until_death, measure_growth
from validator.features.load.running import run_burst, run_load
from validator.features.load.settings import DEFAULT_THREADS
from validator.features.step import Step, When
from validator.launch.memory import Memory
from validator.launch.record import LaunchRecord
from validator.launch.server import Server
from validator.launch.start import Started
from validator.traffic.cases import NoCasesError
from validator.traffic.route import Route, route_to

_BURST_CLIENTS = min(4, DEFAULT_THREADS // 2)  # gRPC refuses well before each of its threads is busy
_SLOWEST_IN_BURST = 2  # seconds


@Step(When.ON_LIVE_SERVER, check="server.finished")
def send(
    facts: Facts, launch: LaunchRecord, serving: Started | RunningServer, progress: Progress
) -> LoadRuns | None:
    if launch.exit:
        return None
    server = serving.server if isinstance(serving, Started) else serving
    runs: list[LoadRun] = []
    left_out: dict[Subject, str] = {}
    for trial in (trial for trial in launch.trials if trial.chosen):
        route = route_to(server, trial.address, trial.signature, facts.options.load.protocol)
        if reason := _why_not(facts, trial, route):
            left_out[trial.subject] = reason
            continue
        assert route
        try:
            for run in _runs(facts, route, trial, progress):
                runs.append(run)
                if run.exit:
                    on_disk = sum(map(bytes_on_disk, facts.models))
                    return LoadRuns(tuple(runs), left_out, launch.memory, on_disk)
        except NoCasesError as error:
            left_out[trial.subject] = str(error)
    return LoadRuns(tuple(runs), left_out)


@Step(When.ON_LIVE_SERVER, after_failure=True, check="server.finished")
def measure_again(launch: LaunchRecord, loads: LoadRuns, started: Started) -> LaunchRecord:
    """The record, with the log and the memory as they are after the load."""
    with suppress(UnavailableError):  # the engine has gone, which the next call to it reports
        now = started.snapshot()
        launch = replace(launch, exit=now.exit, log=now.log, tail=now.tail)
        if now.exit:  # its peak is not known
            return replace(launch, memory=Memory())
        if loads.runs:
            return replace(launch, memory=started.server.memory())
    return launch


def _why_not(facts: Facts, trial: Trial, route: Route | None) -> str | None:
    assert trial.chosen
    load = facts.options.load
    if route is None:
        return f"the server does not answer over {'REST' if load.protocol == 'rest' else 'gRPC'}"
    chosen = trial.chosen.first
    if route.protocol == "rest" and (limit := rest_limit(trial.signature, chosen.request, chosen.reply)):
        return limit
    if not load and facts.deployment.url:
        return "the server of --url gets a load only with --concurrency or --rate"
    if not load and _is_too_slow(facts, route, trial):
        return f"a request takes over {_SLOWEST_IN_BURST} s; pass --concurrency to send several anyway"
    return None


def _is_too_slow(facts: Facts, route: Route, trial: Trial) -> bool:
    """For a burst. A memory limit is not left untested just because other programs keep the machine busy."""
    if trial.seconds_alone <= _SLOWEST_IN_BURST:
        return False
    server, limited = route.server, facts.limits
    if not (isinstance(server, Server) and limited.memory) or facts.gpu_evidence:
        return True
    usage, calls = server.instance.meter()(), sum(1 for each in facts.trials for _ in each.calls())
    return usage is None or usage.cpu_seconds / calls / min(limited.cpus or 1, 1) > _SLOWEST_IN_BURST


def _runs(facts: Facts, route: Route, trial: Trial, progress: Progress) -> Iterator[LoadRun]:
    """The burst comes before a load too, which may have too few requests in flight, or only equal ones."""
    load, server = facts.options.load, route.server
    clients = min(_BURST_CLIENTS, load.concurrency or _BURST_CLIENTS)
    if isinstance(server, Server) and clients > 1 and not _is_too_slow(facts, route, trial):
        progress(f"Sending {clients} requests at once to {trial.subject}")
        yield run_burst(facts, route, trial, clients)
    if not load:
        return
    sent: Load = load if load.is_stated else replace(load, concurrency=clients)
    meter = server.instance.meter() if isinstance(server, Server) else None
    run = run_load(facts, route, trial, sent, meter, progress)
    if run.exit:
        run = replace(run, growth=growth_until_death(run))
    elif meter:
        progress(f"Watching the memory of {trial.subject}")
        if growth := measure_growth(facts, route, run, meter):
            run = replace(run, growth=growth, exit=server.wait_for_exit(0))
    yield run
