"""Compose reads the files, and its answer becomes a workload."""

import os
from pathlib import Path

import pytest

from validator.core.declared import Exec, File, PortKind, Volume
from validator.core.deployment import UNLIMITED, Mount, Resources
from validator.core.errors import UsageError
from validator.deployments.reader import read_workload
from validator.deployments.workload import Build, Overrides

pytestmark = pytest.mark.usefixtures("compose")


def notes(workload):
    return " ".join(workload.declared.notes)


def here(name):
    return Path(name).absolute()


def test_anchors_extends_and_an_override_file_are_merged(write, monkeypatch):
    monkeypatch.setenv("TAG", "2.19.1")
    write("app/.env", "TAG=old\nNAME=ranker\nDB_URL=${NOT_SET_AND_NOT_NEEDED}")
    write("app/base/serving.env", "FROM_FILE=${NAME}\nLEVEL=file")
    write("app/base/models/keep", "")
    write(
        "app/base/common.yaml",
        """
        services:
          base:
            image: tensorflow/serving:${TAG}
            env_file: serving.env
            command: [--dropped]
            volumes: [./models:/models:ro]
            ports: [8500]
            user: "5"
        """,
    )
    write(
        "app/compose.yaml",
        """
        x-env: &env {LEVEL: anchor, SHARED: "1"}
        services:
          db: {image: postgres, environment: {PASSWORD: "${NOT_SET_AND_NOT_NEEDED}"}}
          ranker:
            extends: {file: base/common.yaml, service: base}
            environment:
              LEVEL: own
              <<: *env
              MODEL_NAME: $NAME
            command: --a --b='c d'
            restart: always
        """,
    )
    write(
        "app/compose.override.yaml",
        "services: {ranker: {environment: [SHARED=2], ports: !override ['80:8501'], user: !reset null}}",
    )
    workload = read_workload([Path("app")], Overrides())
    assert (workload.image, workload.command) == ("tensorflow/serving:2.19.1", ("--a", "--b=c d"))
    assert workload.env == {"FROM_FILE": "ranker", "LEVEL": "own", "SHARED": "2", "MODEL_NAME": "ranker"}
    assert workload.mounts == (Mount(here("app/base/models"), "/models"),)
    assert ([port.port for port in workload.declared.ports], workload.resources.user) == ([8501], None)
    assert str(workload.declared.flags.place) == "line 10 of app/compose.yaml"
    assert not workload.declared.unapplied and "not started: db." in notes(workload)

    alone = read_workload([Path("app/compose.yaml")], Overrides())
    assert alone.env["SHARED"] == "1" and "compose.override.yaml is not read" in notes(alone)


def test_an_included_file_has_its_own_folder_and_variables(write, read):
    write("ml/.env", "TAG=2")
    write("ml/m/keep", "")
    write("ml/compose.yaml", "services: {s: {image: 'tf-serving:$TAG', volumes: ['./m:/m']}}")
    workload = read("include: [ml/compose.yaml]\nservices: {web: {image: nginx}}")
    assert (workload.image, workload.mounts) == ("tf-serving:2", (Mount(here("ml/m"), "/m"),))


def test_the_service_is_the_one_named_or_the_only_server(read, monkeypatch):
    text = """
        services:
          web: {image: streamlit, ports: [8501]}
          cpu: {image: tensorflow/serving:1}
          gpu: {image: tensorflow/serving:2, command: [--model_base_path=/m], profiles: [gpu]}
        """
    assert read(text).image == "tensorflow/serving:1"
    assert read(text, service="gpu").image == "tensorflow/serving:2"
    with pytest.raises(UsageError, match="There is no service gpus") as raised:
        read(text, service="gpus")
    assert raised.value.fix == "Did you mean gpu?"
    monkeypatch.setenv("COMPOSE_PROFILES", "gpu")
    with pytest.raises(UsageError, match="any of the services cpu and gpu"):
        read(text)


def test_what_an_option_overrides_need_not_be_readable(read):
    text = "services: {s: {image: 'x:${NO_TAG}', environment: [KEY=$NO_KEY, BARE_AND_UNSET]}}"
    workload = read(text, has_server=True, env={"KEY": "1"})
    assert (workload.image, workload.env, workload.declared.unknown_env) == (None, {}, ("BARE_AND_UNSET",))


def test_dollar_signs_arrive_once(service):
    workload = service("environment: {A: a$$b, B: $$$$}, command: [$$HOME]")
    assert (workload.env, workload.command) == ({"A": "a$b", "B": "$$"}, ("$HOME",))


def test_what_restricts_the_container_is_handed_on(service):
    workload = service(
        "read_only: true, working_dir: /srv, cap_drop: [ALL], cap_add: [KILL], tmpfs: '/a:exec', "
        "shm_size: 1m, security_opt: [no-new-privileges], deploy: {resources: {limits: {pids: 9}}}, "
        "ulimits: {core: 0, nofile: {soft: 1, hard: 2}, memlock: -1}, "
        "volumes: [{type: tmpfs, target: /b, tmpfs: {size: 1k, mode: 01777}}]"
    )
    assert [f"{one.kind.value} {one}" for one in workload.restrictions] == [
        "--read-only read_only: true",
        "--workdir working_dir: /srv",
        "--cap-drop cap_drop: ALL",
        "--cap-add cap_add: KILL",
        "--security-opt security_opt: no-new-privileges",
        "--tmpfs tmpfs: /a:exec",
        "--pids-limit pids: 9",
        "--ulimit ulimits: core=0:0",
        "--ulimit ulimits: memlock=-1:-1",
        "--ulimit ulimits: nofile=1:2",
        "--shm-size shm_size: 1048576",
        "--tmpfs volumes: /b:size=1024,mode=1777",
    ]
    assert not service("read_only: false, pids_limit: -1").restrictions


def test_a_volume_stays_writable_under_a_read_only_root(service):
    workload = service("read_only: true, volumes: [/tmp, 'cache:/cache']", "volumes: {cache: }")
    assert workload.declared.volumes == (Volume("/tmp", read_only=False), Volume("/cache", read_only=False))


def test_a_secret_may_come_from_the_dot_env(write, service):
    write(".env", 'LOGIN="a\\n$$b"')
    workload = service("secrets: [login]", "secrets: {login: {environment: LOGIN}}")
    assert workload.declared.volumes == (Volume("/run/secrets/login", File(b"a\n$b")),)


@pytest.mark.parametrize(
    ("body", "resources"),
    [
        ("mem_limit: 1.5g, cpus: 0.5, user: '1:2'", Resources(None, 3 << 29, 0.5, "1:2")),
        ("deploy: {resources: {limits: {cpus: '2', memory: 512M}}}", Resources(None, 512 << 20, 2)),
        ("mem_limit: 1g, memswap_limit: 3g", Resources(memory=1 << 30, swap=2 << 30)),
        ("mem_limit: 1g, memswap_limit: -1", Resources(memory=1 << 30, swap=UNLIMITED)),
        ("gpus: all", Resources("all")),
        ("gpus: [{driver: nvidia, count: 2}]", Resources("2")),
        ("runtime: nvidia, environment: [NVIDIA_VISIBLE_DEVICES=1]", Resources("device=1")),
        ("runtime: nvidia, environment: [NVIDIA_VISIBLE_DEVICES=void]", Resources()),
        ("devices: [nvidia.com/gpu=all]", Resources("all")),
        ("deploy: {resources: {reservations: {devices: [{capabilities: [gpu]}]}}}", Resources("all")),
        ("deploy: {resources: {reservations: {devices: [{capabilities: [tpu]}]}}}", Resources()),
        ("gpus: [{device_ids: ['0', '3']}]", Resources('"device=0,3"')),
    ],
)
def test_limits_and_gpus(service, body, resources):
    assert service(body).resources == resources


def test_mounts_of_every_kind(write, service):
    write("m/keep", "")
    write("b.config", "")
    workload = service(
        "configs: [inline, {source: file, target: /c/b}], secrets: [key], volumes: ["
        "'./gone:/models/', './m:/m:z', './m:/w:z,rw', 'data:/data', 'local:/local:ro', /anonymous, "
        "{type: bind, source: m, target: /long, read_only: false}]",
        "volumes: {data: , local: {driver: local, driver_opts: {o: bind, device: ./m}}}\n"
        "configs: {inline: {content: a $$b}, file: {file: b.config}}\nsecrets: {key: {external: true}}",
    )
    assert workload.mounts == (
        Mount(here("m"), "/m"),
        Mount(here("m"), "/w", read_only=False),
        Mount(here("m"), "/local"),
        Mount(here("m"), "/long", read_only=False),
        Mount(here("b.config"), "/c/b"),
    )
    assert workload.declared.volumes == (
        Volume("/models", read_only=False),
        Volume("/inline", File(b"a $b")),
    )
    assert list(workload.declared.unreachable) == ["/models", "/data", "/run/secrets/key"]
    assert all(target in notes(workload) for target in (*workload.declared.unreachable, "/m is"))


def test_ports(service):
    workload = service(
        "ports: [1, '[::1]:8-9:2-3', '127.0.0.1::4/tcp', 5/udp, {target: 6}], expose: [1, '7']"
    )
    ports = {port.port: port.kind for port in workload.declared.ports}
    assert ports == {**dict.fromkeys((1, 2, 3, 4, 6), PortKind.PUBLISHED), 7: PortKind.CONTAINER}
    assert "not TCP" in notes(workload)


@pytest.mark.parametrize(
    ("check", "expected"),
    [
        ("{test: curl $$X}", [(Exec(("/bin/sh", "-c", "curl $X")), 30, 30, 3)]),
        ("{test: [CMD, a], interval: 500ms, retries: 9, start_period: 1m5s}", [(Exec(("a",)), 65, 0.5, 9)]),
        ("{test: [NONE]}", []),
        ("{test: a, disable: true}", []),
    ],
)
def test_healthchecks(service, check, expected):
    probes = service(f"healthcheck: {check}").declared.health_probes
    assert [(one.action, one.delay, one.period, one.failures) for one in probes] == expected


def test_a_service_that_is_built(read):
    text = "services: {s: {build: {context: app, dockerfile: ../Serving, target: t, args: [A=1, UNSET]}}}"
    assert read(text).build == Build(here("app/../Serving"), here("app"), {"A": "1"}, "t")
    assert read("services: {s: {build: ., image: mine}}").image == "mine"
    assert read("services: {s: {build: ., image: mine, pull_policy: build}}").image is None


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("restrat: always", "Compose refuses f.yaml: .*restrat"),
        ("depends_on: [db]", "undefined service"),
        ("image: y", "line 2: image is already set"),
        ("environment: {A: 'hunter${'}", "invalid interpolation"),
        ("env_file: quote.env", "unterminated"),
        ("env_file: name.env", "unexpected character"),
        ("environment: {A: 'hunter${NO_SUCH}'}", "needs NO_SUCH, which is not set"),
        ("environment: {A: 'a$hunter'}", "needs the variable after a"),
        ("env_file: unset.env", "needs NO_SUCH"),
        ("mem_limit: 2g, memswap_limit: 1g", "below the memory limit"),
    ],
)
def test_a_bad_service_is_refused_and_no_value_is_quoted(write, service, body, message):
    write("quote.env", 'A="hunter')
    write("name.env", "hunter!")
    write("unset.env", "A=$NO_SUCH")
    with pytest.raises(UsageError, match=message) as raised:
        service(body)
    assert "hunter" not in f"{raised.value} {raised.value.fix}"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("services: {}", "it has no service|empty"),
        ("services: {s: {build: {ssh: [default]}}}", "uses ssh, which only Compose can build"),
        ("services: {s: {image: x}}\n---\nkind: Pod", "more than one deployment"),
    ],
)
def test_a_bad_project_is_refused(read, text, message):
    with pytest.raises(UsageError, match=message):
        read(text)


@pytest.mark.parametrize(
    ("dot_env", "flag"), [("COMPOSE_FILE=compose.yaml:prod.yaml", "--b"), ("A=1", "--a")]
)
def test_a_folder_is_read_as_its_dot_env_says(write, dot_env, flag):
    write("app/.env", dot_env)
    write("app/compose.yaml", "services: {s: {image: x, command: --a}}")
    write("app/prod.yaml", "services: {s: {command: --b}}")
    assert read_workload([Path("app")], Overrides()).command == (flag,)


def test_a_piped_file_has_the_working_folder_as_its_project(write):
    write(".env", "TAG=2")
    reading, writing = os.pipe()
    os.write(writing, b"services: {s: {image: 'x:$TAG', volumes: ['.:/m:ro']}}")
    os.close(writing)
    workload = read_workload([Path(f"/dev/fd/{reading}")], Overrides())
    os.close(reading)
    assert (workload.image, workload.mounts) == ("x:2", (Mount(Path.cwd(), "/m"),))
