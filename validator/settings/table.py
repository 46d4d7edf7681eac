"""Every option, declared once.

To add one: a row here, a field of the same name in the value that it fills (see `filled`),
and, if validation takes it, an argument of `validator.validate`.
"""

from dataclasses import fields, is_dataclass
from typing import Any, TypeVar

from validator.core.errors import UsageError
from validator.core.findings import Platform
from validator.core.gpus import gpu_model
from validator.core.url import header, model_url
from validator.core.values import (
    clients,
    memory,
    mount,
    number,
    path,
    path_or_dash,
    positive,
    program,
    rate,
    variable,
    waiver,
)
from validator.runtimes.select import RUNTIMES
from validator.settings.setting import Setting, Values, first

T = TypeVar("T")

_PLATFORMS = ("auto", *map(str, Platform))

WHAT = (
    Setting(
        "model",
        "PATH",
        "a SavedModel, a folder of its versions, a folder of models, an archive, "
        "or an s3:// or gs:// URL; repeatable",
        path,
        collect=first,
    ),
    Setting(
        "image",
        "REF",
        "a TF Serving image, .sif file or Apptainer sandbox; repeat to compare images "
        "(default: no image, and a small embedded server)",
        collect=first,
    ),
    Setting(
        "deployment",
        "FILE",
        "a Compose file or Kubernetes manifest, or a folder of them; repeatable",
        path,
        collect=tuple,
        field="deployment_files",
    ),
    Setting("service", "NAME", "which service or container of --deployment is the server"),
    Setting("definition", "FILE", "build this Dockerfile or .def, and validate the result", path),
    Setting("build-context", "DIR", "the folder that the definition copies from (default: its own)", path),
    Setting(
        "build-arg",
        "K=V",
        "set an argument of the build; repeatable",
        variable,
        collect=dict,
        argument="build_args",
    ),
    Setting("server-binary", "PATH", "run this tensorflow_model_server on the host", path),
    Setting("platform", "NAME", "where it will be deployed: auto, cpu or cuda", choices=_PLATFORMS),
    Setting(
        "gpu-model",
        "GPU",
        "the GPU to simulate: a name such as t4, a100 or h100, or CAPABILITY:MEMORY such as 8.6:24g",
        gpu_model,
    ),
    Setting(
        "simulate-gpu", None, "try a GPU deployment on a simulated GPU, if there is no real one (default: on)"
    ),
)
HOW = (
    Setting("runtime", "NAME", ", ".join(RUNTIMES), choices=tuple(RUNTIMES)),
    Setting(
        "pull",
        "WHEN",
        "when to pull the image: missing (default), always or never",
        choices=("missing", "always", "never"),
    ),
    Setting(
        "env",
        "K=V",
        "set an environment variable for the server; repeatable",
        variable,
        collect=dict,
        short="-e",
    ),
    Setting(
        "mount",
        "SRC:DST",
        "mount a file or folder, read-only unless it ends in :rw; "
        "also takes type=bind,source=SRC,target=DST; repeatable",
        mount,
        collect=tuple,
        short="-v",
        argument="mounts",
    ),
    Setting("gpus", "WHICH", "the GPUs to attach, as for docker run: all, 1, device=0"),
    Setting("memory", "SIZE", "memory limit, such as 4g", memory),
    Setting("cpus", "N", "CPU limit", positive),
    Setting("user", "UID[:GID]", "the user to run as"),
    Setting(
        "timeout",
        "SECONDS",
        "time limit for the run, not counting pulling and building (default: 900)",
        positive,
    ),
)
START = (
    Setting(
        "env-file",
        "FILE",
        "read variables from a file, as docker run does; repeatable",
        path,
        collect=tuple,
        field="env_files",
    ),
    Setting(
        "entrypoint", "PROGRAM", "start this in place of the image's entrypoint", program, may_be_empty=True
    ),
)
RUNNING = (
    Setting("url", "URL", "http(s)://HOST:PORT/v1/models/NAME or grpc(s)://HOST:PORT/NAME", model_url),
    Setting(
        "header",
        "'NAME: VALUE'",
        "send this with each request; ${VAR} is read from the environment; repeatable",
        header,
        collect=dict,
        argument="headers",
    ),
    Setting("ca-file", "FILE", "trust the certificate authorities in this PEM file", path),
)
KUBERNETES = (
    Setting("namespace", "NAME", "the namespace for Pods"),
    Setting("context", "NAME", "the kubeconfig context"),
    Setting("model-claim", "CLAIM[:PATH]", "serve the model from this volume claim instead of copying it in"),
)
PROBES = (
    Setting(
        "signature", "NAME", "call only this signature; repeatable", collect=tuple, argument="signatures"
    ),
    Setting(
        "inputs",
        "FILE",
        "your own requests: REST body, JSON Lines, .npz or TFRecord; repeatable",
        path,
        collect=tuple,
    ),
    Setting(
        "expect",
        "FILE",
        "requests with the answers that they must get: JSON, .npz or PredictionLogs; repeatable",
        path,
        collect=tuple,
    ),
    Setting("write-expected", "FILE", "write this run's requests and answers as JSON, for --expect", path),
    Setting(
        "baseline",
        "MODEL",
        "the model that is deployed now; fail if its clients would break on the new one",
        path,
    ),
    Setting(
        "max-drift",
        "X",
        "with --baseline, fail if an output drifts further: the share of labels that change, "
        "or the mean change of floats in standard deviations",
        number,
    ),
    Setting(
        "live-update",
        None,
        "publish the model as a new version into a running server, under traffic (default: with --baseline)",
    ),
    Setting("rtol", "X", "relative tolerance for answers (default: by dtype)", number),
    Setting("atol", "X", "absolute tolerance for answers (default: by dtype)", number),
    Setting(
        "max-latency",
        "MS",
        "fail if the 95th percentile of latency, after warm-up, is above this",
        positive,
        field="max_latency_ms",
    ),
    Setting("write-warmup", "DIR", "write a warmup file from the requests that worked", path),
    Setting("reference", None, "compare the answers with those of TensorFlow in Python (default: on)"),
    Setting(
        "verify-fix", None, "after a failure, start the server again with the fix to test it (default: on)"
    ),
    Setting(
        "trust-model",
        None,
        "let a model run outside a container even if it reads or writes files other than its own",
    ),
)
LOAD = (
    Setting("concurrency", "N", "N clients, each sending as soon as it has its answer", clients),
    Setting(
        "rate",
        "N",
        "N requests a second, whatever the server does; with --concurrency, at most that many in flight",
        rate,
    ),
    Setting("duration", "SECONDS", "how long the load lasts, for each signature (default: 10)", positive),
    Setting("protocol", "NAME", "grpc (default, if it is on) or rest", choices=("grpc", "rest")),
    Setting("compare-flags", None, "measure each performance setting against launches without it"),
)
VERDICT = (
    Setting("fail-fast", None, "stop at the first failure"),
    Setting("strict", None, "exit with 1 if there is a warning"),
    Setting(
        "allow-unverified",
        "ID,...",
        "these checks, or families of checks such as xla, may stay unverified",
        collect=tuple,
        commas=True,
    ),
    Setting(
        "select",
        "ID,...",
        "count only these checks or families toward the exit code",
        collect=tuple,
        commas=True,
    ),
    Setting(
        "ignore",
        "ID,...",
        "report these checks or families, but do not count them toward the exit code",
        waiver,
        collect=dict,
        commas=True,
    ),
)
FORMATS = (
    Setting("json", "FILE", "write a JSON report", path_or_dash),
    Setting("junit", "FILE", "write a JUnit report", path_or_dash),
    Setting("markdown", "FILE", "write a Markdown report", path_or_dash),
    Setting("html", "FILE", "write an HTML report, as one file", path_or_dash),
)
REPORTS = (*FORMATS, Setting("verbose", None, "show every check, including those that passed"))
DEFINITION = (
    Setting("format", "NAME", "docker (default) or singularity", choices=("docker", "singularity")),
    Setting("template", "FILE", "your own Jinja template", path),
    Setting("model-name", "NAME", "the name to serve the model under (default: model)"),
    Setting(
        "file",
        "SRC:DST",
        "copy a config file into the image; repeatable",
        mount,
        collect=tuple,
        field="files",
    ),
    Setting("apt", "PACKAGE,...", "install these packages; repeatable", collect=tuple, commas=True),
    Setting(
        "cuda-tools",
        None,
        "add the CUDA tools that compile GPU code (ptxas and libdevice), for images that lack them",
    ),
    Setting(
        "cuda-version",
        "X.Y",
        "the CUDA version of those tools (default: the base image's)",
        field="cuda_tools",
    ),
)
DESTINATION = (
    Setting("tag", "NAME", "build a Docker or Podman image with this name"),
    Setting("output", "FILE.sif", "build a Singularity image file", path),
)
PYTHON = Setting(
    "python", "PATH", "the Python interpreter to check (default: this one, or the image's)", path
)
FLAGS = Setting("flags", "FLAG", "the server's flags, which follow -- on the command line", collect=tuple)

GROUPS = {  # as --help shows them
    "what to validate": WHAT,
    "how to run it": (*HOW, *START),
    "a server that is already running": RUNNING,
    "on Kubernetes": KUBERNETES,
    "requests and answers": PROBES,
    "load": LOAD,
    "verdict": VERDICT,
    "reports (FILE may be - for standard output)": REPORTS,
    "definition": (*DEFINITION, *DESTINATION),
    "environment": (PYTHON,),
}
SETTINGS = {setting.name: setting for group in (*GROUPS.values(), [FLAGS]) for setting in group}
VALIDATION = (
    *WHAT,
    *HOW,
    *START,
    *RUNNING,
    *KUBERNETES,
    *PROBES,
    *LOAD,
    *VERDICT,
    FLAGS,
)  # the arguments of the Python API
LAUNCH_ONLY = {
    setting.name
    for setting in (*WHAT, *HOW, *START, *KUBERNETES, SETTINGS["write-warmup"], FLAGS)
    if setting.name not in ("model", "platform", "timeout") and not setting.is_switch
}
"""The options that have no meaning with --url."""


def require_no_launch(given: Values) -> None:
    """Raises UsageError if --url comes with an option that it would ignore."""
    unused = [name for name in sorted(LAUNCH_ONLY) if given.get(name) not in (None, [], "auto", "missing")]
    if "url" in given and unused:
        what = "the server's flags" if unused[0] == FLAGS.name else f"--{unused[0]}"
        raise UsageError("--url checks a server that is already running.", f"Leave out {what}, or --url.")


def filled(kind: type[T], given: Values, **others: Any) -> T:
    """A dataclass whose fields hold the options of their names, or else their defaults.

    A field that is a dataclass is filled in the same way. Of two rows with one field, the later counts.
    """
    assert is_dataclass(kind)
    by_field = {setting.field_name: setting for setting in SETTINGS.values() if setting.name in given}
    found = {}
    for field in fields(kind):
        if setting := by_field.get(field.name):
            value = given[setting.name]
            found[field.name] = setting.collect(value) if setting.collect else value
        elif is_dataclass(field.default):
            found[field.name] = filled(type(field.default), given)
    return kind(**found, **others)
