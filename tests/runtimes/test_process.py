"""The process runtime, and the pieces that it is made of."""

import socket
import sys

import pytest

from tests.runtimes.support import await_line, eventually, free_port
from tests.support.runtimes import Target
from validator.core.deadline import Deadline
from validator.core.deployment import Deployment, Resources
from validator.core.errors import BrokenError, UsageError
from validator.core.progress import silent
from validator.runtimes.gpus import ALL, Gpus, parse_gpus, visible_devices
from validator.runtimes.host import procfs
from validator.runtimes.host.child import run_child, start_child
from validator.runtimes.interface import Exit, Launch
from validator.runtimes.output import KEPT_BYTES, LONGEST_LINE, STDERR, STDOUT, Log
from validator.runtimes.select import select_runtime


def test_only_variables_that_could_change_the_verdict_are_kept_out(monkeypatch):
    names = ("TF_CPP_MIN_LOG_LEVEL", "XLA_FLAGS", "TF_BUILD", "TF_VAR_region", "CUDA_VISIBLE_DEVICES")
    for name in names:
        monkeypatch.setenv(name, "1")
    monkeypatch.delenv("NO_GCE_CHECK")
    with Target("process", "env").prepared() as (runtime, info):
        seen = runtime.run_once(Launch(), Deadline(60)).stdout.split("\n")
    assert [name for name in names if name in info.leaked_env] == list(names[:2])
    assert [name for name in names if f"{name}=1" in seen] == list(names[2:])
    assert "NO_GCE_CHECK=true" in seen
    assert info.env["CUDA_VISIBLE_DEVICES"] == "1"


@pytest.mark.parametrize("setting", [{"memory": 1 << 30}, {"cpus": 1.0}, {"user": "0"}])
def test_limits_are_refused(setting):
    with (
        Target("process", "env").prepared() as (runtime, _),
        pytest.raises(UsageError, match=f"--{min(setting)}"),
    ):
        runtime.run_once(Launch(resources=Resources(**setting)), Deadline(60))


def test_the_digest_follows_the_file_and_a_missing_interpreter_is_named(tmp_path):
    program, digests = tmp_path / "server", set()
    for interpreter in ("/bin/sh", "/no/such/shell"):
        program.write_text(f"#!{interpreter}\n")
        program.chmod(0o755)
        with Target("process", str(program)).prepared() as (runtime, info):
            digests.add(info.digest)
    assert len(digests) == 2
    with pytest.raises(BrokenError, match="interpreter"):
        runtime.run_once(Launch(), Deadline(60))


def test_a_port_shared_with_a_stranger_has_no_address():
    port = free_port()
    script = f"import socket\ns = socket.create_server(('127.0.0.1', {port}), reuse_port=True)\n"
    script += "print('up')\ns.accept()"
    with (
        Target("process", sys.executable).prepared() as (runtime, _),
        runtime.start(Launch(args=("-uc", script), ports=(port,)), Deadline(60)) as instance,
    ):
        await_line(instance, "up")
        with socket.create_server(("127.0.0.1", port), reuse_port=True):
            assert instance.address(port) is None
        assert instance.address(port) == ("127.0.0.1", port)


def test_the_embedded_server_imports_nothing_from_the_working_directory(tmp_path, monkeypatch):
    for name in ("validator", "runpy", "argparse", "json"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit('shadowed')")
    monkeypatch.chdir(tmp_path)
    runtime = select_runtime(Deployment())
    info = runtime.prepare("never", silent, Deadline(60))
    assert (runtime.name, runtime.image, info.digest) == ("embedded", None, None)
    assert info.entrypoint == (sys.executable, "-m", "validator.workers.embedded")
    done = runtime.run_once(Launch(args=("--help",)), Deadline(60))
    assert "--rest_api_port" in done.stdout + done.stderr


def test_what_a_child_started_ends_with_it():
    with start_child(["/bin/sh", "-c", "sleep 60 & echo $!; kill -TERM $$"]) as child:
        assert eventually(child.exit) == Exit(143)
        assert procfs.status(int(child.new_lines()[0])) is None


def test_a_flood_of_output_is_cut_short():
    assert len(run_child(["head", "-c", "20000000", "/dev/zero"], Deadline(60)).stdout) == KEPT_BYTES


def test_a_log_that_nobody_reads_keeps_its_beginning_and_its_end():
    log = Log()
    log.feed(STDERR, b"fir")
    log.feed(STDOUT, b"other\r\n")
    log.feed(STDERR, b"st\n" + (b"x" * 999 + b"\n") * 20_000)
    for _ in range(40):
        log.feed(STDOUT, b"y" * 100_000)
    log.feed(STDOUT, b"\nlast")
    log.feed(STDOUT, b"")
    lines = log.take()
    assert (lines[:2], lines[-2:]) == (["other", "first"], ["y" * LONGEST_LINE, "last"])
    assert sum(map(len, lines)) <= KEPT_BYTES
    assert f"[{20_000 - lines.count('x' * 999)} lines left out]" in lines


@pytest.mark.parametrize(
    ("text", "gpus"),
    [
        ("all", Gpus(ALL)),
        ("2", Gpus(2)),
        ("device=GPU-3a", Gpus(devices=("GPU-3a",))),
        ('"device=0,2"', Gpus(devices=("0", "2"))),
        ('all,"capabilities=compute,utility"', Gpus(ALL, capabilities=("compute", "utility"))),
    ],
)
def test_gpus_are_read_as_docker_reads_them(text, gpus):
    assert parse_gpus(text) == gpus


@pytest.mark.parametrize("text", ["", "0", "-3", "device=0,1", "device=", "devices=1", "1,2", "options=x"])
def test_gpus_that_cannot_be_read(text):
    with pytest.raises(UsageError, match="Cannot read --gpus"):
        parse_gpus(text)


def test_a_gpu_selection_stays_within_what_the_scheduler_gave():
    assert visible_devices("all", "process", "2,3") is None
    assert visible_devices("2", "process", None) == "0,1"
    assert visible_devices("1", "process", "2,3") == "2"
    for text in ("3", "device=0", "all,driver=x"):
        with pytest.raises(UsageError, match="--gpus"):
            visible_devices(text, "process", "2,3")
