"""The launch on a simulated GPU: the model's own requests, and then canaries for what they left open."""

import signal
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path

from validator.calls.served import not_dense
from validator.calls.trial import Trial
from validator.canaries.calling import CLUSTER_CALLS, run_canaries
from validator.canaries.models import write_xla_canary
from validator.canaries.serving import load_beside, start_alone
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
    simulator = _Simulator(workspace, image, facts, cpu_trials)
    has_begun = False
    try:
        _require_stand_ins(image)
        has_begun = True
        simulator.run()
        obstacle = _interruption(simulator.found)
    except ValidatorError as error:
        obstacle = " ".join(filter(None, (error.message, error.fix)))
    except OSError as error:
        obstacle = f"An operation failed on this machine: {error}."
    return replace(simulator.found, obstacle=obstacle, cut_short=has_begun and obstacle is not None)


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


class _Simulator:
    """`found` is the simulation so far, even after `run` has raised."""

    def __init__(self, workspace: Workspace, image: ImageFacts, facts: Facts, cpu_trials: CpuTrials) -> None:
        self.found = Simulation(facts.deployment.gpu_model or stand_ins.DEFAULT_GPU)
        self._workspace, self._image, self._facts, self._cpu_trials = workspace, image, facts, cpu_trials

    def run(self) -> None:
        signatures = self._facts.signatures()
        work = {subject: gpu_work(served.model, signature) for subject, served, signature in signatures}
        self.found = replace(self.found, work=work)
        tags = self._image.command_line.tags
        write_xla_canary(self._workspace.support / _CANARY, tags, self._kernels_in_doubt())
        sonames = offered_libraries(self._workspace, self._image)
        self._launch(sonames)
        first = self.found
        opened = {name for launch in first.launches for name in launch.gpu_log.opened}
        opened &= set(stand_ins.SONAMES)
        explained = first.has_gpu or first.missing_libraries or first.entries("gpu-too-old")
        preload = bool(opened - sonames) or not explained  # it looks for libraries where we did not
        if preload:
            self._launch(sonames | opened, preload=True)
        if self._facts.deployment.gpu_model and _ran_out_of_memory(self.found):
            # We let GPU memory grow on demand, which fragments it. Try again as the deployment would take it.
            self._launch(sonames | opened, preload=preload, grow=False)

    def _launch(self, sonames: frozenset[str], *, preload: bool = False, grow: bool = True) -> None:
        """One launch, and a second for the canaries if the user's model leaves no server for them."""
        workspace, image, facts, gpu = self._workspace, self._image, self._facts, self.found.gpu
        self.found = Simulation(gpu, stood_in=sonames | set(stand_ins.DRIVER_SONAMES), work=self.found.work)
        deployment = on_simulated_gpu(
            workspace, image, facts.deployment, gpu, sonames, preload=preload, grow=grow
        )
        is_shared = facts.job.several_models
        if facts.models:
            with self._start_with_models(deployment) as started:
                self.found = replace(self.found, launch=_after_start(started))
                if not self.found.has_gpu:
                    return
                # Loading waits for the server's poll, which can pass while the server on the CPU is called.
                has_canary = not is_shared and load_beside(workspace, started, _CANARY)
                if started.ready:
                    self._send_requests(started)
                is_idle = all(trial.finished for trial in self.found.trials)
                if has_canary and is_idle and started.server.exit() is None:
                    self._call_canaries(started, _CANARY)
                    return
        if is_shared:
            what = f"simulated canaries {sorted(sonames)} {preload} {grow}"
            launch = workspace.once(what, facts.deployment, lambda: self._canaries_for_all(deployment))
            self.found = replace(self.found, canary_launch=launch)
            if not self._kernels_in_doubt():  # those are this model's own
                return
        with start_alone(workspace, image, deployment, _CANARY) as started:
            self._call_canaries(started, started.first_model)

    def _canaries_for_all(self, deployment: Deployment) -> LaunchRecord:
        """A launch with only the XLA canaries, whose result every validation of the job can use."""
        with start_alone(self._workspace, self._image, deployment, _CANARY) as started:
            return self._with_xla_canaries(started, started.first_model)

    def _start_with_models(self, deployment: Deployment) -> AbstractContextManager[Started]:
        """With no warmup: an assertion in it could fail here, and then the model would not load."""
        no_records = self._workspace.new_folder() / "no-records"
        no_records.touch()
        open_to_all(no_records.parent)
        config = read_config(self._workspace, self._image, deployment.model)
        folders = (folder for placement in config.placements for folder in placement.versions.values())
        has_warmup = any(served.model.has_warmup for served in self._facts.models)
        warmups: Mapping[Path, Path] = dict.fromkeys(folders, no_records) if has_warmup else {}
        return start_server(self._workspace, self._image, deployment, config, warmups)

    def _send_requests(self, started: Started) -> None:
        """The peak is read before any signature whose memory depends on values, so it is a lower bound."""
        server, work = started.server, self.found.work
        sized_by_values = {subject for subject in work if work[subject].sized_by_values}
        trials = list(self._call(server, work.keys() - sized_by_values))
        server.wait_for_exit(_LOG_DELAY)
        peak = server.gpu_log.peak_memory
        if sized_by_values and all(trial.finished for trial in trials):
            trials += self._call(server, sized_by_values)
        launch = replace(started.snapshot(), trials=tuple(trials))
        self.found = replace(self.found, launch=launch, peak_memory=peak)

    def _call(self, server: Server, subjects: Collection[Subject]) -> Iterator[Trial]:
        """A trial for each of `subjects`, until one leaves the server dead or busy."""
        facts = self._facts
        on_cpu = {trial.subject: trial for trial in self._cpu_trials()}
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

    def _call_canaries(self, started: Started, name: str) -> None:
        launch = self._with_xla_canaries(started, name)
        self.found = replace(self.found, canary_launch=launch)
        if launch.canaries:
            kernels = run_kernels(started.server, name, self._kernels_in_doubt())
            launch = replace(started.snapshot(), canaries=launch.canaries)
            self.found = replace(self.found, canary_launch=launch, kernels=kernels)

    def _with_xla_canaries(self, started: Started, name: str) -> LaunchRecord:
        launch = _after_start(started)
        if Marker.GPU_CREATED not in launch.markers:
            return launch
        return run_canaries(started, name, clustering=self._facts.clustering.asked, simulated=True)

    def _kernels_in_doubt(self) -> list[Kernel]:
        """The kernels to try. Empty once XLA has used ptxas and libdevice, since they need nothing else."""
        found = self.found
        if found.maths_canary and found.maths_canary.reply.ok:
            return []
        if not self._facts.models:
            return [_MATHS_KERNEL]
        return sorted({kernel for subject in found.work for kernel in found.untried(subject).kernels})


def _after_start(started: Started) -> LaunchRecord:
    """If the log shows no GPU yet, wait a moment, since it may lag behind the server."""
    if Marker.GPU_CREATED not in started.server.markers:
        started.server.wait_for_exit(5 * _LOG_DELAY)
    return started.snapshot()
