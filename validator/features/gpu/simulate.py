"""The launch on a simulated GPU: the model's own requests, and then canaries for what they left open."""

import signal
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path

from validator.calls.served import not_dense
from validator.calls.trial import FatalCall, Trial
from validator.canaries import models as canary_models
from validator.canaries.calling import CLUSTER_CALLS, run_canaries
from validator.canaries.serving import load_beside, served_name, start_alone
from validator.core.deployment import Deployment
from validator.core.errors import UnavailableError, ValidatorError
from validator.core.files import open_to_all
from validator.core.findings import Subject
from validator.features.facts import Facts
from validator.features.gpu.simulated_calls import requests_for, run_kernels, send_requests, time_limit
from validator.features.gpu.simulation import Simulation
from validator.image.facts import ImageFacts
from validator.launch.config import read_config
from validator.launch.record import LaunchRecord
from validator.launch.server import Server
from validator.launch.simulated_gpu import stand_ins
from validator.launch.simulated_gpu.deployment import offered_libraries, on_simulated_gpu
from validator.launch.start import Started, start_server
from validator.launch.workspace import Workspace
from validator.savedmodel.gpu_work import Kernel, gpu_work
from validator.serving.markers import Marker

CpuTrials = Callable[[], Sequence[Trial]]
"""Waits until the server on the CPU has been called."""

_CANARY = "validate-serving-gpu"
_LOG_DELAY = 0.2  # seconds by which the log may lag behind a reply
_STOPPED_FROM_OUTSIDE = (128 + signal.SIGKILL, 128 + signal.SIGTERM)
_MATHS_KERNEL = Kernel("Exp", "float32")  # for an image with no model


def simulate(workspace: Workspace, image: ImageFacts, facts: Facts, cpu_trials: CpuTrials) -> Simulation:
    """`workspace` is this simulation's own. An error is not raised, but becomes the result's `obstacle`."""
    simulation = Simulation(facts.deployment.gpu_model or stand_ins.DEFAULT_GPU)
    has_begun = False
    try:
        _require_stand_ins(image)
        has_begun = True
        for latest in _progress_of(workspace, image, facts, cpu_trials, simulation):
            simulation = latest
        obstacle = _interruption(simulation)
    except ValidatorError as error:
        obstacle = " ".join(filter(None, (error.message, error.fix)))
    except OSError as error:
        obstacle = f"An operation failed on this machine: {error}."
    return replace(simulation, obstacle=obstacle, cut_short=has_begun and obstacle is not None)


def _interruption(simulation: Simulation) -> str | None:
    """Why a launch was cut short, unless the simulated GPU's meaningless values may be the cause."""
    for launch in simulation.launches:
        if launch.exit and launch.exit.code in _STOPPED_FROM_OUTSIDE and not launch.exit.out_of_memory:
            return "Something else stopped its server."
        for trial in launch.trials if launch.exit is None else ():
            may_never_end = simulation.work[trial.subject].sized_by_values or trial.signature.needs.has_loop
            if not (trial.finished or may_never_end):
                return f"Its server did not answer {trial.subject} in time."
    return None


def _progress_of(
    workspace: Workspace, image: ImageFacts, facts: Facts, cpu_trials: CpuTrials, empty: Simulation
) -> Iterator[Simulation]:
    """The simulation so far, after each stage, so that an error loses nothing that was found before it."""
    sonames = offered_libraries(workspace, image)
    work = {subject: gpu_work(served.model, signature) for subject, served, signature in facts.signatures()}
    kernels = sorted({kernel for each in work.values() for kernel in each.everywhere.kernels})
    kernels = kernels if facts.models else [_MATHS_KERNEL]
    canary_models.write_xla_canary(workspace.support / _CANARY, image.command_line.tags, kernels)
    launcher = _Launcher(workspace, image, facts, cpu_trials, replace(empty, work=work), kernels)

    simulation = empty
    for simulation in launcher.launch(sonames):
        yield simulation
    opened = {name for launch in simulation.launches for name in launch.gpu_log.opened}
    opened &= set(stand_ins.SONAMES)
    is_too_old = any(launch.entries("gpu-too-old") for launch in simulation.launches)
    explained = simulation.has_gpu or simulation.missing_libraries or is_too_old
    preload = bool(opened - sonames) or not explained  # it looks for libraries in other places than we did
    if preload:
        sonames |= opened
        for simulation in launcher.launch(sonames, preload=True):
            yield simulation
    if facts.deployment.gpu_model and _ran_out_of_memory(simulation):
        # We let GPU memory grow on demand, which fragments it. Try again as the deployment would take it.
        yield replace(simulation, launch=None)
        yield from launcher.launch(sonames, preload=preload, grow=False)


def _require_stand_ins(image: ImageFacts) -> None:
    stand_ins.require_built()
    architecture = image.info.architecture or image.info.host_architecture
    if architecture not in (None, stand_ins.ARCHITECTURE):
        raise UnavailableError(f"The simulated GPU works on {stand_ins.ARCHITECTURE}, not {architecture}.")


def _ran_out_of_memory(simulation: Simulation) -> bool:
    launch = simulation.launch
    trials = [trial for trial in simulation.trials if not simulation.work[trial.subject].sized_by_values]
    errors = [exchange.first.reply.diagnosis for trial in trials for exchange in trial.exchanges]
    if launch and (launch.load_errors or not launch.ready):
        errors = [entry.diagnosis for entry in launch.log]
    return any(error and error.check == "platform.memory" for error in errors)


@dataclass(frozen=True)
class _Launcher:
    workspace: Workspace
    image: ImageFacts
    facts: Facts
    cpu_trials: CpuTrials
    empty: Simulation
    kernels: Sequence[Kernel]  # those that the canary was written with

    def launch(
        self, sonames: frozenset[str], *, preload: bool = False, grow: bool = True
    ) -> Iterator[Simulation]:
        """One launch, and a second for the canaries if the user's model leaves no server for them."""
        workspace, image = self.workspace, self.image
        deployment = on_simulated_gpu(
            workspace, image, self.facts.deployment, self.empty.gpu, sonames, preload=preload, grow=grow
        )
        simulation = replace(self.empty, stood_in=sonames | set(stand_ins.DRIVER_SONAMES))
        is_shared = self.facts.job.several_models
        if self.facts.models:
            with self._start_with_models(deployment) as started:
                simulation = replace(simulation, launch=_after_start(started))
                yield simulation
                if not simulation.has_gpu:
                    return
                # Loading waits for the server's poll, which can pass while the server on the CPU is called.
                has_canary = not is_shared and load_beside(workspace, started, [_CANARY])
                if started.ready:
                    simulation = self._with_requests(simulation, started)
                    yield simulation
                is_idle = all(trial.finished for trial in simulation.trials)
                if has_canary and is_idle and started.server.exit() is None:
                    yield from self._with_canaries(simulation, started, _CANARY)
                    return
        if is_shared:
            what = f"simulated canaries {sorted(sonames)} {preload} {grow}"
            launch = workspace.once(what, self.facts.deployment, lambda: self._canaries_for_all(deployment))
            yield (shared := replace(simulation, canary_launch=launch))
            if not self._kernels_in_doubt(shared):  # those are this model's own
                return
        with start_alone(workspace, image, deployment, _CANARY) as started:
            yield from self._with_canaries(simulation, started, served_name(started, _CANARY))

    def _canaries_for_all(self, deployment: Deployment) -> LaunchRecord | None:
        """A launch with only the XLA canaries, whose result every validation of the job can use."""
        with start_alone(self.workspace, self.image, deployment, _CANARY) as started:
            return next(self._with_canaries(self.empty, started, served_name(started, _CANARY))).canary_launch

    def _start_with_models(self, deployment: Deployment) -> AbstractContextManager[Started]:
        """With no warmup: an assertion in it could fail here, and then the model would not load."""
        no_records = self.workspace.new_folder() / "no-records"
        no_records.touch()
        open_to_all(no_records.parent)
        config = read_config(self.workspace, self.image, deployment.model)
        folders = (folder for placement in config.placements for folder in placement.versions.values())
        has_warmup = any(served.model.has_warmup for served in self.facts.models)
        warmups: Mapping[Path, Path] = dict.fromkeys(folders, no_records) if has_warmup else {}
        return start_server(self.workspace, self.image, deployment, config, warmups)

    def _with_requests(self, simulation: Simulation, started: Started) -> Simulation:
        """The peak is read before any signature whose memory depends on values, so it is a lower bound."""
        server = started.server
        sized_by_values = {subject for subject, work in simulation.work.items() if work.sized_by_values}
        trials = list(self._call(server, simulation.work.keys() - sized_by_values))
        server.wait_for_exit(_LOG_DELAY)
        peak_memory = server.gpu_log.peak_memory
        if sized_by_values and all(trial.finished for trial in trials):
            trials += self._call(server, sized_by_values)
        return replace(simulation, launch=_with_trials(started.snapshot(), trials), peak_memory=peak_memory)

    def _call(self, server: Server, subjects: Collection[Subject]) -> Iterator[Trial]:
        """A trial for each of `subjects`, until one leaves the server dead or busy."""
        facts = self.facts
        on_cpu = {trial.subject: trial for trial in self.cpu_trials()}
        for subject, served, signature in facts.signatures():
            if subject not in subjects or not_dense(signature):
                continue
            trial = Trial(subject, facts.address_of(served), served.model, signature)
            requests = requests_for(served, trial, on_cpu.get(subject))
            requests *= CLUSTER_CALLS if facts.clustering.asked else 1
            trial = send_requests(server, trial, requests, time_limit(on_cpu.get(subject)))
            yield trial
            if not trial.finished:
                return

    def _with_canaries(self, simulation: Simulation, started: Started, name: str) -> Iterator[Simulation]:
        simulation = replace(simulation, canary_launch=_after_start(started))
        if started.ready and simulation.has_gpu:
            canaries = run_canaries(
                started.server, name, clustering=self.facts.clustering.asked, simulated=True
            )
            simulation = replace(simulation, canary_launch=replace(started.snapshot(), canaries=canaries))
            yield simulation
            kernels = run_kernels(started.server, name, self._kernels_in_doubt(simulation))
            launch = replace(started.snapshot(), canaries=canaries)
            simulation = replace(simulation, canary_launch=launch, kernels=kernels)
        yield simulation

    def _kernels_in_doubt(self, simulation: Simulation) -> list[Kernel]:
        """The kernels to try. Empty once XLA has used ptxas and libdevice, since they need nothing else."""
        if (canary := simulation.maths_canary) and canary.reply.ok:
            return []
        if not self.facts.models:
            return list(self.kernels)
        return sorted(
            {kernel for subject in simulation.work for kernel in simulation.untried(subject).kernels}
        )


def _after_start(started: Started) -> LaunchRecord:
    """If the log shows no GPU yet, wait a moment, since it may lag behind the server."""
    if Marker.GPU_CREATED not in started.server.markers:
        started.server.wait_for_exit(5 * _LOG_DELAY)
    return started.snapshot()


def _with_trials(launch: LaunchRecord, trials: Sequence[Trial]) -> LaunchRecord:
    last = trials[-1] if trials else None
    died = last and last.exchanges and launch.exit
    fatal_call = FatalCall(last.subject, last.exchanges[-1].first) if last and died else None
    return replace(launch, trials=tuple(trials), fatal_call=fatal_call)
