"""Which runtime a deployment gets."""

import subprocess
import sys
from pathlib import Path

import pytest

from validator.core.deployment import Cluster, Deployment
from validator.core.errors import UsageError
from validator.runtimes.docker import endpoints
from validator.runtimes.select import select_runtime


@pytest.mark.parametrize(
    ("installed", "image", "name"),
    [
        ("docker podman apptainer", "tensorflow/serving", "docker"),
        ("podman apptainer", "tensorflow/serving", "podman"),
        ("singularity", "tensorflow/serving", "apptainer"),
        ("", "tensorflow/serving", "docker"),
        ("docker apptainer", "docker://tensorflow/serving", "apptainer"),
        ("docker", "docker://tensorflow/serving", "docker"),
        *[("docker", image, "apptainer") for image in ("a.sif", "box", "./b", "oras://a/b", "library://a")],
        *[("docker", image, "apptainer") for image in ("docker-daemon:a:1", "docker-archive:a.tar")],
    ],
)
def test_auto_goes_by_the_form_and_by_what_is_installed(installed, image, name, tmp_path, monkeypatch):
    for program in installed.split():
        (tmp_path / program).write_bytes(bytes(1 << 16))
        (tmp_path / program).chmod(0o755)
    (tmp_path / "box/.singularity.d").mkdir(parents=True)
    (tmp_path / "tensorflow/serving").mkdir(parents=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(endpoints, "_is_socket", lambda _: False)
    for variable in ("DOCKER_HOST", "DOCKER_CONTEXT", "CONTAINER_HOST"):
        monkeypatch.delenv(variable, raising=False)
    assert select_runtime(Deployment(image=image)).name == name


def test_named_runtimes():
    assert select_runtime(Deployment(image="a", runtime="singularity")).name == "apptainer"
    assert select_runtime(Deployment(image="a", runtime="kubernetes")).name == "kubernetes"
    assert select_runtime(Deployment(server_binary=Path(sys.executable))).name == "process"
    assert select_runtime(Deployment(runtime="embedded")).name == "embedded"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"image": " "}, "--image is empty"),
        ({"runtime": "dokcer"}, "no runtime 'dokcer'"),
        ({"runtime": "docker"}, "needs an image"),
        ({"runtime": "process", "image": "a"}, "needs a program"),
        ({"runtime": "embedded", "image": "a"}, "uses no image"),
        ({"runtime": "podman", "image": "a.sif"}, "cannot run a.sif"),
        ({"image": "a", "cluster": Cluster(namespace="b")}, "only to Kubernetes"),
        ({"image": "a", "server_binary": Path("/bin/sh")}, "in place of an image"),
        ({"runtime": "docker", "server_binary": Path("/bin/sh")}, "cannot be used with"),
        ({"server_binary": Path("/no/such")}, "does not exist"),
        ({"server_binary": Path("/etc")}, "is not a file"),
        ({"server_binary": Path("/etc/passwd")}, "not executable"),
    ],
)
def test_contradictions_are_misuse(settings, message):
    with pytest.raises(UsageError, match=message):
        select_runtime(Deployment(**settings))


def test_choosing_loads_no_sdk():
    script = "import sys, validator.runtimes.select; sys.exit('docker' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
