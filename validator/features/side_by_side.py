"""How many servers may run at once without changing each other's verdicts."""

from collections.abc import Sequence
from pathlib import Path

from validator.calls.served import bytes_on_disk
from validator.core.findings import Platform
from validator.core.report import Source
from validator.features.facts import Facts
from validator.image.facts import ImageFacts
from validator.launch.workspace import Workspace

_ON_THIS_MACHINE = 5
_ON_A_CLUSTER = 8
_SPARE_BYTES = 1 << 30  # further servers that load more than this might not fit on a CI runner
_NVIDIA_DEVICE = Path("/dev/nvidiactl")


def servers_at_once(workspace: Workspace, models: Sequence[Facts]) -> int:
    """`models` has each model's facts, with those of the image and the target."""
    facts = models[0]
    if facts.target.gpus_requested or facts.options.max_latency_ms is not None or facts.options.load:
        return 1
    if workspace.runtime.name == "kubernetes":
        return _ON_A_CLUSTER
    may_use_gpu = facts.platform is Platform.CUDA or workspace.runtime.shares_files
    if may_use_gpu and _NVIDIA_DEVICE.exists():
        return 1
    counts = range(_ON_THIS_MACHINE, 1, -1)
    return next((n for n in counts if all(fit_on_this_machine(workspace, each, n) for each in models)), 1)


def fit_on_this_machine(workspace: Workspace, facts: Facts, servers: int) -> bool:
    """Whether so many servers with these settings can run at once, and not disturb each other."""
    writes_to_a_mount = any(not mount.read_only for mount in facts.deployment.mounts)
    if facts.is_timed or writes_to_a_mount or _has_fixed_ports(workspace, facts.image):
        return False
    return (servers - 1) * sum(map(bytes_on_disk, facts.models)) <= _SPARE_BYTES


def _has_fixed_ports(workspace: Workspace, image: ImageFacts | None) -> bool:
    """Whether two servers would listen on the same port of this machine."""
    if image is None or not workspace.runtime.shares_network:
        return False
    ports = (image.command_line.last(flag) for flag in ("port", "rest_api_port"))
    from_user = any(port and port.source is Source.USER and port.value != "0" for port in ports)
    return from_user or bool(image.command_line.text("grpc_socket_path")) or not image.command.takes_our_flags
