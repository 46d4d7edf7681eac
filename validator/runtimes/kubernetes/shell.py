"""Commands inside a running container."""

import re
import shlex
import threading
import uuid
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass

from validator.core.deadline import Deadline
from validator.core.errors import BrokenError, UnavailableError
from validator.runtimes import cgroup
from validator.runtimes.interface import Charge, Completed, Exit
from validator.runtimes.kubernetes.kubectl import Pipe
from validator.runtimes.kubernetes.pod import Pod
from validator.runtimes.kubernetes.status import refusal
from validator.runtimes.shell_files import words

_NO_PROGRAM = "validate-serving: no such program"


@dataclass(frozen=True)
class Process:
    pid: int
    parent: int  # 0 for the first process of a container
    name: bytes  # of the file that was executed, cut to 15 bytes
    argv: tuple[str, ...]
    peak_memory: int


class Shell:
    """One `sh` for many small questions, since each `kubectl exec` costs a new process and connection."""

    def __init__(self, pod: Pod, container: str) -> None:
        self._pod, self._container = pod, container
        self._lock = threading.Lock()
        self._stack = ExitStack()
        self._pipe: Pipe | None = None

    def ask(self, script: str, deadline: Deadline) -> bytes:
        """What the script prints, whatever its exit status."""
        with self._lock:
            if self._pipe is not None:
                try:
                    return self._exchange(script, deadline)
                except UnavailableError:
                    pass  # proxies cut idle connections
            self._pipe = self._stack.enter_context(self._pod.execute(self._container, "sh"))
            return self._exchange(script, deadline)

    def processes(self, deadline: Deadline) -> list[Process]:
        """Every process in sight but this shell's own, oldest first."""
        mark = uuid.uuid4().hex
        listing = self.ask(
            f"printf %s $$; for p in /proc/[0-9]*; do printf {mark}; cat $p/stat $p/status; "
            f"printf '\\0'; cat $p/cmdline; done",
            deadline,
        )
        own, *entries = listing.split(mark.encode())
        found = []
        for facts, _, line in (entry.partition(b"\0") for entry in entries):
            head = re.match(rb"(\d+) \((.*)\) \S (\d+) ", facts)
            if head and line and own not in (head[1], head[3]):
                peak = re.search(rb"^VmHWM:\s*(\d+) kB", facts, re.MULTILINE)
                peak_memory = int(peak[1]) << 10 if peak else 0
                found.append(Process(int(head[1]), int(head[3]), head[2], words(line), peak_memory))
        return sorted(found, key=lambda process: process.pid)

    def environment(self, pid: int | str, deadline: Deadline) -> dict[str, str]:
        pairs = (word.partition("=") for word in words(self.ask(f"cat /proc/{pid}/environ", deadline)))
        return {name: value for name, _, value in pairs}

    def charge(self, deadline: Deadline) -> Charge | None:
        """None if the container is shown a control group other than its own, as a privileged one may be."""
        printed = self.ask(
            f"cd {cgroup.ROOT}/memory || cd {cgroup.ROOT}; printf %s $$; "
            f"for name in {' '.join(cgroup.FILES)}; do printf '\\0'; cat $name; done",
            deadline,
        )
        own, *contents = printed.decode(errors="replace").split("\0")
        texts = dict(zip(cgroup.FILES, contents, strict=False))
        members = set(map(str, cgroup.members_in(texts)))
        return cgroup.charge_in(texts) if own in members and "0" not in members else None

    def close(self) -> None:
        self._pipe = None
        self._stack.close()

    def _exchange(self, script: str, deadline: Deadline) -> bytes:
        assert self._pipe
        mark, answer = uuid.uuid4().hex, bytearray()
        try:
            self._pipe.send(_encode(f"({script}) </dev/null 2>/dev/null; printf {mark}\n"), deadline)
            while not answer.endswith(mark.encode()):
                if not (data := self._pipe.receive(deadline)):
                    raise refusal(self._pipe.finish(deadline)[2])
                answer += data
        except BaseException:
            self.close()  # the rest of this answer must not be taken for the next
            raise
        return bytes(answer[: -len(mark)])


def run_program(
    pod: Pod, container: str, argv: tuple[str, ...], env: Mapping[str, str], deadline: Deadline
) -> Completed:
    """Run a program to its end. It goes by standard input, which keeps `env` out of the audit log."""
    settings = ["env", "--", *(f"{name}={value}" for name, value in env.items())] if env else []
    script = f"""{{
        found=$(command -v {shlex.quote(argv[0])}) || found=/no/such/file
        case $found in */*) [ -x "$found" ] || {{ echo {_NO_PROGRAM} >&2; exit 127; }};; esac
        exec 3<&0
        (read -r _ <&3; kill -s KILL -- -$$) >/dev/null 2>&1 &  # ends the program when we hang up
        exec {shlex.join([*settings, *argv])} </dev/null 3<&-
    }}\n"""
    with pod.execute(container, "sh") as pipe:
        pipe.send(_encode(script), deadline)
        code, stdout, stderr = pipe.finish(deadline)
    if code:
        stderr, verdict, complaint = stderr.rpartition(f"command terminated with exit code {code}\n")
        if not verdict:
            raise refusal(complaint)
        if stderr.startswith(_NO_PROGRAM):
            raise BrokenError("The container cannot start", cause=f"the image has no program {argv[0]}.")
    return Completed(Exit(code), stdout, stderr)


def _encode(script: str) -> bytes:
    return script.encode(errors="surrogateescape")
