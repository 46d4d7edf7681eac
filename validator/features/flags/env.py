"""Whether the server's environment, the image's own included, does what its author meant."""

import posixpath
import re
from collections.abc import Iterator

from validator.calls.canary import Route
from validator.core.deployment import Change
from validator.core.devices import hides_gpus
from validator.core.findings import SERVER, Basis, Finding, Platform, Status
from validator.core.text import listing
from validator.diagnosis.diagnosis import Entry
from validator.features.check import Check, failed_load, failure, once_answered, passed, problem, warning
from validator.features.facts import Facts, Models
from validator.image.cuda import DATA_FOLDER_FLAG
from validator.image.facts import ImageFacts
from validator.serving import environment
from validator.serving.flags import CPU_XLA

_UNREAD = {"PJRT_DEVICE": "PyTorch/XLA", "JAX_PLATFORMS": "JAX", "JAX_PLATFORM_NAME": "JAX"}
_FLAG_PREFIX = re.compile(r"^(TENSORFLOW_SERVING|TF_SERVING|TFS|TF)_")
_OFF = ("", "0", "false", "no", "off")


def _setting(facts: Facts, name: str) -> str:
    origin = "" if name in facts.deployment.env else " (set by the image)"
    return f"{name}={facts.env.get(name, '')}{origin}"


def _basis(facts: Facts, name: str) -> Basis | None:
    return None if name in facts.deployment.env else Basis.BINARY


@Check("env.xla_flags", "TF_XLA_FLAGS and XLA_FLAGS are valid, and have an effect.")
def xla_flags(facts: Facts) -> Iterator[Finding]:
    aborts = [entry for launch in facts.launches for entry in launch.entries("bad-xla-flags")]
    for name in (name for name in environment.XLA_VARIABLES if facts.env.get(name, "").strip()):
        if entry := next((entry for entry in aborts if _blames(entry, name, facts)), None):
            yield _abort(facts, name, entry)
        elif facts.platform and (inert := _inert(facts, name)):
            canaries = (canary for canary in facts.canaries if canary.route is Route.CLUSTER)
            seen = [line for canary in canaries for line in canary.evidence if name == "TF_XLA_FLAGS"]
            yield warning(
                name,
                f"{name} has no effect",
                Basis.LIVE if seen else _basis(facts, name),
                cause=inert[0],
                fix=inert[1],
                evidence=[_setting(facts, name), *seen],
            )
        elif facts.canaries and not aborts:
            yield passed(name, f"The server ran with this {name}", evidence=[_setting(facts, name)])


def _blames(entry: Entry, name: str, facts: Facts) -> bool:
    details = entry.diagnosis.details if entry.diagnosis else {}
    if variable := details.get("variable"):
        return variable == name
    return details.get("flag", "").lstrip("-") in facts.env[name]


def _flag_name(word: str) -> str:
    return word.lstrip("-").partition("=")[0]


def _abort(facts: Facts, name: str, entry: Entry) -> Finding:
    assert entry.diagnosis and facts.image
    named = {_flag_name(word) for word in entry.diagnosis.details.get("flag", "").split()}
    words = facts.env[name].split()
    bad = [word for word in words if _flag_name(word) in named] or words
    misplaced = tuple(word for word in bad if _flag_name(word) in facts.image.server.known_flags)
    killed = facts.launch is not None and bool(facts.launch.entries("bad-xla-flags"))
    needed = killed or any(signature.needs.xla for _, _, signature in facts.signatures())
    return problem(
        Status.FAIL if needed else Status.WARN,
        name,
        f"{name} crashes the server" + ("" if needed else " if anything uses XLA (TensorFlow's compiler)"),
        cause="TensorFlow exits if the variable has a flag that it does not know or cannot read. "
        "It reads the variable only when it first needs it, so the server may start and crash later.",
        fix=f"Move {listing(misplaced)} from {name} to the server's command line."
        if misplaced
        else f"Correct or remove {listing(bad)} in {name}.",
        evidence=[_setting(facts, name), entry.line],
        change=Change(misplaced, set_env={name: " ".join(word for word in words if word not in bad)}),
    )


def _inert(facts: Facts, name: str) -> tuple[str, str] | None:
    """The cause and the fix."""
    env = facts.env
    if name == "XLA_FLAGS":
        if facts.platform is Platform.CUDA and DATA_FOLDER_FLAG in env[name]:  # ordinary kernels use it too
            return None
        if facts.command_line and not facts.command_line.xla and not any(c.reply.ok for c in facts.canaries):
            return (
                "It configures XLA (TensorFlow's compiler), and XLA is off.",
                f"Start the server with --{CPU_XLA}=true, or unset XLA_FLAGS.",
            )
        if facts.platform is Platform.CPU and all(
            word.startswith("--xla_gpu_") for word in env[name].split()
        ):
            return (
                "It configures XLA (TensorFlow's compiler) only for GPUs, and the target is the CPU.",
                "Unset XLA_FLAGS.",
            )
        return None
    if any(canary.route is Route.CLUSTER and canary.compiled for canary in facts.canaries):
        return None
    if facts.platform is Platform.CPU and facts.clustering.asked and not facts.clustering.allowed_on_cpu:
        return (
            "On a CPU, --tf_xla_auto_jit alone does not make XLA (TensorFlow's compiler) compile anything.",
            f"Add --tf_xla_cpu_global_jit to TF_XLA_FLAGS, and start the server with --{CPU_XLA}=true.",
        )
    if facts.clustering.allowed_on_cpu and not facts.clustering.asked:
        return (
            "--tf_xla_cpu_global_jit alone does not make XLA (TensorFlow's compiler) compile anything.",
            f"Add --tf_xla_auto_jit=2 to TF_XLA_FLAGS, and start the server with --{CPU_XLA}=true.",
        )
    return None


@Check(
    "env.devices",
    "CUDA_VISIBLE_DEVICES does not hide the GPU from a CUDA deployment.",
    silence_passes=once_answered,
)
def devices(facts: Facts) -> Iterator[Finding]:
    name = "CUDA_VISIBLE_DEVICES"
    if facts.platform is Platform.CUDA and hides_gpus(facts.env):
        yield failure(
            name,
            f"{name} hides every GPU",
            _basis(facts, name),
            cause="The server would run on the CPU, and report no error. "
            f"The target is CUDA because {facts.target.reason}.",
            fix=f"Unset {name}, or set it to a GPU's number, such as 0. If you mean to serve on the CPU, "
            "pass --platform cpu.",
            evidence=[_setting(facts, name)],
            change=Change(set_env={name: "0"}) if facts.target.gpus_requested else None,
        )


@Check(
    "env.model",
    "MODEL_NAME and MODEL_BASE_PATH point at the model that is in the image or is mounted.",
    explains=failed_load,
    silence_passes=once_answered,
)
def model(facts: Facts, models: Models) -> Iterator[Finding]:
    if (found := models.misplaced) is None:
        return
    base, name = posixpath.split(found.model_is_in)
    variables = {"MODEL_BASE_PATH": base, "MODEL_NAME": name}
    if found.looks_in == posixpath.normpath("/".join(facts.env.get(key, "") for key in variables)):
        wanted = {key: value for key, value in variables.items() if facts.env.get(key) != value}
        change = Change(set_env=wanted)
        settings = [_setting(facts, key) for key in variables]
        fix = f"Set {listing(f'{key}={value}' for key, value in wanted.items())}"
    else:
        change = Change((f"--model_base_path={found.model_is_in}",))
        settings = [f"--model_base_path={found.looks_in}"]
        fix = f"Pass {change.add_flags[0]}"
    yield problem(
        Status.FAIL if found.certain else Status.WARN,
        SERVER,
        f"The server looks for its model in {found.looks_in}, and there is one in {found.model_is_in}",
        Basis.BINARY,
        cause="With no model at its base path, the server waits for one for ever, and never opens its ports.",
        fix=f"{fix}, or mount the model at {found.looks_in}.",
        evidence=settings,
        change=change,
    )


@Check(
    "env.unread",
    "No environment variable tries to set a device or a flag in a way that TF Serving ignores.",
    silence_passes=once_answered,
)
def unread(facts: Facts) -> Iterator[Finding]:
    for name in (name for name in _UNREAD if name in facts.env):
        yield warning(
            name,
            f"TF Serving does not read {name}",
            _basis(facts, name),
            cause=f"It chooses the device for {_UNREAD[name]}. "
            "The server uses a GPU if its build and the container have one.",
            fix=f"Unset {name} in the server's container. To check the environment that exports the model, "
            "run `validate-serving backends`.",
            evidence=[_setting(facts, name)],
        )
    for name, flag in _meant_as_flags(facts):
        yield warning(
            name,
            f"Nothing reads {name}",
            _basis(facts, name),
            cause="TF Serving does not read its flags from environment variables, "
            f"and the entrypoint does not turn this variable into --{flag}.",
            fix=f"Pass --{flag}={facts.env[name]} to the server, or unset {name}.",
            evidence=[_setting(facts, name)],
        )


def _meant_as_flags(facts: Facts) -> Iterator[tuple[str, str]]:
    """Each variable that is named like a flag and that no script mentions, with that flag."""
    if facts.image is None or not facts.image.command.is_known:
        return
    image, scripts = facts.image, "\n".join(facts.image.command.scripts)
    for name, value in facts.env.items():
        flag = _FLAG_PREFIX.sub("", name).lower()
        is_inherited = name in ("MODEL_NAME", "MODEL_BASE_PATH") and name not in facts.deployment.env
        # A name of one word, such as PORT or VERSION, means other things too.
        if "_" not in flag or flag not in image.server.known_flags or is_inherited or value.lower() in _OFF:
            continue
        is_used = any(
            value in text for text in (image.command_line.given(flag), *facts.config.texts.values())
        )
        is_switched_on = image.server.known_flags[flag] == "bool" and image.command_line.on(flag)
        if not (is_used or is_switched_on or re.search(rf"\b{name}\b", scripts)):
            yield name, flag


@Check(
    "env.leak",
    "No environment variable of this machine would change the server if it were started by hand.",
    silence_passes=once_answered,
)
def leak(facts: Facts, image: ImageFacts) -> Iterator[Finding]:
    if leaked := [name for name in image.info.leaked_env if name not in facts.deployment.env]:
        plain = "under a plain `singularity run` or `apptainer run`"
        if facts.runtime.on_host:
            plain = "started from this shell"
        yield warning(
            SERVER,
            f"This machine's {listing(leaked, 10)} would be passed on to the server",
            None,
            cause=f"This run left them out, but a server {plain} inherits the host's environment.",
            fix="Unset them or deploy with a clean environment (--cleanenv); "
            "pass those that you want with --env.",
        )
