"""How many models' servers may run at once without changing each other's verdicts."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from validator.core.findings import Platform
from validator.core.report import Source
from validator.facts.facts import Facts
from validator.image.facts import ImageFacts
from validator.launch.workspace import Workspace
from validator.pipeline.image import choose_platform

_ON_THIS_MACHINE = 4
_ON_A_CLUSTER = 8
_LARGE_MODEL = 256 << 20  # bytes; four servers that load more might not fit on a CI runner
_NVIDIA_DEVICE = Path("/dev/nvidiactl")


def servers_at_once(workspace: Workspace, image: ImageFacts, runs: Sequence[Facts]) -> int:
    deployment, options = runs[0].deployment, runs[0].options
    target = choose_platform(deployment, image)
    if target.gpus_requested or options.max_latency_ms is not None:
        return 1
    if workspace.runtime.name == "kubernetes":
        return _ON_A_CLUSTER
    finds_a_gpu = _NVIDIA_DEVICE.exists() and (
        target.platform is Platform.CUDA or workspace.runtime.shares_files
    )
    writes_to_a_mount = any(not mount.read_only for mount in deployment.mounts)
    is_large = any(_bytes_of(run) > _LARGE_MODEL for run in runs)
    is_timed = runs[0].job.several_images  # their costs are compared
    if is_timed or finds_a_gpu or writes_to_a_mount or is_large or has_fixed_ports(workspace, image):
        return 1
    return _ON_THIS_MACHINE


def has_fixed_ports(workspace: Workspace, image: ImageFacts) -> bool:
    """Whether two servers would listen on the same port of this machine."""
    if not workspace.runtime.shares_network:
        return False
    ports = (image.command_line.last(flag) for flag in ("port", "rest_api_port"))
    from_user = any(port and port.source is Source.USER and port.value != "0" for port in ports)
    return from_user or bool(image.command_line.text("grpc_socket_path")) or not image.command.takes_our_flags


def _bytes_of(facts: Facts) -> int:
    total = 0
    for served in facts.models:
        with suppress(OSError):  # the checks of the model report that
            total += sum(path.stat().st_size for path in served.model.path.rglob("*"))
    return total
