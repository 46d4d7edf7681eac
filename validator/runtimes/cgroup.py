"""What a container's control group is charged, under cgroup v1 or v2."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from validator.runtimes.host import procfs
from validator.runtimes.interface import Charge, Usage

ROOT = Path("/sys/fs/cgroup")
_PEAKS = ("memory.max_usage_in_bytes", "memory.peak")  # v1; v2 since Linux 5.19
FILES = ("cgroup.procs", *_PEAKS, "memory.current", "memory.stat")
USAGE_SCRIPT = (
    f"cd {ROOT}; cat cpu.stat memory.stat cpu/cpu.stat memory/memory.stat; "  # v2, then v1
    "printf 'usage '; cat cpuacct/cpuacct.usage"
)


def charge_of(pids: Collection[int], pid: int) -> Charge | None:
    """Of the group of one of this machine's processes, provided that only `pids` are in it."""
    texts = _read(pid, "memory", FILES)
    members = members_in(texts)
    return charge_in(texts) if pid in members and members <= set(pids) else None


def group_of(pid: int) -> set[int]:
    """The processes that share a group with one of this machine's."""
    return members_in(_read(pid, "memory", ["cgroup.procs"]))


def usage_of(pids: Sequence[int]) -> Usage | None:
    """Of some of this machine's processes, which need no group of their own."""
    if not (memory := sum(map(procfs.private_memory, pids))):
        return None
    stat = _counters(_read(pids[-1], "cpu", ["cpu.stat"]).get("cpu.stat", ""))
    return Usage(sum(map(procfs.cpu_seconds, pids)), _throttled_seconds(stat), memory)


def usage_in(text: str) -> Usage | None:
    """From what USAGE_SCRIPT prints."""
    stat = _counters(text)
    if not (memory := private_memory(stat)):
        return None
    cpu_seconds = stat.get("usage_usec", 0) / 1e6 or stat.get("usage", 0) / 1e9
    return Usage(cpu_seconds, _throttled_seconds(stat), memory)


def private_memory(stat: Mapping[str, int]) -> int:
    return stat.get("anon", stat.get("rss", 0)) + stat.get("shmem", 0)


def _throttled_seconds(stat: Mapping[str, int]) -> float | None:
    if "throttled_usec" in stat:
        return stat["throttled_usec"] / 1e6
    return stat["throttled_time"] / 1e9 if "throttled_time" in stat else None


def _read(pid: int, controller: str, names: Iterable[str]) -> dict[str, str]:
    """Those files of a process's group that can be read."""
    membership = procfs.read(pid, "cgroup")
    if v1 := re.search(rf"^\d+:(?:[^:]*,)?{controller}(?:,[^:]*)?:/(.*)", membership, re.MULTILINE):
        folder = ROOT / controller / v1[1]
    elif v2 := re.search(r"^0::/(.*)", membership, re.MULTILINE):
        folder = ROOT / v2[1]
    else:
        return {}
    texts = {}
    for name in names:
        with suppress(OSError):
            texts[name] = (folder / name).read_text()
    return texts


def _counters(text: str) -> dict[str, int]:
    return {name: int(value) for name, value in re.findall(r"^(\w+) (\d+)$", text, re.MULTILINE)}


def members_in(texts: Mapping[str, str]) -> set[int]:
    """Under v2, a process outside the reader's PID namespace is listed as 0."""
    return {int(word) for word in texts.get("cgroup.procs", "").split() if word.isdecimal()}


def charge_in(texts: Mapping[str, str]) -> Charge | None:
    """`texts` maps the names in FILES to their contents."""
    cache = page_cache(_counters(texts.get("memory.stat", "")))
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
