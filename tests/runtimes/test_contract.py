"""The Runtime interface, on every real engine."""

import math
import operator
import os
import re
import subprocess
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.runtimes.support import (
    BIG,
    CONTAINERS,
    await_line,
    eventually,
    fetch,
    free_port,
    processes_with,
    run,
    shell,
    tool,
)
from tests.support.runtimes import DAEMONS, containers
from validator.core.deadline import Deadline
from validator.core.deployment import UNLIMITED, Mount, Resources
from validator.core.errors import BrokenError, DeadlineError, UnavailableError, UsageError
from validator.launch.memory import Memory
from validator.runtimes.host import machine, owner
from validator.runtimes.interface import Claim, Completed, Exit, FileInfo, Launch

pytestmark = pytest.mark.engine

everywhere = pytest.mark.parametrize("engine", ["process", *CONTAINERS])
in_containers = pytest.mark.parametrize("engine", CONTAINERS)
AWKWARD = [
    "a b",
    "",
    "a,b=c",
    '"quoted"',
    "it's",
    "$(id) `id` $HOME",
    "back\\slash\\",
    '\\"\\$',
    "two\nlines",
    "é",
]


def seen_at(runtime, source, target):
    """Where the program finds `source`, and the mounts that this takes."""
    return (str(source), ()) if runtime.shares_files else (target, (Mount(source, target),))


@in_containers
def test_the_image_starts_as_it_says(opened, engine):
    _, runtime, info = opened(engine)
    assert (info.entrypoint, info.cmd) == (("/bin/busybox", "echo"), ("the", "default $cmd"))
    assert (info.env["KEPT"], info.env["SET"]) == ("a b", "1")
    assert info.architecture == info.host_architecture == machine.architecture()
    assert run(runtime, Launch()).stdout == "the default $cmd\n"
    assert run(runtime, Launch(args=())).stdout == "\n"
    assert run(runtime, Launch(entrypoint=("/bin/busybox", "echo", "other"))).stdout == "other\n"


@everywhere
def test_arguments_and_variables_arrive_unchanged(runtime, monkeypatch):
    monkeypatch.setenv("TF_XLA_FLAGS", "leaked")
    env = {f"V{index}": value for index, value in enumerate(AWKWARD)} | {"SET": "2"}
    values = " ".join(f'"${{{name}-unset}}"' for name in (*env, "TF_XLA_FLAGS"))
    script = f'printf "[%s]" "$@" {values}; echo "FATAL: the program\'s own" >&2; exit 255'
    printed = "".join(f"[{value}]" for value in (*AWKWARD, *env.values(), "unset"))
    done = run(runtime, shell(runtime, script, *AWKWARD, env=env))
    assert done == Completed(Exit(255), printed, "FATAL: the program's own\n")


@pytest.mark.parametrize("engine", DAEMONS)
def test_a_command_can_be_run_beside_the_program(runtime):
    with runtime.start(shell(runtime, "busybox sleep 60", env={"A": "a"}), Deadline(60)) as instance:
        command = ("/bin/busybox", "sh", "-c", "echo $A; echo b >&2; exit 3")
        assert instance.execute(command, Deadline(60)) == Completed(Exit(3), "a\n", "b\n")
        for absent in ("no-such-program", "/no/such/program"):
            assert instance.execute((absent,), Deadline(60)).exit.code == 127
        with pytest.raises(DeadlineError):
            instance.execute(("/bin/busybox", "sleep", "60"), Deadline(1))


@everywhere
def test_a_server_can_be_watched_and_reached(runtime, tmp_path):
    (tmp_path / "index.html").write_text("served")
    port = free_port()
    home, mounts = seen_at(runtime, tmp_path, "/www")
    script = 'echo out; echo err >&2; busybox httpd -f -p "$1" -h "$2"; exit'
    launch = shell(runtime, script, str(port), home, "a b", mounts=mounts, ports=(port,))
    with runtime.start(launch, Deadline(60)) as instance:
        assert fetch(instance, port) == b"served"
        lines = []
        eventually(lambda: lines.extend(instance.new_lines()) or len(lines) == 2)
        assert sorted(lines) == ["err", "out"]
        assert instance.new_lines() == []
        assert ("httpd", "-f", "-p", str(port), "-h", home) in [
            line[-6:] for line in instance.processes().values()
        ]
        assert (*launch.entrypoint, *launch.args) in instance.processes().values()
        assert 10_000 < Memory(instance.charged_memory(), instance.peak_memory()).peak < 200 << 20


@everywhere
def test_what_a_running_program_wrote_can_be_read(runtime, engine, tmp_path):
    folder = str(tmp_path) if runtime.shares_files else "/tmp"
    script = 'busybox mkdir -p "$1"; cd "$1"; echo made >config; '
    script += 'LATE=1 busybox sh -c "echo up; busybox sleep 600; :" child; exit'
    with runtime.start(shell(runtime, script, folder), Deadline(60)) as instance:
        await_line(instance, "up")
        with instance.files() as files:
            assert b"".join(files.read(f"{folder}/config")) == b"made\n"
            assert files.stat(f"{folder}/absent") is None
        pid = next(pid for pid, words in instance.processes().items() if words[-1] == "child")
        seen = instance.surroundings(pid)
    assert (seen.workdir, seen.env and seen.env["LATE"]) == (
        (None, None) if engine == "remote-docker" and seen.env is None else (folder, "1")
    )


@everywhere
def test_the_log_is_complete_once_there_is_an_exit(runtime):
    script = "busybox seq 5000; printf 'no newline \\377'; busybox sh -c 'kill -ILL $$' 2>/dev/null; exit $?"
    with runtime.start(shell(runtime, f"exec 2>/dev/null; {script}"), Deadline(60)) as instance:
        assert eventually(instance.exit) == Exit(132)
        assert instance.new_lines() == [*map(str, range(1, 5001)), "no newline \ufffd"]
        assert instance.processes() == {}


@everywhere
def test_nothing_outlives_a_missed_deadline(opened, engine):
    target, runtime, _ = opened(engine)
    word, deadline = uuid.uuid4().hex, Deadline(60)
    script = 'busybox setsid busybox sh -c "while :; do busybox sleep 1; done" "$1" & echo up; wait'
    with pytest.raises(DeadlineError), runtime.start(shell(runtime, script, word), deadline) as instance:
        await_line(instance, "up")
        assert processes_with(word)
        deadline.cancelled.set()
        deadline.sleep(1)
    assert processes_with(word) == []
    assert containers(target, f"label=validate-serving.owner={owner.mark()}") == []


@everywhere
def test_launches_at_once_do_not_interfere(runtime, tmp_path):
    def serve(name):
        (tmp_path / name).mkdir()
        (tmp_path / name / "index.html").write_text(name)
        port = free_port() if runtime.shares_network else 8501
        home, mounts = seen_at(runtime, tmp_path / name, "/www")
        launch = tool(runtime, "httpd", "-f", "-p", str(port), "-h", home, mounts=mounts, ports=(port,))
        with runtime.start(launch, Deadline(90)) as instance:
            return fetch(instance, port).decode()

    with ThreadPoolExecutor() as pool:
        assert list(pool.map(serve, "abc")) == list("abc")


@everywhere
def test_a_missing_entrypoint_is_the_images_fault(runtime):
    with pytest.raises(BrokenError, match="/no/server"):
        run(runtime, Launch(entrypoint=("/no/server",)))


@everywhere
def test_settings_that_make_no_sense_are_refused(runtime):
    for launch, message in [
        (Launch(claims=(Claim("models", "/models"),)), "no volume claims"),
        (Launch(env={"A=B": "c"}), "cannot be the name"),
        (Launch(args=("a\0b",)), "NUL"),
        (Launch(mounts=(Mount(Path("/no/such/source"), "/m"),)), "mount"),
        (Launch(mounts=(Mount(Path.cwd(), "relative"),)), "mount"),
        (Launch(resources=Resources(gpus="some")), "Cannot read --gpus"),
    ]:
        with pytest.raises(UsageError, match=message):
            run(runtime, launch)


@in_containers
@pytest.mark.parametrize("name", ["a b:é", 'a,b"c'])
def test_mounts_hide_nest_and_keep_links_modes_and_owners(runtime, tmp_path, name):
    outer, inner, config = tmp_path / name, tmp_path / "inner", tmp_path / "config"
    (outer / "1").mkdir(parents=True)
    (outer / "1/hidden").touch()
    inner.mkdir(mode=0o755)
    (inner / "file").write_text("inner\n")
    (inner / "link").symlink_to("../../nowhere")
    (inner / "file").chmod(0o646)
    inner.chmod(0o754)
    config.write_text("config\n")
    uid = os.getuid() or 1234
    for path in (inner, inner / "file"):
        os.chown(path, uid, -1)
    mounts = (
        Mount(outer, "/models/model"),
        Mount(inner, "/models/model/1"),
        Mount(config, "/new/folder/config"),
    )
    script = (
        "cd /models/model; busybox ls . 1; busybox cat 1/file /new/folder/config; busybox readlink 1/link; "
        "busybox stat -c '%a %u' 1 1/file; busybox rm -f 1/file"
    )
    lines = run(runtime, shell(runtime, script, mounts=mounts)).stdout.split("\n")
    assert lines[:9] == [".:", "1", "", "1:", "file", "link", "inner", "config", "../../nowhere"]
    assert lines[9:] == [f"754 {uid}", f"646 {uid}", ""]
    assert (inner / "file").exists()


@in_containers
def test_a_mount_point_is_never_made_in_the_users_folder(runtime, tmp_path):
    outer, inner = tmp_path / "outer", tmp_path / "inner"
    (outer / "kept").mkdir(parents=True)
    inner.mkdir()
    (inner / "file").touch()
    (outer / "kept/own").touch()
    mounts = (Mount(outer, "/m"), Mount(inner, "/m/kept/new/1"), Mount(inner / "file", "/m/file"))
    done = run(runtime, tool(runtime, "find", "/m", "-type", "f", mounts=mounts))
    assert sorted(done.stdout.split()) == ["/m/file", "/m/kept/new/1/file", "/m/kept/own"]
    assert sorted(outer.rglob("*")) == [outer / "kept", outer / "kept/own"]


@in_containers
def test_an_empty_folder_hides_what_the_image_has(runtime, tmp_path):
    empty = tmp_path / "em,pty"
    empty.mkdir()
    mounts = (Mount(empty, "/models/model"), Mount(empty, "/models/model/1"), Mount(empty, "/srv"))
    done = run(runtime, tool(runtime, "find", "/models/model", "/srv", mounts=mounts))
    assert done.stdout.split() == ["/models/model", "/models/model/1", "/srv"]


@in_containers
def test_limits_and_user_are_honoured_or_refused(runtime, engine, tmp_path):
    tmp_path.chmod(0o700)
    resources = Resources(memory=32 << 20, cpus=0.5, user="1234:5678")
    script = "busybox id -u; busybox id -g; busybox ls /m 2>&1; busybox tail /dev/zero; exit $?"
    launch = shell(runtime, script, resources=resources, mounts=(Mount(tmp_path, "/m"),))
    if engine == "singularityce":
        for refused in (Resources(memory=32 << 20), Resources(user="1234")):
            with pytest.raises(UsageError, match="cannot"):
                run(runtime, Launch(resources=refused))
        return
    done = run(runtime, launch)
    assert done.stdout == "1234\n5678\nls: can't open '/m': Permission denied\n"
    assert done.exit == Exit(137, out_of_memory=True)


def swap_allowed(word):
    """The bytes of swap that the kernel lets the program with this argument use."""
    groups = Path(f"/proc/{processes_with(word)[-1]}/cgroup").read_text()
    if v1 := re.search(r":memory:(.*)", groups):
        limits = (
            Path(f"/sys/fs/cgroup/memory{v1[1]}/memory.{kind}limit_in_bytes") for kind in ("memsw.", "")
        )
        return operator.sub(*(int(limit.read_text()) for limit in limits))
    limit = Path(f"/sys/fs/cgroup{groups.strip().removeprefix('0::')}/memory.swap.max").read_text()
    return math.inf if "max" in limit else int(limit)


@pytest.mark.parametrize("engine", ["docker", "podman", "apptainer-sif"])
@pytest.mark.parametrize("swap", [None, 16 << 20, UNLIMITED])
def test_a_memory_limit_allows_only_the_swap_that_was_asked_for(runtime, swap):
    word = uuid.uuid4().hex
    resources = Resources(memory=64 << 20, swap=swap)
    launch = shell(runtime, "echo up; busybox sleep 600; exit", word, resources=resources)
    with runtime.start(launch, Deadline(60)) as instance:
        await_line(instance, "up")
        allowed = swap_allowed(word)
    assert allowed > 1 << 50 if swap == UNLIMITED else allowed == (swap or 0)
    total = UNLIMITED if swap == UNLIMITED else (64 << 20) + allowed
    assert f" --memory-swap {total} " in runtime.command_line(launch)


@everywhere
def test_the_meter_shows_the_memory_and_the_work(runtime):
    script = "echo up; busybox dd if=/dev/zero of=/dev/null bs=60M count=2000; exit"
    with runtime.start(shell(runtime, script), Deadline(120)) as instance:
        await_line(instance, "up")
        assert eventually(lambda: (usage := instance.meter()()) and usage.memory > 60 << 20)
        meter = instance.meter()
        first = meter()
        assert first.memory < 100 << 20
        assert eventually(lambda: meter().cpu_seconds > first.cpu_seconds)


@pytest.mark.parametrize("engine", [*DAEMONS, "apptainer-sif"])
def test_the_charge_includes_a_process_that_has_ended(runtime):
    script = "busybox dd if=/dev/zero of=/dev/null bs=60M count=1; echo up; busybox sleep 600; exit"
    launch = shell(runtime, script, resources=Resources(memory=200 << 20))
    with runtime.start(launch, Deadline(120)) as instance:
        await_line(instance, "up")
        charge = instance.charged_memory()
    least = 60 << 20 if charge.is_peak else 1  # not every kernel keeps a peak
    assert least <= charge.total < 100 << 20


@in_containers
@pytest.mark.skipif(Path("/dev/nvidiactl").exists(), reason="this machine has a GPU")
def test_a_gpu_that_is_not_there_is_never_ignored(runtime):
    with pytest.raises(UnavailableError, match="GPU"):
        run(runtime, Launch(resources=Resources(gpus="all")))


@in_containers
def test_files_are_read_with_links_kept_inside_the_image(runtime, tmp_path):
    with runtime.files(Deadline(60)) as files:
        assert files.stat("/link/big") == FileInfo("/srv/tree/big", False, len(BIG))
        assert files.stat("/link/upward").path == "/srv/www/index.html"
        assert files.stat("/link/absolute/../tree/").path == "/srv/tree"
        assert files.stat("/link").is_dir
        for missing in ("/nothing", "/link/loop", "/link/host-only", "/link/big/below"):
            assert files.stat(missing) is None
        assert b"".join(files.read("/link/big")) == BIG
        assert files.names("/link/sub dir") == ["é[1].txt"]
        assert {"bin", "link", "srv"} <= set(files.names("/"))
        assert files.names("/nothing") == []
        with pytest.raises(UnavailableError, match="no file /srv"):
            next(files.read("/srv"))
        files.copy("/link", tmp_path / "copy")
        unfinished = files.read("/link/big")
        assert BIG.startswith(next(unfinished))
    copied = {
        str(path.relative_to(tmp_path / "copy")): path for path in tmp_path.rglob("*") if not path.is_dir()
    }
    assert not any(path.is_symlink() for path in tmp_path.rglob("*"))
    assert {name: path.read_bytes() for name, path in copied.items()} == {
        "big": BIG,
        "empty": b"",
        "sub dir/é[1].txt": b"text",
        "relative": b"from the image",
        "upward": b"from the image",
        "absolute/index.html": b"from the image",
    }


@pytest.mark.parametrize("engine", ["process", "docker", "podman", "apptainer-sif", "singularityce"])
def test_the_command_line_does_the_same(opened, engine, tmp_path):
    target, runtime, _ = opened(engine)
    source = tmp_path / "a b:c"
    source.write_text("mounted")
    path, mounts = seen_at(runtime, source, "/file")
    launch = shell(runtime, 'echo "$A"; busybox cat "$1"', path, env={"A": "it's $a, b"}, mounts=mounts)
    typed = subprocess.run(
        runtime.command_line(launch), shell=True, env=os.environ | target.env, capture_output=True
    )
    assert typed.stdout == b"it's $a, b\nmounted", typed.stderr
