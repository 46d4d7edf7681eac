"""The container that KServe, Knative, Seldon Core or ECS makes."""

import pytest

from validator.core.declared import Exec, HttpGet
from validator.core.deployment import Resources
from validator.core.errors import UsageError

KSERVE = """
apiVersion: serving.kserve.io/v1beta1
kind: InferenceService
metadata: {name: ranker}
spec:
  predictor:
    minReplicas: 1
    model:
      modelFormat: {name: tensorflow}
      runtimeVersion: 2.19.1
      storageUri: pvc://models/ranker
      args: [--enable_batching=true]
      resources: {limits: {memory: 512Mi}}
"""
RUNTIME = """
kind: ServingRuntime
metadata: {name: own}
spec:
  supportedModelFormats: [{name: tensorflow, autoSelect: true}]
  containers:
    - name: kserve-container
      image: registry:5000/own
      args: ["--model_name={{.Name}}"]
      ports: [containerPort: 8501]
"""
KNATIVE = """
apiVersion: serving.knative.dev/v1
kind: Service
metadata: {name: ranker}
spec:
  template:
    spec:
      containerConcurrency: 4
      containers:
        - image: x
          args: [--rest_api_port=$(PORT)]
          readinessProbe: {httpGet: {path: /v1/models/model}}
"""
SELDON = """
kind: SeldonDeployment
metadata: {name: demo}
spec:
  protocol: tensorflow
  predictors:
    - name: default
      graph: {name: ranker, implementation: TENSORFLOW_SERVER, modelUri: "gs://models/ranker"}
      componentSpecs:
        - spec: {containers: [{name: ranker, env: [{name: A, value: b}]}]}
"""
ECS = """
{"taskDefinition": {
  "family": "demo", "cpu": "512", "memory": "2 GB", "networkMode": "awsvpc", "taskRoleArn": "arn",
  "containerDefinitions": [
    {"name": "logs", "image": "fluent-bit", "firelensConfiguration": {"type": "fluentbit"}},
    {"name": "server", "image": "tensorflow/serving", "cpu": 0, "volumesFrom": [], "privileged": true,
     "command": ["--a"], "readonlyRootFilesystem": true,
     "environment": [{"name": "MODEL_NAME", "value": "demo"}],
     "secrets": [{"name": "LOGIN", "valueFrom": "arn"}],
     "portMappings": [{"containerPort": 8501}],
     "mountPoints": [{"sourceVolume": "models", "containerPath": "/models/demo", "readOnly": true}],
     "ulimits": [{"name": "nofile", "softLimit": 1, "hardLimit": 2}],
     "linuxParameters": {"sharedMemorySize": 1, "tmpfs": [{"containerPath": "/tmp", "size": 5}]},
     "resourceRequirements": [{"type": "GPU", "value": "1"}],
     "healthCheck": {"command": ["CMD", "true"], "interval": 5}}],
  "volumes": [{"name": "models", "efsVolumeConfiguration": {"fileSystemId": "fs-0"}}]}}
"""


def ports(workload):
    return [port.port for port in workload.declared.ports]


@pytest.mark.parametrize(
    "text", [KSERVE, KSERVE.replace("model:", "tensorflow:")], ids=["model", "tensorflow"]
)
def test_an_inference_service_is_laid_over_kserves_own_runtime(read, text):
    workload = read(text)
    assert (workload.image, workload.resources) == (
        "tensorflow/serving:2.19.1",
        Resources(None, 512 << 20, 1, "1000"),
    )
    assert (workload.command[0], workload.command[-1]) == ("--model_name=ranker", "--enable_batching=true")
    assert (ports(workload), list(workload.declared.unreachable)) == ([8080], ["/mnt/models"])
    assert (workload.declared.flags.place.line, workload.declared.unapplied) == (11, ())


def test_a_runtime_in_the_files_is_used(read):
    workload = read(f"{KSERVE}---{RUNTIME}")
    assert (workload.image, ports(workload)) == ("registry:5000/own:2.19.1", [8501])
    assert workload.command == ("--model_name=ranker", "--enable_batching=true")
    alone = read(RUNTIME)
    assert (alone.command, list(alone.declared.unreachable)) == (("--model_name=model",), ["/mnt/models"])


def test_a_custom_predictor_has_a_model_only_if_it_asks_for_one(read):
    text = "kind: InferenceService\nspec: {predictor: {containers: [{image: x, env: [%s]}]}}"
    assert read(text % "{name: STORAGE_URI, value: 's3://b'}").declared.unreachable
    assert not read(text % "").declared.unreachable


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        (KSERVE.replace("name: tensorflow", "name: sklearn"), "InferenceService"),
        (KSERVE.replace("runtimeVersion: 2.19.1", "runtime: elsewhere"), "InferenceService"),
        ("kind: RayService\nspec: {a: 1}", "RayService"),
    ],
)
def test_a_kind_that_cannot_be_read_is_named(read, text, kind):
    with pytest.raises(UsageError, match=f"It has only {kind}") as raised:
        read(text)
    assert "--image IMAGE" in raised.value.fix


def test_knative_gives_the_port_to_the_server_and_its_probe(read):
    workload = read(KNATIVE)
    assert (workload.command, ports(workload)) == (("--rest_api_port=8080",), [8080])
    assert workload.declared.health_probes[0].action == HttpGet(8080, "/v1/models/model")
    assert not workload.declared.unapplied
    assert read(f"{KNATIVE}          ports: [containerPort: 8501]").env == {"PORT": "8501"}


def test_seldons_prepackaged_server(read):
    workload = read(SELDON)
    assert workload.command[:3] == ("--port=9500", "--rest_api_port=9000", "--model_name=ranker")
    assert (workload.env, workload.resources.user) == ({"A": "b"}, "8888")
    assert list(workload.declared.unreachable) == ["/mnt/models"]
    assert read(SELDON.replace("env:", "args: [--a], env:")).command == ("--a",)
    behind_a_proxy = read(SELDON.replace("protocol: tensorflow", "protocol: seldon"))
    assert (ports(behind_a_proxy), behind_a_proxy.env) == ([2000, 2001], {})


def test_an_ecs_task_definition(read):
    workload = read(ECS)
    declared = workload.declared
    assert (declared.name, workload.command) == ("container server of task definition demo", ("--a",))
    assert (workload.env, declared.unknown_env) == ({"MODEL_NAME": "demo"}, ("LOGIN",))
    assert (workload.resources, workload.secrets.variables) == (Resources("1", 2 << 30, 0.5), ["LOGIN"])
    assert list(map(str, workload.restrictions)) == [
        "readonlyRootFilesystem: true",
        "tmpfs: /tmp:size=5m",
        "ulimits: nofile=1:2",
        "sharedMemorySize: 1048576",
    ]
    assert (ports(workload), list(declared.unreachable)) == ([8501], ["/models/demo"])
    assert [(one.action, one.period) for one in declared.health_probes] == [(Exec(("true",)), 5)]
    assert [key.name for key in declared.unapplied] == ["privileged"]
