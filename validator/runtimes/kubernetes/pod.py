"""One Pod, from its creation to its removal, and the removal of those that dead runs left."""

import json
import math
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, nullcontext, suppress
from datetime import datetime

from validator.core.background import Task
from validator.core.deadline import Deadline
from validator.core.errors import DeadlineError, ServerLostError, UnavailableError, ValidatorError
from validator.core.progress import Progress
from validator.runtimes.host import owner
from validator.runtimes.host.watchdog import Watchdog
from validator.runtimes.kubernetes import status
from validator.runtimes.kubernetes.kubectl import Kubectl, Pipe
from validator.runtimes.kubernetes.manifest import LABEL, OWNER, PodFactory, with_default_sizes
from validator.runtimes.kubernetes.spec import Json
from validator.runtimes.kubernetes.stream import KubectlStream

_SPARE = 60  # seconds that a Pod may outlive the run's deadline, so that the deadline is what gets reported
_CLOCK_SKEW = 300
_RETRIES = 3
_REMOVAL_SECONDS = 30
_EVENT_INTERVAL = 3.0
_AT_ONCE = ("--force", "--grace-period=0", "--wait=false")


class Pod:
    """A Pod that we made. Its status is watched, so asking for it costs nothing."""

    def __init__(self, kubectl: Kubectl, created: Json) -> None:
        self.kubectl = kubectl
        self.name: str = created["metadata"]["name"]
        self._latest, self._deleted, self._unfinished = created, False, b""
        watch = ("get", "pod", self.name, "--watch", "--output-watch-events", "--output=json")
        self._watch = KubectlStream(kubectl, watch, self._take)

    def current(self) -> Json:
        if self._deleted:
            status.exit_of(self._latest, "")  # raises with the cluster's reason, if it gave one
            raise ServerLostError(f"Something else deleted Pod {self.name}.", "Run again.")
        self._watch.ensure_running()
        return self._latest

    def wait_for(
        self,
        container: str,
        deadline: Deadline,
        pulls: Progress | None = None,
        settled: Callable[[Json, str], bool] = status.has_started,
    ) -> None:
        """Return once the container has started, or raise with the reason why it will not.

        With `pulls`, a pull is reported there and does not count against the deadline.
        """
        events: list[Json] = []
        asked, stuck_since = time.monotonic(), math.inf
        while not settled(pod := self.current(), container):
            pulling = pulls is not None and status.is_pulling(events)
            problem = status.start_problem(pod, events, container)
            stuck_since = min(stuck_since, time.monotonic()) if problem else math.inf
            if problem and time.monotonic() - stuck_since >= problem.grace_seconds:
                raise problem.error
            news = problem.error.message if problem else status.latest(events)
            with self._explaining(news), deadline.paused() if pulling else nullcontext():
                deadline.sleep(0.05)
                if time.monotonic() - asked > _EVENT_INTERVAL:
                    events, asked = self._events(deadline), time.monotonic()
                    if pulls and status.is_pulling(events):
                        pulls(status.latest(events))

    def execute(self, container: str, *argv: str) -> AbstractContextManager[Pipe]:
        return self.kubectl.pipe("exec", self.name, f"--container={container}", "--stdin", "--", *argv)

    def close(self) -> None:
        self._watch.close()

    @contextmanager
    def _explaining(self, news: str) -> Iterator[None]:
        try:
            yield
        except DeadlineError as error:
            cause = f"Pod {self.name} had not started. {news}".strip()
            raise DeadlineError(error.summary, error.fix, cause=cause) from error

    def _events(self, deadline: Deadline) -> list[Json]:
        """Oldest first. They only add detail, so we do without them where we may not list them."""
        selector = f"--field-selector=involvedObject.name={self.name}"
        with suppress(UnavailableError):
            events = self.kubectl.find("events", selector, deadline)
            return sorted(
                events, key=lambda one: (one.get("lastTimestamp") or one.get("eventTime") or "")[:19]
            )
        return []

    def _take(self, data: bytes) -> None:
        *lines, rest = (self._unfinished + data).split(b"\n")
        self._unfinished = rest if data else b""
        for event in map(json.loads, filter(None, lines)):
            if event["type"] in ("ADDED", "MODIFIED", "DELETED"):
                self._latest, self._deleted = event["object"], event["type"] == "DELETED"


def lifetime(deadline: Deadline) -> int:
    """Seconds after which a Pod made now is of no use to the run."""
    return math.ceil(min(deadline.remaining(), 7 * 24 * 3600)) + _SPARE


@contextmanager
def run_pod(
    kubectl: Kubectl, factory: PodFactory, spec: Json, seconds: int, deadline: Deadline, idle: bool = False
) -> Iterator[Pod]:
    """A Pod for the length of the block. A watchdog deletes it if we are killed."""
    name = f"validate-serving-{uuid.uuid4().hex[:12]}"
    # We wait for the node to free a server's GPU and memory. An idle Pod may end a moment after we have gone.
    delete = ("delete", "pod", name, "--ignore-not-found", *(_AT_ONCE if idle else ("--grace-period=1",)))
    creating = Task(lambda: _create(kubectl, factory.manifest(spec, name, owner.mark(), seconds), deadline))
    with ExitStack() as stack:
        stack.callback(_remove, kubectl, delete, Watchdog((*kubectl.command, *delete)))
        stack.callback(creating.finish, 5)
        yield stack.enter_context(closing(Pod(kubectl, creating.run())))


def sweep(kubectl: Kubectl, deadline: Deadline) -> None:
    pods = kubectl.find("pods", f"--selector={'='.join(LABEL)}", deadline)
    if names := [pod["metadata"]["name"] for pod in pods if is_abandoned(pod, time.time())]:
        kubectl.run("delete", "pod", *names, "--ignore-not-found", *_AT_ONCE, deadline=deadline)


def is_abandoned(pod: Json, now: float) -> bool:
    """Whether the Pod is of a run that is over: seen to be dead or, on another machine, long out of time."""
    maker = pod["metadata"].get("annotations", {}).get(OWNER)
    allowed: int | None = pod["spec"].get("activeDeadlineSeconds")
    if maker is None or allowed is None:
        return False
    if (alive := owner.is_alive(maker)) is not None:
        return not alive
    created = datetime.strptime(pod["metadata"]["creationTimestamp"], "%Y-%m-%dT%H:%M:%S%z").timestamp()
    return pod.get("status", {}).get("reason") == "DeadlineExceeded" or now > created + allowed + _CLOCK_SKEW


def _create(kubectl: Kubectl, manifest: Json, deadline: Deadline) -> Json:
    def request() -> Json:
        text = json.dumps(manifest).encode()
        return dict(json.loads(kubectl.run("create", "-f-", "--output=json", deadline=deadline, stdin=text)))

    for _ in range(_RETRIES):
        try:
            return request()
        except status.LimitRangeError:
            resized = with_default_sizes(manifest["spec"])
            if resized == manifest["spec"]:
                raise
            manifest = {**manifest, "spec": resized}
        except status.TemporaryError:
            deadline.sleep(1)
    return request()


def _remove(kubectl: Kubectl, delete: tuple[str, ...], watchdog: Watchdog) -> None:
    # In a task, so that a signal which arrives now does not cut the removal short.
    removing = Task(lambda: kubectl.run(*delete, deadline=Deadline(_REMOVAL_SECONDS)))
    try:
        with suppress(ValidatorError):  # the cluster is out of reach; activeDeadlineSeconds ends the Pod
            removing.run()
    finally:
        removing.finish(_REMOVAL_SECONDS)
    watchdog.release()
