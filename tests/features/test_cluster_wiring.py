"""From a manifest's text to the findings on what brings its Pod traffic."""

from dataclasses import replace

import pytest

from validator.core.deployment import Deployment
from validator.core.findings import Platform
from validator.deployments.reader import read_workload
from validator.deployments.workload import Overrides
from validator.features.facts import Facts
from validator.features.gpu.target import choose_platform
from validator.features.wiring import checks, cluster
from validator.features.wiring.facts import Wiring
from validator.image.command import ServerCommand
from validator.image.cuda import CudaFiles
from validator.image.facts import ImageFacts, ServerFacts
from validator.launch.config import ServerConfig
from validator.launch.memory import Memory
from validator.launch.record import LaunchRecord, Ports
from validator.runtimes.interface import Charge, ImageInfo

IMAGE = ImageFacts(ImageInfo(None), ServerCommand(certain=True), ServerFacts())
WIRING = Wiring(8500, 8501)


def workload(name="main", image="tensorflow/serving", api="apps/v1", annotations="", container=""):
    metadata = f"{{labels: {{app: {name}}}, annotations: {{{annotations}}}}}"
    template = f"{{metadata: {metadata}, spec: {{containers: [{{name: c, image: {image}, {container}}}]}}}}"
    return (
        f"{{apiVersion: {api}, kind: Deployment, metadata: {{name: {name}}}, spec: {{template: {template}}}}}"
    )


def service(name, selector, port=8501):
    spec = f"{{selector: {{{selector}}}, ports: [{{port: {port}}}]}}"
    return f"{{apiVersion: v1, kind: Service, metadata: {{name: {name}}}, spec: {spec}}}"


@pytest.fixture
def read(tmp_path):
    def read_deployment(*documents):
        (tmp_path / "f.yaml").write_text("\n---\n".join(documents))
        return Deployment(declared=read_workload([tmp_path / "f.yaml"], Overrides()).declared)

    return read_deployment


def statuses(check, *facts):
    return [finding.status for finding in check.judge(Facts(*facts))]


@pytest.mark.parametrize(
    ("others", "expected"),
    [
        ([service("main", "app: main")], []),
        ([service("main", "app: mian")], ["fail"]),
        ([service("api", "app: main, tier: web")], ["fail"]),
        ([service("main", "app: cache"), workload("cache", "redis")], ["fail"]),
        ([service("cache", "app: cache"), workload("cache", "redis")], []),
        ([service("rest", "app: main"), service("grpc", "app: mian", 8500)], ["fail"]),
        ([service("rest", "app: main"), service("cache", "app: cache", 6379)], []),
        ([service("main", "app: main, statefulset.kubernetes.io/pod-name: main-0")], []),
        ([service("main", "")], []),
    ],
)
def test_a_service_that_is_meant_for_the_pod_must_select_it(read, others, expected):
    assert statuses(cluster.service, read(workload(), *others)) == expected


def test_the_ports_of_a_service_that_selects_nothing_are_checked_too(read):
    deployment = read(workload(), service("main", "app: mian", 9000))
    assert statuses(checks.ports, deployment, Wiring(8500, 8501, {9000: False})) == ["fail"]


@pytest.mark.parametrize(
    ("config", "port", "path", "expected"),
    [
        (None, 8501, "/m", ["warn"]),
        ('prometheus_config { path: "/m" }', 8501, "/m", ["warn"]),
        ('prometheus_config { enable: true path: "/m" }', 8501, "/m", []),
        ('prometheus_config { enable: true path: "/m" }', 8500, "/m", ["warn"]),
        ("prometheus_config { enable: true }", 8501, "/metrics", ["warn"]),
    ],
)
def test_scrape_annotations_need_the_metrics_page(read, config, port, path, expected):
    annotations = f'prometheus.io/scrape: "true", prometheus.io/port: "{port}", prometheus.io/path: {path}'
    command = ServerCommand(
        before=("--rest_api_port=8501",),
        flags=("--monitoring_config_file=/f",) if config else (),
        certain=True,
    )
    files = ServerConfig({"monitoring_config_file": config} if config else {})
    facts = (read(workload(annotations=annotations)), replace(IMAGE, command=command), files, WIRING)
    assert statuses(cluster.scraping, *facts) == expected


def test_a_sidecar_may_serve_the_scraped_port(read):
    annotations = 'prometheus.io/scrape: "true", prometheus.io/port: "9100"'
    deployment = read(workload(annotations=annotations, container="}, {name: exporter, image: exporter"))
    assert statuses(cluster.scraping, deployment, IMAGE, WIRING) == []


def test_removed_api_versions_of_any_object_warn(read):
    scaler = "{apiVersion: autoscaling/%s, kind: HorizontalPodAutoscaler}"
    assert statuses(cluster.api, read(workload(api="apps/v1beta2"), scaler % "v2beta2")) == ["warn", "warn"]
    assert statuses(cluster.api, read(workload(), scaler % "v2")) == []


@pytest.mark.parametrize(("requested", "expected"), [("64Mi", ["warn"]), ("300Mi", []), ("0", [])])
def test_a_memory_request_far_below_what_was_used_warns(read, requested, expected):
    deployment = read(workload(container=f"resources: {{requests: {{memory: {requested}}}}}"))
    launch = LaunchRecord(True, Ports(8500, 8501), memory=Memory(Charge(900 << 20, True, 500 << 20)))
    assert statuses(cluster.memory_request, deployment, launch) == expected


def test_a_cuda_image_that_is_given_no_gpu_runs_on_the_cpu(read):
    image, without = replace(IMAGE, cuda=CudaFiles("/lib/libcudart.so.12")), read(workload())
    with_gpu = replace(without, declared=replace(without.declared, wants_gpu=True))
    assert [choose_platform(one, image).platform for one in (without, with_gpu)] == list(Platform)[:2]
    assert statuses(cluster.gpu, without, image) == ["warn"]
    for facts in ((with_gpu, image), (replace(without, platform="cpu"), image), (without, IMAGE)):
        assert statuses(cluster.gpu, *facts) == []


@pytest.mark.parametrize(("only_starts_the_server", "expected"), [(True, ["fail"]), (False, ["warn"])])
def test_no_volume_fails_unless_a_script_may_fetch_the_model(read, only_starts_the_server, expected):
    image = replace(IMAGE, command=ServerCommand(certain=only_starts_the_server))
    wiring = replace(WIRING, unmounted=("/models/model",))
    assert statuses(checks.model, read(workload()), image, wiring) == expected
