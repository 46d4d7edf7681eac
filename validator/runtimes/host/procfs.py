"""What Linux's /proc says of processes and sockets. Where there is no /proc, it says nothing."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from validator.runtimes.interface import Surroundings, Threads

PROC = Path("/proc")
_LISTENING = "0A"


@dataclass(frozen=True)
class ProcessStat:
    parent: int
    session: int
    started: int  # in clock ticks since boot; with the pid, it names one process for good


def available() -> bool:
    return (PROC / "self/stat").exists()


def read(pid: int | str, name: str) -> str:
    """One of a process's files; empty if the process has gone or is not ours to read."""
    try:
        return os.fsdecode((PROC / str(pid) / name).read_bytes())
    except OSError:
        return ""


def status(pid: int) -> ProcessStat | None:
    """None unless the process is alive."""
    fields = read(pid, "stat").rpartition(")")[2].split()
    if not fields or fields[0] in "ZX":
        return None
    return ProcessStat(parent=int(fields[1]), session=int(fields[3]), started=int(fields[19]))


def process_tree(root: int, among: Collection[int] = ()) -> list[int]:
    """A process, its descendants and the orphans of the session that it leads; elders first.

    If `among` has the root, only those are read, which spares a scan of the whole machine.
    """
    children = defaultdict(list)
    members = []
    for pid in sorted(among) if root in among else (int(entry.name) for entry in PROC.glob("[0-9]*")):
        if found := status(pid):
            children[found.parent].append(pid)
            if root in (pid, found.session):
                members.append(pid)
    members.sort(key=lambda pid: pid != root)
    for pid in members:
        members.extend([child for child in children[pid] if child not in members])
    return members


def nested(pids: Iterable[int]) -> list[int]:
    """Those that run in a PID namespace below ours."""
    depth = len(_pids_by_namespace("self"))
    return [pid for pid in pids if len(_pids_by_namespace(pid)) > depth]


def command_lines(pids: Iterable[int]) -> dict[int, tuple[str, ...]]:
    lines = {pid: read(pid, "cmdline") for pid in pids}
    return {pid: tuple(line.removesuffix("\0").split("\0")) for pid, line in lines.items() if line}


def surroundings(pid: int) -> Surroundings:
    try:
        workdir = str((PROC / str(pid) / "cwd").readlink())
    except OSError:
        return Surroundings()
    pairs = (word.partition("=") for word in read(pid, "environ").split("\0") if word)
    return Surroundings(workdir, {name: value for name, _, value in pairs} or None)


def threads(pid: int) -> Threads | None:
    names = (read(pid, f"task/{task.name}/comm") for task in PROC.glob(f"{pid}/task/*"))
    return threads_in(read(pid, "status") + "".join(names))


def threads_in(text: str) -> Threads | None:
    """`text` is a process's `status`, followed by the `comm` of each of its threads."""
    found = re.match(r"Name:\t(.*)\n(?s:.*)\nCpus_allowed:\t(\S+)", text)
    if found is None:
        return None
    return Threads(text.splitlines().count(found[1]), int(found[2].replace(",", ""), 16).bit_count())


def peak_memory(pids: Iterable[int]) -> int | None:
    """The sum of the processes' largest resident sizes, in bytes."""
    peaks = (re.search(r"^VmHWM:\s*(\d+) kB", read(pid, "status"), re.MULTILINE) for pid in pids)
    return sum(int(peak[1]) * 1024 for peak in peaks if peak) or None


def cpu_seconds(pid: int) -> float:
    ticks = read(pid, "stat").rpartition(")")[2].split()[11:13]  # in the program, and in the kernel
    return sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")


def idle_seconds() -> float | None:
    """Of all of this machine's cores together, since it started."""
    ticks = read(".", "stat").split()[4:6]  # idle, and waiting for a disk
    return sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK") if ticks else None


def private_memory(pid: int) -> int:
    """Its resident size without files, in bytes."""
    sizes = re.findall(r"^Rss(?:Anon|Shmem):\s*(\d+) kB", read(pid, "status"), re.MULTILINE)
    return sum(map(int, sizes)) * 1024


def listeners(port: int, seen_by: int | str = "self") -> set[str]:
    """The TCP sockets that listen on a port in a process's network, named as /proc/PID/fd names them."""
    rows = (row.split() for table in ("tcp", "tcp6") for row in read(seen_by, f"net/{table}").splitlines())
    return {f"socket:[{row[9]}]" for row in rows if row[3] == _LISTENING and row[1].endswith(f":{port:04X}")}


def sole_listener(pids: Iterable[int], port: int) -> bool:
    """Whether these processes, and no others, listen on one of this machine's ports.

    gRPC sets SO_REUSEPORT, so a stranger can listen beside our server and take half of the connections.
    """
    sockets = listeners(port)
    return bool(sockets) and sockets <= {name for pid in pids for name in _open_files(pid)}


def network_of(pid: int | str) -> int | None:
    """A number that tells network namespaces apart. Unlike /proc/PID/ns/net, anyone may read it."""
    try:
        return (PROC / str(pid) / "net/dev").stat().st_ino
    except OSError:
        return None


def _pids_by_namespace(pid: int | str) -> list[str]:
    return read(pid, "status").partition("NSpid:")[2].partition("\n")[0].split()


def _open_files(pid: int) -> list[str]:
    names = []
    with suppress(OSError):
        for descriptor in (PROC / str(pid) / "fd").iterdir():
            with suppress(OSError):
                names.append(str(descriptor.readlink()))
    return names
