"""`validate-serving --runtime kubernetes`, from the command line to the report, with the least Role."""

import json
import os
import signal
import subprocess
from contextlib import ExitStack

import pytest

from tests.runtimes.support import eventually
from tests.support.cluster import EXAMPLES, administer, new_namespace
from tests.support.models import model_path


@pytest.fixture
def namespace():
    namespace = new_namespace()
    yield namespace
    left = namespace.pods()
    namespace.remove()
    assert not left


@pytest.fixture
def validate(namespace, image):
    """Starts a validation."""

    def start(model, *options):
        command = ["validate-serving", *namespace.arguments, "--image", image, "--model", model_path(model)]
        run = subprocess.Popen(
            [*command, "--no-reference", "--json", "-", *options],
            env=os.environ | namespace.environment,
            stdout=subprocess.PIPE,
        )
        stack.enter_context(run)
        stack.callback(run.terminate)
        return run

    with ExitStack() as stack:
        yield start


def report_of(run, code):
    report = json.loads(run.communicate()[0])
    assert run.returncode == code, [check for check in report["checks"] if check["status"] != "pass"]
    return report


def test_four_validations_at_once_each_get_their_own_model(validate):
    runs = [validate(name) for name in ("affine", "lookup", "embedding", "no_inputs")]
    assert [report_of(run, 0)["target"]["runtime"] for run in runs] == ["kubernetes"] * 4


def test_the_models_of_one_job_run_side_by_side(validate, namespace):
    run = validate("affine", "--model", model_path("jit"), "--model", model_path("lookup"), "--no-verify-fix")
    eventually(lambda: len(namespace.pods()) >= 1 + 3, 200)  # the one that reads the image, and a server each
    assert [each["verdict"] for each in report_of(run, 1)["runs"]] == ["pass", "fail", "pass"]


def test_a_template_supplies_the_flag_and_the_name(validate, namespace):
    administer("label", "namespace", namespace.name, "pod-security.kubernetes.io/enforce=restricted")
    report = report_of(validate("jit", "--deployment", EXAMPLES / "deployment.yaml"), 0)
    assert report["platforms"]["cpu"]["enabled"] is True
    assert any(check["subject"] == "ranker/1/serving_default" for check in report["checks"])


def test_the_clusters_secrets_are_masked_when_the_server_logs_them(validate, namespace, tmp_path):
    secrets = {"named": "plain", "whole": "/srv/private", "file": "48213"}
    for name, value in secrets.items():
        namespace.create("Secret", name, stringData={"VALUE": value})
    script = 'echo "got $1, $VALUE and $(cat /login/VALUE)."; exec tf_serving_entrypoint.sh'
    container = {
        "name": "server",
        "command": ["sh", "-c", script, "sh", "$(NAMED)"],
        "env": [{"name": "NAMED", "valueFrom": {"secretKeyRef": {"name": "named", "key": "VALUE"}}}],
        "envFrom": [{"secretRef": {"name": "whole"}}],
        "volumeMounts": [{"name": "login", "mountPath": "/login"}],
    }
    spec = {"containers": [container], "volumes": [{"name": "login", "secret": {"secretName": "file"}}]}
    (tmp_path / "pod.json").write_text(json.dumps({"kind": "Pod", "spec": spec}))
    report = report_of(validate("affine", "--deployment", tmp_path / "pod.json"), 0)
    assert "got ***, *** and ***." in report["log_tail"]


def test_a_manifests_wiring_is_tried_in_its_pod(validate, tmp_path):
    container = {
        "name": "server",
        "ports": [{"containerPort": 8501}, {"containerPort": 9000}],
        "readinessProbe": {"httpGet": {"path": "/healthz", "port": 8501}},
        "livenessProbe": {"exec": {"command": ["bash", "-c", "echo > /dev/tcp/127.0.0.1/8501"]}},
        "startupProbe": {"exec": {"command": ["no-such-program"]}},
    }
    (tmp_path / "pod.json").write_text(json.dumps({"kind": "Pod", "spec": {"containers": [container]}}))
    report = report_of(validate("affine", "--deployment", tmp_path / "pod.json"), 1)
    failed = {check["subject"] for check in report["checks"] if check["status"] == "fail"}
    assert failed == {"port 9000", "readinessProbe", "startupProbe", "/models/model"}  # it mounts no model


def test_a_model_is_served_from_a_claim(validate, namespace):
    namespace.claim("models", model_path("jit").parent)
    report_of(validate("affine", "--model-claim", "models:affine"), 0)
    report_of(validate("affine", "--model-claim", "models:jit", "--no-verify-fix"), 1)


def test_a_pod_that_fits_no_node_is_unverified(validate):
    assert "Insufficient cpu" in json.dumps(report_of(validate("affine", "--cpus", "999"), 3))


@pytest.mark.parametrize(("sent", "code"), [(signal.SIGTERM, 143), (signal.SIGKILL, -9)])
def test_nothing_is_left_after_a_signal(validate, namespace, sent, code):
    run = validate("affine")
    eventually(lambda: len(namespace.pods()) == 2, 200)
    run.send_signal(sent)
    assert run.wait() == code
    if sent == signal.SIGKILL:
        eventually(lambda: not namespace.pods(), 100)
