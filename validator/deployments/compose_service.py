"""A service, in the long form that Compose prints, as a workload."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from validator.core.declared import Declared, Key
from validator.core.deployment import UNLIMITED, Resources, Restriction, Restricts
from validator.core.text import listing
from validator.deployments import compose_wiring
from validator.deployments.compose_mounts import mounts_of
from validator.deployments.keys import COMPOSE_BUILD
from validator.deployments.nodes import Node
from validator.deployments.workload import Build, Overrides, Workload, restriction

_LISTS = {
    "cap_drop": Restricts.CAP_DROP,
    "cap_add": Restricts.CAP_ADD,
    "security_opt": Restricts.SECURITY_OPT,
    "tmpfs": Restricts.TMPFS,
}


def workload_of(
    service: Node,
    project: Node,
    overrides: Overrides,
    unapplied: Iterable[Key],
    variable: Callable[[str], str | None] = lambda _: None,
    writable: Collection[str] = (),
) -> Workload:
    """`variable` looks up one of the project's. `writable` has the targets of the binds that say `rw`."""
    entrypoint, command, environment = map(service.get, ("entrypoint", "command", "environment"))
    variables = environment.without(*overrides.env).entries()
    env = {name: node.text() for name, node in variables.items() if node}
    unset = [name for name in variables if name not in env]
    mounts = mounts_of(service, project, variable, writable)
    notes = [*mounts.notes, *compose_wiring.not_checked(service)]
    if unset:
        notes.append(f"These variables have no value here, and are not set: {listing(unset, 20)}.")
    others = project.get("services").without(service.name).entries()
    if others:
        notes.append(f"The other services are not started: {listing(others, 20)}.")
    flags = entrypoint if entrypoint.value and not command else command
    declared = Declared(
        name=f"service {service.name}",
        place=service.place,
        flags=Key(flags.name, flags.place),
        env=Key(environment.name, environment.place),
        ports=tuple(compose_wiring.ports_of(service)),
        health_probes=tuple(compose_wiring.health_probes_of(service)),
        volumes=tuple(mounts.volumes),
        unreachable=mounts.unreachable,
        unknown_env=tuple(unset),
        made_read_only=tuple(mounts.made_read_only),
        sidecars=tuple(name for name, other in others.items() if _share_ports(service, other)),
        notes=tuple(notes),
        unapplied=(
            *unapplied,
            *(Key("devices", one.place) for one in _reserved(service) if not _is_gpu(one)),
        ),
    )
    is_built = service.get("pull_policy").text() == "build"
    return Workload(
        declared,
        image=None if overrides.has_server or is_built else service.get("image").text() or None,
        build=None if overrides.has_server else _build(service),
        entrypoint=entrypoint.texts() if entrypoint else None,
        command=command.texts(),
        env=env,
        mounts=tuple(mounts.binds),
        resources=_resources(service, {**env, **overrides.env}),
        restrictions=(*_restrictions(service), *mounts.restrictions),
        secrets=mounts.secrets,
    )


def _build(service: Node) -> Build | None:
    build, image = service.get("build"), service.get("image").text()
    context = build.get("context").text()
    others = [key.name for key in COMPOSE_BUILD.others_in(build)]
    if re.search("://|^git@", context):
        others.append("a remote context")
    if others and (not image or service.get("pull_policy").text() == "build"):
        fix = "Run docker compose build, and name the image that it makes with --image."
        raise build.error(f"uses {listing(others)}, which only Compose can build", fix)
    if others or not build:
        return None
    args = {name: node.text() for name, node in build.get("args").entries().items() if node}
    dockerfile = Path(context, build.get("dockerfile").text("Dockerfile"))
    return Build(dockerfile, Path(context), args, build.get("target").text() or None)


def _restrictions(service: Node) -> Iterator[Restriction]:
    if (read_only := service.get("read_only")).boolean():
        yield restriction(Restricts.READ_ONLY_ROOT, read_only, "")
    if (workdir := service.get("working_dir")).text():
        yield restriction(Restricts.WORKDIR, workdir)
    for key, kind in _LISTS.items():
        yield from (restriction(kind, service.get(key), value) for value in service.get(key).texts())
    pids = service.get("pids_limit") or service.get("deploy", "resources", "limits", "pids")
    if pids.integer(least=UNLIMITED) > 0:
        yield restriction(Restricts.PIDS_LIMIT, pids)
    for name, limit in service.get("ulimits").entries().items():
        # Compose leaves out a limit of 0.
        soft, hard = (limit.get("soft"), limit.get("hard")) if limit.is_mapping else (limit, limit)
        yield restriction(
            Restricts.ULIMIT, service.get("ulimits"), f"{name}={soft.text('0')}:{hard.text('0')}"
        )
    if (shm_size := service.get("shm_size")).integer():
        yield restriction(Restricts.SHM_SIZE, shm_size)


def _resources(service: Node, env: Mapping[str, str]) -> Resources:
    limits = service.get("deploy", "resources", "limits")
    memory = max((limits.get("memory") or service.get("mem_limit")).integer(least=UNLIMITED), 0)
    with_swap = service.get("memswap_limit").integer(least=UNLIMITED) if memory else 0
    if 0 < with_swap < memory:
        raise service.get("memswap_limit").error("is below the memory limit, which it includes")
    return Resources(
        gpus=_gpus(service, env),
        memory=memory or None,
        cpus=float((limits.get("cpus") or service.get("cpus")).text("0")) or None,
        user=service.get("user").text() or None,
        swap=UNLIMITED if with_swap == UNLIMITED else max(with_swap - memory, 0) or None,
    )


def _gpus(service: Node, env: Mapping[str, str]) -> str | None:
    """As a value of `--gpus`."""
    for device in (*service.get("gpus").items(), *filter(_is_gpu, _reserved(service))):
        if ids := device.get("device_ids").texts():
            return _gpus_named(ids)
        if count := device.get("count").integer(least=UNLIMITED):
            return "all" if count == UNLIMITED else str(count)
    sources = [device.get("source").text() for device in service.get("devices").items()]
    if named := [source for source in sources if source.startswith("nvidia.com/gpu=")]:
        return _gpus_named(named)
    visible = env.get("NVIDIA_VISIBLE_DEVICES", "all")
    if service.get("runtime").text() == "nvidia" and visible not in ("", "void", "none"):
        return _gpus_named(visible.split(","))
    return None


def _reserved(service: Node) -> list[Node]:
    return service.get("deploy", "resources", "reservations", "devices").items()


def _is_gpu(device: Node) -> bool:
    return "gpu" in device.get("capabilities").texts() or device.get("driver").text() == "nvidia"


def _gpus_named(names: Sequence[str]) -> str:
    ids = [name.removeprefix("nvidia.com/gpu=") for name in names]
    if "all" in ids:
        return "all"
    return f"device={ids[0]}" if len(ids) == 1 else f'"device={",".join(ids)}"'


def _share_ports(one: Node, other: Node) -> bool:
    return any(a.get("network_mode").text() == f"service:{b.name}" for a, b in ((one, other), (other, one)))
