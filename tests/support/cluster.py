"""A namespace of the cluster that `.ci/cluster` starts, reached with no more than the documented Role."""

import atexit
import functools
import json
import os
import shutil
import subprocess
import tempfile
import uuid
from dataclasses import dataclass
from pathlib import Path

import pytest

from validator.deployments.reader import read_workload
from validator.deployments.workload import Overrides

EXAMPLES = Path(__file__).resolve().parents[2] / "examples" / "kubernetes"
VARIABLE = "VALIDATE_SERVING_TEST_KUBECONFIG"


def administer(*args, stdin=None):
    """Run kubectl as the cluster's administrator. Skips the test where there is no cluster, in CI too."""
    if not os.environ.get(VARIABLE):
        pytest.skip("no cluster: run the tests under .ci/cluster")
    command = ["kubectl", f"--kubeconfig={os.environ[VARIABLE]}", *args]
    done = subprocess.run(command, input=stdin, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return done.stdout


@dataclass(frozen=True)
class Namespace:
    name: str
    kubeconfig: Path  # of the service account in examples/kubernetes/role.yaml

    @property
    def arguments(self):
        return ["--runtime", "kubernetes", "--namespace", self.name]

    @property
    def environment(self):
        return {"KUBECONFIG": str(self.kubeconfig)}

    def kubectl(self, *args, stdin=None):
        return administer(f"--namespace={self.name}", *args, stdin=stdin)

    def create(self, kind, name, **fields):
        manifest = {"apiVersion": "v1", "kind": kind, "metadata": {"name": name}, **fields}
        self.kubectl("create", "-f-", stdin=json.dumps(manifest))

    def claim(self, name, folder):
        """Make a volume claim that holds a folder of this machine."""
        kind = {"accessModes": ["ReadWriteOnce"], "storageClassName": ""}
        volume = {"capacity": {"storage": "1Gi"}, "hostPath": {"path": str(folder)}}
        self.create("PersistentVolume", self.name, spec=kind | volume)
        request = {"volumeName": self.name, "resources": {"requests": {"storage": "1Gi"}}}
        self.create("PersistentVolumeClaim", name, spec=kind | request)
        self.kubectl("wait", "--for=jsonpath={.status.phase}=Bound", f"pvc/{name}", "--timeout=100s")

    def pods(self):
        return json.loads(self.kubectl("get", "pods", "--output=json"))["items"]

    def remove(self):
        administer("delete", "namespace", self.name, "--wait=false")
        shutil.rmtree(self.kubeconfig.parent)


def new_namespace():
    name = f"test-{uuid.uuid4().hex[:8]}"
    administer("create", "namespace", name)
    namespace = Namespace(name, Path(tempfile.mkdtemp()) / "kubeconfig")
    namespace.kubectl("apply", "-f", str(EXAMPLES / "role.yaml"))
    config = json.loads(administer("config", "view", "--minify", "--flatten", "--output=json"))
    token = namespace.kubectl("create", "token", "validate-serving", "--duration=6h")
    config["users"][0]["user"] = {"token": token.strip()}
    namespace.kubeconfig.write_text(json.dumps(config))
    return namespace


@functools.cache
def shared_namespace():
    """One for all of this process's tests."""
    namespace = new_namespace()
    atexit.register(namespace.remove)
    return namespace


def cluster_options():
    """The extra arguments and environment with which `validate-serving` runs on the cluster."""
    return shared_namespace().arguments, shared_namespace().environment


def load_image(name):
    """Copy an image from Docker to the node, unless it is there."""
    load = """
        ctr -n k8s.io content ls -q | grep -qx "$(docker image inspect --format '{{.Id}}' "$0")" &&
        ctr -n k8s.io images ls -q | grep -qF "$0" ||
        docker save "$0" | ctr -n k8s.io images import -
    """
    subprocess.run(["sh", "-c", load, name], check=True)
    return name


def pod_in(manifest, image=None):
    """As `--deployment` reads it."""
    return read_workload([manifest], Overrides(image=image, has_server=True, on_cluster=True)).pod
