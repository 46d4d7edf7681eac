"""Whether a new version can arrive in the running server, and how much memory it would take."""

from dataclasses import dataclass, replace

from validator.calls.served import ServedModel
from validator.features.facts import Facts
from validator.features.step import Step, When
from validator.launch.memory import Memory
from validator.launch.placement import Placement, version_names
from validator.launch.record import LaunchRecord
from validator.launch.start import Started
from validator.launch.workspace import Workspace

_SERVERS_OWN = 64 << 20  # TF Serving 2.19 holds about this much with the smallest model


@dataclass(frozen=True)
class Obstacle:
    """Why a version that is added to the model's folder is not loaded."""

    reason: str
    fix: str | None = None  # None if the server would load it, and only the deployment has no such folder


@dataclass(frozen=True)
class Arrival:
    obstacles: dict[str, Obstacle | None]  # by model
    held: int | None  # the bytes that the server holds between requests. None if no version can arrive

    def is_open_to(self, served: ServedModel) -> bool:
        return self.obstacles.get(served.name) is None


@Step(When.ON_LIVE_SERVER, after_failure=True)
def measure(facts: Facts, started: Started, workspace: Workspace) -> Arrival | None:
    """After the probes, because a version takes more memory once it has answered."""
    if not started.ready or started.server.exit():
        return None
    placements = started.config.placements
    obstacles = {each.entry.name: _obstacle(each, facts, workspace) for each in placements}
    rereads_config = started.command_line.number("model_config_file_poll_wait_seconds") > 0
    may_move_pin = rereads_config and any(each.entry.specific for each in placements)
    usage = started.server.instance.meter()() if may_move_pin or not all(obstacles.values()) else None
    return Arrival(obstacles, usage.memory if usage else None)


def _obstacle(placement: Placement, facts: Facts, workspace: Workspace) -> Obstacle | None:
    view, base, line = workspace.view, placement.entry.base_path, facts.command_line
    if line and line.number("file_system_poll_wait_seconds") <= 0:
        return Obstacle("the server does not poll for new versions", "Set --file_system_poll_wait_seconds=1.")
    if placement.entry.specific:
        return Obstacle("the config pins the version", "Remove `specific` from model_version_policy.")
    if placement.made_at_start or placement.taken_from:
        return Obstacle("the entrypoint puts the model in place")
    # A deployment file names all its mounts. Without one, --model stands for a mount.
    if facts.runtime.on_host or view.is_mounted(base) or (placement.supplied and not workspace.declared):
        return None
    unreachable = workspace.declared.unreachable if workspace.declared else ()
    if any(f"{base}/".startswith(f"{target}/") for target in unreachable):
        return None
    if names := version_names(view, base):
        is_mounted = all(view.is_mounted(f"{base}/{name}") for name in names)
        return Obstacle(
            "only the version's own folder is mounted" if is_mounted else "the model is in the image"
        )
    return None


def need_of_two(launch: LaunchRecord, arrival: Arrival) -> int | None:
    """The old version stays in memory while the new one loads and answers, which makes the peak."""
    used = launch.memory.used
    return used + arrival.held if used and arrival.held else None


def with_second_version(launch: LaunchRecord, arrival: Arrival | None, measured: Memory | None) -> Memory:
    """The launch's memory, with room for a second version. `measured` is that of a rehearsed update."""
    memory = launch.memory
    if arrival is None or arrival.held is None:
        return memory
    reckoned = max(arrival.held - _SERVERS_OWN, arrival.held // 2)
    seen = (measured.used or 0) - (memory.used or 0) if measured else 0
    return replace(memory, reserves={**memory.reserves, "for a second version": max(reckoned, seen)})
