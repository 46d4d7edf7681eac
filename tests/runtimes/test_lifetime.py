"""Nothing is left, however a run ends; and nothing that is not a dead run's is touched."""

import os
import signal
import subprocess
import sys
import threading
import time
import uuid
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.conftest import ROOT
from tests.runtimes.support import eventually, processes_with, shell, target_for
from tests.support.runtimes import DAEMONS, containers
from validator.core.deadline import Deadline
from validator.core.errors import UnavailableError
from validator.runtimes.host import owner, procfs
from validator.runtimes.host.scratch import scratch_folder, sweep

pytestmark = [pytest.mark.engine, pytest.mark.usefixtures("docker_client")]


@contextmanager
def another_run(target, folder):
    word = uuid.uuid4().hex
    command = [sys.executable, "-m", "tests.runtimes.owner_process", target.runtime, target.image, word]
    env = os.environ | target.env | {"TMPDIR": str(folder)}
    with subprocess.Popen(command, env=env, cwd=ROOT, stdout=subprocess.PIPE, text=True) as process:
        try:
            mark = process.stdout.readline().strip()
            assert processes_with(f"server-{word}")

            def leftovers():
                folders = [*folder.glob(f"*{mark}*"), *Path("/tmp").glob(f"*{mark}*")]
                labelled = containers(target, f"label=validate-serving.owner={mark}")
                return processes_with(f"server-{word}") + labelled + folders

            yield SimpleNamespace(process=process, leftovers=leftovers, server=f"server-{word}")
        finally:
            process.kill()


def kill_with_watchdogs(process):
    for pid in procfs.process_tree(process.pid):
        if "validate-serving-watchdog" in procfs.read(pid, "cmdline"):
            os.kill(pid, signal.SIGKILL)
    process.kill()
    process.wait()


@pytest.mark.parametrize("engine", ["process", *DAEMONS, "apptainer", "singularityce"])
def test_the_server_follows_a_validator_that_is_killed(engine, tmp_path):
    with another_run(target_for(engine), tmp_path) as run:
        run.process.kill()
        eventually(lambda: not run.leftovers())


@pytest.mark.parametrize("engine", ["process", "docker", "podman", "apptainer"])
def test_the_next_run_removes_what_a_dead_run_left_and_spares_a_live_one(engine, tmp_path, monkeypatch):
    target = target_for(engine)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    with another_run(target, tmp_path) as run:
        with target.prepared():
            assert processes_with(run.server)
        kill_with_watchdogs(run.process)
        with target.prepared():
            eventually(lambda: not run.leftovers())


def test_containers_of_runs_out_of_sight_go_only_when_overdue(docker_client):
    target = target_for("docker")

    def create(prefix, expires):
        labels = {"run": "x", "owner": "elsewhere-1-1", "expires": expires}
        labels = {f"validate-serving.{name}": str(value) for name, value in labels.items()}
        return docker_client.api.create_container(
            target.image, name=prefix + uuid.uuid4().hex, labels=labels
        )["Id"]

    ours, later = "validate-serving-", int(time.time()) + 600
    made = [create(ours, 1), create(ours, later), create(ours, "soon"), create("users-own-", 1)]
    try:
        with target.prepared():
            assert [bool(containers(target, f"id={one}")) for one in made] == [False, True, True, True]
    finally:
        subprocess.run(["docker", "rm", *made], capture_output=True)


@pytest.mark.parametrize("engine", ["process", "docker", "podman", "apptainer"])
def test_ctrl_c_at_any_point_of_a_start_leaves_nothing(engine):
    target, word = target_for(engine), uuid.uuid4().hex
    with target.prepared() as (runtime, _):
        launch = shell(runtime, "while :; do busybox sleep 1; done", word)
        for delay in (0.001, 0.004, 0.015, 0.06, 0.2):
            timer = threading.Timer(delay, signal.pthread_kill, (threading.get_ident(), signal.SIGUSR1))
            before = signal.signal(signal.SIGUSR1, signal.default_int_handler)
            try:
                with pytest.raises(KeyboardInterrupt):
                    timer.start()
                    with runtime.start(launch, Deadline(60)):
                        time.sleep(20)
            finally:
                timer.join()
                signal.signal(signal.SIGUSR1, before)
            assert processes_with(word) == []
        assert containers(target, f"label=validate-serving.owner={owner.mark()}") == []


@pytest.mark.parametrize("engine", ["podman", "apptainer"])
def test_a_prepare_that_fails_leaves_no_process(engine):
    target = target_for(engine)
    before = set(procfs.process_tree(os.getpid()))
    missing = type(target)(target.runtime, "localhost/no-such-image:1")
    with pytest.raises(UnavailableError, match="--pull is never"), missing.prepared():
        pass
    mine = {
        pid
        for pid in procfs.process_tree(os.getpid())
        if (found := procfs.status(pid)) and found.parent == os.getpid()
    }
    assert mine <= before


def test_a_sweep_spares_live_folders_and_does_not_follow_links(tmp_path):
    place = owner.mark().split("-")[0]
    dead, kept = tmp_path / f"validate-serving.{place}-{os.getpid()}-1.a", tmp_path / "kept"
    for folder in (dead / "locked", kept):
        folder.mkdir(parents=True)
        (folder / "file").touch()
    (dead / "locked").chmod(0o500)
    (dead / f"group.{os.getpid()}.1").touch()  # the number is ours now, and the start time is not
    others = [
        tmp_path / f"validate-serving.{place}-{os.getpid()}-1.b",
        tmp_path / "validate-serving.far-1-1.c",
    ]
    others[0].symlink_to(kept)
    others[1].mkdir()
    with scratch_folder(tmp_path) as live:
        sweep(tmp_path)
        assert set(tmp_path.iterdir()) == {live, kept, *others}
    assert (kept / "file").exists()
    assert not live.exists()
