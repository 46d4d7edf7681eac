"""When the simulation runs: beside the launch on the CPU where that is safe, or else after it."""

import threading
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial

from validator.calls.trial import Trial
from validator.core.background import Task, result_of
from validator.core.deadline import Deadline
from validator.core.errors import DeadlineError, UnavailableError
from validator.core.progress import silent
from validator.core.step_errors import StepError
from validator.features.facts import Facts
from validator.features.gpu.simulate import simulate
from validator.features.gpu.simulation import Simulation
from validator.features.gpu.target import may_simulate
from validator.features.side_by_side import fit_on_this_machine
from validator.features.step import Halt, Step, When
from validator.image.facts import ImageFacts
from validator.launch.workspace import Workspace

_MOST_SECONDS = 300
_CLEANUP_SECONDS = 60


class SimulationTask(AbstractContextManager["SimulationTask"]):
    """Leaving the block stops a simulation that is still running, and waits until its server is gone."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._cancelled = threading.Event()
        self._cpu_trials: Future[Sequence[Trial]] = Future()
        self._task: Task[Simulation] | None = None
        self._result: Future[Simulation] | None = None

    def __exit__(self, *_: object) -> None:
        self._cancelled.set()
        if self._task:
            self._task.finish(_CLEANUP_SECONDS)

    def submit(self, facts: Facts) -> None:
        """Hand over the requests that the server on the CPU was sent."""
        if not _is_worth_simulating(facts):
            self._cancelled.set()
        self._cpu_trials.set_result(facts.trials)

    def collect(self, facts: Facts) -> Simulation | None:
        if facts.image is None or self._cancelled.is_set() or not _is_worth_simulating(facts):
            return None
        self._workspace.progress("Running on a simulated GPU")
        result = self._result or self.start(facts.image, facts)
        deadline = self._workspace.deadline
        seconds = min(_MOST_SECONDS, deadline.remaining() / 2)  # so that it never uses up --timeout
        try:
            return result_of(result, Deadline(seconds, deadline.cancelled))
        except DeadlineError:
            self._cancelled.set()
            obstacle = f"It was stopped at its time limit of {seconds:.0f} s."
            return replace(result_of(result, deadline), obstacle=obstacle, cut_short=True)

    def start(self, image: ImageFacts, facts: Facts) -> Future[Simulation]:
        deadline = Deadline(self._workspace.deadline.remaining(), self._cancelled)
        scratch = self._workspace.new_folder()  # its support folder may not change under the other server
        workspace = replace(self._workspace, scratch=scratch, deadline=deadline, progress=silent)
        cpu_trials = partial(result_of, self._cpu_trials, deadline)
        self._task = Task(lambda: simulate(workspace, image, facts, cpu_trials))
        self._result = self._task.start()
        return self._result


@Step(When.BEFORE_LAUNCH)
def start(facts: Facts, workspace: Workspace) -> SimulationTask:
    task = SimulationTask(workspace)
    if facts.image and may_simulate(facts) and _can_run_beside(workspace, facts.image, facts):
        task.start(facts.image, facts)
    return task


@Step(When.ON_LIVE_SERVER, after_failure=True)
def submit(facts: Facts, task: SimulationTask) -> None:
    task.submit(facts)


@Step(When.AFTERWARDS)
def collect(facts: Facts, task: SimulationTask) -> Simulation | None:
    """A waiver for the lack of a real GPU does not cover a simulation that was cut short."""
    simulation = task.collect(facts)
    if simulation and simulation.cut_short:
        fix = "Run again. To do without the simulation, pass --no-simulate-gpu."
        error = UnavailableError("The simulation of a GPU was cut short", fix, cause=simulation.obstacle)
        raise Halt(simulation, [StepError("server.finished", error)])
    return simulation


def _is_worth_simulating(facts: Facts) -> bool:
    """If the server did not start on the CPU, only if its log shows that it lacked a GPU."""
    if not facts.launches or facts.launches[0].ready:
        return may_simulate(facts)
    lacks_gpu = any(facts.comes_from_lack_of_gpu(entry.diagnosis) for entry in facts.launches[0].log)
    return may_simulate(facts) and lacks_gpu


def _can_run_beside(workspace: Workspace, image: ImageFacts, facts: Facts) -> bool:
    """With several models, other servers run already. A cluster may allow only one Pod on a volume claim."""
    is_the_only_server = not facts.job.several_models and facts.runtime.name != "kubernetes"
    return is_the_only_server and image.command.certain and fit_on_this_machine(workspace, facts, servers=2)
