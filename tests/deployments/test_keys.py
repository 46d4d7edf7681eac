"""Each key is applied, is known not to matter, or is named as not applied."""

from pathlib import Path

import pytest

from validator.core.declared import Place
from validator.deployments import keys
from validator.deployments.nodes import Node

# The keys of each schema, from Compose 5, Kubernetes 1.34 and ECS's API. First come those that we know.
SCHEMAS = {
    "COMPOSE_SERVICE": (
        """develop annotations attach build cap_add cap_drop command configs container_name cpu_shares cpus
        depends_on dns dns_opt dns_search domainname entrypoint env_file label_file environment expose extends
        external_links extra_hosts gpus healthcheck hostname image init labels links logging mac_address
        mem_limit mem_reservation memswap_limit networks oom_score_adj pids_limit ports pre_stop profiles
        pull_policy pull_refresh_after read_only restart scale security_opt shm_size secrets stdin_open
        stop_grace_period stop_signal tmpfs tty ulimits user volumes working_dir""",
        """deploy blkio_config cgroup cgroup_parent cpu_count cpu_percent cpu_quota cpu_period cpu_rt_period
        cpu_rt_runtime cpuset credential_spec device_cgroup_rules devices provider group_add ipc isolation
        mem_swappiness models network_mode oom_kill_disable pid platform pre_start post_start privileged
        runtime sysctls storage_opt use_api_socket uts userns_mode volumes_from""",
    ),
    "CONTAINER": (
        """args command env envFrom image imagePullPolicy livenessProbe name ports readinessProbe resizePolicy
        restartPolicy restartPolicyRules securityContext startupProbe stdin stdinOnce terminationMessagePath
        terminationMessagePolicy tty volumeMounts workingDir""",
        "lifecycle resources volumeDevices",
    ),
    "SECURITY_CONTEXT": (
        """allowPrivilegeEscalation capabilities readOnlyRootFilesystem runAsGroup runAsNonRoot runAsUser
        windowsOptions fsGroup fsGroupChangePolicy seLinuxChangePolicy""",
        """appArmorProfile privileged procMount seLinuxOptions seccompProfile supplementalGroups
        supplementalGroupsPolicy sysctls""",
    ),
    "POD": (
        """affinity automountServiceAccountToken containers dnsConfig dnsPolicy enableServiceLinks
        ephemeralContainers hostAliases hostname hostnameOverride imagePullSecrets initContainers nodeName
        nodeSelector overhead preemptionPolicy priority priorityClassName readinessGates restartPolicy
        schedulerName schedulingGates securityContext serviceAccount serviceAccountName setHostnameAsFQDN
        shareProcessNamespace subdomain terminationGracePeriodSeconds tolerations topologySpreadConstraints
        volumes""",
        """activeDeadlineSeconds hostIPC hostNetwork hostPID hostUsers os resourceClaims resources
        runtimeClassName""",
    ),
}


def names(workload):
    return [key.name for key in workload.declared.unapplied]


@pytest.mark.parametrize("schema", SCHEMAS)
def test_each_key_of_a_schema_is_in_one_class_and_a_new_one_is_not_applied(schema):
    known, others = (text.split() for text in SCHEMAS[schema])
    table = getattr(keys, schema)
    mapping = Node(None, Place(Path("f"), 1)).holding({key: {"new": 1} for key in (*known, *others, "new")})
    assert [key.name.removesuffix(".new") for key in table.others_in(mapping)] == [*others, "new"]
    assert not set(table.applied.split()) & set(table.harmless.split())


def test_a_service(service):
    assert not names(service("restart: always, privileged: false, ipc: private, deploy: {replicas: 2}"))
    workload = service(
        "privileged: true, network_mode: host, devices: [/dev/fuse, nvidia.com/gpu=0], "
        "platform: linux/s390x, deploy: {resources: {reservations: {devices: [capabilities: [tpu]]}}}"
    )
    assert names(workload) == ["devices.source", "network_mode", "platform", "privileged", "devices"]


def test_a_container_and_its_pod(container):
    usual = "lifecycle: {preStop: {sleep: {seconds: 5}}}, resources: {requests: {cpu: 1}}, securityContext: "
    assert not names(container(usual + "{seccompProfile: {type: RuntimeDefault}}", "hostPID: false"))
    unusual = (
        "lifecycle: {postStart: {sleep: {seconds: 5}}}, securityContext: {privileged: true, runAsGroup: 5}"
    )
    pod = "runtimeClassName: gvisor"
    assert names(container(unusual, pod)) == [
        "lifecycle.postStart",
        "runtimeClassName",
        "privileged",
        "runAsGroup",
    ]
    assert names(container(unusual, pod, on_cluster=True)) == ["lifecycle.postStart"]


@pytest.mark.parametrize(("medium", "unapplied"), [("Memory", []), ("''", ["emptyDir.sizeLimit"])])
def test_only_a_volume_in_memory_gets_its_size_limit(container, medium, unapplied):
    volumes = f"volumes: [{{name: v, emptyDir: {{medium: {medium}, sizeLimit: 1Mi}}}}]"
    assert names(container("volumeMounts: [{name: v, mountPath: /v}]", volumes)) == unapplied
