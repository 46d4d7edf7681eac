import os
import shutil
import subprocess
import uuid
from contextlib import suppress
from functools import partial

import docker
import pytest

from tests.support.engines import need
from tests.support.runtimes import on_engine, tiny_image
from validator.definitions import build

# The tests' images are all local.
build_spec = partial(build.build_spec, pull="never")
built = partial(build.built, pull="never")

# It prints what it was given, so that a test can see what reached the container.
SERVER = r"""#!/bin/sh
printf 'arg %s\0' "$@"
tr '\0' '\n' < /proc/$$/environ | while IFS= read -r pair; do printf 'env %s\0' "$pair"; done
find /models /etc/tensorflow-serving /opt -type f 2>/dev/null | while IFS= read -r file; do
    printf 'file %s=%s %s\0' "$file" "$(stat -c %a "$file")" "$(cat "$file")"
done
printf 'pid %s\0' $$
"""
APT_GET = '#!/bin/sh\nmkdir -p /opt; echo "$@" > /opt/apt\n'


def fresh_name():
    return f"localhost/definitions-test-{uuid.uuid4().hex[:8]}:1"


@pytest.fixture(scope="session")
def tiny(docker_client):
    """Busybox, with stand-ins for the server and for apt-get."""
    applets = ("cat", "chmod", "cut", "env", "find", "ls", "mkdir", "rm", "sleep", "stat", "tr")
    files = {"bin/tensorflow_model_server": SERVER.encode(), "bin/apt-get": APT_GET.encode()}
    files |= {f"bin/{applet}": "busybox" for applet in applets}
    env = ["PATH=/bin", "MODEL_NAME=inherited", "CUDA_VERSION=11.8.0"]
    return tiny_image("definitions", files, Env=env, Cmd=["--inherited"])


@pytest.fixture(scope="session")
def tiny_on_podman(tiny):
    return on_engine("podman", tiny).image


@pytest.fixture
def tag(docker_client):
    name = fresh_name()
    yield name
    with suppress(docker.errors.NotFound):
        docker_client.api.remove_image(name)


@pytest.fixture
def apptainer():
    need(shutil.which("apptainer"), "no apptainer on PATH")
    return shutil.which("apptainer")


@pytest.fixture
def singularityce(monkeypatch):
    folder = os.environ.get("VALIDATE_SERVING_TEST_SINGULARITYCE")
    need(folder, "VALIDATE_SERVING_TEST_SINGULARITYCE does not name SingularityCE's bin folder")
    monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")
    return f"{folder}/singularity"


@pytest.fixture
def buildkit(monkeypatch, tmp_path_factory):
    """Put first on PATH a docker command that can drive BuildKit."""
    for folder in os.get_exec_path():
        if program := shutil.which("docker", path=folder):
            env = {**os.environ, "DOCKER_BUILDKIT": "1"}
            usage = subprocess.run([program, "build", "--help"], env=env, capture_output=True, text=True)
            if "--progress" in usage.stdout:
                own = tmp_path_factory.mktemp("bin")
                (own / "docker").symlink_to(program)
                monkeypatch.setenv("PATH", f"{own}:{os.environ['PATH']}")
                monkeypatch.delenv("DOCKER_BUILDKIT", raising=False)
                return
    need(False, "no docker command that has BuildKit's client")


@pytest.fixture
def classic(monkeypatch):
    monkeypatch.setenv("DOCKER_BUILDKIT", "0")


@pytest.fixture(autouse=True)
def workdir(tmp_path, monkeypatch):
    """A working directory with a model in it, as far as copying can tell."""
    folder = tmp_path / "project"
    (folder / "my model/3").mkdir(parents=True)
    (folder / "my model/3/saved_model.pb").write_text("graph")
    (folder / "batching.txt").write_text("batches")
    monkeypatch.chdir(folder)
    return folder
