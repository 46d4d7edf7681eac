"""The expected values are those of `docker compose config`."""

import shlex
from pathlib import Path

import pytest
from hypothesis import given, seed
from hypothesis import strategies as st

from validator.core.declared import Exec, File, Place, PortKind, Volume
from validator.core.deployment import Mount, Resources
from validator.core.errors import UsageError
from validator.deployments.compose import split_command
from validator.deployments.reader import read_workload
from validator.deployments.workload import Overrides


@pytest.fixture
def service(read):
    return lambda body, rest="", **overrides: read(
        f"services:\n  s: {{image: x, {body}}}\n{rest}", **overrides
    )


def notes(workload):
    return " ".join(workload.declared.not_applied)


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
          db: {image: postgres, environment: {PASSWORD: "${NOT_SET_AND_NOT_NEEDED:?}"}}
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
    assert workload.mounts == (Mount(Path("app/base/models"), "/models"),)
    assert ([port.port for port in workload.declared.ports], workload.resources.user) == ([8501], None)
    assert workload.declared.env.places["FROM_FILE"] == Place(Path("app/base/serving.env"), 1)
    assert "not applied: restart." in notes(workload) and "not started: db." in notes(workload)

    alone = read_workload([Path("app/compose.yaml")], Overrides())
    assert alone.env["SHARED"] == "1" and "compose.override.yaml is not read" in notes(alone)


def test_an_included_file_has_its_own_folder_and_variables(write, read):
    write("ml/.env", "TAG=2")
    write("ml/m/keep", "")
    write("ml/compose.yaml", "services: {s: {image: 'tf-serving:$TAG', volumes: ['./m:/m:rw']}}")
    workload = read("include: [ml/compose.yaml]\nservices: {web: {image: nginx}}")
    assert (workload.image, workload.mounts) == ("tf-serving:2", (Mount(Path("ml/m"), "/m", False),))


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


@pytest.mark.parametrize(
    ("written", "value"),
    [("1.10", "1.1"), ("True", "true"), ("yes", "yes"), ("010", "8"), ("22:22", "22:22"), ("1e6", "1e+06")],
)
def test_unquoted_values_arrive_as_compose_makes_them(service, written, value):
    assert service(f"environment: {{A: {written}, B: '{written}'}}").env == {"A": value, "B": written}


def test_env_files_in_their_long_form(write, service):
    write("raw.env", 'A="$a"')
    assert service("env_file: [{path: no.env, required: false}, {path: raw.env, format: raw}]").env == {
        "A": '"$a"'
    }


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("""a\\tb "c\\d" 'e\\f' g\\ h "" #x""", ("a\tb", "cd", "e\\f", "g h", "", "#x")),
        ("--a \\ --b", ("--a", " --b")),
        ("--n=$(nproc --all) `b c`", ("--n=$(nproc --all)", "`b c`")),
    ],
)
def test_a_command_is_split_as_compose_splits_it(text, words):
    assert split_command(text) == (words, "")


@seed(14)
@given(st.lists(st.text("ab \"'\\$();&\n")))
def test_quoted_words_come_back_unchanged(words):
    assert split_command(shlex.join(words)) == (tuple(words), "")


@pytest.mark.parametrize(
    ("body", "resources"),
    [
        ("mem_limit: 1.5g, cpus: 0.5, user: '1:2'", Resources(None, 3 << 29, 0.5, "1:2")),
        ("deploy: {resources: {limits: {cpus: '2', memory: 512M}}}", Resources(None, 512 << 20, 2)),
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
        "tmpfs: /tmp:size=1g, configs: [inline, {source: file, target: /c/b}], secrets: [key], volumes: ["
        "'./gone:/models/', './m:/m:z', 'data:/data', 'local:/local:ro', /anonymous, "
        "{type: bind, source: m, target: /long, read_only: false}]",
        "volumes: {data: , local: {driver_opts: {o: bind, device: ./m}}}\n"
        "configs: {inline: {content: a $$b}, file: {file: b.config}}\nsecrets: {key: {external: true}}",
    )
    assert workload.mounts == (
        Mount(Path("m"), "/m"),
        Mount(Path("m"), "/local"),
        Mount(Path("m"), "/long", read_only=False),
        Mount(Path("b.config"), "/c/b"),
    )
    assert workload.declared.volumes == (
        Volume("/tmp", read_only=False),
        Volume("/models", read_only=False),
        Volume("/inline", File(b"a $b")),
    )
    assert list(workload.declared.unreachable) == ["/models", "/data", "/run/secrets/key"]
    assert all(
        target in notes(workload) for target in (*workload.declared.unreachable, "/m is", "/anonymous")
    )


def test_ports(service):
    workload = service("ports: [1, '[::1]:9:2-3', '127.0.0.1::4/tcp', 5/udp, {target: 6}], expose: [1, '7']")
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
    workload = read("services: {s: {build: {context: app, dockerfile: docker/Serving}}}")
    assert (workload.dockerfile, workload.build_context) == (Path("app/docker/Serving"), Path("app"))
    both = read("services: {s: {build: ., image: mine}}")
    assert (both.image, both.dockerfile) == ("mine", None) and "not built again" in notes(both)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("comand: [a]", "a service has no key comand"),
        ("image: y", "the key image is repeated"),
        ("command: a && b", "has an unquoted &"),
        ('command: a "b', "never closed"),
        ("environment: ['A = hunter']", "a space beside it"),
        ("environment: [A: hunter]", "is written as NAME: value"),
        ("environment: {A: [hunter]}", "A must be text"),
        ("environment: {A: 'hunter${NO_SUCH}'}", "the variable NO_SUCH is not set"),
        ("volumes: ['models:/m']", "the top-level volumes does not define"),
        ("volumes: ['./a:b']", "absolute path"),
        ("ports: ['80:http']", "must be a port"),
        ("mem_limit: lots", "must be a size"),
        ("healthcheck: {test: [curl]}", "must start with CMD"),
        ("healthcheck: {test: a, interval: 10}", "must be a duration"),
        ("extends: s", "forms a loop"),
        ("extends: t", "names the service t"),
    ],
)
def test_a_bad_service_is_refused_with_its_line(service, body, message):
    with pytest.raises(UsageError, match=f"f.yaml: line 2: .*{message}") as raised:
        service(body)
    assert "hunter" not in str(raised.value)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("services:", "it has no service"),
        ("services: {s: {user: a}}", "neither image nor build"),
        ("services: {s: {build: {args: [A=1]}}}", "uses args, which only Compose can build"),
        ("include: [f.yaml]", "one that includes this one"),
        ("include: ['https://example.invalid/a.yaml']", "is a remote file"),
        ("services: {s: {image: x, env_file: no.env}}", "Cannot read the env file no.env"),
        ("services: {s: {image: x}}\n---\nkind: Pod", "both a Compose file and a manifest"),
    ],
)
def test_a_bad_project_is_refused(read, text, message):
    with pytest.raises(UsageError, match=message):
        read(text)


def test_an_override_with_no_value_resets_only_the_command_and_the_entrypoint(write):
    write("compose.yaml", "services: {s: {image: x, entrypoint: a, command: b, user: c}}")
    write("compose.override.yaml", "services: {s: {entrypoint: null, command: , user: }}")
    workload = read_workload([Path()], Overrides())
    assert (workload.entrypoint, workload.command, workload.resources.user) == (None, (), "c")


@pytest.mark.parametrize(
    ("dot_env", "flag"), [("COMPOSE_FILE=compose.yaml:prod.yaml", "--b"), ("A=1", "--a")]
)
def test_a_folder_is_read_as_its_dot_env_says(write, dot_env, flag):
    write("app/.env", dot_env)
    write("app/compose.yaml", "services: {s: {image: x, command: --a}}")
    write("app/prod.yaml", "services: {s: {command: --b}}")
    assert read_workload([Path("app")], Overrides()).command == (flag,)
