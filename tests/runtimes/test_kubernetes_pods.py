"""The manifests that are read, the Pods that are asked for, and what their states mean. No cluster."""

import json
import shlex
from decimal import Decimal
from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from tests.support.cluster import EXAMPLES, pod_in
from validator.core.deadline import Deadline
from validator.core.deployment import Cluster, Mount, Resources, Restriction, Restricts
from validator.core.errors import BrokenError, UnavailableError, UsageError
from validator.core.progress import silent
from validator.runtimes.host import owner
from validator.runtimes.interface import Claim, Exit, Launch
from validator.runtimes.kubernetes import status
from validator.runtimes.kubernetes.inspection import as_executed, laid_over
from validator.runtimes.kubernetes.manifest import OWNER, PodFactory
from validator.runtimes.kubernetes.pod import is_abandoned
from validator.runtimes.kubernetes.runtime import KubernetesRuntime
from validator.runtimes.kubernetes.shell import Process
from validator.runtimes.kubernetes.spec import escape, expand, quantity, resources_of
from validator.runtimes.kubernetes.template import PodTemplate, cut_down

EXAMPLE = EXAMPLES / "deployment.yaml"

PRODUCTION = """
kind: StatefulSet
spec:
  volumeClaimTemplates: [{metadata: {name: cache}}]
  template:
    metadata:
      labels: {app: ranker}
      annotations: {consul.hashicorp.com/connect-inject: "true", gke-gcsfuse/volumes: "true"}
    spec:
      hostNetwork: true
      subdomain: ranker
      priorityClassName: critical
      nodeSelector: {pool: gpu}
      imagePullSecrets: [{name: registry}]
      affinity: {nodeAffinity: {a: b}, podAntiAffinity: {c: d}}
      initContainers:
        - {name: mesh, restartPolicy: Always}
        - {name: fetch, resources: {limits: {nvidia.com/gpu: 1, memory: 1Gi}}}
      containers:
        - {name: proxy, image: envoy}
        - name: main
          image: registry:5000/tensorflow/serving:2.19.1-gpu
          args: [--model_name=$(NAME)]
          env:
            - {name: NAME, value: ranker}
            - {name: KEY, valueFrom: {secretKeyRef: {name: keys, key: key}}}
          envFrom: [{secretRef: {name: keys}}, {configMapRef: {name: settings}}]
          ports: [{containerPort: 8501, hostPort: 80}]
          livenessProbe: {tcpSocket: {port: 8501}}
          lifecycle: {postStart: {exec: {command: [register]}}}
          resources: {requests: {cpu: 1, memory: 8Gi}, limits: {cpu: 1500m, memory: 8Gi, nvidia.com/gpu: 2}}
          volumeMounts: [{name: cache, mountPath: /models/ranker/}, {name: cache, mountPath: /cache}]
"""


@pytest.fixture
def read(tmp_path):
    def save_and_read(text, image=None, encoding="utf-8"):
        (tmp_path / "pod.yaml").write_text(text, encoding)
        return cut_down(pod_in(tmp_path / "pod.yaml", image))

    return save_and_read


def test_a_template_keeps_what_serves_and_loses_what_draws_traffic(read):
    template = read(PRODUCTION)
    factory = PodFactory(template, "other:1")
    pod = factory.manifest(factory.serving(Launch()), "name", "me", 90)
    spec = pod["spec"]
    assert template.resources == Resources(gpus="2", memory=8 << 30, cpus=1.5)
    assert [one["name"] for one in (*spec["initContainers"], *spec["containers"])] == ["fetch", "main"]
    assert (spec["nodeSelector"], spec["imagePullSecrets"]) == ({"pool": "gpu"}, [{"name": "registry"}])
    assert (spec["affinity"], spec["volumes"]) == (
        {"nodeAffinity": {"a": "b"}},
        [{"name": "cache", "emptyDir": {}}],
    )
    assert (spec["activeDeadlineSeconds"], spec["restartPolicy"]) == (90, "Never")
    assert pod["metadata"]["labels"] == {"app.kubernetes.io/managed-by": "validate-serving"}
    assert pod["metadata"]["annotations"]["gke-gcsfuse/volumes"] == "true"
    for word in ("consul", "hostNetwork", "hostPort", "subdomain", "priority", "Probe", "register"):
        assert word not in json.dumps(pod)
    assert "mesh" in template.notes[0] and "proxy" in template.notes[0]


def test_a_launch_is_laid_over_the_template(read):
    launch = Launch(
        args=("--path=$(NAME)",),
        env={"NAME": "$x"},
        mounts=(Mount(Path("/m"), "/models/ranker"),),
        claims=(Claim("store", "/a", "/x/"), Claim("store", "/b")),
        resources=Resources(gpus="all", memory=1 << 30, cpus=1.5, user="5:6"),
    )
    pod = PodFactory(read(PRODUCTION), "other:1", "always").serving(launch)
    server = pod["containers"][0]
    assert (server["image"], server["imagePullPolicy"]) == ("other:1", "Always")
    assert server["args"] == ["--model_name=$(NAME)", "--path=$$(NAME)"]
    assert [(one["name"], one.get("value")) for one in server["env"]] == [("NAME", "$$x"), ("KEY", None)]
    limits = {"cpu": "1500m", "memory": "1073741824", "nvidia.com/gpu": "1"}
    assert server["resources"] == {"requests": {"cpu": 1}, "limits": limits}
    assert server["securityContext"] == pod["initContainers"][-1]["securityContext"]
    assert server["securityContext"] == {"runAsUser": 5, "runAsGroup": 6}
    places = {one["mountPath"]: one.get("subPath") for one in server["volumeMounts"]}
    assert places == {"/cache": None, "/a": "x", "/b": None, "/models/ranker": "0"}
    assert len(pod["volumes"]) == 3


def test_the_inspection_pod_takes_no_gpu_and_marks_its_secrets(read):
    pod = json.dumps(PodFactory(read(PRODUCTION), "image").inspection(60, hold=True))
    assert "configMapRef" in pod and "nvidia" not in pod
    assert '"name": "VALIDATE_SERVING_SECRET_KEY"' in pod and '"prefix": "VALIDATE_SERVING_SECRET_"' in pod


@pytest.mark.parametrize("resources", [Resources(gpus="device=0"), Resources(user="nobody")])
def test_settings_that_a_pod_cannot_have_are_refused(resources):
    with pytest.raises(UsageError, match="A Pod"):
        PodFactory(PodTemplate(), "image").serving(Launch(resources=resources))


@pytest.mark.parametrize(
    ("container", "expected"),
    [
        ({}, (("entry",), ("cmd",))),
        ({"args": ["$(A)", "$(B)$$"]}, (("entry", "a", "$(B)$"), ())),
        ({"command": ["own"]}, (("own",), ())),
        ({"command": ["own"], "args": ["x"]}, (("own", "x"), ())),
    ],
)
def test_a_templates_command_and_arguments_become_the_entrypoint(container, expected):
    assert laid_over(("entry",), ("cmd",), PodTemplate(container=container), {"A": "a"}) == expected


@pytest.mark.parametrize(
    ("name", "argv", "skipped"),
    [
        (b"tf_serving_entr", ("/bin/bash", "/usr/bin/tf_serving_entrypoint.sh", "x"), 1),
        (b"run.py", ("/usr/bin/env", "python3", "/run.py"), 2),
        (b"bash", ("/bin/bash", "/run.sh"), 0),
    ],
)
def test_only_an_interpreter_that_the_kernel_added_is_left_out(name, argv, skipped):
    assert as_executed(Process(7, 0, name, argv, 0)) == argv[skipped:]


@given(st.text("$()A "))
def test_escaped_text_comes_back_unchanged(text):
    assert expand(escape(text), {"A": "replaced"}) == text


def test_quantities():
    amounts = [quantity(text) for text in ("500m", "1.5Gi", "129e6", "1E", "2k", 0.25)]
    assert amounts == [Decimal("0.5"), 3 << 29, 129_000_000, 10**18, 2000, Decimal("0.25")]


@pytest.mark.parametrize("form", ["json", "list", "utf-16"])
def test_a_manifest_is_read_in_any_form(read, form):
    documents = list(yaml.safe_load_all(EXAMPLE.read_text()))
    text = {
        "json": json.dumps(documents[0], indent="\t"),
        "list": yaml.safe_dump({"kind": "List", "items": documents}),
        "utf-16": EXAMPLE.read_text().replace("\n", "\r\n"),
    }[form]
    template = read(text, encoding="utf-16" if form == "utf-16" else "utf-8")
    assert (template.pod, template.container) == (
        cut_down(pod_in(EXAMPLE)).pod,
        cut_down(pod_in(EXAMPLE)).container,
    )


def test_the_image_or_the_annotation_picks_among_containers(read):
    pod = "spec: {containers: [{name: a, image: 'r:1/x:1'}, {name: b, image: 'r:1/y:1'}]}"
    assert read(pod, "r:1/y@sha256:0").container["name"] == "b"
    annotated = f"{pod}\nmetadata: {{annotations: {{kubectl.kubernetes.io/default-container: b}}}}"
    assert read(annotated).container["name"] == "b"
    with pytest.raises(UsageError, match="any of the containers a and b"):
        read(pod)


def test_the_image_comes_from_the_template_or_is_asked_for():
    assert KubernetesRuntime(None, Cluster(pod=pod_in(EXAMPLE))).image == "tensorflow/serving:2.19.1"
    with pytest.raises(UsageError, match="needs an image"):
        KubernetesRuntime(None, Cluster())


def test_no_kubectl_is_unavailable(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(UnavailableError, match="kubectl is not on PATH"):
        KubernetesRuntime("image", Cluster()).prepare("missing", silent, Deadline(60))


def test_the_command_line_is_one_to_type():
    launch = Launch(args=("a b",), env={"A": "$1"}, mounts=(Mount(Path("/new\nline"), "/m"),))
    line = KubernetesRuntime("image", Cluster("ci")).command_line(launch)
    typed = "kubectl --namespace=ci run server --image=image --restart=Never '--env=A=$$1' -- 'a b'"
    assert shlex.split(line, comments=True) == shlex.split(typed)
    line = KubernetesRuntime(None, Cluster(pod=pod_in(EXAMPLE))).command_line(launch)
    assert '"args": ["a b"]' in line
    assert shlex.split(line, comments=True) == []


def pod_with(state=None, **fields):
    statuses = [{"name": "server", "state": state}] if state else []
    return {"metadata": {"name": "p"}, "spec": {}, "status": {"containerStatuses": statuses, **fields}}


@pytest.mark.parametrize(
    ("reason", "message", "kind"),
    [
        ("ErrImagePull", "pull access denied", UnavailableError),
        ("InvalidImageName", "repository name must be lowercase", UsageError),
        (
            "CreateContainerConfigError",
            "container has runAsNonRoot and image will run as root",
            status.RootUserError,
        ),
        ("CreateContainerConfigError", 'secret "keys" not found', UnavailableError),
        ("RunContainerError", 'exec: "serve": executable file not found in $PATH', BrokenError),
        ("RunContainerError", "nvidia-container-cli: initialization error", UnavailableError),
    ],
)
def test_a_waiting_container_is_judged_at_once(reason, message, kind):
    found = status.start_problem(pod_with({"waiting": {"reason": reason, "message": message}}), [], "server")
    assert (type(found.error), found.grace_seconds) == (kind, 0)
    assert message in found.error.message


def test_a_pod_on_its_way_has_no_problem():
    assert status.start_problem(pod_with({"waiting": {"reason": "ContainerCreating"}}), [], "server") is None
    unplaced = pod_with(
        conditions=[{"type": "PodScheduled", "status": "False", "message": "Insufficient cpu"}]
    )
    assert "Insufficient cpu" in status.start_problem(unplaced, [], "server").error.message
    assert status.start_problem(unplaced, [{"reason": "TriggeredScaleUp"}], "server") is None
    assert status.is_pulling([{"reason": "Pulled"}, {"reason": "Pulling"}, {"reason": "Other"}])
    assert not status.is_pulling([{"reason": "Pulling"}, {"reason": "Pulled"}])


def test_an_end_is_the_programs_unless_the_cluster_caused_it():
    killed = {"terminated": {"exitCode": 137, "reason": "OOMKilled"}}
    assert status.exit_of(pod_with(killed, phase="Failed"), "server") == Exit(137, out_of_memory=True)
    assert status.exit_of(pod_with({"running": {}}), "server") is None
    preempted = {"type": "DisruptionTarget", "status": "True", "reason": "PreemptionByScheduler"}
    for cause in ({"phase": "Failed", "reason": "Evicted"}, {"conditions": [preempted]}):
        with pytest.raises(UnavailableError, match=r"Evicted|Preemption"):
            status.exit_of(pod_with(killed, **cause), "server")


@pytest.mark.parametrize(
    ("maker", "age", "abandoned"),
    [
        (owner.mark(), 9000, False),
        (owner.mark() + "1", 0, True),
        ("elsewhere-1-1", 700, False),
        ("elsewhere-1-1", 1000, True),
        (None, 9000, False),
    ],
    ids=["alive", "dead", "unseen", "expired", "not-ours"],
)
def test_which_pods_are_abandoned(maker, age, abandoned):
    metadata = {"creationTimestamp": "1970-01-01T00:00:00Z", "annotations": {OWNER: maker} if maker else {}}
    assert is_abandoned({"metadata": metadata, "spec": {"activeDeadlineSeconds": 600}}, age) is abandoned


def test_shares_of_a_gpu_are_not_counted_as_gpus():
    limits = {"nvidia.com/gpu": 1, "nvidia.com/gpumem": 3000, "nvidia.com/gpucores": 30}
    assert resources_of({}, {"resources": {"limits": limits}}).gpus == "1"


def test_a_compose_files_restrictions_become_a_security_context():
    settings = {"--read-only": "", "--workdir": "/srv", "--cap-drop": "all", "--cap-add": "SYS_ADMIN"}
    restrictions = tuple(Restriction(Restricts(option), value, "key") for option, value in settings.items())
    (container,) = PodFactory(PodTemplate(), "image").serving(Launch(restrictions=restrictions))["containers"]
    assert container["workingDir"] == "/srv"
    assert container["securityContext"] == {"readOnlyRootFilesystem": True, "capabilities": {"drop": ["ALL"]}}
