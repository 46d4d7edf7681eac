"""One Docker image on every real engine. `.ci/engines` sets the engines up.

target = on_engine("podman", image)
run(["validate-serving", "--model", model, *target.args], env=os.environ | target.env)
"""

import fcntl
import hashlib
import io
import json
import os
import shutil
import subprocess
import tarfile
import tempfile
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import docker
import pytest

from tests.support.engines import need
from validator.core.deadline import Deadline
from validator.core.deployment import Deployment
from validator.core.progress import silent
from validator.runtimes.host.machine import architecture
from validator.runtimes.host.scratch import remove_tree
from validator.runtimes.select import select_runtime

DAEMONS = ("docker", "remote-docker", "podman")
ENGINES = (*DAEMONS, "apptainer", "singularityce")  # also "apptainer-sif", which is slow to make


@dataclass(frozen=True)
class Target:
    """An image, and what makes the validator run it on one engine."""

    runtime: str
    image: str
    env: dict = field(default_factory=dict)

    @property
    def args(self):
        return [
            "--server-binary" if self.runtime == "process" else "--image",
            self.image,
            "--runtime",
            self.runtime,
        ]

    @property
    def deployment(self):
        if self.runtime == "process":
            return Deployment(server_binary=Path(self.image))
        return Deployment(image=self.image, runtime=self.runtime)

    @contextmanager
    def environment(self):
        with pytest.MonkeyPatch.context() as patch:
            for name, value in self.env.items():
                patch.setenv(name, value)
            yield

    @contextmanager
    def prepared(self, pull="never", progress=silent):
        """The runtime, and what it says of the image."""
        with closing(select_runtime(self.deployment)) as runtime:
            with self.environment():
                info = runtime.prepare(pull, progress, Deadline(120))
            yield runtime, info


def on_engine(engine, image):
    """Put an image of the local Docker daemon on an engine: once for each image id, however many ask."""
    if engine == "docker":
        return Target("docker", image)
    identity = _output("docker", "image", "inspect", "--format", "{{.Id}}", image).removeprefix("sha256:")
    if engine in DAEMONS:
        target = Target("podman", image) if engine == "podman" else Target("docker", image, remote_daemon())
        _load(engine, target, identity)
        return target
    need(shutil.which("apptainer"), "Apptainer is not on PATH")
    if engine == "singularityce":
        folder = os.environ.get("VALIDATE_SERVING_TEST_SINGULARITYCE")
        need(folder, "VALIDATE_SERVING_TEST_SINGULARITYCE does not name SingularityCE's bin folder")
        return Target(
            "singularity", str(_sandbox(image, identity)), {"PATH": f"{folder}:{os.environ['PATH']}"}
        )
    make = {"apptainer": _sandbox, "apptainer-sif": _sif}[engine]
    return Target("apptainer", str(make(image, identity)))


def remote_daemon():
    """The environment for a daemon in another network and mount namespace."""
    host = os.environ.get("VALIDATE_SERVING_TEST_REMOTE_HOST")
    need(host, "VALIDATE_SERVING_TEST_REMOTE_HOST does not name a second Docker daemon")
    certificates = os.environ["VALIDATE_SERVING_TEST_REMOTE_CERTS"]
    return {"DOCKER_HOST": host, "DOCKER_CERT_PATH": certificates, "DOCKER_TLS_VERIFY": "1"}


def containers(target, *filters):
    """The ids of the containers, stopped ones too, that match `docker ps` filters."""
    if target.runtime not in ("docker", "podman"):
        return []
    options = [f"--filter={condition}" for condition in filters]
    return _output(target.runtime, "ps", "--all", "--quiet", *options, env=target.env).split()


def busybox():
    path = shutil.which("busybox")
    need(
        path and b"ld-linux" not in Path(path).read_bytes()[:4096], "Debian's busybox-static is not installed"
    )
    return Path(path).resolve()


def tiny_image(name, files=None, shell=True, machine=None, **config):
    """A 2 MB image on the local daemon. In `files`, bytes are content and a string is a link's target."""
    content = {
        "bin/busybox": busybox().read_bytes(),
        **({"bin/sh": "busybox"} if shell else {}),
        **(files or {}),
    }
    tag = f"validate-serving-tiny:{name}"
    with closing(docker.from_env()) as client, _turn("docker"):
        client.images.load(image_archive(tag, content, config, machine))
    return tag


def image_archive(tag, files, config, machine=None):
    """What `docker save` would write, the same bytes every time."""
    layer = tar(files)
    description = {
        "architecture": machine or architecture(),
        "os": "linux",
        "created": "2020-01-01T00:00:00Z",
        "config": config,
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer).hexdigest()}"]},
        "history": [{"created": "2020-01-01T00:00:00Z"}],
    }
    manifest = [{"Config": "config.json", "RepoTags": [tag], "Layers": ["layer.tar"]}]
    parts = {"config.json": description, "manifest.json": manifest}
    return tar({"layer.tar": layer} | {name: json.dumps(part).encode() for name, part in parts.items()})


def tar(files):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.mode = 0o755
            if isinstance(content, str):
                member.type, member.linkname = tarfile.SYMTYPE, content
                archive.addfile(member)
            else:
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


def _load(engine, target, identity):
    need(shutil.which(target.runtime), f"{target.runtime} is not on PATH")
    env = os.environ | target.env
    with _turn(f"{engine}-{identity}"):
        inspect = [target.runtime, "image", "inspect", "--format", "{{.Id}}", target.image]
        if identity not in subprocess.run(inspect, env=env, capture_output=True, text=True).stdout:
            with subprocess.Popen(["docker", "save", target.image], stdout=subprocess.PIPE) as save:
                _output(target.runtime, "load", stdin=save.stdout, env=target.env)


def _sandbox(image, identity):
    """Apptainer converts only the configuration. The files would take it minutes, so tar unpacks them."""
    with _made(image, identity, "sandbox") as (path, draft):
        if draft:
            details = json.loads(_output("docker", "image", "inspect", image))[0]
            archive = draft.with_name("configuration.tar")
            archive.write_bytes(image_archive("empty:1", {".empty": b""}, details["Config"]))
            _output("apptainer", "build", "--disable-cache", "--sandbox", draft, f"docker-archive:{archive}")
            container = _output("docker", "create", "--entrypoint=/never-started", image)
            try:
                with subprocess.Popen(["docker", "export", container], stdout=subprocess.PIPE) as export:
                    _output("tar", "-x", "-C", draft, "--anchored", "--exclude=dev/*", stdin=export.stdout)
            finally:
                _output("docker", "rm", "--volumes", container)
    return path


def _sif(image, identity):
    with _made(image, identity, "sif") as (path, draft):
        if draft:
            plain = ("--mksquashfs-args", "-noD -noF")
            _output("apptainer", "build", "--disable-cache", *plain, draft, f"docker-daemon:{image}")
    return path


@contextmanager
def _made(image, identity, kind):
    """A path in the store and, if it is yet to be made, where to make it. Older ones for the tag go."""
    tag = hashlib.sha256(image.encode()).hexdigest()[:12]
    path = _store() / f"{tag}-{identity[:12]}.{kind}"
    with _turn(f"{tag}-{kind}"), tempfile.TemporaryDirectory(dir=_store()) as folder:
        if path.exists():
            yield path, None
            return
        for old in _store().glob(f"{tag}-*.{kind}"):
            remove_tree(old) if old.is_dir() else old.unlink()
        yield path, Path(folder, "draft")
        Path(folder, "draft").rename(path)


@contextmanager
def _turn(name):
    with (_store() / f"{name}.lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def _store():
    folder = Path(tempfile.gettempdir(), f"validate-serving-test-images-{os.getuid()}")
    folder.mkdir(exist_ok=True)
    return folder


def _output(*command, env=None, stdin=None):
    done = subprocess.run(command, env=os.environ | (env or {}), stdin=stdin, capture_output=True, text=True)
    assert done.returncode == 0, f"{command}: {done.stderr}"
    return done.stdout.strip()
