"""A deployment with its files read into it. Options override the files."""

import os
import re
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import asdict, replace
from pathlib import Path

from validator.core.deadline import Deadline
from validator.core.declared import File, Key, Volume
from validator.core.deployment import Deployment, Mount, Resources
from validator.core.errors import UnavailableError, UsageError
from validator.core.options import Options
from validator.core.progress import silent
from validator.core.text import listing
from validator.core.url import header_secrets
from validator.deployments.workload import SERVER_PROGRAM, Overrides, Workload, script_in
from validator.runtimes.host.scratch import scratch_folder
from validator.runtimes.select import Builder, builder_of, choose_engine, select_runtime

_GPU_DEVICES = (Path("/dev/nvidiactl"), Path("/dev/dxg"))  # the second is WSL's


@contextmanager
def resolved(deployment: Deployment) -> Iterator[Deployment]:
    """The volumes that the files describe exist for the length of the block. Raises UsageError."""
    deployment = with_files_read(deployment)
    deployment = replace(deployment, secrets=(*deployment.secrets, *header_secrets(deployment.headers)))
    if deployment.declared is None or not deployment.declared.volumes:
        yield deployment
        return
    with scratch_folder() as scratch:
        volumes = enumerate(deployment.declared.volumes)
        made = [_make(volume, scratch / str(index)) for index, volume in volumes]
        yield replace(deployment, mounts=(*made, *deployment.mounts))


def with_files_read(deployment: Deployment) -> Deployment:
    paths = _paths(deployment)
    if deployment.declared is not None or not (paths or deployment.env_files):
        return deployment
    # Most runs have no file, and need no YAML parser.
    from validator.deployments.env_files import read_env_file
    from validator.deployments.reader import read_workload

    lines = [line for path in deployment.env_files for line in read_env_file(path)]
    env = {**{name: value for name, value, _ in lines}, **deployment.env}
    notes = filter(None, {name: note for name, _, note in lines if name not in deployment.env}.values())
    deployment = replace(deployment, env=env, env_files=(), notes=(*notes, *deployment.notes))
    if not paths:
        return deployment
    overrides = Overrides(
        service=deployment.service,
        image=deployment.image,
        has_server=bool(deployment.image or deployment.definition),
        env=deployment.env,
        on_cluster=deployment.runtime == "kubernetes",
    )
    workload = read_workload(paths, overrides)
    deployment = replace(deployment, notes=(*deployment.notes, *_changes(deployment)))
    if workload.pod:  # the cluster applies the manifest itself
        cluster = replace(deployment.cluster, pod=workload.pod)
        read = replace(deployment, cluster=cluster, declared=workload.declared)
    else:
        read = _overridden(workload, deployment)
    return replace(read, secrets=tuple(workload.secrets.values_in(read, deployment)))


def _paths(deployment: Deployment) -> tuple[Path, ...]:
    files = deployment.deployment_files
    if deployment.service and not files:
        raise UsageError(
            "--service names a service in a deployment file, and no file was given.", "Add --deployment FILE."
        )
    if files and (deployment.server_binary or deployment.runtime in ("process", "embedded")):
        raise UsageError(
            "--deployment describes a container, so it cannot run on the host.",
            "Leave out --server-binary and --runtime.",
        )
    return files


def _changes(options: Deployment) -> Iterator[str]:
    """Stored options are easily forgotten, and one may supply what the file lacks."""
    given = {
        "entrypoint": options.entrypoint is not None,
        "flags": options.flags,
        "variables": options.env,
        "mounts": options.mounts,
        "limits or user": options.resources != Resources(),
    }
    if changed := [name for name, value in given.items() if value]:
        yield f"Options or the configuration file change the deployment file's {listing(changed)}."


def _overridden(workload: Workload, options: Deployment) -> Deployment:
    targets = {mount.target for mount in options.mounts}
    resources, notes, dropped = _possible_here(workload.resources, options)
    words = (*(workload.entrypoint or ()), *workload.command)
    declared = workload.declared
    declared = replace(
        declared,
        replaces_cmd=bool(workload.command),
        flag_values=frozenset(word.partition("=")[2] for word in words),
        has_script=script_in(words) is not None,
        wants_gpu=workload.resources.gpus is not None,
        volumes=tuple(volume for volume in declared.volumes if volume.target not in targets),
        unreachable={target: what for target, what in declared.unreachable.items() if target not in targets},
        made_read_only=tuple(target for target in declared.made_read_only if target not in targets),
        unapplied=(*declared.unapplied, *(Key(name, declared.place) for name in dropped)),
        notes=(*declared.notes, *notes),
    )
    entrypoint = workload.entrypoint if options.entrypoint is None else options.entrypoint
    entrypoint, flags = _split(entrypoint, workload.command)
    given = {name: value for name, value in asdict(options.resources).items() if value is not None}
    return replace(
        _with_image(workload, options),
        entrypoint=entrypoint,
        flags=(*flags, *options.flags),
        env={**workload.env, **options.env},
        mounts=(*(mount for mount in workload.mounts if mount.target not in targets), *options.mounts),
        resources=replace(resources, **given),
        restrictions=workload.restrictions,
        declared=declared,
    )


def _with_image(workload: Workload, options: Deployment) -> Deployment:
    """As in Compose, a service that has both is built only if its image cannot be had."""
    if options.image or options.definition:
        return options
    build, with_image = workload.build, replace(options, image=workload.image)
    if build is None:
        return with_image
    if workload.image:
        with suppress(UnavailableError), closing(select_runtime(with_image)) as runtime:
            runtime.prepare(options.pull, silent, Deadline(Options.timeout))
            return with_image
    return replace(
        options,
        definition=build.dockerfile,
        build_context=options.build_context or build.context,
        build_args={**build.args, **options.build_args},
        build_target=build.target,
    )


def _split(
    entrypoint: tuple[str, ...] | None, command: tuple[str, ...]
) -> tuple[tuple[str, ...] | None, tuple[str, ...]]:
    """The same words, divided where the server's flags begin, so that those count as the user's."""
    if not entrypoint:
        return entrypoint, command
    words = (*entrypoint, *command)
    servers = [index for index, word in enumerate(words) if re.fullmatch(rf"\S*{SERVER_PROGRAM}", word)]
    others = [index for index, word in enumerate(words) if index == 0 or not word.startswith("--")]
    last = (servers or others)[-1]
    return words[: last + 1], words[last + 1 :]


def _possible_here(wanted: Resources, options: Deployment) -> tuple[Resources, list[str], list[str]]:
    """The resources that this machine can give, notes on them, and the names of limits that it cannot set."""
    if options.runtime == "kubernetes":
        return wanted, [], []
    notes = []
    has_gpu = any(device.exists() for device in _GPU_DEVICES)
    if wanted.gpus and not options.resources.gpus and (options.platform == "cpu" or not has_gpu):
        wanted = replace(wanted, gpus=None)
        reason = "--platform is cpu" if has_gpu else "this machine has none"
        notes.append(f"The file asks for a GPU, and none is attached: {reason}.")
    cores = os.cpu_count() or 1
    if wanted.cpus and wanted.cpus > cores and not options.resources.cpus:
        notes.append(f"The limit of {wanted.cpus:g} CPUs is not applied: this machine has {cores}.")
        wanted = replace(wanted, cpus=None)
    engine = choose_engine(options.image)[0] if options.runtime == "auto" else options.runtime
    if builder_of(engine) is not Builder.APPTAINER:
        return wanted, notes, []
    given = asdict(options.resources)
    dropped = [name for name in ("user", "memory", "cpus") if asdict(wanted)[name] and not given[name]]
    return Resources(gpus=wanted.gpus), notes, dropped


def _make(volume: Volume, source: Path) -> Mount:
    """Any user of the container can read it, and write to it unless it is read-only."""
    if isinstance(volume.content, File):
        files = {source: volume.content}
    else:
        source.mkdir()
        files = {source / name: file for name, file in volume.content.items()}
    for path, file in files.items():
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(file.content)
        except OSError as error:
            raise UsageError(f"Cannot make the volume for {volume.target}: {error.strerror}.") from error
        path.chmod(file.mode)
    for folder in filter(Path.is_dir, (source, *source.rglob("*"))):
        folder.chmod(0o755 if volume.read_only else 0o777)
    return Mount(source, volume.target, volume.read_only)
