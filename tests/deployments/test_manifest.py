from pathlib import Path

import pytest

from validator.core.declared import Exec, File, GrpcHealth, HttpGet, PortKind, Role, TcpConnect, Volume
from validator.core.deployment import Resources
from validator.core.errors import UsageError
from validator.deployments.reader import read_workload
from validator.deployments.workload import Overrides

CHART = """
---
# Source: chart/templates/empty.yaml
---
kind: ConfigMap
metadata: {name: settings}
data: {MODEL_NAME: ranker, models.config: "config"}
binaryData: {run.sh: IyE=}
---
kind: ConfigMap
metadata: {name: settings, namespace: other}
data: {MODEL_NAME: wrong}
---
kind: Secret
metadata: {name: keys}
data: {key: aHVudGVy}
---
kind: Service
spec:
  selector: {app: ranker}
  ports:
    [{port: 80, targetPort: rest}, {port: 9000}, {port: 1, targetPort: proxy}, {port: 2, targetPort: typo}]
---
kind: Service
spec: {selector: {app: other}, ports: [{port: 7}]}
---
kind: StatefulSet
metadata: {name: ranker, namespace: ml}
spec:
  volumeClaimTemplates: [{metadata: {name: cache}}]
  template:
    metadata: {labels: {app: ranker, tier: a}}
    spec:
      nodeSelector: {pool: gpu}
      securityContext: {runAsUser: 5, runAsGroup: 6, fsGroup: 7}
      initContainers:
        - {name: fetch, volumeMounts: [{name: models, mountPath: /out}]}
        - {name: envoy, restartPolicy: Always, ports: [{name: proxy, containerPort: 8080}]}
      containers:
        - name: main
          image: registry:5000/tensorflow/serving:2.19.1
          command: [tensorflow_model_server]
          args: [--model_name=$(P_MODEL_NAME), --threads=$(CPUS), $$(CPUS), $(nproc)]
          envFrom: [{configMapRef: {name: settings}, prefix: P_}, {secretRef: {name: cloud}}]
          env:
            - {name: EARLY, value: $(key)}
            - {name: key, valueFrom: {secretKeyRef: {name: keys, key: key}}}
            - {name: LATE, value: $(key)}
            - {name: CPUS, valueFrom: {resourceFieldRef: {resource: limits.cpu}}}
            - {name: TIER, valueFrom: {fieldRef: {fieldPath: "metadata.labels['tier']"}}}
            - {name: IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
            - {name: MAYBE, valueFrom: {configMapKeyRef: {name: settings, key: absent, optional: true}}}
          ports: [{name: rest, containerPort: 8501}, {containerPort: 8500}]
          startupProbe: {grpc: {port: 8500, service: ModelService}, failureThreshold: 30}
          readinessProbe: {httpGet: {path: v1/models/ranker, port: rest}, initialDelaySeconds: 5}
          livenessProbe: {tcpSocket: {port: typo}, periodSeconds: 2}
          resources: {limits: {cpu: 1500m, memory: 8Gi, nvidia.com/gpu: 2, ephemeral-storage: 1Gi}}
          volumeMounts:
            - {name: some, mountPath: /etc/some/}
            - {name: all, mountPath: /etc/models.config, subPath: models.config}
            - {name: scratch, mountPath: /tmp}
            - {name: models, mountPath: /models}
            - {name: cache, mountPath: /cache}
            - {name: node, mountPath: /node}
      volumes:
        - {name: some, configMap: {name: settings, items: [{key: run.sh, path: bin/run, mode: 0555}]}}
        - {name: all, projected: {sources: [configMap: {name: settings}, secret: {name: keys}]}}
        - {name: scratch, emptyDir: {}}
        - {name: models, emptyDir: {}}
        - {name: node, hostPath: {path: /}}
"""


def test_the_command_and_environment_are_the_kubelets(read):
    workload = read(CHART)
    assert workload.declared.name == "container main of StatefulSet ranker"
    assert workload.entrypoint == ("tensorflow_model_server",)
    assert workload.command == ("--model_name=ranker", "--threads=2", "$(CPUS)", "$(nproc)")
    own = {name: value for name, value in workload.env.items() if not name.startswith("P_")}
    assert own == {"EARLY": "$(key)", "key": "hunter", "LATE": "hunter", "CPUS": "2", "TIER": "a"}
    assert workload.resources == Resources("2", 8 << 30, 1.5, "5:6")
    assert read(CHART, env={"CPUS": "9"}).command[1] == "--threads=9"


def test_volumes_come_from_the_same_file_or_are_named_as_unreachable(read):
    declared = read(CHART).declared
    assert declared.volumes == (
        Volume("/etc/some", {"bin/run": File(b"#!", 0o755)}),
        Volume("/etc/models.config", File(b"config")),
        *(Volume(target, read_only=False) for target in ("/tmp", "/models", "/cache", "/node")),
    )
    assert list(declared.unreachable) == ["/models", "/cache", "/node"]


def test_all_that_is_left_out_is_said(read):
    workload = read(CHART)
    notes = " ".join(workload.declared.notes)
    assert all(word in notes for word in ("fetch", "envoy", "IP", "cloud", "hostPath"))
    assert [key.name for key in workload.declared.unapplied] == ["resources.limits.ephemeral-storage"]
    assert "hunter" not in notes + repr(workload)


def test_what_restricts_the_container_is_handed_on(container):
    body = (
        "workingDir: /srv, volumeMounts: [{name: v, mountPath: /v}], securityContext: {"
        "readOnlyRootFilesystem: true, allowPrivilegeEscalation: false, "
        "capabilities: {drop: [ALL], add: [KILL]}}"
    )
    volumes = "volumes: [{name: v, emptyDir: {medium: Memory, sizeLimit: 1Mi}}]"
    assert [(one.kind.value, one.value) for one in container(body, volumes).restrictions] == [
        ("--read-only", ""),
        ("--workdir", "/srv"),
        ("--security-opt", "no-new-privileges"),
        ("--cap-drop", "ALL"),
        ("--cap-add", "KILL"),
        ("--tmpfs", "/v:exec,mode=1777,size=1048576"),
    ]
    assert not container("securityContext: {readOnlyRootFilesystem: false}").restrictions


def test_ports_and_probes(read):
    declared = read(CHART).declared
    assert {port.port: (port.kind, port.unused) for port in declared.ports} == {
        8501: (PortKind.CONTAINER, False),
        8500: (PortKind.CONTAINER, True),
        9000: (PortKind.SERVICE, False),
        "typo": (PortKind.SERVICE, False),
    }
    assert [
        (one.role, one.action, one.delay, one.period, one.failures) for one in declared.health_probes
    ] == [
        (Role.STARTUP, GrpcHealth(8500, "ModelService"), 0, 10, 30),
        (Role.READINESS, HttpGet(8501, "/v1/models/ranker"), 5, 10, 3),
        (Role.LIVENESS, TcpConnect("typo"), 0, 2, 3),
    ]


def test_a_startup_probe_holds_the_others_back(read, container):
    assert [one.held_back for one in read(CHART).declared.health_probes] == [False, True, True]
    assert not container("livenessProbe: {tcpSocket: {port: 1}}").declared.health_probes[0].held_back


@pytest.mark.parametrize(
    ("user", "left_to_the_image"), [("", True), ("runAsUser: 0", True), ("runAsUser: 1", False)]
)
def test_run_as_non_root(container, user, left_to_the_image):
    declared = container(f"securityContext: {{{user}}}", "securityContext: {runAsNonRoot: true}").declared
    assert (declared.non_root is not None) is left_to_the_image


def test_an_exec_probe_is_expanded_and_one_for_another_host_is_not_tried(container):
    declared = container(
        "env: [{name: P, value: '1'}], readinessProbe: {exec: {command: [a, $(P)]}}, "
        "livenessProbe: {httpGet: {host: example.invalid, port: 80}}"
    ).declared
    assert [probe.action for probe in declared.health_probes] == [Exec(("a", "1"))]
    assert "livenessProbe is not tried" in declared.notes[-1]


def test_service_picks_a_container_or_a_workload(read):
    text = """
        kind: List
        items:
          - kind: DaemonSet
            metadata: {name: one}
            spec: {template: {spec: {containers: [{name: log, image: a}, {name: s, image: "tf-serving:1"}]}}}
          - kind: CronJob
            metadata: {name: two}
            spec: {jobTemplate: {spec: {template: {spec: {containers: [{name: s, image: "tf-serving:2"}]}}}}}
          - {kind: Other, spec: [1]}
        """
    images = [read(text, service=name).image for name in ("one", "log", "two/s", "cronjob/two")]
    assert images == ["tf-serving:1", "a", "tf-serving:2", "tf-serving:2"]
    for name in (None, "s"):
        with pytest.raises(UsageError, match="any of the containers one/s and two/s"):
            read(text, service=name)


def test_a_folder_of_manifests_is_read_as_one(write):
    write("k8s/a.yaml", "spec: {containers: [{name: a, image: x, envFrom: [configMapRef: {name: c}]}]}")
    write("k8s/b.json", '{\n\t"kind": "ConfigMap", "metadata": {"name": "c"},\n\t"data": {"A": "1"}}')
    assert read_workload([Path("k8s")], Overrides()).env == {"A": "1"}


VOLUME = "volumeMounts: [{name: v, mountPath: /v}]"


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("args: --flag", "args must be a list"),
        ("arg: [a]", "a container has no key arg"),
        ("env: [{name: P, value: 8501}]", "value must be text"),
        ("env: [{name: P, value: yes}]", "value must be text"),
        ("env: [{value: hunter}]", "has no name"),
        ("resources: {limits: {memory: 2GB}}", "memory must be a quantity"),
        ("envFrom: [configMapRef: {name: c}], args: [$(NAME)]", "needs NAME, from the ConfigMap c"),
        ("readinessProbe: {periodSeconds: 1}", "exactly one of"),
        ("ports: [containerPort: 0]", "between 1 and 65535"),
        (VOLUME, "names the volume v, which the Pod does not have"),
    ],
)
def test_a_bad_container_is_refused_with_its_line(container, body, message):
    with pytest.raises(UsageError, match=f"f.yaml: line 2: .*{message}") as raised:
        container(body)
    assert "hunter" not in str(raised.value)


@pytest.mark.parametrize("path", ["../outside", "/outside", "a/../../outside"])
def test_a_config_map_cannot_name_a_file_outside_its_volume(read, path):
    with pytest.raises(UsageError, match="must be a path inside the volume"):
        read(CHART.replace("bin/run", path))
