"""Whether a manifest's Pod would be created, get its traffic, and be given what it needs."""

from collections.abc import Iterator, Mapping

from validator.core.declared import Declared, Scrape
from validator.core.findings import SERVER, Basis, Finding
from validator.core.text import size
from validator.features.check import Check, Remedy, failure, warning
from validator.features.facts import Facts
from validator.features.wiring.facts import Wiring
from validator.image.facts import ImageFacts
from validator.launch.record import LaunchRecord
from validator.serving import configs, metrics

_FAR_BELOW = 0.5  # of the memory that was measured


@Check("wiring.service", "Each Service that is meant for the Pod selects it.")
def service(declared: Declared) -> Iterator[Finding]:
    for stray in declared.stray_services:
        yield failure(
            f"Service {stray.name}",
            f"Service {stray.name} does not select the server's Pod",
            Basis.MODEL,
            cause=f"It selects {_pairs(stray.selector)}, and the Pod's labels are {_pairs(stray.labels)}. "
            "No traffic would reach the server through it.",
            fix=f"On {stray.place}, select labels that the Pod template has. "
            "If the Service is for a workload in another file, add that file with --deployment.",
        )


def _pairs(labels: Mapping[str, str]) -> str:
    return ",".join(f"{key}={value}" for key, value in labels.items()) or "empty"


@Check("wiring.metrics", "The server has the page that the Prometheus annotations name.")
def scraping(facts: Facts, declared: Declared, image: ImageFacts, wiring: Wiring) -> Iterator[Finding]:
    is_alone = image.command.certain and not declared.sidecars
    for scrape in declared.scrapes:
        is_the_servers = is_alone or (scrape.port and scrape.port in (wiring.rest_port, wiring.grpc_port))
        if is_the_servers and (trouble := _scrape_trouble(scrape, facts, image, wiring)):
            summary = "Prometheus would get no metrics"
            yield warning(str(scrape.place), summary, Basis.MODEL, cause=trouble.cause, fix=trouble.fix)


def _scrape_trouble(scrape: Scrape, facts: Facts, image: ImageFacts, wiring: Wiring) -> Remedy | None:
    path = configs.metrics_path(facts.config.texts.get("monitoring_config_file", ""))
    if not wiring.rest_port:
        return Remedy(
            "The metrics page is on the REST port, and the server has none.", "Add --rest_api_port."
        )
    if not image.command_line.text("monitoring_config_file") or not path:
        cause = "The server has a metrics page only if the file of --monitoring_config_file turns it on."
        return Remedy(cause, f"Give that flag a file that holds `{metrics.CONFIG.strip()}`.")
    if scrape.port not in (None, wiring.rest_port) or scrape.path != path:
        port = f"port {scrape.port}" if scrape.port else "each port"
        fix = f'Set `prometheus.io/port: "{wiring.rest_port}"` and `prometheus.io/path: {path}`.'
        return Remedy(f"The annotations name {scrape.path} on {port}.", fix)
    return None


@Check("wiring.api", "No object of the manifest has an API version that Kubernetes has removed.")
def api(declared: Declared) -> Iterator[Finding]:
    for old in declared.removed_apis:
        yield warning(
            str(old.place),
            f"The {old.kind} has the removed API version {old.version}",
            Basis.RELEASE,
            cause=f"Kubernetes {old.release} and later refuse it.",
            fix=f"Write `apiVersion: {old.successor}`, with the fields that it requires.",
        )


@Check("wiring.memory", "The container's memory request is not far below what the server uses.")
def memory_request(declared: Declared, launch: LaunchRecord) -> Iterator[Finding]:
    used = launch.memory.used or 0
    if declared.memory_request and declared.memory_request < _FAR_BELOW * used:
        yield warning(
            SERVER,
            f"The container requests {size(declared.memory_request)} of memory, and used {size(used)}",
            cause="Pods are placed by their requests. When a node runs short of memory, "
            "those that use more than they requested are evicted first.",
            fix=f"In {_where(declared)}, raise resources.requests.memory to at least {size(used)}.",
        )


@Check("wiring.gpu", "A container whose image has CUDA is given a GPU.")
def gpu(facts: Facts, declared: Declared, image: ImageFacts) -> Iterator[Finding]:
    is_given = declared.wants_gpu or image.info.resources.gpus
    if image.cuda.runtime and facts.deployment.platform != "cpu" and not is_given:
        yield warning(
            SERVER,
            "The deployment file gives the container no GPU",
            Basis.MODEL,
            cause="The image has CUDA. Without a GPU, the server answers every request from the CPU.",
            fix=f"In {_where(declared)}, ask for one: `gpus: all` in Compose, or a limit of "
            "`nvidia.com/gpu: 1` in Kubernetes. If the CPU is meant, pass --platform cpu.",
        )


def _where(declared: Declared) -> str:
    return f"{declared.name} ({declared.place})"
