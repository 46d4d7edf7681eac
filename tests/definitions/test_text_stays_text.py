"""Awkward values, through each real builder and into a running container."""

import os
import shutil
import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path

import pytest

from tests.definitions.conftest import build_spec, built, fresh_name
from validator.core.deployment import Mount
from validator.definitions.render import render
from validator.definitions.spec import Spec

pytestmark = pytest.mark.engine

AWKWARD = (
    "two  spaces ",
    'it\'s "quoted"',
    "$HOME ${PATH} $(echo no) $$",
    "`echo no`",
    "%post",
    "{{ name }} {{{x}}} {% raw %}",
    "back\\slash \\n \\",
    "# no comment; a && b | c > d <<END *",
    "a,b=c\ttab é 日本",
    "",
)
ENV = {f"V{index}": value for index, value in enumerate(AWKWARD)}
FLAGS = (*(f"--flag={value}" for value in AWKWARD), *AWKWARD)
BATCHING = "/etc/tensorflow-serving/batching_parameters.pbtxt"
NOBODY = {"user": 65534, "group": 65534, "extra_groups": ()}


def awkward_spec(base):
    odd = Path("it's $a `b` {{ c }} [d]*.txt")
    odd.write_text("odd")
    odd.chmod(0o600)
    Path("my model/3/linked").symlink_to("../../batching.txt")
    flags = (*FLAGS, "--batching_parameters_file=batching.txt")
    return Spec(base, Path("my model"), "é 1", ENV, flags, (Mount(odd, "/opt/an odd file"),))


def seen(*command, **options):
    """What the stand-in server reports: its arguments, and its variables, files and process id."""
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    records = [record.partition(" ")[::2] for record in done.stdout.split("\0")]
    found = {kind: dict(t.partition("=")[::2] for k, t in records if k == kind) for kind in ("env", "file")}
    return {**found, "arg": [text for kind, text in records if kind == "arg"], "pid": dict(records)["pid"]}


def assert_unchanged(report):
    ours = ["--port=8500", "--rest_api_port=8501", "--model_name=é 1", "--model_base_path=/models/é 1"]
    assert report["arg"] == [*ours, *FLAGS, f"--batching_parameters_file={BATCHING}", "--last=a b"]
    assert {name: report["env"].get(name) for name in ENV} == ENV
    assert {path: content.partition(" ")[2] for path, content in report["file"].items()} == {
        "/models/é 1/3/saved_model.pb": "graph",
        "/models/é 1/3/linked": "batches",
        "/opt/an odd file": "odd",
        BATCHING: "batches",
    }


def run_first_lines(text):
    """Do what a rendered definition's comments ask of its reader."""
    for line in text.splitlines():
        if line.startswith("# First: "):
            subprocess.run(line.removeprefix("# First: "), shell=True, check=True)


def test_docker(tiny, tag):
    assert build_spec(awkward_spec(tiny), tag=tag) == tag
    report = seen("docker", "run", "--rm", "--user=1234", tag, "--last=a b")
    assert_unchanged(report)
    assert report["pid"] == "1"  # so the server gets the container's signals
    renamed = seen("docker", "run", "--rm", "-eMODEL_NAME=x y", "-eMODEL_BASE_PATH=/b", tag)
    assert renamed["arg"][2:4] == ["--model_name=x y", "--model_base_path=/b/x y"]


@pytest.mark.parametrize("builder", ["classic", "buildkit"])
def test_docker_by_hand(tiny, tag, builder, request):
    request.getfixturevalue(builder)
    text = render(awkward_spec(tiny), "docker")
    run_first_lines(text)
    Path("Dockerfile").write_text(text)
    env = {**os.environ, "DOCKER_BUILDKIT": str(int(builder == "buildkit"))}
    subprocess.run(["docker", "build", "--tag", tag, "."], check=True, env=env)
    assert_unchanged(seen("docker", "run", "--rm", tag, "--last=a b"))


def test_podman(tiny_on_podman):
    tag = build_spec(awkward_spec(tiny_on_podman), tag=fresh_name(), runtime="podman")
    try:
        assert_unchanged(seen("podman", "run", "--rm", "--network=none", tag, "--last=a b"))
    finally:
        subprocess.run(["podman", "rmi", tag], check=True)


@pytest.mark.parametrize(("engine", "runtime"), [("apptainer", "auto"), ("singularityce", "singularity")])
def test_a_sif_from_a_local_docker_image(tiny, engine, runtime, request):
    program = request.getfixturevalue(engine)
    image = build_spec(awkward_spec(tiny), output=Path("out, put.sif"), runtime=runtime)
    assert image == str(Path.cwd() / "out, put.sif")
    run = (program, "run", "--no-privs", "--containall")
    report = seen(*run, image, "--last=a b")
    assert_unchanged(report)
    assert {content[:3] for content in report["file"].values()} == {"644"}
    renamed = seen(*run, "--env=MODEL_NAME=x", "--env=MODEL_BASE_PATH=/b", image)
    assert renamed["arg"][2:4] == ["--model_name=x", "--model_base_path=/b/x"]


def test_a_rendered_definition_names_files_from_the_working_directory(tiny, apptainer):
    spec = Spec(f"docker-daemon:{tiny}", Path("my model"))
    Path("serving.def").write_text(render(spec, "singularity"))
    with built(Path("serving.def")) as image:
        report = seen(apptainer, "run", "--no-privs", "--containall", image)
    assert list(report["file"]) == ["/models/model/3/saved_model.pb"]


def test_apptainer_by_hand_as_an_ordinary_user(tiny, apptainer, docker_client, monkeypatch):
    user = NOBODY if os.geteuid() == 0 else {}
    with tempfile.TemporaryDirectory() as home:  # pytest's folders are private
        shutil.copytree(Path.cwd(), home, dirs_exist_ok=True)
        monkeypatch.chdir(home)
        Path("base.tar").write_bytes(b"".join(docker_client.api.get_image(tiny)))
        spec = replace(awkward_spec("docker-archive:base.tar"), apt=("curl", "tar=1.3*"), cuda_tools=True)
        text = render(spec, "singularity")
        run_first_lines(text)
        Path("serving.def").write_text(text)
        if user:
            subprocess.run(["chown", "-R", "65534:65534", home], check=True)
        options = {**user, "env": {"PATH": os.environ["PATH"], "HOME": home}}
        build = [apptainer, "build", "--disable-cache", "--ignore-fakeroot-command", "--sandbox"]
        subprocess.run([*build, "image", "serving.def"], check=True, **options)
        report = seen(apptainer, "run", "--containall", "image", "--last=a b", **options)
    assert report["file"].pop("/opt/apt").endswith("recommends curl tar=1.3* cuda-nvcc-11-8")
    assert report["file"]["/opt/an odd file"].startswith("644")
    assert_unchanged(report)


@pytest.mark.parametrize(("version", "package"), [(True, "cuda-nvcc-11-8"), ("12.2.0", "cuda-nvcc-12-2")])
def test_packages_and_cuda_tools_reach_apt(tiny, tag, version, package):
    build_spec(Spec(tiny, apt=("curl", "tar=1.3*"), cuda_tools=version), tag=tag)
    installed = seen("docker", "run", "--rm", tag)["file"]["/opt/apt"]
    assert installed.endswith(f"install -y --no-install-recommends curl tar=1.3* {package}")
