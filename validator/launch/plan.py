"""From a deployment and an image to a launch: what we mount, and the few flags that we add."""

import posixpath
import socket
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

from validator.core.declared import GrpcHealth, HttpGet
from validator.core.deployment import Deployment, Mount, Restricts
from validator.core.files import open_to_all
from validator.core.findings import Platform
from validator.core.report import Source
from validator.core.secrets import hidden_variables
from validator.image.facts import ImageFacts
from validator.launch.config import ServerConfig
from validator.launch.mounts import mount_model, plain_mounts
from validator.launch.record import Ports
from validator.launch.workspace import SUPPORT_TARGET, Workspace
from validator.runtimes.interface import Claim, Launch
from validator.runtimes.launches import missing_mount_points
from validator.runtimes.restrictions import tmpfs
from validator.serving import configs, metrics
from validator.serving.configs import ModelEntry
from validator.serving.flags import CommandLine
from validator.serving.gpu_log import LIBRARY_LOGGING

_MONITORING_FILE = "monitoring"


@dataclass(frozen=True)
class LaunchPlan:
    launch: Launch
    added: tuple[str, ...]  # our flags
    passed: tuple[str, ...]  # ours and the user's, which the entrypoint should hand on to the server
    ports: Ports
    entries: tuple[ModelEntry, ...]  # with their base paths as the server sees them


def plan_launch(
    workspace: Workspace,
    image: ImageFacts,
    deployment: Deployment,
    config: ServerConfig,
    warmups: Mapping[Path, Path] | None = None,
) -> LaunchPlan:
    """`warmups` maps a version's folder to a file that is to replace its warmup file."""
    covered = {mount.target for mount in config.mounts}
    mounts = [*(mount for mount in deployment.mounts if mount.target not in covered), *config.mounts]
    claims = []
    moved = {}  # base path -> where the server has to look instead
    for placement in config.placements:
        base = placement.target
        if deployment.cluster.model_claim and placement.supplied and not warmups:
            name, _, subpath = deployment.cluster.model_claim.partition(":")
            claims.append(Claim(name, base, subpath or None))
        elif (placement.supplied or warmups) and base.startswith("/"):
            folder, ours = mount_model(workspace, placement, warmups or {})
            if ours:
                mounts = [*(mount for mount in mounts if not _holds_a_model(mount, base)), *ours]
            if (path := workspace.files.path_of(folder, base)) != base:
                moved[base] = path
    mounts += _support_mounts(workspace)
    mounts += _in_place_of_tmpfs(workspace, {mount.target for mount in mounts})
    _make_mount_points(mounts, deployment)
    entries = tuple(
        replace(entry, base_path=moved.get(entry.base_path, entry.base_path)) for entry in config.entries
    )
    adds = image.command.takes_our_flags
    added = tuple(_added_flags(workspace, image.command_line, entries)) if adds else ()
    passed = (*added, *_redirected_flags(workspace, image, config, moved))
    ports = _ports(image.command_line_with(added), config.texts)
    launch = Launch(
        args=_arguments(image, passed),
        entrypoint=image.info.launch_entrypoint,
        env={**_device_variables(image, deployment), **deployment.env},
        mounts=tuple(sorted(mounts, key=lambda mount: mount.target.count("/"))),
        claims=tuple(claims),
        ports=tuple(
            port for port in dict.fromkeys((ports.grpc, ports.rest, *_health_ports(workspace))) if port
        ),
        resources=deployment.resources,
        restrictions=deployment.restrictions,
    )
    return LaunchPlan(launch, added, passed, ports, entries)


def plain_launch(
    workspace: Workspace, image: ImageFacts, deployment: Deployment, config: ServerConfig
) -> Launch:
    """The deployment as a person would start it: with its model and ports, and nothing of ours."""
    line, flags = image.command_line, image.command.flags
    mounts = (*deployment.mounts, *config.mounts)
    for placement in config.placements:
        if placement.supplied:
            mounts += plain_mounts(workspace.files, placement)
    if config.placements and image.command.takes_our_flags and not _names_a_model(line):
        entry, layout = config.placements[0].entry, config.placements[0].layout
        folder = layout.base or next(iter(layout.versions.values())).parent
        base = workspace.files.path_of(folder.resolve(), entry.base_path)
        flags = (f"--model_name={entry.name}", f"--model_base_path={base}", *flags)
    hidden = hidden_variables(deployment.env, (*image.command.before, *image.command.after))
    return Launch(
        args=_arguments(image, flags),
        entrypoint=image.info.launch_entrypoint,
        env={name: value for name, value in deployment.env.items() if name not in hidden},
        env_by_name=tuple(hidden),
        mounts=mounts,
        ports=tuple(port for port in (line.number("port"), line.number("rest_api_port")) if port),
        resources=deployment.resources,
        restrictions=deployment.restrictions,
    )


def _device_variables(image: ImageFacts, deployment: Deployment) -> dict[str, str]:
    """With a GPU, have the log name a missing library. With `--platform cpu`, hide any GPU."""
    if deployment.resources.gpus or image.info.resources.gpus:
        return {} if "TF_CPP_VMODULE" in image.command.env else {"TF_CPP_VMODULE": LIBRARY_LOGGING}
    if deployment.platform == Platform.CPU and image.scan.cuda_device is not False:
        return {"CUDA_VISIBLE_DEVICES": "-1"}
    return {}


def _arguments(image: ImageFacts, flags: Sequence[str]) -> tuple[str, ...] | None:
    """None keeps the image's CMD."""
    if not flags and image.command.lead == image.info.cmd and not image.info.overridden:
        return None
    return (*image.command.lead, *flags)


def _names_a_model(line: CommandLine) -> bool:
    return bool(line.text("model_config_file") or line.text("model_base_path"))


def _holds_a_model(mount: Mount, base: str) -> bool:
    target = PurePosixPath(mount.target)
    return target == PurePosixPath(base) or (target.name.isdigit() and target.parent == PurePosixPath(base))


def _health_ports(workspace: Workspace) -> list[int]:
    """On a shared network the server's ports are moved, and any others are not ours to ask."""
    if workspace.declared is None or workspace.runtime.shares_network:
        return []
    actions = [probe.action for probe in workspace.declared.health_probes]
    ports = [action.port for action in actions if isinstance(action, HttpGet | GrpcHealth)]
    return [port for port in ports if isinstance(port, int)]


def _make_mount_points(mounts: list[Mount], deployment: Deployment) -> None:
    """In the volumes that we made, so that a model can be mounted inside one and need not be copied."""
    ours = {volume.target for volume in deployment.declared.volumes} if deployment.declared else set()
    mounts = sorted(mounts, key=lambda mount: PurePosixPath(mount.target))
    for outer in (mount for mount in mounts if mount.target in ours and mount.source.is_dir()):
        for inner in missing_mount_points(outer, mounts):
            if inner.source.is_dir():
                point = outer.source / PurePosixPath(inner.target).relative_to(outer.target)
                point.mkdir(parents=True, exist_ok=True)


def _in_place_of_tmpfs(workspace: Workspace, taken: set[str]) -> Iterator[Mount]:
    """A writable folder for each tmpfs that is not applied, so that its lack does not fail the server."""
    targets = {tmpfs(one.value)[0] for one in workspace.info.unapplied if one.kind is Restricts.TMPFS}
    for target in set(map(posixpath.normpath, targets)) - taken:
        folder = workspace.new_folder()
        folder.chmod(0o777)
        yield Mount(folder, target, read_only=False)


def _support_mounts(workspace: Workspace) -> tuple[Mount, ...]:
    workspace.support.mkdir(exist_ok=True)
    (workspace.support / _MONITORING_FILE).write_text(metrics.CONFIG)
    open_to_all(workspace.support)
    return workspace.files.mounts_for(workspace.support, SUPPORT_TARGET)


def _added_flags(workspace: Workspace, line: CommandLine, entries: Sequence[ModelEntry]) -> Iterator[str]:
    """Only what the deployment leaves unset, but for an image's ports on a network that others share."""
    # With no image to choose its ports, a server gets REST unless the user turns that off.
    rest_by_default = workspace.runtime.shares_files and not line.last("rest_api_port")
    has_rest = rest_by_default or bool(line.number("rest_api_port"))
    if workspace.runtime.shares_network:
        grpc_port, rest_port = _free_ports(2)
        if line.number("port") and not _is_from_user(line, "port"):
            yield f"--port={grpc_port}"
        if has_rest and not _is_from_user(line, "rest_api_port"):
            yield f"--rest_api_port={rest_port}"
        if not line.last("grpc_channel_arguments"):
            # Otherwise two servers could share one port, and each get some of its calls.
            yield "--grpc_channel_arguments=grpc.so_reuseport=0"
    if not _names_a_model(line):
        if not line.last("model_name"):
            yield f"--model_name={entries[0].name}"
        yield f"--model_base_path={entries[0].base_path}"
    if not line.last("max_num_load_retries"):
        yield "--max_num_load_retries=0"
    if has_rest and not line.last("monitoring_config_file"):
        yield f"--monitoring_config_file={workspace.support_path(_MONITORING_FILE)}"


def _is_from_user(line: CommandLine, flag: str) -> bool:
    argument = line.last(flag)
    return argument is not None and argument.source is Source.USER


def _redirected_flags(
    workspace: Workspace, image: ImageFacts, config: ServerConfig, moved: Mapping[str, str]
) -> Sequence[str]:
    """The user's flags. Where there are no mounts, the one that names the models names our folders."""
    listed, base = image.command_line.last("model_config_file"), image.command_line.last("model_base_path")
    replacements = {}
    is_narrowed = workspace.left_out and workspace.runtime.shares_files
    if (moved or is_narrowed) and listed and listed.value:
        copy = workspace.new_folder() / "models.config"
        copy.write_text(
            configs.with_base_paths(config.texts["model_config_file"], moved), errors="surrogateescape"
        )
        replacements[listed.text] = f"--model_config_file={copy}"
    elif base and base.value and base.value in moved:
        replacements[base.text] = f"--model_base_path={moved[base.value]}"
    return [replacements.get(flag, flag) for flag in image.command.flags]


def _ports(line: CommandLine, texts: Mapping[str, str]) -> Ports:
    def port(flag: str) -> int | None:
        return line.number(flag) if 0 < line.number(flag) < 1 << 16 else None

    secured = line.text("ssl_config_file") or line.on("use_alts_credentials")
    monitoring = line.last("monitoring_config_file")
    ours = monitoring is not None and monitoring.source is Source.VALIDATOR
    path = metrics.DEFAULT_PATH if ours else configs.metrics_path(texts.get("monitoring_config_file", ""))
    return Ports(None if secured else port("port"), port("rest_api_port"), path)


def _free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [int(listener.getsockname()[1]) for listener in sockets]
