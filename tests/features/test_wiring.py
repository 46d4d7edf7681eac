from pathlib import Path

import pytest

from validator.core.declared import (
    Declared,
    Exec,
    GrpcHealth,
    HealthProbe,
    HttpGet,
    Key,
    Place,
    Port,
    PortKind,
    Role,
    TcpConnect,
)
from validator.core.deployment import Cluster, Deployment, ManifestPod, Resources
from validator.core.options import Options
from validator.features.facts import Facts
from validator.features.wiring import checks
from validator.features.wiring.facts import HealthResult, Outcome, Wiring
from validator.features.wiring.probing import listening_ports
from validator.image.command import ServerCommand
from validator.image.facts import ImageFacts, ServerFacts
from validator.launch.record import LaunchRecord, Ports
from validator.runtimes.interface import ImageInfo

PLACE = Place(Path("f.yaml"), 7)
READY = HttpGet(8501, "/v1/models/m")


def judged(check, results=(), load_seconds=1.0, on_cluster=False, **declared):
    section = Key("args", PLACE)
    deployment = Deployment(
        declared=Declared("s", PLACE, section, section, **declared),
        cluster=Cluster(pod=ManifestPod(PLACE.file, {}, "s") if on_cluster else None),
    )
    listening = {8500: True, 8501: True, 8080: True, 9000: False, 9001: None}
    run = LaunchRecord(True, Ports(8500, 8501), load_seconds=load_seconds)
    facts = Facts(deployment, Options(), run, Wiring(8500, 8501, listening, tuple(results)))
    return list(check.judge(facts))


@pytest.mark.parametrize(
    ("port", "declared", "status"),
    [
        (Port(8501, PortKind.PUBLISHED, PLACE), {}, "pass"),
        (Port(8080, PortKind.CONTAINER, PLACE), {}, "pass"),
        (Port(9000, PortKind.PUBLISHED, PLACE), {}, "fail"),
        (Port("typo", PortKind.SERVICE, PLACE), {}, "fail"),
        (Port(9000, PortKind.CONTAINER, PLACE, unused=True), {}, "warn"),
        (Port(9000, PortKind.SERVICE, PLACE), {"sidecars": ("envoy",)}, "warn"),
        (Port(9001, PortKind.PUBLISHED, PLACE), {}, "unverified"),
    ],
)
def test_a_port_fails_only_if_traffic_would_be_lost(port, declared, status):
    (finding,) = judged(checks.ports, ports=(port,), **declared)
    assert finding.status == status


@pytest.mark.parametrize(
    ("action", "outcome", "declared", "status", "fix"),
    [
        (READY, Outcome.SUCCEEDED, {}, "pass", ""),
        (READY, Outcome.FAILED, {}, "fail", "line 7 of f.yaml, set `path: /v1/models/"),
        (READY, Outcome.FAILED, {"unknown_env": ("*",)}, "unverified", "--env"),
        (HttpGet(8501, "/healthz"), Outcome.FAILED, {"unknown_env": ("*",)}, "fail", "set `path"),
        (HttpGet(8500), Outcome.FAILED, {}, "fail", "use port 8501"),
        (HttpGet(8501, https=True), Outcome.FAILED, {}, "fail", "remove the scheme"),
        (GrpcHealth(8501), Outcome.FAILED, {}, "fail", "use port 8500"),
        (TcpConnect("typo"), Outcome.PORT_CLOSED, {}, "fail", "name or number"),
        (TcpConnect(9000), Outcome.PORT_CLOSED, {}, "fail", "use port 8501"),
        (TcpConnect(9000), Outcome.PORT_CLOSED, {"sidecars": ("envoy",)}, "unverified", "cluster"),
        (
            TcpConnect(9000),
            Outcome.PORT_CLOSED,
            {"ports": (Port(9000, PortKind.SERVICE, PLACE),)},
            "skip",
            "",
        ),
        (Exec(("curl", "hunter")), Outcome.NO_PROGRAM, {}, "fail", "/dev/tcp/127.0.0.1/8501"),
        (
            Exec(("/tools/probe",)),
            Outcome.NO_PROGRAM,
            {"unreachable": {"/tools": "x"}},
            "unverified",
            "--mount",
        ),
        (
            Exec(("get", "h/v1/models/x")),
            Outcome.FAILED,
            {"unreachable": {"/models": "x"}},
            "fail",
            "Correct",
        ),
        (Exec(("sh", "-c", "a $KEY")), Outcome.FAILED, {"unknown_env": ("KEY",)}, "unverified", "--env"),
        (Exec(("ls", "*pb")), Outcome.FAILED, {"unknown_env": ("*",)}, "fail", "Correct"),
        (Exec(("sleep",)), Outcome.NO_ANSWER, {}, "unverified", "wiring"),
        (Exec(("true",)), Outcome.CANNOT_TRY, {}, "unverified", "--runtime docker"),
    ],
)
def test_a_health_probe_fails_only_if_it_would_in_production(action, outcome, declared, status, fix):
    result = HealthResult(HealthProbe(Role.READINESS, action, PLACE), outcome)
    (finding,) = judged(checks.health, [result], **declared)
    assert finding.status == status and fix in (finding.fix or "")
    assert "hunter" not in repr(finding)


def probe(role, action=READY, **times):
    return HealthResult(HealthProbe(role, action, PLACE, **times), Outcome.SUCCEEDED)


@pytest.mark.parametrize(
    ("results", "load_seconds", "on_cluster", "statuses"),
    [
        ([probe(Role.READINESS)], 600, True, []),
        ([probe(Role.LIVENESS)], 19, False, ["pass"]),
        ([probe(Role.LIVENESS)], 600, False, ["warn"]),
        ([probe(Role.LIVENESS)], 25, True, ["warn"]),
        ([probe(Role.LIVENESS)], 41, True, ["fail"]),
        ([probe(Role.LIVENESS, delay=60)], 70, True, ["pass"]),
        ([probe(Role.LIVENESS, held_back=True), probe(Role.STARTUP, failures=30)], 200, True, ["pass"]),
        ([probe(Role.STARTUP)], 200, True, ["fail"]),
        ([probe(Role.LIVENESS, Exec(("true",)))], 600, True, []),
        ([probe(Role.HEALTHCHECK, Exec(("curl", "localhost:8501")))], 600, False, ["warn"]),
    ],
)
def test_giving_up_early_is_proven_only_on_a_cluster(results, load_seconds, on_cluster, statuses):
    assert [one.status for one in judged(checks.startup, results, load_seconds, on_cluster)] == statuses


@pytest.mark.parametrize(
    ("image_user", "option", "fails"),
    [
        (None, None, True),
        ("0:5", None, True),
        ("serving", None, True),
        ("1001:0", None, False),
        (None, "5", False),
    ],
)
def test_run_as_non_root_needs_a_number_that_is_not_zero(image_user, option, fails):
    section = Key("args", PLACE)
    declared = Declared("s", PLACE, section, section, non_root=PLACE)
    image = ImageFacts(ImageInfo(None, user=image_user), ServerCommand(), ServerFacts())
    facts = Facts(Deployment(declared=declared, resources=Resources(user=option)), Options(), image)
    assert [finding.status for finding in checks.user.judge(facts)] == ["fail"] * fails


def test_only_sockets_that_listen_beyond_loopback_count():
    table = """
       0: 00000000:1F90 00000000:0000 0A 00000000:00000000
       1: 0100007F:1F91 00000000:0000 0A 00000000:00000000
       2: 020011AC:1F92 010011AC:C000 01 00000000:00000000
       0: 00000000000000000000000000000000:1F93 00000000000000000000000000000000:0000 0A 00000000:00000000
       1: 00000000000000000000000001000000:1F94 00000000000000000000000000000000:0000 0A 00000000:00000000
    """
    assert listening_ports(table) == {8080, 8083}


@pytest.mark.parametrize(("unreachable", "status"), [({}, "fail"), ({"/models": "a claim"}, "unverified")])
def test_a_probe_of_a_version_that_production_may_have(unreachable, status):
    health = HealthProbe(Role.READINESS, HttpGet(8501, "/v1/models/m/versions/7"), PLACE)
    result = HealthResult(health, Outcome.FAILED, "HTTP 404", "Could not find version 7 of model m")
    (finding,) = judged(checks.health, [result], unreachable=unreachable)
    assert finding.status == status and "version" in finding.cause
