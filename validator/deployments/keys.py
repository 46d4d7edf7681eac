"""The keys that are applied, and those known not to matter. Any other leaves the run unverified.

An entry is a path of keys, with `=VALUE` if it holds only for that value. `*` stands for any text.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase

from validator.core.declared import Key
from validator.deployments.nodes import Node
from validator.runtimes.host.machine import architecture


@dataclass(frozen=True)
class Keys:
    applied: str
    harmless: str

    def others_in(self, mapping: Node, prefix: str = "") -> Iterator[Key]:
        known = f"{self.applied} {self.harmless}".split()
        for key, node in mapping.entries().items():
            path = prefix + key
            spellings = (path, f"{path}={str(node.as_json()).lower()}")
            if not node.value or any(fnmatchcase(one, entry) for one in spellings for entry in known):
                continue
            if any(entry.startswith(f"{path}.") for entry in known):
                for inner in node.items() if node.is_list else [node]:
                    yield from self.others_in(inner, f"{path}.")
            else:
                yield Key(path, node.place)


COMPOSE_SERVICE = Keys(
    applied="""image build entrypoint command environment env_file extends profiles volumes tmpfs configs
    secrets user ports expose healthcheck mem_limit memswap_limit cpus gpus runtime=nvidia read_only
    working_dir cap_add cap_drop security_opt pids_limit ulimits shm_size devices.source=nvidia.com/gpu=*
    deploy.resources.limits.cpus deploy.resources.limits.memory deploy.resources.limits.pids
    deploy.resources.reservations.devices""",
    harmless=f"""x-* annotations attach container_name develop labels label_file logging tty stdin_open init
    restart scale stop_grace_period stop_signal pre_stop pull_policy pull_refresh_after depends_on
    networks network_mode=bridge links external_links hostname domainname mac_address extra_hosts dns dns_opt
    dns_search cpu_shares mem_reservation oom_score_adj ipc=private ipc=shareable runtime=runc
    platform=linux/{architecture()} devices.target devices.permissions deploy.mode deploy.replicas
    deploy.labels deploy.placement deploy.endpoint_mode deploy.restart_policy deploy.update_config
    deploy.rollback_config deploy.resources.reservations.cpus deploy.resources.reservations.memory""",
)
COMPOSE_BUILD = Keys(
    applied="context dockerfile args target",
    harmless="x-* labels tags cache_from cache_to no_cache no_cache_filter pull provenance sbom",
)
CONTAINER = Keys(
    applied="""name image command args workingDir env envFrom volumeMounts ports readinessProbe livenessProbe
    startupProbe securityContext resources.limits.cpu resources.limits.memory
    resources.limits.nvidia.com/gpu* resources.limits.nvidia.com/mig-*""",
    harmless="""imagePullPolicy resources.requests resizePolicy restartPolicy restartPolicyRules stdin
    stdinOnce tty terminationMessagePath terminationMessagePolicy lifecycle.preStop lifecycle.stopSignal""",
)
SECURITY_CONTEXT = Keys(
    applied="runAsUser runAsGroup runAsNonRoot readOnlyRootFilesystem allowPrivilegeEscalation capabilities",
    harmless="""privileged=false procMount=default seccompProfile.type=runtimedefault windowsOptions
    appArmorProfile.type=runtimedefault fsGroup fsGroupChangePolicy seLinuxChangePolicy""",
)
POD = Keys(
    applied="containers volumes securityContext",
    harmless="""initContainers ephemeralContainers affinity nodeName nodeSelector tolerations overhead
    priority priorityClassName preemptionPolicy schedulerName schedulingGates topologySpreadConstraints
    readinessGates restartPolicy terminationGracePeriodSeconds imagePullSecrets serviceAccount
    serviceAccountName automountServiceAccountToken enableServiceLinks dnsConfig dnsPolicy hostAliases
    hostname hostnameOverride subdomain setHostnameAsFQDN shareProcessNamespace os.name=linux
    runtimeClassName=nvidia hostNetwork=false hostPID=false hostIPC=false hostUsers=true""",
)
ECS_CONTAINER = Keys(
    applied="""name image entryPoint command environment secrets user workingDirectory memory mountPoints
    portMappings healthCheck readonlyRootFilesystem ulimits dockerSecurityOptions
    resourceRequirements.type=gpu resourceRequirements.value linuxParameters.capabilities
    linuxParameters.sharedMemorySize linuxParameters.tmpfs linuxParameters.maxSwap""",
    harmless="""cpu memoryReservation essential restartPolicy dependsOn startTimeout stopTimeout links
    versionConsistency repositoryCredentials hostname dnsServers dnsSearchDomains extraHosts interactive
    pseudoTerminal dockerLabels logConfiguration privileged=false disableNetworking=false
    linuxParameters.initProcessEnabled""",
)
ECS_TASK = Keys(
    applied="containerDefinitions volumes cpu memory",
    harmless=f"""family revision status tags *Arn registered* deregisteredAt *ompatibilities
    requiresAttributes placementConstraints ephemeralStorage enableFaultInjection networkMode=awsvpc
    networkMode=bridge runtimePlatform.operatingSystemFamily=linux
    runtimePlatform.cpuArchitecture={architecture().replace("amd64", "x86_64")}""",
)
