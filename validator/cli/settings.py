"""Every option, declared once for the command line and the configuration file."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from validator.core import values
from validator.core.deployment import Cluster, Deployment, Resources
from validator.core.options import Options

Values = Mapping[str, Any]
"""Option name -> parsed value, for the options that were given."""


@dataclass(frozen=True)
class Setting:
    name: str
    metavar: str | None  # None for a switch
    help: str
    parse: Callable[[str], Any] = str
    repeats: bool = False
    choices: Sequence[str] = ()

    def read(self, text: str) -> Any:
        """Raises ValueError with the reason."""
        if self.choices and text not in self.choices:
            raise ValueError(f"{text!r} is not one of {', '.join(self.choices)}")
        if not text.strip():  # an unset variable in a script must not pass for the default
            raise ValueError("it is empty")
        return self.parse(text)


def _report_path(text: str) -> Any:
    return text if text == "-" else values.path(text)


_RUNTIMES = ("auto", "docker", "podman", "apptainer", "singularity", "kubernetes", "process", "embedded")
FORMATS = ("json", "junit", "markdown", "html")

GROUPS: dict[str, tuple[Setting, ...]] = {
    "what to validate": (
        Setting(
            "model",
            "PATH",
            "a SavedModel folder, a folder of numbered versions, or saved_model.pb",
            values.path,
        ),
        Setting(
            "image",
            "REF",
            "an image, .sif file or sandbox; repeat to compare (default: the embedded server)",
            repeats=True,
        ),
        Setting("definition", "FILE", "build this Dockerfile or .def, and validate the result", values.path),
        Setting("server-binary", "PATH", "run this tensorflow_model_server on the host", values.path),
        Setting(
            "platform",
            "NAME",
            "where it will be deployed: auto, cpu or cuda",
            choices=("auto", "cpu", "cuda"),
        ),
    ),
    "how to run it": (
        Setting("runtime", "NAME", ", ".join(_RUNTIMES), choices=_RUNTIMES),
        Setting("pull", "WHEN", "missing (default), always or never", choices=("missing", "always", "never")),
        Setting("env", "K=V", "set a variable in the server; repeatable", values.variable, repeats=True),
        Setting(
            "mount",
            "SRC:DST",
            "mount a path, read-only unless it ends in :rw; repeatable",
            values.mount,
            repeats=True,
        ),
        Setting("gpus", "WHICH", "as for docker run: all, 1, device=0"),
        Setting("memory", "SIZE", "memory limit, such as 4g", values.memory),
        Setting("cpus", "N", "CPU limit", values.positive),
        Setting("user", "UID[:GID]", "the user to run as"),
        Setting(
            "timeout", "SECONDS", "deadline for the run, pull and build aside (default: 900)", values.positive
        ),
    ),
    "on Kubernetes": (
        Setting("namespace", "NAME", "the namespace for Pods"),
        Setting("context", "NAME", "the kubeconfig context"),
        Setting("pod-template", "FILE", "validate this Pod or Deployment manifest", values.path),
        Setting(
            "model-claim", "CLAIM[:PATH]", "serve the model from this volume claim instead of copying it in"
        ),
    ),
    "probes": (
        Setting("signature", "NAME", "call only this signature; repeatable", repeats=True),
        Setting(
            "inputs",
            "FILE",
            "your own requests: REST body, JSON Lines, .npz or TFRecord; repeatable",
            values.path,
            repeats=True,
        ),
        Setting("baseline", "MODEL", "fail if clients of this model would break", values.path),
        Setting("rtol", "X", "relative tolerance for answers (default: by dtype)", values.number),
        Setting("atol", "X", "absolute tolerance for answers (default: by dtype)", values.number),
        Setting("max-latency", "MS", "fail if the steady p95 is above this", values.positive),
        Setting("write-warmup", "DIR", "write a warmup file from the requests that worked", values.path),
        Setting("reference", None, "compare with TensorFlow in Python (default: on)"),
        Setting("verify-fix", None, "relaunch to try a fix (default: on)"),
        Setting("trust-model", None, "let a model that touches other files run outside a container"),
    ),
    "verdict": (
        Setting("fail-fast", None, "stop at the first failure"),
        Setting("strict", None, "warnings block"),
        Setting(
            "allow-unverified",
            "ID,...",
            "these checks or families may stay unverified",
            values.names,
            repeats=True,
        ),
        Setting("select", "ID,...", "count only these checks or families", values.names, repeats=True),
        Setting(
            "ignore",
            "ID,...",
            "report these checks or families, but do not count them",
            values.names,
            repeats=True,
        ),
    ),
    "reports (FILE may be - for standard output)": (
        Setting("json", "FILE", "write a JSON report", _report_path),
        Setting("junit", "FILE", "write a JUnit report", _report_path),
        Setting("markdown", "FILE", "write a Markdown report", _report_path),
        Setting("html", "FILE", "write a self-contained page", _report_path),
        Setting("verbose", None, "show every check, not only the trouble"),
    ),
    "definition": (
        Setting("format", "NAME", "docker (default) or singularity", choices=("docker", "singularity")),
        Setting("template", "FILE", "your own Jinja template", values.path),
        Setting("model-name", "NAME", "the name to serve the model under (default: model)"),
        Setting(
            "file", "SRC:DST", "copy a config file into the image; repeatable", values.mount, repeats=True
        ),
        Setting("apt", "PACKAGE,...", "install these packages; repeatable", values.names, repeats=True),
        Setting("cuda-tools", None, "add ptxas and libdevice, for images that lack them"),
        Setting("cuda-version", "X.Y", "the CUDA version of those tools (default: the base image's)"),
        Setting("tag", "NAME", "build a Docker or Podman image with this name"),
        Setting("output", "FILE.sif", "build a Singularity image file", values.path),
    ),
    "environment": (
        Setting("python", "PATH", "the interpreter to ask (default: this one, or the image's)", values.path),
    ),
}
SETTINGS = {setting.name: setting for group in GROUPS.values() for setting in group}


def names_in(*titles: str) -> tuple[str, ...]:
    return tuple(
        setting.name for title, group in GROUPS.items() if title.startswith(titles) for setting in group
    )


VALIDATE = names_in("what", "how", "on Kubernetes", "probes", "verdict", "reports")


def listed(given: Values, name: str) -> tuple[str, ...]:
    """The items of an option that takes commas and may be repeated."""
    return tuple(item for group in given.get(name, ()) for item in group)


def deployment_from(given: Values) -> Deployment:
    return Deployment(
        model=given.get("model"),
        image=next(iter(given.get("image", ())), None),
        definition=given.get("definition"),
        server_binary=given.get("server-binary"),
        runtime=given.get("runtime", "auto"),
        pull=given.get("pull", "missing"),
        platform=given.get("platform", "auto"),
        flags=tuple(given.get("flags", ())),
        env=dict(given.get("env", ())),
        mounts=tuple(given.get("mount", ())),
        resources=Resources(given.get("gpus"), given.get("memory"), given.get("cpus"), given.get("user")),
        cluster=Cluster(
            given.get("namespace"), given.get("context"), given.get("pod-template"), given.get("model-claim")
        ),
    )


def options_from(given: Values) -> Options:
    reasons = given.get("ignore-reasons", {})
    return Options(
        signatures=tuple(given.get("signature", ())),
        inputs=tuple(given.get("inputs", ())),
        baseline=given.get("baseline"),
        rtol=given.get("rtol"),
        atol=given.get("atol"),
        max_latency_ms=given.get("max-latency"),
        write_warmup=given.get("write-warmup"),
        reference=given.get("reference", True),
        verify_fix=given.get("verify-fix", True),
        trust_model=given.get("trust-model", False),
        fail_fast=given.get("fail-fast", False),
        strict=given.get("strict", False),
        timeout=given.get("timeout", Options.timeout),
        allow_unverified=listed(given, "allow-unverified"),
        select=listed(given, "select"),
        ignore={name: reasons.get(name, "") for name in listed(given, "ignore")},
    )
