"""What restricts a container, as the program in it sees it, on every real engine."""

import os
import subprocess

import pytest

from tests.runtimes.support import CONTAINERS, await_line, run, shell
from tests.support.runtimes import DAEMONS
from validator.core.deadline import Deadline
from validator.core.deployment import Mount, Restriction, Restricts
from validator.core.errors import BrokenError, UnavailableError
from validator.runtimes.restrictions import why_not

pytestmark = pytest.mark.engine

STATUS = "busybox grep -E '^(CapEff|NoNewPrivs)' /proc/self/status | busybox cut -f2"


def restricted(runtime, script, *settings, **more):
    restrictions = tuple(Restriction(Restricts(option), value, "key") for option, value in settings)
    return shell(runtime, f"exec 2>&1; {script}", restrictions=restrictions, **more)


@pytest.mark.parametrize("engine", CONTAINERS)
def test_root_folder_and_privileges(runtime, tmp_path):
    (tmp_path / "file").write_text("mounted\n")
    tmp_path.chmod(0o755)
    script = f"pwd; busybox cat /m/file; {STATUS}; busybox mkdir -p /tmp/new 2>/dev/null || echo refused"
    settings = [("--read-only", ""), ("--workdir", "/srv/www"), ("--cap-drop", "all")]
    settings.append(("--security-opt", "no-new-privileges:true"))
    mounts = (Mount(tmp_path, "/m"),)
    done = run(runtime, restricted(runtime, script, *settings, mounts=mounts))
    assert done.stdout.split() == ["/srv/www", "mounted", "0" * 16, "1", "refused"]
    assert "refused" not in run(runtime, restricted(runtime, script, mounts=mounts)).stdout


@pytest.mark.parametrize("engine", [*DAEMONS, "apptainer-sif"])
def test_a_process_limit(runtime):
    script = "for i in $(busybox seq 40); do busybox sleep 2 & done; echo all"
    assert "can't fork" in run(runtime, restricted(runtime, script, ("--pids-limit", "30"))).stdout


@pytest.mark.parametrize("engine", DAEMONS)
def test_limits_and_tmpfs_are_as_under_docker(runtime):
    script = (
        "ulimit -Sn; ulimit -Hn; pwd; busybox ls /srv; "
        "for d in /dev/shm /srv; do busybox df -k $d | busybox awk 'NR==2 {print $2}'; done; "
        "for d in /srv /run/x; do busybox cp /bin/busybox $d; $d/busybox echo ran || :; done"
    )
    settings = [("--ulimit", "nofile=64:128"), ("--shm-size", str(8 << 20)), ("--workdir", "/new/folder")]
    settings += [("--tmpfs", "/srv:size=4m"), ("--tmpfs", "/run/x:exec"), ("--read-only", "")]
    settings.append(("--ulimit", "nproc=4096"))  # Podman's own default is too high for some machines
    *lines, refused, ran = run(runtime, restricted(runtime, script, *settings)).stdout.splitlines()
    assert (lines, ran) == (["64", "128", "/new/folder", "8192", "4096"], "ran")
    assert "Permission denied" in refused


@pytest.mark.parametrize("engine", DAEMONS)
def test_only_a_default_capability_is_given_back(runtime):
    settings = [("--cap-drop", "ALL"), ("--cap-add", "CAP_CHOWN"), ("--cap-add", "SYS_ADMIN")]
    settings.append(("--security-opt", "seccomp=unconfined"))
    launch = restricted(runtime, f"{STATUS}; busybox grep Seccomp: /proc/self/status", *settings)
    assert run(runtime, launch).stdout.split() == [f"{1:016}", "0", "Seccomp:", "2"]
    assert not {"SYS_ADMIN", "seccomp=unconfined"} & set(runtime.command_line(launch).split())


@pytest.mark.parametrize(
    ("option", "value"),
    [
        ("--cap-add", "ALL"),
        ("--security-opt", "no-new-privileges:false"),
        ("--security-opt", "seccomp=profile.json"),
        ("--tmpfs", "/x:size=1m,dev"),
        ("--ulimit", "rtprio=99"),
    ],
)
def test_what_could_loosen_isolation_is_left_out(option, value):
    assert "loosen" in why_not(Restriction(Restricts(option), value, "key"), set(Restricts))


@pytest.mark.parametrize("engine", ["docker", "podman"])
def test_a_value_that_the_engine_refuses_is_the_files_fault(runtime):
    with pytest.raises(BrokenError, match="NO_SUCH"):
        run(runtime, restricted(runtime, ":", ("--cap-drop", "NO_SUCH")))


@pytest.mark.parametrize("engine", ["remote-docker"])
@pytest.mark.parametrize("setting", [("--read-only", ""), ("--tmpfs", "/etc/")])
def test_a_file_that_cannot_be_copied_in_names_the_setting(runtime, tmp_path, setting):
    (tmp_path / "file").touch()
    with pytest.raises(UnavailableError, match="`key: "):
        run(runtime, restricted(runtime, ":", setting, mounts=(Mount(tmp_path / "file", "/etc/file"),)))


@pytest.mark.parametrize("engine", ["docker", "apptainer-sif"])
def test_the_command_line_restricts_too(opened, engine):
    target, runtime, _ = opened(engine)
    launch = restricted(runtime, "pwd; busybox mkdir -p /tmp/new", ("--read-only", ""), ("--workdir", "/srv"))
    typed = subprocess.run(
        runtime.command_line(launch), shell=True, env=os.environ | target.env, capture_output=True, text=True
    )
    assert typed.stdout.startswith("/srv\n")
    assert "Read-only file system" in typed.stdout


@pytest.mark.parametrize("engine", DAEMONS)
def test_what_a_program_wrote_to_a_tmpfs_can_be_read(runtime, tmp_path):
    script = (
        "busybox mkdir /dev/shm/m; busybox seq 1300000 >/dev/shm/m/large; echo small >/new/stage/file; "
        "busybox ln -s /new/stage/file /dev/shm/m/link; busybox --install -s /bin; echo up; sleep 600"
    )
    with runtime.start(restricted(runtime, script, ("--tmpfs", "/new/stage")), Deadline(90)) as instance:
        await_line(instance, "up")
        with instance.files() as files:
            assert files.stat("/new/stage/absent") is None
            assert files.names("/dev/shm/m") == ["large", "link"]
            assert b"".join(files.read("/dev/shm/m/link")) == b"small\n"
            files.copy("/dev/shm/m", tmp_path / "copy")
    assert (tmp_path / "copy/large").read_text() == "".join(f"{number}\n" for number in range(1, 1300001))
