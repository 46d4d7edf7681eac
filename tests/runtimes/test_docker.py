"""Finding the daemon, reaching its containers, and losing it."""

import io
import json
import os
import signal
import subprocess
import sys
import tarfile
import threading
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import pytest

from tests.conftest import ROOT
from tests.runtimes.support import await_line, eventually, fetch, free_port, shell, target_for, tool
from tests.support.runtimes import Target, containers, tar
from validator.core.deadline import Deadline
from validator.core.deployment import Mount, Resources
from validator.core.errors import BrokenError, DeadlineError, UnavailableError, UsageError
from validator.runtimes.archive import unpack
from validator.runtimes.docker.access import OVERRIDE
from validator.runtimes.files import Extraction
from validator.runtimes.host import owner
from validator.runtimes.host.child import start_child
from validator.runtimes.interface import Launch
from validator.runtimes.select import select_engine

pytestmark = [pytest.mark.engine, pytest.mark.usefixtures("docker_client")]


def serving(folder):
    (folder / "index.html").write_text("served")
    command = ("/bin/busybox", "httpd", "-f", "-p", "8501", "-h", "/www")
    return Launch(entrypoint=command, mounts=(Mount(folder, "/www"),), ports=(8501,))


def by_socket(**env):
    """The second daemon, looking like a local one."""
    target = target_for("remote-docker")
    return replace(
        target, env={"DOCKER_HOST": f"unix://{os.environ['VALIDATE_SERVING_TEST_REMOTE_SOCKET']}", **env}
    )


@pytest.mark.parametrize(
    ("name", "env", "message"),
    [
        ("docker", {"DOCKER_HOST": "unix:///no/such.sock"}, "Docker at unix:///no/such.sock: No such file"),
        ("docker", {"DOCKER_HOST": "nonsense://x"}, "Cannot reach Docker at nonsense://x"),
        ("docker", {"DOCKER_HOST": "", "DOCKER_CONTEXT": "no-such"}, "context does not exist"),
        (
            "podman",
            {"CONTAINER_HOST": "unix:///no/such.sock"},
            "Podman at unix:///no/such.sock: No such file",
        ),
    ],
)
def test_no_daemon_is_one_clear_message(name, env, message):
    with Target(name, "any", env).environment(), pytest.raises(UnavailableError, match=message):
        select_engine(name)


def test_the_current_context_is_followed(tmp_path):
    target = by_socket()
    host, env = target.env["DOCKER_HOST"], {"DOCKER_CONFIG": str(tmp_path), "DOCKER_HOST": ""}
    for words in (["create", "other", "--docker", f"host={host}"], ["use", "other"]):
        subprocess.run(["docker", "context", *words], env=os.environ | env, check=True, capture_output=True)
    with replace(target, env=env).prepared() as (_, info):
        assert host in info.engine_notes[0]


@pytest.mark.parametrize("engine", ["docker", "remote-docker"])
def test_ports_open_only_on_the_address_that_we_use_and_no_proxy_is_asked(engine, tmp_path, monkeypatch):
    target = target_for(engine)
    with monkeypatch.context() as patch:
        for name in ("HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy", "ALL_PROXY"):
            patch.setenv(name, f"http://127.0.0.1:{free_port()}")
        for name in ("NO_PROXY", "no_proxy"):
            patch.delenv(name, raising=False)
        with target.prepared() as (runtime, _), runtime.start(serving(tmp_path), Deadline(60)) as instance:
            assert fetch(instance, 8501) == b"served"
            patch.undo()
            (container,) = containers(target, f"label=validate-serving.owner={owner.mark()}")
            ports = subprocess.check_output(
                ["docker", "port", container], env=os.environ | target.env, text=True
            )
            assert ports == "8501/tcp -> {}:{}\n".format(*instance.address(8501))
            assert (instance.address(8501)[0] == "127.0.0.1") == (engine == "docker")


def test_a_socket_to_a_distant_daemon_needs_its_address(tmp_path, monkeypatch):
    monkeypatch.setattr("validator.runtimes.docker.instance._FORWARDER_SECONDS", 0)
    with by_socket().prepared() as (runtime, _), runtime.start(serving(tmp_path), Deadline(60)) as instance:
        with pytest.raises(UnavailableError, match="the daemon's localhost") as raised:
            fetch(instance, 8501)
        assert OVERRIDE in raised.value.fix
    address = os.environ["VALIDATE_SERVING_TEST_REMOTE_HOST"].split(":")[1].lstrip("/")
    with (
        by_socket(**{OVERRIDE: address}).prepared() as (runtime, _),
        runtime.start(serving(tmp_path), Deadline(60)) as instance,
    ):
        assert fetch(instance, 8501) == b"served"


def test_the_daemons_own_folder_of_the_same_name_is_not_taken_for_ours(tmp_path):
    target = by_socket()
    script = f"busybox mkdir -p '/daemon{tmp_path}'"
    make = [
        "docker",
        "run",
        "--rm",
        "-v",
        "/tmp:/daemon/tmp",
        "--entrypoint=/bin/sh",
        target.image,
        "-c",
        script,
    ]
    subprocess.run(make, env=os.environ | target.env, check=True)
    (tmp_path / "ours").touch()
    with target.prepared() as (runtime, _):
        launch = tool(runtime, "ls", "/m", mounts=(Mount(tmp_path, "/m"),))
        assert runtime.run_once(launch, Deadline(60)).stdout == "ours\n"


INSIDE = """
import pathlib
from tests.runtimes.test_docker import *
folder = pathlib.Path("/tmp/only-in-here")
folder.mkdir(parents=True)
with Target("docker", sys.argv[1]).prepared() as (runtime, info):
    with runtime.start(serving(folder), Deadline(60)) as instance:
        print(json.dumps([fetch(instance, 8501).decode(), instance.address(8501)[1]]))
"""


def test_from_inside_a_container_with_the_socket_mounted():
    target = by_socket()
    folders = {"/usr", "/lib", "/lib64", sys.prefix, sys.base_prefix, str(ROOT)}
    if any(folder.startswith("/tmp/") for folder in folders):
        pytest.skip("the second daemon has a /tmp of its own, and cannot see this Python or checkout")
    volumes = [f"--volume={folder}:{folder}:ro" for folder in folders if Path(folder).exists()]
    volumes.append(f"--volume={target.env['DOCKER_HOST'].removeprefix('unix://')}:/var/run/docker.sock")
    python = [f"--entrypoint={sys.executable}", target.image, "-c", INSIDE, target.image]
    command = ["docker", "run", "--rm", f"--workdir={ROOT}", *volumes, *python]
    done = subprocess.run(command, env=os.environ | target.env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == ["served", 8501]


@pytest.mark.parametrize(
    ("resources", "kind", "message"),
    [
        (Resources(memory=1 << 20), UsageError, "Minimum memory"),
        (Resources(cpus=5000), UsageError, "Range of CPUs"),
        (Resources(user="nobody-here"), BrokenError, "user does not exist in the image"),
    ],
)
def test_what_the_daemon_refuses_is_blamed_rightly(resources, kind, message):
    with target_for("docker").prepared() as (runtime, _), pytest.raises(kind, match=message):
        runtime.run_once(Launch(resources=resources), Deadline(60))


def test_an_engine_that_hangs_and_then_goes_away(tmp_path_factory):
    target, path = target_for("podman"), tmp_path_factory.mktemp("p") / "s"
    label, deadline = f"label=validate-serving.owner={owner.mark()}", Deadline(60)
    with ExitStack() as stack:
        service = stack.enter_context(start_child(["podman", "system", "service", "-t0", f"unix://{path}"]))
        eventually(path.exists)
        stack.callback(lambda: subprocess.run(["podman", "rm", "-f", "-t0", *containers(target, label)]))
        runtime, _ = stack.enter_context(replace(target, env={"CONTAINER_HOST": f"unix://{path}"}).prepared())
        instance = stack.enter_context(runtime.start(shell(runtime, "echo up; busybox sleep 60"), deadline))
        await_line(instance, "up")
        os.kill(service.pid, signal.SIGSTOP)
        threading.Timer(1.5, deadline.cancelled.set).start()
        with pytest.raises(DeadlineError):
            eventually(instance.exit)
        deadline.cancelled.clear()
        os.kill(service.pid, signal.SIGKILL)
        with pytest.raises(UnavailableError, match="Lost the connection to Podman"):
            eventually(instance.exit)


@pytest.mark.parametrize("name", ["top/../../escaped", "top/a/../../../escaped", "top//escaped"])
def test_archive_entries_that_point_outside_are_refused(name, tmp_path):
    with (
        tarfile.open(fileobj=io.BytesIO(tar({name: b"x"}))) as archive,
        pytest.raises(UnavailableError, match="outside it"),
    ):
        unpack(archive, Extraction(tmp_path / "a/b"), ())
    assert not list(tmp_path.rglob("escaped"))


def test_nothing_is_written_through_a_link_or_to_an_absolute_path(tmp_path):
    outside = tmp_path / "outside"
    outside.mkdir()
    entries = {"top/door": str(outside), "top/door/file": b"x", f"{outside}/absolute": b"x"}
    with tarfile.open(fileobj=io.BytesIO(tar(entries))) as archive:
        assert unpack(archive, Extraction(tmp_path / "copy"), ()) == [("door",)]
    assert not list(outside.iterdir())


def test_an_entry_past_the_limit_is_refused_before_it_is_written(tmp_path):
    member = tarfile.TarInfo("top/huge")
    member.size = 1 << 40
    with (
        tarfile.open(fileobj=io.BytesIO(member.tobuf()), mode="r|") as archive,
        pytest.raises(UnavailableError, match="limit of 64 GiB"),
    ):
        unpack(archive, Extraction(tmp_path), ())
    assert not list(tmp_path.iterdir())
