"""What is particular to Apptainer: its forms of image, its network, its environment."""

import shutil
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest

from tests.runtimes.support import await_line, fetch, free_port, shell, standard_image, target_for, tool
from tests.support.runtimes import Target, busybox, image_archive, on_engine, tiny_image
from validator.core.deadline import Deadline
from validator.core.errors import BrokenError, UnavailableError, UsageError
from validator.runtimes.apptainer.cache import cached_image, images_folder
from validator.runtimes.apptainer.engine import ApptainerEngine
from validator.runtimes.apptainer.metadata import RUNSCRIPT, assignments
from validator.runtimes.apptainer.runtime import NETWORK
from validator.runtimes.host import procfs
from validator.runtimes.interface import Launch


@pytest.fixture
def target(docker_client):
    return target_for("apptainer")


def web_server(runtime, port):
    return tool(runtime, "httpd", "-f", "-p", str(port), "-h", "/srv/www", ports=(port,))


@pytest.mark.engine
@pytest.mark.parametrize("network", ["private", "host"])
def test_the_server_is_kept_off_this_machines_network_unless_asked(target, network):
    port = free_port()
    with replace(target, env={NETWORK: network}).prepared() as (runtime, info):
        with runtime.start(web_server(runtime, port), Deadline(60)) as instance:
            assert fetch(instance, port) == b"from the image"
            assert bool(procfs.listeners(port)) == runtime.shares_network == (network == "host")
        assert any("others can reach" in note for note in info.notes) == (network == "host")


@pytest.mark.engine
def test_a_strangers_port_is_not_taken_for_ours(target):
    with (
        replace(target, env={NETWORK: "host"}).prepared() as (runtime, _),
        socket.create_server(("127.0.0.1", 0)) as stranger,
    ):
        port = stranger.getsockname()[1]
        with runtime.start(shell(runtime, "echo up; busybox sleep 60", ports=(port,)), Deadline(60)) as ours:
            await_line(ours, "up")
            assert ours.address(port) is None


@pytest.mark.engine
def test_host_variables_are_kept_out_and_named(target, monkeypatch):
    leaks = {
        "XLA_FLAGS": "a",
        "APPTAINERENV_ONE": "b",
        "SINGULARITYENV_TWO": "c",
        "APPTAINER_BIND": "/no/such",
    }
    for name, value in (leaks | {"CUDA_VISIBLE_DEVICES": "2,3"}).items():
        monkeypatch.setenv(name, value)
    with target.prepared() as (runtime, info):
        assert set(leaks) <= set(info.leaked_env)
        assert info.env["CUDA_VISIBLE_DEVICES"] == "2,3"
        launch = shell(runtime, 'echo "$XLA_FLAGS$ONE$TWO$CUDA_VISIBLE_DEVICES"')
        assert runtime.run_once(launch, Deadline(60)).stdout == "2,3\n"
        with pytest.raises(UsageError, match=r"cannot set the variable a\.b"):
            runtime.run_once(Launch(env={"a.b": "c"}), Deadline(60))


@pytest.mark.engine
def test_a_native_runscript_is_the_entrypoint_and_an_edit_changes_the_digest(target, tmp_path):
    sandbox = shutil.copytree(target.image, tmp_path / "a box", symlinks=True)
    target = replace(target, image=str(sandbox))
    with target.prepared() as (_, before):
        (sandbox / RUNSCRIPT.lstrip("/")).write_text('#!/bin/sh\nexec /bin/busybox echo "$KEPT" "$@"\n')
        (sandbox / ".singularity.d/env/90-environment.sh").write_text('export KEPT="$KEPT c"\n')
    with target.prepared() as (runtime, info):
        assert (info.entrypoint, info.cmd, info.env["KEPT"]) == ((RUNSCRIPT,), (), "a b c")
        assert info.digest != before.digest
        assert runtime.run_once(Launch(args=("$HOME",)), Deadline(60)).stdout == "a b c $HOME\n"
        shutil.rmtree(sandbox)
        with pytest.raises(UnavailableError, match="could not start the container"):
            runtime.run_once(Launch(), Deadline(60))


@pytest.mark.engine
@pytest.mark.parametrize("form", ["docker-archive", "docker-daemon"])
def test_docker_images_are_converted_once_into_the_cache(target, form, tmp_path, monkeypatch):
    monkeypatch.setenv("VALIDATE_SERVING_CACHE", str(tmp_path / "cache"))
    files = {"bin/busybox": busybox().read_bytes(), "bin/sh": "busybox"}
    (tmp_path / "image.tar").write_bytes(
        image_archive("a:1", files, {"Cmd": ["/bin/busybox", "echo", "the"]})
    )
    name = tmp_path / "image.tar" if form == "docker-archive" else target_for("docker").image

    def converted(_):
        said = []
        with Target("auto", f"{form}:{name}").prepared("never", said.append) as (runtime, _):
            assert runtime.run_once(Launch(), Deadline(60)).stdout.startswith("the")
        return bool(said)

    with ThreadPoolExecutor() as pool:
        assert sorted(pool.map(converted, range(2))) == [False, True]
    assert len(list((tmp_path / "cache/images").iterdir())) == 1


@pytest.mark.engine
@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"version https://git-lfs", "Git LFS pointer"),
        (b"text", "not a SIF"),
        (None, "truncated"),
    ],
)
def test_a_file_that_is_no_image_says_what_it_is(target, tmp_path, content, message):
    if content is None:
        content = Path(target_for("apptainer-sif").image).read_bytes()[:50_000]
    (tmp_path / "image.sif").write_bytes(content)
    with pytest.raises(BrokenError, match=message), Target("auto", str(tmp_path / "image.sif")).prepared():
        pass


@pytest.mark.engine
@pytest.mark.parametrize("image", ["/no/such.sif", "/etc/", "docker-archive:/no/such.tar"])
def test_a_path_that_is_no_image_is_misuse(target, image):
    with pytest.raises(UsageError, match=r"such|not a sandbox"), Target("auto", image).prepared():
        pass


@pytest.mark.engine
def test_a_sif_that_cannot_be_mounted_is_unpacked_once(target, monkeypatch):
    monkeypatch.setattr(ApptainerEngine, "can_mount_sif", False)
    sif = on_engine("apptainer-sif", tiny_image("plain", Cmd=["/bin/busybox", "echo", "plain"]))
    for first in (True, False):
        said = []
        with sif.prepared("never", said.append) as (runtime, _):
            assert runtime.run_once(Launch(), Deadline(60)).stdout == "plain\n"
        assert bool(said) == first


def test_the_cache_keeps_a_version_while_it_is_in_use_and_mends_a_damaged_one(tmp_path, monkeypatch):
    monkeypatch.setenv("VALIDATE_SERVING_CACHE", str(tmp_path))

    def get(version):
        return cached_image(
            images_folder(None), "source", version, False, lambda path: path.write_text(version), Deadline(60)
        )

    with get("1") as old, get("2"):
        assert old.read_text() == "1"
    with get("2") as new:
        assert not old.parent.exists()
    new.unlink()
    with get("2") as mended:
        assert mended.read_text() == "2"


@pytest.mark.parametrize(
    "script",
    [
        "A=1 B='two words'\nexport C=\"$A and ${B}\"; D=a\\ b",
        'export A="${A:-"x \\"y\\" \\$z"}"\n  export B=${NONE-none}:$A # A=no',
        "export A='one\nB=two' \nexport C=it\\'s\"\"'$A'",
    ],
)
def test_assignments_are_read_as_a_shell_reads_them(script):
    show = "; ".join(f'printf "%s\\0" "${{{name}-unset}}"' for name in "ABCD")
    printed = subprocess.check_output(["/bin/sh", "-c", f"{script}\n{show}"], env={}, text=True)
    assert [assignments(script, {}).get(name, "unset") for name in "ABCD"] == printed.split("\0")[:-1]


def test_values_that_need_running_or_never_end_are_left_out():
    script = "A=$(date)\nB=`date`\nKEPT=1\nC=x\n" + "C=$C$C\n" * 21 + "D=" + "${X:-" * 5000 + '\nE="open'
    assert assignments(script, {"A": "old"}) == {"KEPT": "1"}


@pytest.mark.engine
def test_images_are_converted_in_the_sites_scratch_space(target, tmp_path):
    cache, temporary, used = tmp_path / "cache", tmp_path / "tmp", set()
    temporary.mkdir()
    env = {"VALIDATE_SERVING_CACHE": "", "XDG_CACHE_HOME": str(tmp_path / "home")}
    env |= {"APPTAINER_CACHEDIR": str(cache), "SINGULARITY_TMPDIR": str(temporary)}
    image = f"docker-daemon:{standard_image()}"
    with replace(target, image=image, env=env).prepared("never", lambda _: used.update(temporary.iterdir())):
        assert list(cache.glob("validate-serving/images/*/*/image/bin/busybox"))
    assert used
    assert not list(temporary.iterdir())
    assert not (tmp_path / "home").exists()
