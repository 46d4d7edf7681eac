"""What a Launch means, and what makes one wrong, on every runtime."""

import csv
import io
from dataclasses import replace
from pathlib import PurePosixPath

from validator.core.deployment import Mount
from validator.core.errors import BrokenError, UsageError
from validator.runtimes.interface import ImageInfo, Launch

KILLED = 137  # the exit code after SIGKILL, which is how a memory limit ends a program


def command_of(launch: Launch, image: ImageInfo) -> tuple[str, ...]:
    """The program and its arguments, by the rules of `docker run`."""
    if launch.entrypoint is not None:
        command = (*launch.entrypoint, *(launch.args or ()))
    else:
        command = (*image.entrypoint, *(image.cmd if launch.args is None else launch.args))
    if not command:
        raise BrokenError("The image has neither an entrypoint nor a command.", "Give it an ENTRYPOINT.")
    return command


def check_launch(launch: Launch, runtime: str) -> None:
    if launch.claims:
        raise UsageError(f"The {runtime} runtime has no volume claims.", "Use --runtime kubernetes.")
    for name in launch.env:
        if not name or "=" in name:
            raise UsageError(f"{name!r} cannot be the name of an environment variable.")
    words = (*(launch.entrypoint or ()), *(launch.args or ()), *launch.env, *launch.env.values())
    if any("\0" in word for word in words):
        raise UsageError("An argument or an environment variable contains a NUL character.")


def mounts_of(launch: Launch) -> list[Mount]:
    """The launch's mounts with real, absolute paths; outer ones first."""
    mounts: dict[PurePosixPath, Mount] = {}
    for mount in launch.mounts:
        target = PurePosixPath(mount.target)
        if not target.is_absolute() or not target.name or ".." in target.parts:
            raise UsageError(
                f"Cannot mount at {mount.target}: the target must be an absolute path other than /."
            )
        if target in mounts:
            raise UsageError(f"Two mounts have the same target, {target}.")
        try:
            mounts[target] = replace(mount, source=mount.source.resolve(strict=True), target=str(target))
        except (OSError, RuntimeError) as error:
            reason = getattr(error, "strerror", error)
            raise UsageError(f"Cannot mount {mount.source}: {reason}.") from error
    return [mounts[target] for target in sorted(mounts)]


def mount_option(mount: Mount) -> str:
    """The value of `--mount`, which both Docker and Apptainer read as a line of CSV."""
    fields = ["type=bind", f"source={mount.source.absolute()}", f"destination={mount.target}"]
    line = io.StringIO()
    csv.writer(line).writerow([*fields, "readonly"] if mount.read_only else fields)
    return line.getvalue().removesuffix("\r\n")


def missing_mount_points(outer: Mount, mounts: list[Mount]) -> list[Mount]:
    """The mounts directly inside `outer` for which an engine would have to write into its source."""
    missing = []
    for inner in mounts:
        target = PurePosixPath(inner.target)
        around = [mount for mount in mounts if PurePosixPath(mount.target) in target.parents]
        if around and around[-1] == outer and not (outer.source / target.relative_to(outer.target)).exists():
            missing.append(inner)
    return missing
