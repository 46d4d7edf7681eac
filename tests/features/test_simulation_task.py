"""The simulation beside the launch on the CPU, with a simulation that never ends in its place."""

import pytest

from tests.support.replay import STOCK
from validator.core.deadline import Deadline
from validator.core.deployment import Deployment
from validator.core.errors import DeadlineError
from validator.core.findings import Platform
from validator.core.options import Options
from validator.core.progress import silent
from validator.features.facts import Facts, PlatformChoice
from validator.features.gpu.simulation import Simulation
from validator.features.gpu.steps import SimulationTask, collect
from validator.features.step import Halt
from validator.image.command import ServerCommand
from validator.image.facts import ImageFacts, ServerFacts
from validator.launch.record import LaunchRecord, Ports
from validator.launch.simulated_gpu.stand_ins import DEFAULT_GPU
from validator.launch.workspace import Workspace
from validator.runtimes.interface import ImageInfo
from validator.runtimes.select import select_runtime

IMAGE = ImageFacts(ImageInfo(None), ServerCommand(before=STOCK, certain=True), ServerFacts())
FACTS = Facts(Deployment(), Options(), IMAGE, PlatformChoice(Platform.CUDA))


@pytest.fixture
def events(monkeypatch):
    seen = []

    def endless(workspace, *_):
        seen.append("started")
        with pytest.raises(DeadlineError):
            workspace.deadline.sleep(600)
        seen.append("stopped")
        return Simulation(DEFAULT_GPU)

    monkeypatch.setattr("validator.features.gpu.steps.simulate", endless)
    return seen


def task(tmp_path, seconds=600):
    runtime = select_runtime(Deployment())
    return SimulationTask(Workspace(runtime, IMAGE.info, None, None, tmp_path, Deadline(seconds), silent))


def test_it_is_stopped_before_the_run_times_out(tmp_path, events):
    with task(tmp_path, seconds=4) as simulation:
        assert "time limit" in simulation.collect(FACTS).obstacle
    assert events == ["started", "stopped"]


def test_it_is_dropped_if_the_server_does_not_start_on_the_cpu(tmp_path, events):
    failed = FACTS.including(LaunchRecord(False, Ports(8500, 8501)))
    with task(tmp_path) as simulation:
        simulation.start(IMAGE, FACTS)
        simulation.submit(failed)
        assert simulation.collect(failed) is None
    assert events.count("started") == events.count("stopped")


@pytest.mark.parametrize(
    "changes",
    [
        Options(simulate_gpu=False),
        PlatformChoice(Platform.CPU),
        PlatformChoice(Platform.CUDA, gpus_requested=True),
    ],
)
def test_when_there_is_none(tmp_path, events, changes):
    with task(tmp_path) as simulation:
        assert simulation.collect(FACTS.including(changes)) is None
    assert events == []


def test_no_waiver_covers_a_simulation_that_was_cut_short(tmp_path, events):
    with task(tmp_path, seconds=2) as simulation, pytest.raises(Halt) as halt:
        collect.gather(FACTS, simulation)
    assert [error.check for error in halt.value.errors] == ["server.finished"]
