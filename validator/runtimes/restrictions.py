"""Which of a deployment file's restrictions a runtime applies, and what their values mean."""

import re
from collections.abc import Collection, Iterable

from validator.core.deployment import Restriction, Restricts

# Those that a container has by default under both Docker and Podman.
_DEFAULT_CAPABILITIES = {
    *("CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "KILL", "NET_BIND_SERVICE"),
    *("SETFCAP", "SETGID", "SETPCAP", "SETUID", "SYS_CHROOT"),
}
_SAFE_TMPFS_OPTION = re.compile(
    r"r[ow]|(no)?exec|nosuid|nodev|(no|rel|strict|nodir)atime|(size|mode|uid|gid|nr_inodes|nr_blocks)=\w+%?"
)
_SCHEDULING_LIMITS = ("rtprio=", "nice=")  # they let a program run ahead of this machine's own


def why_not(restriction: Restriction, kinds: Collection[Restricts]) -> str | None:
    """Why it is left out by a runtime that can apply `kinds`. None if it is applied."""
    if _may_loosen(restriction):
        return "it could loosen the container's isolation"
    return None if restriction.kind in kinds else "this runtime has no such setting"


def applied(restrictions: Iterable[Restriction], kinds: Collection[Restricts]) -> list[Restriction]:
    return [one for one in restrictions if why_not(one, kinds) is None]


def capability(value: str) -> str:
    return value.upper().removeprefix("CAP_")


def tmpfs(value: str) -> tuple[str, list[str]]:
    """The target and the options of `TARGET[:OPTIONS]`."""
    target, _, options = value.partition(":")
    return target, [option for option in options.split(",") if option]


def _may_loosen(restriction: Restriction) -> bool:
    value = restriction.value
    match restriction.kind:
        case Restricts.CAP_ADD:
            return capability(value) not in _DEFAULT_CAPABILITIES
        case Restricts.SECURITY_OPT:  # a profile of the user's own may allow more than the default one
            return not re.fullmatch(r"no-new-privileges([:=]true)?", value)
        case Restricts.TMPFS:
            return not all(map(_SAFE_TMPFS_OPTION.fullmatch, tmpfs(value)[1]))
        case Restricts.ULIMIT:
            return value.startswith(_SCHEDULING_LIMITS)
    return False
