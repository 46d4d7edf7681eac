"""What is particular to Kubernetes, on a real cluster and with the least Role."""

import json
import os
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, closing, suppress

import pytest
import requests
import yaml

from tests.runtimes.support import standard_image
from tests.support.cluster import EXAMPLES, administer, load_image, new_namespace, pod_in
from tests.support.models import model_path
from validator.core.deadline import Deadline
from validator.core.deployment import Cluster, Mount, Resources
from validator.core.errors import BrokenError, DeadlineError, UnavailableError
from validator.core.progress import silent
from validator.runtimes.interface import Claim, Exit, Launch
from validator.runtimes.kubernetes.kubectl import Kubectl
from validator.runtimes.kubernetes.manifest import PodFactory
from validator.runtimes.kubernetes.pod import sweep
from validator.runtimes.kubernetes.runtime import KubernetesRuntime
from validator.runtimes.kubernetes.template import PodTemplate


@pytest.fixture
def namespace(monkeypatch):
    namespace = new_namespace()
    monkeypatch.setenv("KUBECONFIG", str(namespace.kubeconfig))
    yield namespace
    left = [pod["metadata"]["name"] for pod in namespace.pods()]
    namespace.remove()
    assert not [name for name in left if name.startswith("validate-serving")]


@pytest.fixture
def deadline():
    return Deadline(240)


@pytest.fixture
def prepared(namespace, image, tmp_path, deadline):
    """Gives a prepared runtime and its ImageInfo. `container` and `pod` are fields of a Pod template."""

    def prepare(container=None, name=image, **pod):
        template = None
        if container is not None or pod:
            template = tmp_path / "pod.json"
            spec = {**pod, "containers": [{"name": "main", **(container or {})}]}
            template.write_text(json.dumps({"kind": "Pod", "spec": spec}))
        runtime = KubernetesRuntime(name, Cluster(namespace.name, pod=template and pod_in(template)))
        return stack.enter_context(closing(runtime)), runtime.prepare("never", silent, deadline)

    with ExitStack() as stack:
        yield prepare


@pytest.fixture
def variant(namespace, docker_client):
    """Puts on the node a small image of this machine's own tools, with these Dockerfile instructions."""
    name = f"validate-serving-variant:{namespace.name}"
    build = """
        tools=$(which sh cat chmod env id mkdir readlink sleep stat tar true uname)
        tar -ch $tools $(ldd $tools | grep -o '[[:space:]]/[^ ]*' | sort -u) | docker import "$@" - "$0"
    """

    def load(*instructions):
        changes = [f"--change={instruction}" for instruction in instructions]
        subprocess.run(["sh", "-c", build, name, *changes], check=True)
        docker_client.images.remove(load_image(name))
        return name

    return load


def script(text, **fields):
    return Launch(entrypoint=("sh", "-c", text), **fields)


def until(found, deadline):
    while not (value := found()):
        deadline.sleep(0.1)
    return value


def output_of(runtime, launch, deadline):
    with runtime.start(launch, deadline) as instance:
        assert until(instance.exit, deadline) == Exit(0), instance.new_lines()
        return instance.new_lines()


def is_serving(instance, name):
    assert instance.exit() is None, instance.new_lines()
    with suppress(requests.ConnectionError):
        return requests.get("http://{}:{}/v1/models/{}".format(*instance.address(8501), name), timeout=60).ok


def test_learns_what_docker_knows_of_the_image(prepared, image, docker_client):
    _, info = prepared()
    known = docker_client.images.get(image)
    config = known.attrs["Config"]
    assert info.digest == known.id
    assert info.entrypoint == tuple(config["Entrypoint"])
    assert info.cmd == tuple(config["Cmd"] or ())
    assert info.env == dict(pair.split("=", 1) for pair in config["Env"])


@pytest.mark.parametrize(
    ("entrypoint", "cmd"),
    [(["sh", "-c", "exec true", "two words"], ["", "$(HOME)"]), ([], ["true", "--flag"])],
    ids=["ends-at-once", "only-cmd"],
)
def test_tells_the_entrypoint_from_the_cmd(prepared, variant, entrypoint, cmd):
    name = variant(
        f"ENTRYPOINT {json.dumps(entrypoint)}", f"CMD {json.dumps(cmd)}", "USER 1234", "WORKDIR /tmp"
    )
    _, info = prepared(name=name)
    assert (info.entrypoint, info.cmd, info.user, info.workdir) == (
        tuple(entrypoint),
        tuple(cmd),
        "1234",
        "/tmp",
    )


def test_no_arguments_drop_the_cmd_and_none_keep_it(prepared, variant, deadline):
    runtime, _ = prepared(name=variant('ENTRYPOINT ["sh", "-c", "echo $0"]', 'CMD ["default"]'))
    assert output_of(runtime, Launch(), deadline) == ["default"]
    assert output_of(runtime, Launch(args=()), deadline) == ["sh"]


def test_a_static_entrypoint_that_ends_at_once_is_a_clear_limit(prepared):
    with pytest.raises(UnavailableError, match="statically linked"):
        prepared(name=load_image(standard_image()))


def test_the_command_line_does_the_same(prepared, namespace, deadline):
    launch = script('echo "$A" $(id -u)', env={"A": "it's $(B), $$"}, resources=Resources(user="5"))
    typed = prepared()[0].command_line(launch).replace(" run ", " run --image-pull-policy=Never ", 1)
    subprocess.run(typed, shell=True, check=True)
    namespace.kubectl("wait", "--for=jsonpath={.status.phase}=Succeeded", "pod/server", "--timeout=100s")
    assert namespace.kubectl("logs", "server") == "it's $(B), $$ 5\n"


def test_an_image_without_its_entrypoint_is_broken(prepared, variant):
    with pytest.raises(BrokenError, match="/no/such/server"):
        prepared(name=variant('ENTRYPOINT ["/no/such/server"]'))


def test_an_image_without_a_shell_is_a_clear_limit(prepared):
    with pytest.raises(UnavailableError, match="needs sh, cat"):
        prepared(name="localhost/pause:1")


def test_the_example_serves_at_the_restricted_level_and_gets_no_traffic(namespace, image, deadline):
    administer("label", "namespace", namespace.name, "pod-security.kubernetes.io/enforce=restricted")
    cluster = Cluster(namespace.name, pod=pod_in(EXAMPLES / "deployment.yaml"))
    launch = Launch(
        args=("--max_num_load_retries=0",),
        mounts=(Mount(model_path("affine"), "/models/ranker"),),
        ports=(8501, 9999),
    )
    with closing(KubernetesRuntime(image, cluster)) as runtime:
        info = runtime.prepare("never", silent, deadline)
        assert (info.entrypoint[-1], info.cmd) == ("--xla_cpu_compilation_enabled=true", ())
        assert (info.env["MODEL_NAME"], info.resources) == (
            "ranker",
            Resources(memory=2 << 30, user="10001:10001"),
        )
        with runtime.start(launch, deadline) as instance:
            until(lambda: is_serving(instance, "ranker"), deadline)
            with socket.create_connection(instance.address(9999)) as nobody:
                assert nobody.recv(1) == b""
            assert is_serving(instance, "ranker")
            assert [*instance.processes().values()][-1][-2:] == (info.entrypoint[-1], *launch.args)
            assert instance.peak_memory() > 10 << 20
            assert all("app" not in pod["metadata"]["labels"] for pod in namespace.pods())


def test_the_address_outlasts_the_server(prepared, deadline):
    runtime, _ = prepared()
    launch = Launch(mounts=(Mount(model_path("affine"), "/models/model"),), ports=(8501,))
    with runtime.start(launch, deadline) as instance:
        until(lambda: is_serving(instance, "model"), deadline)
        with socket.create_connection(instance.address(8501)) as connection:
            with suppress(UnavailableError):  # the shell may die with the server
                instance._shell.ask(f"kill -s KILL {instance._processes()[-1].pid}", deadline)
            assert connection.recv(1) == b""
        assert until(instance.exit, deadline) == Exit(137)
        with socket.create_connection(instance.address(8501)) as connection:
            assert connection.recv(1) == b""


def test_the_restricted_level_refuses_default_settings_and_a_lax_template(prepared, namespace):
    administer("label", "namespace", namespace.name, "pod-security.kubernetes.io/enforce=restricted")
    with pytest.raises(UnavailableError, match="violates PodSecurity"):
        prepared()
    with pytest.raises(BrokenError, match="allowPrivilegeEscalation"):
        prepared({})


def test_a_template_brings_its_volumes_and_variables_but_shows_no_secret(
    prepared, namespace, image, deadline
):
    namespace.create("ConfigMap", "settings", data={"MODEL_NAME": "ranker", "models.config": "a list"})
    namespace.create("Secret", "keys", stringData={"KEY": "hush", "OTHER": "hush too"})
    fetched = {"name": "fetched", "mountPath": "/fetched"}
    runtime, info = prepared(
        {
            "command": ["sh", "-c", 'echo "$@" $OTHER', "sh"],
            "args": ["$(MODEL_NAME)", "$(URL)"],
            "envFrom": [{"secretRef": {"name": "keys"}}],
            "env": [
                {
                    "name": "MODEL_NAME",
                    "valueFrom": {"configMapKeyRef": {"name": "settings", "key": "MODEL_NAME"}},
                },
                {"name": "PASSWORD", "valueFrom": {"secretKeyRef": {"name": "keys", "key": "KEY"}}},
                {"name": "URL", "value": "db:$(PASSWORD)"},
            ],
            "volumeMounts": [{"name": "settings", "mountPath": "/config"}, fetched],
        },
        initContainers=[
            {
                "name": "fetch",
                "image": image,
                "imagePullPolicy": "Never",
                "command": ["sh", "-c", "echo weights >/fetched/model"],
                "volumeMounts": [fetched],
            }
        ],
        volumes=[
            {"name": "settings", "configMap": {"name": "settings"}},
            {"name": "fetched", "emptyDir": {}},
        ],
    )
    assert "hush" not in repr(info)
    assert info.entrypoint[-2:] == ("ranker", "db:$(PASSWORD)")
    assert info.digest and info.volumes
    with runtime.files(deadline) as files:
        assert b"".join(files.read("/config/models.config")) == b"a list"
        assert b"".join(files.read("/fetched/model")) == b"weights\n"
    launch = Launch(args=("$(URL)", "$$"), env={"MODEL_NAME": "$(HOME)$$"})
    assert output_of(runtime, launch, deadline) == ["$(HOME)$$ db:hush $(URL) $$ hush too"]


def test_nested_mounts_keep_links_and_modes_for_a_confined_user(prepared, tmp_path, deadline):
    outer, inner, file = tmp_path / "outer", tmp_path / "inner", tmp_path / "file"
    for folder in (outer, inner):
        folder.mkdir()
        (folder / "name").write_text(folder.name)
    file.write_text("file")
    (outer / "name").chmod(0o741)
    (outer / "link").symlink_to("name")
    outer.chmod(0o555)
    mounts = (Mount(outer, "/usr/share"), Mount(inner, "/usr/share/a b/c"), Mount(file, "/usr/share/d/$(e)"))
    runtime, _ = prepared({"securityContext": {"runAsUser": 1000, "readOnlyRootFilesystem": True}})
    look = "cd /usr/share; echo *; readlink link; stat -c %a . name; cat link a*/c/name d/*; [ ! -w name ]"
    lines = output_of(runtime, script(look, mounts=mounts), deadline)
    assert lines == ["a b d link name", "name", "555", "741", "outerinnerfile"]
    assert sorted(entry.name for entry in outer.iterdir()) == ["link", "name"]


def test_a_claim_is_mounted_read_only_and_a_missing_one_is_named(prepared, namespace, tmp_path, deadline):
    (tmp_path / "volume/ranker").mkdir(parents=True)
    (tmp_path / "volume/ranker/1").write_text("model")
    namespace.claim("models", tmp_path / "volume")
    runtime, _ = prepared()
    launch = script("cat /m/1; ! touch /m/2 2>/dev/null", claims=(Claim("models", "/m", "ranker"),))
    assert output_of(runtime, launch, deadline) == ["model"]
    with pytest.raises(UnavailableError, match='"other" not found'):
        output_of(runtime, script("true", claims=(Claim("other", "/m"),)), deadline)


def test_limits_reach_the_pod_and_too_little_memory_is_told(prepared, namespace, deadline):
    runtime, _ = prepared()
    limits = Resources(memory=32 << 20, cpus=0.5, user="1000:2000")
    with runtime.start(
        script("id -u; id -g; x=x; while :; do x=$x$x; done", resources=limits), deadline
    ) as hog:
        assert until(hog.exit, deadline) == Exit(137, out_of_memory=True)
        assert hog.new_lines() == ["1000", "2000"]
        sizes = [pod["spec"]["containers"][0]["resources"]["limits"] for pod in namespace.pods()]
        assert {"cpu": "500m", "memory": "33554432"} in sizes


def test_no_such_gpu(prepared, deadline):
    runtime, _ = prepared()
    with pytest.raises(UnavailableError, match=r"Insufficient nvidia\.com/gpu"):
        output_of(runtime, script("true", resources=Resources(gpus="1")), deadline)


def test_no_such_image(prepared):
    with pytest.raises(UnavailableError, match="ErrImageNeverPull"):
        prepared(name="localhost/no-such-image:1")


def test_run_as_non_root_breaks_a_root_image_unless_a_user_is_given(prepared, deadline):
    runtime, _ = prepared(securityContext={"runAsNonRoot": True})
    with pytest.raises(BrokenError, match="runAsNonRoot"):
        output_of(runtime, script("id -u"), deadline)
    assert output_of(runtime, script("id -u", resources=Resources(user="7")), deadline) == ["7"]


def test_what_a_template_lacks_or_gets_wrong_is_named(prepared, image):
    with pytest.raises(UnavailableError, match='configmap "absent" not found'):
        prepared(
            {"volumeMounts": [{"name": "c", "mountPath": "/c"}]},
            volumes=[{"name": "c", "configMap": {"name": "absent"}}],
        )
    with pytest.raises(BrokenError, match=r"unknown field.*nodeSelecter"):
        prepared(nodeSelecter={"pool": "gpu"})
    failing = {"name": "fetch", "image": image, "imagePullPolicy": "Never", "command": ["ls", "/no-bucket"]}
    with pytest.raises(BrokenError, match=r"init container fetch exited with 2.*no-bucket"):
        prepared(initContainers=[failing])


def test_a_quota_is_named_and_a_limit_range_is_met(prepared, namespace, deadline):
    limits = {"type": "Container", "min": {"memory": "100Mi"}, "max": {"memory": "200Mi"}}
    namespace.create("LimitRange", "sizes", spec={"limits": [limits]})
    namespace.create("ResourceQuota", "quota", spec={"hard": {"pods": "1"}})
    runtime, _ = prepared()
    with pytest.raises(UnavailableError, match="exceeded quota"):
        output_of(runtime, script("true"), deadline)


@pytest.mark.parametrize("resource", ["pods", "pods/exec", "pods/log", "pods/portforward"])
def test_a_missing_permission_is_named(prepared, namespace, deadline, resource):
    _, role, _ = yaml.safe_load_all((EXAMPLES / "role.yaml").read_text())
    for rule in role["rules"]:
        rule["resources"] = [name for name in rule["resources"] if name != resource] or ["events"]
    namespace.kubectl("apply", "-f-", stdin=json.dumps(role))
    launch = Launch(mounts=(Mount(model_path("affine"), "/models/model"),), ports=(8501,))
    with (
        pytest.raises(UnavailableError, match=f'permission is missing.*"{resource}"'),
        prepared()[0].start(launch, deadline) as instance,
    ):
        until(lambda: is_serving(instance, "model") and False, deadline)


def test_a_pod_that_is_taken_away_is_not_the_servers_fault(prepared, namespace, deadline):
    runtime, _ = prepared()
    with runtime.start(script("sleep 600"), deadline) as instance:
        namespace.kubectl("delete", "pods", "--all")
        with pytest.raises(UnavailableError, match="deleted"):
            until(instance.exit, deadline)


def test_cut_streams_are_opened_again_and_no_line_comes_twice(prepared, deadline):
    runtime, _ = prepared()
    with runtime.start(
        script("echo one; until [ -e /tmp/go ]; do sleep 0.2; done; echo two"), deadline
    ) as instance:
        assert until(instance.new_lines, deadline) == ["one"]
        for stream in (instance._log.stream, instance._pod._watch):
            os.kill(stream._child.pid, signal.SIGKILL)
        instance._shell.ask("touch /tmp/go", deadline)
        assert until(instance.exit, deadline) == Exit(0)
        assert instance.new_lines() == ["two"]


def test_a_program_that_outstays_its_deadline_is_ended(prepared, deadline):
    runtime, _ = prepared()
    with pytest.raises(DeadlineError):
        runtime.run_once(script("touch /tmp/began; sleep 777; true"), Deadline(8))
    look = script("ls /tmp/began && ! grep -q '77[7]' /proc/[0-9]*/cmdline")
    until(lambda: runtime.run_once(look, deadline).exit == Exit(0), deadline)


HOLDER = """
import sys, time
from validator.core.deadline import Deadline
from validator.core.deployment import Cluster
from validator.runtimes.interface import Launch
from validator.runtimes.kubernetes.runtime import KubernetesRuntime

runtime = KubernetesRuntime(sys.argv[1], Cluster(sys.argv[2]))
deadline = Deadline(200)
runtime.prepare("never", lambda line: None, deadline)
with runtime.start(Launch(entrypoint=("sleep", "600")), deadline):
    print("started", flush=True)
    time.sleep(600)
"""


@pytest.fixture
def holder(namespace, image):
    """Another run, with its two Pods up."""
    with subprocess.Popen(
        [sys.executable, "-c", HOLDER, image, namespace.name], stdout=subprocess.PIPE
    ) as run:
        try:
            assert run.stdout.readline() == b"started\n"
            yield run
        finally:
            run.kill()


def test_pods_are_deleted_after_sigkill(holder, namespace, deadline):
    assert [0 < pod["spec"]["activeDeadlineSeconds"] < 2100 for pod in namespace.pods()] == [True, True]
    holder.kill()
    until(lambda: not namespace.pods(), deadline)


def test_a_pod_that_nobody_deletes_ends_by_itself(namespace, image, deadline):
    kubectl, factory = Kubectl(Cluster(namespace.name)), PodFactory(PodTemplate(), image, "never")
    pod = factory.manifest(factory.serving(script("sleep 600")), "orphan", "machine-1-1", 5)
    namespace.kubectl("create", "-f-", stdin=json.dumps(pod))
    until(lambda: namespace.pods()[0]["status"].get("reason") == "DeadlineExceeded", deadline)
    sweep(kubectl, deadline)
    assert not namespace.pods()


def test_the_sweep_takes_only_what_a_dead_run_left(holder, prepared, namespace, image, deadline):
    def names():
        return {pod["metadata"]["name"] for pod in namespace.pods()}

    def plant(name, annotations):
        metadata = {"name": name, "labels": live["labels"], "annotations": annotations}
        spec = {
            "activeDeadlineSeconds": 600,
            "nodeSelector": {"no": "node"},
            "containers": [{"name": "c", "image": image}],
        }
        namespace.create("Pod", name, metadata=metadata, spec=spec)

    live = namespace.pods()[0]["metadata"]
    plant("dead", {"validate-serving/owner": live["annotations"]["validate-serving/owner"] + "1"})
    plant("elsewhere", {"validate-serving/owner": "machine-1-1"})
    plant("unmarked", {})
    before = names()
    prepared()[0].close()
    assert names() == before - {"dead"}
    holder.kill()
    until(lambda: names() == {"elsewhere", "unmarked"}, deadline)
