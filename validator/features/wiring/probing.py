"""Trying a deployment file's ports and health probes on a ready server, as the kubelet or Docker would."""

import re
import string
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import PurePosixPath
from urllib.parse import quote

from validator.core.deadline import Deadline
from validator.core.declared import Declared, Exec, GrpcHealth, HealthProbe, HttpGet, TcpConnect
from validator.core.errors import DeadlineError
from validator.core.report import Source
from validator.features.step import Step, When
from validator.features.wiring.facts import HealthResult, Outcome, Wiring
from validator.image.view import ImageView
from validator.launch.record import LaunchRecord
from validator.launch.start import Started
from validator.launch.workspace import Workspace
from validator.runtimes.interface import NOT_FOUND, Completed

_TIMEOUT = 20  # seconds for one try. The file's own timeout is for production's machine
_OTHERS_GRACE = 15  # seconds by which another program of the container may be ready after the server
_SERVER_AND_SCRIPT = 2  # processes
_SOCKETS = ("cat", "/proc/net/tcp", "/proc/net/tcp6")
# An address and port in the LISTEN state. The addresses left out are IPv4's and IPv6's loopback.
_LISTENER = re.compile(r": (?!\w{6}7F:|0{24}01000000:)\w+:(\w{4}) \w+:0000 0A ")
_NOT_IN_SHELL = re.compile(r": (command )?not found$", re.MULTILINE)
_MAY_CHANGE = (Outcome.FAILED, Outcome.PORT_CLOSED)


@Step(When.ON_LIVE_SERVER, after_failure=True)
def try_ports(launch: LaunchRecord, started: Started, workspace: Workspace) -> Wiring | None:
    if workspace.declared is None or not launch.ready or launch.exit:
        return None
    workspace.progress("Trying the ports and health probes")
    has_others = len(started.server.instance.processes()) > _SERVER_AND_SCRIPT
    end = time.monotonic() + (_OTHERS_GRACE if has_others else 0)
    while True:
        wiring = _WiringProber(started).probe(workspace.declared, workspace.view)
        closed = False in wiring.listening.values()
        failed = any(result.outcome in _MAY_CHANGE for result in wiring.results)
        if not (closed or failed) or time.monotonic() >= end:
            return wiring
        started.server.deadline.sleep(1)


def listening_ports(table: str) -> set[int]:
    """The ports in /proc/net/tcp that can be reached from outside the container."""
    return {int(port, 16) for port in _LISTENER.findall(table)}


class _WiringProber:
    def __init__(self, started: Started) -> None:
        self._started, self._server = started, started.server
        own, ours = started.image.command_line, started.command_line
        self._grpc_port, self._rest_port = own.number("port") or None, own.number("rest_api_port") or None
        self._moved = {own.number(flag): ours.number(flag) for flag in ("port", "rest_api_port")}
        monitoring = ours.last("monitoring_config_file")
        is_ours = monitoring is not None and monitoring.source is Source.VALIDATOR
        self._our_metrics = self._server.ports.metrics_path if is_ours else None

    def probe(self, declared: Declared, view: ImageView) -> Wiring:
        actions = [probe.action for probe in declared.health_probes]
        ports = [one.port for one in (*declared.ports, *actions) if not isinstance(one, Exec)]
        listening = self._listening({port for port in ports if isinstance(port, int)})
        results = tuple(self._try(probe, listening) for probe in declared.health_probes)
        unmounted = tuple(self._unmounted(declared, view))
        return Wiring(self._grpc_port, self._rest_port, listening, results, unmounted)

    def _listening(self, ports: set[int]) -> dict[int, bool | None]:
        """Connecting proves nothing: Docker's proxy accepts even if nothing is behind it."""
        own = ports & {self._grpc_port, self._rest_port}
        found: dict[int, bool | None] = dict.fromkeys(own, True)
        if others := ports - own:
            table = self._execute(_SOCKETS)
            if table and "local_address" in table.stdout:
                numbers = listening_ports(table.stdout)
                found |= {port: port in numbers for port in others}
            else:
                alone = 0 < len(self._server.instance.processes()) <= _SERVER_AND_SCRIPT
                found |= dict.fromkeys(
                    others, False if alone and self._started.image.command.certain else None
                )
        return found

    def _try(self, probe: HealthProbe, listening: dict[int, bool | None]) -> HealthResult:
        action = probe.action
        if isinstance(action, Exec):
            return self._run(probe, action)
        if isinstance(action.port, str) or listening[action.port] is False:
            return HealthResult(probe, Outcome.PORT_CLOSED)
        if isinstance(action, TcpConnect):
            return HealthResult(probe, Outcome.SUCCEEDED if listening[action.port] else Outcome.CANNOT_TRY)
        address = self._server.instance.address(self._moved.get(action.port, action.port))
        if address is None:
            return HealthResult(probe, Outcome.CANNOT_TRY)
        if isinstance(action, GrpcHealth):
            return self._check(probe, action, address)
        if action.port == self._rest_port and action.path == self._our_metrics:
            return HealthResult(probe, Outcome.NEEDS_OUR_METRICS)
        return self._server.call(lambda _: _get(probe, action, address))

    def _check(self, probe: HealthProbe, action: GrpcHealth, address: tuple[str, int]) -> HealthResult:
        from validator.serving.rpc_client import GrpcClient

        with closing(GrpcClient(*address)) as client:
            reply = self._server.call(lambda _: client.health(action.service, _TIMEOUT))
        if reply.status == "DEADLINE_EXCEEDED":
            return HealthResult(probe, Outcome.NO_ANSWER)
        return HealthResult(
            probe, Outcome.SUCCEEDED if reply.ok else Outcome.FAILED, reply.status, reply.error
        )

    def _run(self, probe: HealthProbe, action: Exec) -> HealthResult:
        try:
            done = self._execute(action.command)
        except DeadlineError:
            self._server.deadline.remaining()
            return HealthResult(probe, Outcome.NO_ANSWER)
        if done is None:
            return HealthResult(probe, Outcome.CANNOT_TRY)
        code, output = done.exit.code, (done.stderr.strip() or done.stdout.strip())[-500:]
        if code == NOT_FOUND or (code and _NOT_IN_SHELL.search(done.stderr)):
            outcome = Outcome.NO_PROGRAM
        elif code:
            outcome = Outcome.FAILED
        elif self._our_metrics and self._our_metrics in " ".join(action.command):
            outcome = Outcome.NEEDS_OUR_METRICS
        else:
            outcome = Outcome.SUCCEEDED
        return HealthResult(probe, outcome, f"exit code {code}", output if code else "")

    def _execute(self, command: tuple[str, ...]) -> Completed | None:
        deadline = self._server.deadline
        limit = Deadline(min(_TIMEOUT, deadline.remaining()), deadline.cancelled)
        return self._server.instance.execute(command, limit)

    def _unmounted(self, declared: Declared, view: ImageView) -> Iterator[str]:
        targets = [PurePosixPath(one) for one in (*declared.unreachable, *(m.target for m in view.mounts))]
        for placement in self._started.config.placements:
            base = PurePosixPath(placement.target)
            if self._started.config.by_reload or not base.is_absolute():  # ours to choose, or in a bucket
                continue
            covered = any(base.is_relative_to(target) or target.is_relative_to(base) for target in targets)
            if placement.supplied and not (covered or view.is_mounted(str(base)) or view.names(str(base))):
                yield str(base)


def _get(probe: HealthProbe, action: HttpGet, address: tuple[str, int]) -> HealthResult:
    """The kubelet takes any status from 200 to 399 for success, and checks no certificate."""
    import http.client
    import ssl

    connection = http.client.HTTPConnection(*address, timeout=_TIMEOUT)
    if action.https:
        context = ssl.create_default_context()
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        connection = http.client.HTTPSConnection(*address, timeout=_TIMEOUT, context=context)
    with closing(connection):
        try:
            connection.request("GET", quote(action.path, safe=string.punctuation), headers=action.headers)
            response = connection.getresponse()
            body = response.read(300).decode(errors="replace")
        except TimeoutError:
            return HealthResult(probe, Outcome.NO_ANSWER)
        except (OSError, ValueError, http.client.HTTPException) as error:
            return HealthResult(probe, Outcome.FAILED, f"no HTTP answer ({type(error).__name__})")
    if 200 <= response.status < 400:
        return HealthResult(probe, Outcome.SUCCEEDED, f"HTTP {response.status}")
    is_json = response.getheader("Content-Type") == "application/json"
    return HealthResult(probe, Outcome.FAILED, f"HTTP {response.status}", body if is_json else "")
