"""A Launch in the two spellings of Docker: the API's, and the command line's."""

import re
from typing import Any

from validator.core import shell
from validator.core.deployment import Resources
from validator.core.errors import UnavailableError
from validator.runtimes.docker.access import DaemonAccess
from validator.runtimes.docker.engine import DockerEngine
from validator.runtimes.gpus import ALL, parse_gpus, parse_selection
from validator.runtimes.interface import ImageInfo, Launch
from validator.runtimes.launches import command_of, mount_option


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
    options = {"--gpus": limits.gpus, "--memory": limits.memory, "--cpus": limits.cpus, "--user": limits.user}
    for option, setting in options.items():
        if setting is not None:
            words += [option, str(setting)]
    if launch.entrypoint is not None:
        words += ["--entrypoint", *(launch.entrypoint[:1] or [""])]
    return shell.join([*words, image, *(launch.entrypoint or ())[1:], *(launch.args or ())])


def _limits(engine: DockerEngine, resources: Resources) -> dict[str, Any]:
    limits: dict[str, Any] = {}
    if resources.memory is not None:
        limits["Memory"] = resources.memory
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
    if [int(part) for part in re.findall(r"\d+", engine.version)[:2]] < [5, 4]:
        raise UnavailableError(
            f"Podman {engine.version} cannot attach a GPU through its API.",
            "Use Podman 5.4 or later, or Docker.",
        )
    devices = ["all"] if gpus.count == ALL else gpus.devices or range(gpus.count)
    return {"Driver": "cdi", "DeviceIDs": [f"nvidia.com/gpu={device}" for device in devices]}
