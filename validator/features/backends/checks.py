"""Whether the frameworks of an export or client environment run where they are asked to."""

import math
import signal
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from validator.core.deployment import Change
from validator.core.findings import Basis, Finding, Status
from validator.core.text import listing
from validator.features.backends.facts import EXPECTED, NAMES, Environment, Framework
from validator.features.check import Check, Uses

# These have no function: `judge_backends` makes their findings, outside any validation.
_Check = partial(Check, uses=Uses.REQUESTS)
found = _Check("backends.found", "The environment has a Python with TensorFlow, JAX, PyTorch or PyTorch/XLA.")
import_ = _Check("backends.import", "Each installed framework can be imported.")
device = _Check(
    "backends.device", "A small compiled operation gives the right answer on the backend that is asked for."
)
absent = _Check("backends.absent", "No backend that JAX was unable to initialize is one that you asked for.")
default_device = _Check(
    "backends.default_device", "torch.get_default_device() names the device on which tensors are created."
)

_GPUS = frozenset(("gpu", "cuda", "rocm"))
_ON_CPU = {
    "tensorflow": ("CUDA_VISIBLE_DEVICES", "-1"),
    "jax": ("JAX_PLATFORMS", "cpu"),
    "torch": ("CUDA_VISIBLE_DEVICES", "-1"),
    "torch_xla": ("PJRT_DEVICE", "CPU"),
}
_TOLERANCE = 0.02  # some accelerators compute in bfloat16
_BELIEVE_THE_TENSOR = "Use torch.empty(1).device in place of torch.get_default_device()."


def judge_backends(facts: Environment) -> list[Finding]:
    return [_found(facts), *(each for framework in facts.frameworks for each in _judge(framework, facts))]


def gpu_wish(framework: Framework, facts: Environment) -> str | None:
    """The setting that offers a GPU to a framework, if no variable chooses its backend."""
    visible = facts.settings.get("CUDA_VISIBLE_DEVICES")
    if framework.choice or visible in ("", "-1", "NoDevFiles"):  # the last is Slurm's word for none
        return None
    if facts.gpus:
        return f"--gpus {facts.gpus}"
    return visible and f"CUDA_VISIBLE_DEVICES={visible}"


def _finding(check: str, subject: str, status: Status, summary: str, **details: Any) -> Finding:
    basis = None if status is Status.SKIP else Basis.LIVE
    return Finding(f"backends.{check}", subject, status, summary, basis, **details)


def _found(facts: Environment) -> Finding:
    finding = partial(_finding, "found", "python")
    python = f"Python {facts.python_version} at {facts.python}"
    if facts.python is None:
        return finding(
            Status.UNVERIFIED,
            "No Python 3.8 or later ran here, so no framework could be checked.",
            fix="Name the environment that exports or calls the model. To see what a serving image offers, "
            "use `validate-serving inspect --image`.",
            evidence=facts.attempts,
        )
    if not facts.installed:
        fix = "Name the interpreter that has them with --python."
        return finding(Status.UNVERIFIED, f"{python} has none of {listing(NAMES.values())}.", fix=fix)
    return finding(Status.PASS, f"{python} has {listing(NAMES[module] for module in facts.installed)}.")


def _judge(framework: Framework, facts: Environment) -> Iterator[Finding]:
    finding = partial(_finding, "device", framework.module)
    if framework.exit is None:
        summary = f"{framework.name} did not answer in time."
        yield finding(Status.UNVERIFIED, summary, cause=framework.error, fix="Raise --timeout.")
        return
    yield _import(framework, facts)
    if not framework.imported:
        yield finding(Status.SKIP, f"{framework.name} could not be imported.", blocked_by="backends.import")
        return
    yield _device(framework, facts) if framework.ran_on else _no_device(framework, facts)
    yield from _absent(framework, facts)
    yield from _default_device(framework)


def _import(framework: Framework, facts: Environment) -> Finding:
    finding = partial(_finding, "import", framework.module)
    is_torch_xla = framework.module == "torch_xla"
    if framework.imported:
        title = " ".join(filter(None, (framework.name, framework.version)))
        return finding(Status.PASS, f"{title} can be imported.")
    if is_torch_xla and any(each.module == "torch" and not each.imported for each in facts.frameworks):
        return finding(Status.SKIP, "PyTorch/XLA needs PyTorch, which did not load.", blocked_by=import_.id)
    fix = f"Reinstall {framework.name} in this environment."
    if is_torch_xla:
        fix = "Install torch and torch-xla of the same major and minor version."
    summary = f"{framework.name} is installed, but importing it fails."
    failed = finding(Status.FAIL, summary, cause=_death(framework), fix=fix, evidence=framework.tail)
    return _blame_settings(failed, framework, facts)


def _device(framework: Framework, facts: Environment) -> Finding:
    finding = partial(_finding, "device", framework.module)
    ran = f"{framework.name} ran a compiled operation on {framework.ran_on}"
    pairs = zip(framework.values, EXPECTED, strict=False)
    if len(framework.values) != len(EXPECTED) or not all(math.isclose(*p, abs_tol=_TOLERANCE) for p in pairs):
        cause = f"2 sin(x) for x = 0, 1, 2 came out as {list(framework.values)}."
        fix = "Check that the framework's build matches the device and its driver."
        return finding(Status.FAIL, f"{ran}, and got a wrong answer.", cause=cause, fix=fix)
    wish = framework.choice or gpu_wish(framework, facts)
    wanted = _wanted(framework, facts)
    if not wanted or framework.backend in wanted:
        return finding(Status.PASS, f"{ran}, as {wish} asks." if wish else f"{ran}.")
    return finding(
        Status.WARN,
        f"{ran}, in spite of {wish}.",
        cause=f"It fell back without an error: its only backends here are {listing(framework.registered)}.",
        fix=f"Install a build of {framework.name} for that device, and check that the device is visible.",
        evidence=tuple(line for name, line in framework.absent.items() if name in wanted),
    )


def _wanted(framework: Framework, facts: Environment) -> frozenset[str]:
    """The names that the backend asked for may go by."""
    if framework.choice:
        return _GPUS if framework.choice.backend == "gpu" else frozenset({framework.choice.backend})
    return _GPUS if gpu_wish(framework, facts) else frozenset()


def _no_device(framework: Framework, facts: Environment) -> Finding:
    choice = framework.choice
    summary = f"{framework.name} cannot run a compiled operation{f' with {choice}' if choice else ''}."
    cause = _death(framework)
    failed = _finding("device", framework.module, Status.FAIL, summary, cause=cause, evidence=framework.tail)
    if (blamed := _blame_settings(failed, framework, facts)) != failed:
        return blamed
    variable, value = _ON_CPU[framework.module]
    variable = choice.variable if choice else variable
    if facts.settings.get(variable) == value or (framework.registered == ("cpu",) and not choice):
        return replace(failed, fix=f"Run a few lines of {framework.name} by hand to see the whole error.")
    fix = f"Set {variable}={value} to run on the CPU"
    if choice and choice.backend != "cpu" and choice.backend not in framework.registered:
        fix += f", or install the {choice.backend} backend on a machine with that device"
        cause = f"{choice} asks for a backend that {framework.name} cannot start here. {failed.cause}"
        failed = replace(failed, cause=cause)
    return replace(failed, fix=f"{fix}.", change=Change(set_env={variable: value}))


def _blame_settings(failed: Finding, framework: Framework, facts: Environment) -> Finding:
    """Advise on the memory limit or on XLA's flags, if the way that the process ended points to one."""
    if framework.exit and framework.exit.out_of_memory:
        return replace(failed, fix="Raise --memory.")
    for variable in ("TF_XLA_FLAGS", "XLA_FLAGS"):
        said = [line for line in (framework.error or "", *framework.tail) if f" {variable}" in line]
        if said and facts.settings.get(variable):
            fix = f"Correct {variable}, or leave it empty."
            return replace(failed, cause=said[-1], fix=fix, change=Change(set_env={variable: ""}))
    return failed


def _death(framework: Framework) -> str:
    """How the process ended."""
    if framework.error or not framework.exit:
        return framework.error or ""
    if framework.exit.out_of_memory:
        return "The process ran out of memory."
    code = framework.exit.code
    names = {128 + number: number.name for number in signal.Signals}
    ending = f"was killed by {names[code]}" if code in names else f"ended with exit status {code}"
    return " ".join((f"The process {ending}.", *framework.tail[-1:]))


def _absent(framework: Framework, facts: Environment) -> Iterator[Finding]:
    wanted = _wanted(framework, facts)
    missed = wanted if framework.backend not in wanted else frozenset()
    harmless = {name: line for name, line in framework.absent.items() if name not in missed}
    if not harmless or not framework.backend:
        return
    finding = _finding(
        "absent",
        framework.module,
        Status.PASS,
        f'"Unable to initialize backend" is harmless for {listing(harmless)}, which nothing here asks for.',
        cause="JAX tries every backend that it knows, and notes each one that is absent.",
        evidence=tuple(harmless.values()),
    )
    if not missed:  # otherwise this setting would also keep JAX on the wrong device
        platforms = ",".join(dict.fromkeys((framework.backend, *framework.registered)))
        fix = f"Set JAX_PLATFORMS={platforms} to silence these lines."
        finding = replace(finding, fix=fix, change=Change(set_env={"JAX_PLATFORMS": platforms}))
    yield finding


def _default_device(framework: Framework) -> Iterator[Finding]:
    now, in_block = framework.default_device, framework.default_device_in_block
    if now is None:
        return
    finding = partial(_finding, "default_device", framework.module)
    created = f"Tensors are created on {now.actual}"
    if now.claimed != now.actual:
        summary = f"{created}, but torch.get_default_device() says {now.claimed}."
        cause = "Something that runs at start-up has chosen a device in a way that this call does not see."
        yield finding(Status.WARN, summary, cause=cause, fix=_BELIEVE_THE_TENSOR)
    elif in_block and in_block.claimed != in_block.actual:
        yield finding(
            Status.PASS,
            f"{created}, as torch.get_default_device() says. "
            "Inside `with torch.device(...)` it is wrong in this release.",
            fix=f"{_BELIEVE_THE_TENSOR} PyTorch 2.8 corrects the call.",
            evidence=(f"It said {in_block.claimed} while a tensor was created on {in_block.actual}.",),
        )
    else:
        yield finding(Status.PASS, f"{created}, as torch.get_default_device() says.")
