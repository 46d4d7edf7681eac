"""Whether the server uses the device that it will be deployed on."""

from collections.abc import Iterator

from validator.checks.check import Check, check, passed, problem
from validator.checks.platform_table import platform_table
from validator.checks.xla import reasons_for_xla
from validator.core.findings import Basis, Finding, Platform, Status
from validator.core.report import Compiler
from validator.core.text import listing
from validator.facts.facts import Facts
from validator.savedmodel.model import Needs
from validator.serving import releases

# Ops that XLA turns into calls of libdevice's routines.
_MATHS = frozenset(
    """Acos Acosh Asin Asinh Atan Atan2 Atanh Cos Cosh Digamma Elu Erf Erfc Exp Expm1 Lgamma Log Log1p
    LogSoftmax Pow Rsqrt Selu Sigmoid Sin Sinh Softmax Softplus Tan Tanh""".split()  # noqa: SIM905
)

kernels = Check("platform.kernels", "The device has a kernel for each op, as the model configures it.")
memory = Check("platform.memory", "The GPU, or other device, has enough memory for the model's requests.")


@check("platform.device", "The server runs on the platform that it will be deployed on.", ("env.devices",))
def device(facts: Facts) -> Iterator[Finding]:
    if facts.image is None or facts.platform is None:
        return
    ready = any(run.ready for run in facts.runs)
    if facts.platform is Platform.CPU:
        if ready and not facts.gpu_evidence:
            yield passed("cpu", "Validated on the CPU", Basis.LIVE)
    elif facts.gpu_evidence:
        yield passed("cuda", "The server runs on a GPU", Basis.LIVE, [facts.gpu_evidence])
    elif basis := _without_cuda(facts):
        needs = [
            reason for _, _, signature in facts.signatures() for reason in reasons_for_xla(signature.needs)
        ]
        yield problem(
            Status.FAIL,
            "cuda",
            "This server cannot use a GPU",
            basis,
            cause="It was built without CUDA, so it serves on the CPU even beside a GPU. "
            f"The target is CUDA: {facts.target.reason}.",
            fix="Use a -gpu image (2.18 or later if the model needs XLA), "
            "or pass --platform cpu if that is the target.",
            evidence=[
                *platform_table(facts)[Platform.CUDA].evidence,
                *(f"the model needs XLA for {need}" for need in needs[:3]),
            ],
        )
    elif facts.target.gpus_requested and ready:
        logged = [entry.line for run in facts.runs for entry in run.log if "cu" in entry.line.lower()]
        # With its INFO lines hidden and no canary placed, a server may have a GPU and not tell.
        placed = facts.canaries and facts.canaries[0].platform
        silent = not placed and not any(run.markers for run in facts.runs)
        yield problem(
            Status.UNVERIFIED if silent else Status.FAIL,
            "cuda",
            "Nothing shows which device the server uses" if silent else "The server fell back to the CPU",
            Basis.LIVE,
            cause="A GPU was asked for, and the server reported no GPU device. "
            "Without one it answers from the CPU.",
            fix="Check the host's driver against the image's CUDA version, and the NVIDIA container toolkit "
            "(--nv under Apptainer). Leave TF_CPP_MIN_LOG_LEVEL at 0 to see why.",
            evidence=logged[:3],
        )
    elif not facts.target.gpus_requested:
        yield problem(
            Status.UNVERIFIED,
            "cuda",
            "Not run on a GPU",
            None,
            cause=f"The target is CUDA ({facts.target.reason}), and this run had no GPU, "
            "so requests ran on the CPU.",
            fix="Run with --gpus all on a GPU host, or on a cluster with --runtime kubernetes. "
            "To accept this gap, pass --allow-unverified platform; to deploy on the CPU, --platform cpu.",
            evidence=[
                *platform_table(facts)[Platform.CUDA].evidence,
                not facts.image.cuda.runtime and "no CUDA runtime library was found",
            ],
        )


def _without_cuda(facts: Facts) -> Basis | None:
    assert facts.image
    if facts.image.scan.cuda_device is not None:
        return None if facts.image.scan.cuda_device else Basis.BINARY
    cpu_image = facts.image.server.release and not facts.image.cuda.runtime and not facts.runtime.on_host
    return Basis.RELEASE if cpu_image and not facts.target.gpus_requested else None


@check(
    "platform.tools",
    "A CUDA image has ptxas and libdevice, which XLA needs at run time.",
    ("platform.device", "xla.compiler"),
)
def tools(facts: Facts) -> Iterator[Finding]:
    if facts.image is None or facts.platform is not Platform.CUDA:
        return
    cuda = facts.image.cuda
    if any(canary.platform is Platform.CUDA and canary.works for canary in facts.canaries[:1]):
        yield passed("cuda", "XLA compiled a maths function for the GPU", Basis.LIVE)
        return
    found = {"ptxas": cuda.ptxas or cuda.jit_link, "libdevice": cuda.libdevice}
    missing = [name for name, path in found.items() if not path]
    if not missing:
        yield passed("cuda", "ptxas and libdevice are there", Basis.BINARY, found.values())
        return
    needs = [signature.needs for _, _, signature in facts.signatures()]
    fatal = ("ptxas" in missing and any(need.xla for need in needs)) or any(map(_needs_libdevice, needs))
    # With no CUDA runtime in the usual places, the tools too may be where we did not look.
    sure = (
        cuda.runtime
        and platform_table(facts)[Platform.CUDA].compiler is not Compiler.UNKNOWN
        and not (facts.gpu_evidence and facts.answered)
    )
    yield problem(
        Status.FAIL if fatal and sure else Status.WARN,
        "cuda",
        f"The image lacks {listing(missing)}",
        Basis.BINARY,
        cause="XLA needs ptxas to compile for a GPU, and libdevice for maths functions such as exp. "
        "Some ordinary GPU kernels are compiled at run time with them too.",
        fix=f"Use a -gpu image of release {releases.name_of(releases.CUDA_TOOLS_SINCE)} or later, "
        "add them with "
        "`validate-serving build --cuda-tools`, "
        "or mount a CUDA toolkit and set XLA_FLAGS=--xla_gpu_cuda_data_dir=DIR.",
    )


def _needs_libdevice(needs: Needs) -> bool:
    return bool(needs.must_compile and _MATHS & needs.ops.keys())


@check("platform.pinned", "Ops that are pinned to a device run on it.", ("platform.device",))
def pinned(facts: Facts) -> Iterator[Finding]:
    if facts.platform is None:
        return
    at_hand = {"CPU", "XLA_CPU"}
    if facts.platform is Platform.CUDA or facts.gpu_evidence:
        at_hand |= {"GPU", "XLA_GPU"}
    for subject, _, signature in facts.signatures():
        if absent := {kind: site for kind, site in signature.needs.pinned.items() if kind not in at_hand}:
            ran = subject in facts.answered
            yield problem(
                Status.WARN,
                subject,
                f"Ops pinned to a {listing(absent)} {'ran on the CPU' if ran else 'have no such device'}",
                Basis.LIVE if ran else Basis.MODEL,
                cause=f"The model asks for a device that platform {facts.platform} lacks, "
                "and the server moves the ops without a word.",
                fix="Deploy on that device, or export the model without tf.device.",
                evidence=[f"{site} asks for {kind}" for kind, site in absent.items()],
            )


CHECKS = (device, tools, pinned, kernels, memory)
