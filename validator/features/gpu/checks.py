"""Whether the server uses the device that it will be deployed on."""

from collections.abc import Iterator

from validator.core.findings import Basis, Finding, Platform, Status
from validator.core.text import listing
from validator.diagnosis.diagnosis import Entry
from validator.features.check import Check, failure, once_answered, passed, problem, unverified, warning
from validator.features.facts import Facts
from validator.features.gpu.platform_table import platform_table
from validator.features.gpu.simulation import Simulation, has_simulated_gpu
from validator.features.gpu.simulation_checks import simulation_notes
from validator.image.facts import ImageFacts

_DRIVER = "libcuda.so.1"


@Check("platform.device", "The server runs on the platform that it will be deployed on.", ("env.devices",))
def device(facts: Facts, image: ImageFacts) -> Iterator[Finding]:
    ready = any(launch.ready for launch in facts.launches)
    if facts.platform is Platform.CPU:
        if facts.gpu_evidence:
            yield _unwanted_gpu(facts)
        elif ready:
            yield passed("cpu", "Validated on the CPU")
    elif facts.gpu_evidence:
        yield passed("cuda", "The server runs on a GPU", evidence=[facts.gpu_evidence])
    elif basis := _without_cuda(facts, image):
        yield _cannot_use_gpu(facts, basis)
    elif not facts.target.gpus_requested:
        yield _no_gpu(facts, image)
    elif ready:
        yield _fell_back(facts)


def _unwanted_gpu(facts: Facts) -> Finding:
    """`--platform cpu` hides the GPU. If the server used one anyway, the deployment has exposed it."""
    chosen = facts.deployment.platform == Platform.CPU
    return problem(
        Status.UNVERIFIED if chosen else Status.WARN,
        "cpu",
        "The server ran on a GPU, and the target is the CPU",
        cause=f"The target is the CPU because {facts.target.reason}. The server found a GPU, and used it. "
        "A model that works on a GPU may not work on the CPU.",
        fix="Leave out --gpus, and any CUDA_VISIBLE_DEVICES that the container or its entrypoint sets."
        if chosen
        else "Pass --platform cpu to validate on the CPU, or --platform cuda if you deploy on a GPU.",
        evidence=[facts.gpu_evidence],
    )


def _cannot_use_gpu(facts: Facts, basis: Basis) -> Finding:
    needs = [reason for _, _, signature in facts.signatures() for reason in signature.needs.reasons_for_xla]
    return failure(
        "cuda",
        "This server cannot use a GPU",
        basis,
        cause="It was built without CUDA, so it runs on the CPU even if the machine has a GPU. "
        f"The target is CUDA because {facts.target.reason}.",
        fix="Use a -gpu image (2.18 or later if the model needs XLA, TensorFlow's compiler), "
        "or pass --platform cpu if that is the target.",
        evidence=[
            *platform_table(facts)[Platform.CUDA].evidence,
            *(f"the model needs XLA for {need}" for need in needs[:3]),
        ],
    )


def _no_gpu(facts: Facts, image: ImageFacts) -> Finding:
    simulated = has_simulated_gpu(facts)
    from_files = [
        *platform_table(facts)[Platform.CUDA].evidence,
        not image.cuda.runtime and "no CUDA runtime library was found",
    ]
    return unverified(
        "cuda",
        "Tried on a simulated GPU, but not on a real one" if simulated else "Not run on a GPU",
        None,
        cause=f"The target is CUDA ({facts.target.reason}), and this run had no GPU, "
        "so answers were checked on the CPU.",
        fix="Run with --gpus all on a GPU host, or on a cluster with --runtime kubernetes. "
        "To accept a run without a real GPU, pass --allow-unverified platform. If you deploy on the CPU, "
        "pass --platform cpu.",
        evidence=[*simulation_notes(facts), *([] if simulated else from_files)],
    )


def _fell_back(facts: Facts) -> Finding:
    # With its INFO lines hidden and no canary placed, a server may have a GPU and not tell.
    placed = facts.canaries and facts.canaries[0].platform
    silent = not placed and not any(launch.markers for launch in facts.launches)
    entries = [entry for launch in facts.launches[:1] for entry in launch.log if _explains_fall_back(entry)]
    unopened = {name: line for launch in facts.launches for name, line in launch.gpu_log.not_opened.items()}
    cause = "A GPU was asked for, and the server reported no GPU device. Without one it answers from the CPU."
    fix = (
        "Check the host's driver against the image's CUDA version, and the NVIDIA container toolkit "
        "(--nv under Apptainer). Leave TF_CPP_MIN_LOG_LEVEL at 0 to see why."
    )
    known = next((entry.diagnosis for entry in entries if entry.diagnosis and entry.diagnosis.fix), None)
    if unopened and _DRIVER not in unopened:
        cause = f"The server could not open {listing(unopened, 8)}, and uses no GPU without that."
        fix = "Install what is missing in the image. If it is there, add its folder to LD_LIBRARY_PATH."
    elif known and known.fix:
        cause, fix = known.cause, known.fix
    return problem(
        Status.UNVERIFIED if silent else Status.FAIL,
        "cuda",
        "Could not tell which device the server uses" if silent else "The server fell back to the CPU",
        cause=cause,
        fix=fix,
        evidence=[*unopened.values(), *(entry.line for entry in entries)][:3],
    )


def _explains_fall_back(entry: Entry) -> bool:
    known = entry.diagnosis
    return known is not None and (known.check == "platform.device" or known.rule == "no-gpu")


def _without_cuda(facts: Facts, image: ImageFacts) -> Basis | None:
    """How we know that the server was built without CUDA, if we do."""
    simulation = facts.get(Simulation)
    if simulation and (simulation.has_gpu or simulation.missing_libraries):
        return None
    if image.scan.cuda_device is not None:
        return None if image.scan.cuda_device else Basis.BINARY
    cpu_image = image.server.release and not image.cuda.runtime and not facts.runtime.on_host
    return Basis.RELEASE if cpu_image and not facts.target.gpus_requested else None


@Check(
    "platform.pinned",
    "Ops that the model pins to a device with tf.device run on that device.",
    ("platform.device",),
    silence_passes=once_answered,
)
def pinned(facts: Facts, platform: Platform) -> Iterator[Finding]:
    at_hand = {"CPU", "XLA_CPU"}
    if platform is Platform.CUDA or facts.gpu_evidence:
        at_hand |= {"GPU", "XLA_GPU"}
    for subject, _, signature in facts.signatures():
        if absent := {kind: site for kind, site in signature.needs.pinned.items() if kind not in at_hand}:
            ran = subject in facts.answered
            yield warning(
                subject,
                f"Ops pinned to a {listing(absent)} {'ran on the CPU' if ran else 'cannot run on one'}",
                Basis.LIVE if ran else Basis.MODEL,
                cause=f"The model asks for a device that platform {platform} lacks, "
                "so the server runs those ops on another device and reports no error.",
                fix="Deploy on that device, or export the model without tf.device.",
                evidence=[f"{site} asks for {kind}" for kind, site in absent.items()],
            )


kernels = Check(
    "platform.kernels",
    "The device can run each op, with the dtypes and attributes that the model gives it.",
    silence_passes=once_answered,
)


@Check("platform.memory", "The GPU, or other device, has enough memory for the model's requests.")
def memory(facts: Facts, simulation: Simulation) -> Iterator[Finding]:
    """This gives only passes. A failure comes from the server's own out-of-memory error."""
    if facts.deployment.gpu_model is None:
        return
    for subject, work in simulation.work.items():
        if subject in simulation.completed and not work.sized_by_values:
            yield passed(subject, f"Its requests fit on a simulated {simulation.gpu}", Basis.SIMULATED)
