"""When the simulation runs: beside the launch on the CPU where that is safe, or else after it."""

import threading
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial

from validator.core.background import Task, result_of
from validator.core.deadline import Deadline
from validator.core.errors import DeadlineError
from validator.core.progress import silent
from validator.facts.facts import Facts
from validator.facts.simulation import Simulation
from validator.facts.trial import Trial
from validator.image.facts import ImageFacts
from validator.launch.workspace import Workspace
from validator.pipeline.side_by_side import has_fixed_ports
from validator.pipeline.simulation import simulate

_MOST_SECONDS = 300
_CLEANUP_SECONDS = 60
_LARGE_WEIGHTS = 1 << 30  # bytes; two servers that load more might not fit on the runner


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

    def start_early(self, facts: Facts) -> None:
        if facts.image and facts.may_simulate and _can_run_beside(self._workspace, facts.image, facts):
            self._start(facts.image, facts)

    def submit(self, facts: Facts) -> None:
        """The server on the CPU has been called."""
        if not _is_worth_simulating(facts):
            self._cancelled.set()
        self._cpu_trials.set_result(facts.trials)

    def collect(self, facts: Facts) -> Simulation | None:
        if facts.image is None or self._cancelled.is_set() or not _is_worth_simulating(facts):
            return None
        self._workspace.progress("Running on a simulated GPU")
        result = self._result or self._start(facts.image, facts)
        deadline = self._workspace.deadline
        seconds = min(_MOST_SECONDS, deadline.remaining() / 2)  # so that it never makes the run time out
        try:
            return result_of(result, Deadline(seconds, deadline.cancelled))
        except DeadlineError:
            self._cancelled.set()
            obstacle = f"It was stopped at its time limit of {seconds:.0f} s."
            return replace(result_of(result, deadline), obstacle=obstacle)

    def _start(self, image: ImageFacts, facts: Facts) -> Future[Simulation]:
        deadline = Deadline(self._workspace.deadline.remaining(), self._cancelled)
        scratch = self._workspace.new_folder()  # its support folder may not change under the other server
        workspace = replace(self._workspace, scratch=scratch, deadline=deadline, progress=silent)
        cpu_trials = partial(result_of, self._cpu_trials, deadline)
        self._task = Task(lambda: simulate(workspace, image, facts, cpu_trials))
        self._result = self._task.start()
        return self._result


def _is_worth_simulating(facts: Facts) -> bool:
    """Not beside a real GPU, nor for a server that did not start for a reason that no GPU would change."""
    run = facts.run
    starts = run is None or run.ready or any(facts.comes_from_lack_of_gpu(e.diagnosis) for e in run.log)
    return facts.may_simulate and starts


def _can_run_beside(workspace: Workspace, image: ImageFacts, facts: Facts) -> bool:
    line = image.command_line
    conflicts = (
        facts.options.max_latency_ms is not None,  # timings need the processor
        facts.job.several_images,  # as do those that are compared
        facts.job.several_models,  # their servers run side by side already
        facts.runtime.name == "kubernetes",  # a quota or a volume claim may allow only one Pod
        not image.command.certain,  # the first launch may show another command line
        has_fixed_ports(workspace, image),
        bool(line.text("grpc_socket_path")),
        any(not mount.read_only for mount in facts.deployment.mounts),
        _size_of_weights(facts) > _LARGE_WEIGHTS,
    )
    return not any(conflicts)


def _size_of_weights(facts: Facts) -> int:
    files = (file for served in facts.models for file in served.model.path.glob("variables/*"))
    return sum(file.stat().st_size for file in files if file.is_file())
