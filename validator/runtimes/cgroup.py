"""What a container's control group is charged, under cgroup v1 or v2."""

import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path

from validator.runtimes.host import procfs
from validator.runtimes.interface import Charge

ROOT = Path("/sys/fs/cgroup")
_PEAKS = ("memory.max_usage_in_bytes", "memory.peak")  # v1; v2 since Linux 5.19
FILES = ("cgroup.procs", *_PEAKS, "memory.current", "memory.stat")


def charge_of(pids: Collection[int], pid: int) -> Charge | None:
    """Of the group of one of this machine's processes, provided that only `pids` are in it."""
    membership = procfs.read(pid, "cgroup")
    if v1 := re.search(r"^\d+:(?:[^:]*,)?memory(?:,[^:]*)?:/(.*)", membership, re.MULTILINE):
        folder = ROOT / "memory" / v1[1]
    elif v2 := re.search(r"^0::/(.*)", membership, re.MULTILINE):
        folder = ROOT / v2[1]
    else:
        return None
    texts = {}
    for name in FILES:
        with suppress(OSError):
            texts[name] = (folder / name).read_text()
    members = members_in(texts)
    return charge_in(texts) if pid in members and members <= set(pids) else None


def members_in(texts: Mapping[str, str]) -> set[int]:
    """Under v2, a process outside the reader's PID namespace is listed as 0."""
    return {int(word) for word in texts.get("cgroup.procs", "").split() if word.isdecimal()}


def charge_in(texts: Mapping[str, str]) -> Charge | None:
    """`texts` maps the names in FILES to their contents."""
    stat = re.findall(r"^(\w+) (\d+)$", texts.get("memory.stat", ""), re.MULTILINE)
    cache = page_cache({name: int(value) for name, value in stat})
    for name in (*_PEAKS, "memory.current"):
        if (text := texts.get(name, "").strip()).isdecimal():
            return Charge(int(text), is_peak=name in _PEAKS, page_cache=cache)
    return None


def page_cache(stat: Mapping[str, int]) -> int | None:
    """The file pages that the kernel can drop. Those of tmpfs are on other lists, since it cannot."""
    for prefix in ("total_", ""):  # v1 counts subgroups only under the prefix
        active, inactive = stat.get(f"{prefix}active_file"), stat.get(f"{prefix}inactive_file")
        if active is not None and inactive is not None:
            return active + inactive
    return None
