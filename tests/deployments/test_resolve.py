"""Options and files together."""

import re
from pathlib import Path

import pytest

from validator.core import values
from validator.core.deployment import Change, Deployment, Mount, Resources
from validator.core.errors import UsageError
from validator.deployments.edits import apply_change
from validator.deployments.resolve import resolved, with_files_read
from validator.launch.workspace import started_as
from validator.runtimes.interface import ImageInfo
from validator.runtimes.launches import mount_option

SERVER = "/usr/bin/tensorflow_model_server"


@pytest.fixture
def deploy(write, compose):
    def with_service(body, **options):
        path = write("f.yaml", f"services: {{s: {{image: x, {body}}}}}\nconfigs: {{c: {{content: text}}}}")
        return Deployment(deployment_files=(path,), **{"runtime": "docker", **options})

    return with_service


def test_options_override_the_file(write, deploy):
    write("m/keep", "")
    options = deploy(
        "command: [--a=1], environment: [A=file, B=file, C=file], volumes: ['./m:/m', './gone:/n'], "
        "mem_limit: 1g, user: '7'",
        image="y",
        flags=("--a=2",),
        env={"A": "option"},
        env_files=(write("env", "A=env-file\nB=env-file"),),
        mounts=(Mount(Path("other"), "/m"), Mount(Path("other"), "/n")),
        resources=Resources(memory=5),
    )
    deployment = with_files_read(options)
    assert (deployment.image, deployment.flags) == ("y", ("--a=1", "--a=2"))
    assert deployment.env == {"A": "option", "B": "env-file", "C": "file"}
    assert (deployment.mounts, deployment.resources) == (options.mounts, Resources(memory=5, user="7"))
    assert (deployment.declared.volumes, deployment.declared.unreachable) == ((), {})
    assert "change the deployment file's flags, variables, mounts and limits or user" in deployment.notes[0]
    assert with_files_read(deployment) == deployment


@pytest.mark.parametrize(
    ("body", "entrypoint", "cmd", "flags"),
    [
        ("user: a", ("own",), ("cmd",), ()),
        ("command: --a", ("own",), (), ("--a",)),
        ("command: []", ("own",), ("cmd",), ()),
        ("entrypoint: []", (), ("cmd",), ()),
        (f"entrypoint: numactl --all {SERVER} --a b", ("numactl", "--all", SERVER), (), ("--a", "b")),
        ("entrypoint: [sh, -c], command: [run --a]", ("sh", "-c", "run --a"), (), ()),
        ("entrypoint: /start, command: serve --a", ("/start", "serve"), (), ("--a",)),
    ],
)
def test_the_entrypoint_and_command_replace_the_images_as_in_docker(deploy, body, entrypoint, cmd, flags):
    deployment = with_files_read(deploy(body))
    info = started_as(ImageInfo(None, ("own",), ("cmd",)), deployment)
    assert (info.entrypoint, info.cmd, deployment.flags) == (entrypoint, cmd, flags)


def test_the_last_env_file_wins_and_what_docker_keeps_is_said(write):
    files = (write("a", "A=old \nB='hunter'\nC=a#b"), write("b", "A=new\nD=hunter # why"))
    deployment = with_files_read(Deployment(env_files=files))
    assert deployment.env == {"A": "new", "B": "'hunter'", "C": "a#b", "D": "hunter # why"}
    assert deployment.notes == (
        "On line 2 of a, the value of B includes its quotes. docker run reads it the same way.",
        "On line 2 of b, the value of D includes the comment after it. docker run reads it the same way.",
    )


def test_a_fix_goes_into_the_script_that_starts_the_server():
    deployment = Deployment(entrypoint=("sh", "-c", f"{SERVER} --a=false --ab; echo --a-b"))
    fixed = apply_change(Change(add_flags=("--a=true",)), deployment)
    assert (fixed.entrypoint[2].split(), fixed.flags) == ([SERVER, "--a=true", "--ab;", "echo", "--a-b"], ())


@pytest.mark.parametrize(
    "script", ["{0} --a || echo {0} failed", "{0} --version; echo {0} starts; exec {0} \\\n --a"]
)
def test_a_fix_goes_to_the_call_that_starts_the_server(script):
    deployment = Deployment(entrypoint=("sh", "-c", script.format(SERVER)))
    fixed = apply_change(Change(add_flags=("--b",)), deployment).entrypoint[2]
    assert re.search(rf"{SERVER} --b[\s\\]+--a", fixed)


def test_limits_that_apptainer_cannot_set_are_named(deploy):
    options = deploy("user: a, mem_limit: 1g, cpus: 1", runtime="apptainer", resources=Resources(cpus=1))
    assert [key.name for key in with_files_read(options).declared.unapplied] == ["user", "memory"]


def test_options_override_the_builds_arguments(write, compose):
    path = write("f.yaml", "services: {s: {build: {args: {A: file, B: file}, target: t}}}")
    deployment = with_files_read(Deployment(deployment_files=(path,), build_args={"A": "option"}))
    assert (deployment.build_args, deployment.build_target) == ({"A": "option", "B": "file"}, "t")


def test_what_this_machine_cannot_give_is_left_out_and_said(deploy):
    deployment = with_files_read(deploy("gpus: all, cpus: 9999", platform="cpu"))
    assert (deployment.resources, deployment.declared.wants_gpu) == (Resources(), True)
    assert [word in " ".join(deployment.declared.notes) for word in ("GPU", "9999 CPUs")] == [
        True,
        True,
    ]
    on_cluster = with_files_read(deploy("gpus: all, cpus: 9999", runtime="kubernetes"))
    assert on_cluster.resources == Resources("all", cpus=9999)


def test_volumes_last_as_long_as_the_run(deploy):
    with resolved(deploy("configs: [c], volumes: [./gone:/tmp]")) as deployment:
        scratch, config = deployment.mounts
        assert (config.source.read_text(), config.target, config.read_only) == ("text", "/c", True)
        assert (scratch.source.stat().st_mode & 0o777, scratch.read_only) == (0o777, False)
    assert not config.source.exists()


@pytest.mark.parametrize(
    ("deployment", "message"),
    [
        (Deployment(service="s"), "--service names a service in a deployment file"),
        (Deployment(deployment_files=(Path("absent.yaml"),)), "absent.yaml: No such file"),
        (Deployment(deployment_files=(Path("f"),), runtime="embedded"), "cannot run on the host"),
        (Deployment(env_files=(Path("absent.env"),)), "absent.env: No such file"),
    ],
)
def test_misuse(deployment, message):
    with pytest.raises(UsageError, match=message):
        with_files_read(deployment)


@pytest.mark.parametrize(
    ("text", "source", "read_only"),
    [
        ("a:b:/m", "a:b", True),
        ("a:/m:z", "a", True),
        ("a:/m/:Z,rw", "a", False),
        ("type=bind,src=a,dst=/m", "a", True),
        ("target=/m,source=a,type=bind,readonly=false", "a", False),
        (mount_option(Mount(Path('/a,"b'), "/m")), '/a,"b', True),
    ],
)
def test_mounts_as_docker_spells_them(text, source, read_only):
    assert values.mount(text) == Mount(Path(source), "/m", read_only)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("source=a,target=/m", "only type=bind"),
        ("type=bind,target=/m", "needs source"),
        ("type=bind,src=a,dst=/m,readnly", "no field 'readnly'"),
        ("a:/m:rx", "'rx' is not a mount option"),
    ],
)
def test_a_bad_mount_is_refused(text, message):
    with pytest.raises(ValueError, match=message):
        values.mount(text)
