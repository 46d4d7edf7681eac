"""A Launch as the engine's options and variables."""

import os
import re
import tempfile
from pathlib import Path, PurePosixPath

from validator.core import shell
from validator.core.deployment import Mount, Restriction, Restricts
from validator.core.errors import UnavailableError, UsageError
from validator.runtimes.apptainer.engine import ApptainerEngine
from validator.runtimes.gpus import visible_devices
from validator.runtimes.host import machine, procfs
from validator.runtimes.interface import Launch
from validator.runtimes.launches import missing_mount_points, mount_option
from validator.runtimes.restrictions import applied, capability

CAN_RESTRICT = frozenset(Restricts) - {
    Restricts.CAP_ADD,
    Restricts.ULIMIT,
    Restricts.TMPFS,
    Restricts.SHM_SIZE,
}
_GPU_DEVICES = ("/dev/nvidiactl", "/dev/dxg")  # the second is WSL's
# Without --no-eval, a value is evaluated in double quotes, by a shell that loses an escaped backslash if
# another escape follows. An empty expansion keeps the two apart.
_ESCAPES = str.maketrans({"$": r"\$", "`": r"\`", "\\": r"\\${PATH:+}"})


def options(engine: ApptainerEngine, mounts: list[Mount], launch: Launch) -> list[str]:
    """Those that belong to the deployment, as opposed to our way of running it."""
    resources = launch.resources
    words = ["--containall", "--cleanenv", *(["--no-eval"] if engine.has_no_eval else [])]
    if _root_lacks_capabilities():  # the engine would ask for all of them, and fail
        words.append("--no-privs")
    for mount in mounts:
        words += ["--mount", mount_option(mount)]
    if resources.gpus is not None:
        words.append("--nv")
    if resources.memory is not None:
        words += ["--memory", str(resources.memory), "--memory-swap", str(resources.memory_and_swap)]
    if resources.cpus is not None:
        words += ["--cpus", f"{resources.cpus:g}"]
    for restriction in applied(launch.restrictions, CAN_RESTRICT):
        words += _restricting(restriction)
    return words + _identity(engine, resources.user)


def variables(engine: ApptainerEngine, launch: Launch) -> dict[str, str]:
    """The launch's environment as prefixed variables: `--env` would split and mangle values."""
    env = machine.gpu_variables()
    if launch.resources.gpus is not None:
        devices = visible_devices(launch.resources.gpus, "apptainer", os.environ.get("CUDA_VISIBLE_DEVICES"))
        if devices is not None:
            env["CUDA_VISIBLE_DEVICES"] = devices
    env |= launch.env
    for name in env:
        if name == "HOME" or not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
            raise UsageError(f"{engine.title} cannot set the variable {name}.", "Leave it out of --env.")
    if not engine.has_no_eval:
        env = {name: value.translate(_ESCAPES) for name, value in env.items()}
    return {f"{engine.prefix}ENV_{name}": value for name, value in env.items()}


def typed_command(engine: ApptainerEngine, image: str, launch: Launch) -> str:
    settings = shell.assignments(variables(engine, launch), launch.env_by_name, f"{engine.prefix}ENV_")
    verb = "run" if launch.entrypoint is None else "exec"
    words = [Path(engine.path).name, verb, *options(engine, list(launch.mounts), launch), image]
    return " ".join([*settings, shell.join([*words, *(launch.entrypoint or ()), *(launch.args or ())])])


def require_gpu() -> None:
    """With no GPU, `--nv` only warns, and the server would run on the CPU."""
    if not any(Path(device).exists() for device in _GPU_DEVICES):
        raise UnavailableError(
            "The engine cannot provide a GPU",
            "Run on a machine that has one, or leave --gpus out.",
            cause="this machine has no NVIDIA device.",
        )


def with_mount_points(mounts: list[Mount], scratch: Path) -> list[Mount]:
    """Rebuild, entry by entry, each folder that lacks a place for a mount inside it."""
    while outer := next((m for m in mounts if m.source.is_dir() and missing_mount_points(m, mounts)), None):
        frame = Path(tempfile.mkdtemp(dir=scratch))
        frame.chmod(0o755)
        by_target = {mount.target: mount for mount in mounts} | {outer.target: Mount(frame, outer.target)}
        for entry in outer.source.iterdir():
            if entry.is_symlink():
                (frame / entry.name).symlink_to(entry.readlink())
                continue
            _make_point(frame / entry.name, entry)
            target = f"{outer.target}/{entry.name}"
            by_target.setdefault(target, Mount(entry, target, outer.read_only))
        mounts = sorted(by_target.values(), key=lambda mount: PurePosixPath(mount.target))
        for inner in missing_mount_points(by_target[outer.target], mounts):
            point = frame / PurePosixPath(inner.target).relative_to(outer.target)
            if any(path.is_symlink() for path in (point, *point.parents) if frame in path.parents):
                raise UsageError(f"Cannot mount at {inner.target}: part of that path is a symbolic link.")
            _make_point(point, inner.source)
    return mounts


def _make_point(point: Path, source: Path) -> None:
    point.parent.mkdir(parents=True, exist_ok=True)
    if source.is_dir():
        point.mkdir()
    else:
        point.touch()


def _restricting(restriction: Restriction) -> list[str]:
    match restriction.kind:
        case Restricts.READ_ONLY_ROOT:  # the image's own files always are
            return ["--no-mount", "tmp,home"]
        case Restricts.WORKDIR:
            return ["--pwd", restriction.value]
        case Restricts.PIDS_LIMIT:
            return ["--pids-limit", restriction.value]
        case Restricts.CAP_DROP if capability(restriction.value) != "ALL":
            return ["--drop-caps", capability(restriction.value)]
    return ["--no-privs"]  # no capabilities, and no new privileges


def _identity(engine: ApptainerEngine, user: str | None) -> list[str]:
    if user is None or user in (f"{os.getuid()}", f"{os.getuid()}:{os.getgid()}"):
        return []
    ids = re.fullmatch(r"(\d+)(?::(\d+))?", user, re.ASCII)
    if os.getuid() or not ids or not engine.is_apptainer:
        raise UsageError(
            f"{engine.title} cannot apply --user {user}: it runs the server as the current user.",
            "Leave --user out. It works only with Apptainer, when run as root, and as a numeric UID[:GID].",
        )
    return ["--security", f"uid:{ids[1]},gid:{ids[2] or 0}"]


def _root_lacks_capabilities() -> bool:
    """As when we are ourselves in a container."""
    held = re.search(r"^CapPrm:\s*(\w+)", procfs.read("self", "status"), re.MULTILINE)
    last = procfs.read("sys", "kernel/cap_last_cap").strip()
    return bool(os.getuid() == 0 and held and last and int(held[1], 16) != (2 << int(last)) - 1)
