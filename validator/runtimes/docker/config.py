"""A Launch in the two spellings of Docker: the API's, and the command line's."""

import posixpath
from typing import Any

from validator.core import shell
from validator.core.deployment import UNLIMITED, Resources, Restriction, Restricts
from validator.core.errors import UnavailableError
from validator.runtimes.docker.access import DaemonAccess
from validator.runtimes.docker.engine import DockerEngine
from validator.runtimes.gpus import ALL, parse_gpus, parse_selection
from validator.runtimes.interface import ImageInfo, Launch
from validator.runtimes.launches import command_of, mount_option
from validator.runtimes.restrictions import applied, capability, tmpfs

CAN_RESTRICT = frozenset(Restricts)
_WRITABLE_ON_PODMAN = ("/run", "/tmp", "/var/tmp")  # under a read-only root, unlike on Docker or in a Pod


def container_config(
    engine: DockerEngine, image: ImageInfo, launch: Launch, access: DaemonAccess, mounts: dict[str, Any]
) -> dict[str, Any]:
    """The body of a create request. The image goes by its id: a tag may move during the run."""
    command = command_of(launch, image)
    ports = [f"{port}/tcp" for port in launch.ports]
    host: dict[str, Any] = {
        **mounts,
        "LogConfig": {"Type": "none"},  # we read an attached stream; a flood must not fill the daemon's disk
        **_limits(engine, launch.resources),
    }
    restrictions = applied(launch.restrictions, CAN_RESTRICT)
    for restriction in restrictions:
        _restrict(host, restriction, engine.is_podman)
    if engine.is_podman and host.get("ReadonlyRootfs"):
        for folder in _WRITABLE_ON_PODMAN:
            _add_tmpfs(host, folder, ["ro"])
    if access.network:
        host["NetworkMode"] = access.network
    else:
        host["PortBindings"] = {port: [{"HostIp": access.bind, "HostPort": ""}] for port in ports}
    return {
        "Image": image.digest,
        "Entrypoint": command[:1],
        "Cmd": command[1:],
        "Env": [f"{name}={value}" for name, value in launch.env.items()],
        "User": launch.resources.user,
        "WorkingDir": next((one.value for one in restrictions if one.kind is Restricts.WORKDIR), ""),
        "ExposedPorts": {port: {} for port in ports},
        "Healthcheck": {"Test": ["NONE"]},  # its requests would be counted with ours
        "AttachStdout": True,
        "AttachStderr": True,
        "StopTimeout": 0,
        "HostConfig": host,
    }


def run_command(program: str, image: str, launch: Launch) -> str:
    words = [program, "run", "--rm"]
    for port in launch.ports:
        words += ["-p", f"127.0.0.1:{port}:{port}"]
    for mount in launch.mounts:
        words += ["--mount", mount_option(mount)]
    for name, value in launch.env.items():
        words += ["-e", f"{name}={value}"]
    for name in launch.env_by_name:
        words += ["-e", name]
    limits = launch.resources
    options = {
        "--gpus": limits.gpus,
        "--memory": limits.memory,
        "--memory-swap": limits.memory_and_swap,
        "--cpus": limits.cpus,
        "--user": limits.user,
    }
    for option, setting in options.items():
        if setting is not None:
            words += [option, str(setting)]
    for one in applied(launch.restrictions, CAN_RESTRICT):
        words += [one.kind.value, one.value] if one.value else [one.kind.value]
    if launch.entrypoint is not None:
        words += ["--entrypoint", *(launch.entrypoint[:1] or [""])]
    return shell.join([*words, image, *(launch.entrypoint or ())[1:], *(launch.args or ())])


def _restrict(host: dict[str, Any], restriction: Restriction, is_podman: bool) -> None:
    """Add it to a HostConfig."""
    value = restriction.value
    match restriction.kind:
        case Restricts.READ_ONLY_ROOT:
            host["ReadonlyRootfs"] = True
        case Restricts.CAP_DROP:
            host.setdefault("CapDrop", []).append(capability(value))
        case Restricts.CAP_ADD:
            host.setdefault("CapAdd", []).append(capability(value))
        case Restricts.SECURITY_OPT:
            host["SecurityOpt"] = ["no-new-privileges"]
        case Restricts.PIDS_LIMIT:
            host["PidsLimit"] = int(value)
        case Restricts.SHM_SIZE:
            host["ShmSize"] = int(value)
        case Restricts.ULIMIT:
            name, _, limits = value.partition("=")
            soft, _, hard = limits.partition(":")
            host.setdefault("Ulimits", []).append(
                {"Name": name, "Soft": int(soft), "Hard": int(hard or soft)}
            )
        case Restricts.TMPFS:
            target, options = tmpfs(value)
            if is_podman:  # Docker's defaults
                options += ["notmpcopyup"] if {"exec", "noexec"} & {*options} else ["notmpcopyup", "noexec"]
            _add_tmpfs(host, posixpath.normpath(target), options)


def _add_tmpfs(host: dict[str, Any], target: str, options: list[str]) -> None:
    """Unless something else is mounted there."""
    if all(mount["Target"] != target for mount in host["Mounts"]):
        host.setdefault("Tmpfs", {}).setdefault(target, ",".join(options))


def _limits(engine: DockerEngine, resources: Resources) -> dict[str, Any]:
    limits: dict[str, Any] = {}
    if resources.memory is not None:
        limits |= {"Memory": resources.memory, "MemorySwap": resources.memory_and_swap}
        if engine.is_podman and resources.swap == UNLIMITED:  # its API ignores -1
            limits["MemorySwap"] = 1 << 60
        if not engine.is_podman and not resources.swap:  # for cgroup v1 with no swap accounting
            limits["MemorySwappiness"] = 0
    if resources.cpus is not None and engine.is_podman:  # older releases ignore NanoCpus
        limits |= {"CpuPeriod": 100_000, "CpuQuota": round(resources.cpus * 100_000)}
    elif resources.cpus is not None:
        limits["NanoCpus"] = round(resources.cpus * 1e9)
    if resources.gpus is not None:
        request = _podman_gpus(engine, resources.gpus) if engine.is_podman else _docker_gpus(resources.gpus)
        limits["DeviceRequests"] = [request]
    return limits


def _docker_gpus(text: str) -> dict[str, Any]:
    gpus = parse_gpus(text)
    return {
        "Driver": gpus.driver,
        "Count": gpus.count,
        "DeviceIDs": gpus.devices,
        "Capabilities": [[*gpus.capabilities, "gpu"]],
        "Options": gpus.options,
    }


def _podman_gpus(engine: DockerEngine, text: str) -> dict[str, Any]:
    """Podman accepts Docker's kind of request and attaches nothing. It acts on CDI names, from 5.4 on."""
    gpus = parse_selection(text, "Podman")
    if engine.release < (5, 4):
        raise UnavailableError(
            f"Podman {engine.version} cannot attach a GPU through its API.",
            "Use Podman 5.4 or later, or Docker.",
        )
    devices = ["all"] if gpus.count == ALL else gpus.devices or range(gpus.count)
    return {"Driver": "cdi", "DeviceIDs": [f"nvidia.com/gpu={device}" for device in devices]}
