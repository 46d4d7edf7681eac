"""For the CPU and for CUDA: is XLA's compiler there, and may it compile?"""

from collections.abc import Sequence
from dataclasses import replace

from validator.calls.canary import Canary, Route
from validator.core.findings import Basis, Platform
from validator.core.report import Compiler, PlatformRow
from validator.diagnosis.diagnosis import Diagnosis
from validator.features.facts import Facts
from validator.features.gpu.simulated_faults import simulated_faults
from validator.features.gpu.simulation import Simulation
from validator.image.facts import ImageFacts
from validator.serving import releases
from validator.serving.flags import CPU_XLA, GPU_XLA

_SWITCH = "XLA is on or off for all devices at once, and a test model on the CPU shows that it is {}"


def platform_table(facts: Facts) -> dict[Platform, PlatformRow]:
    """Each row rests on the best evidence: live, else the simulated GPU, the binary, or the release."""
    if facts.image is None:
        return {Platform.CPU: PlatformRow(), Platform.CUDA: PlatformRow()}
    cpu = _live(facts, Platform.CPU) or _static_cpu(facts.image)
    cuda = (
        _live(facts, Platform.CUDA) or _simulated(facts) or _static_cuda(facts.image, facts.runtime.on_host)
    )
    if cuda.compiler is Compiler.LINKED and cpu.enabled is not None:
        evidence = (*cuda.evidence, _SWITCH.format("on" if cpu.enabled else "off"))
        cuda = replace(cuda, enabled=cpu.enabled, evidence=evidence)
    return {Platform.CPU: cpu, Platform.CUDA: cuda}


def _simulated(facts: Facts) -> PlatformRow | None:
    if (simulation := facts.get(Simulation)) is None:
        return None
    row = _from_canaries(simulation.canaries)
    if row:
        first, *others = row.evidence
        row = replace(row, evidence=(f"on the simulated GPU, {first}", *others))
    for fault in simulated_faults(facts):  # with no canary's result, use the model's own errors
        if fault.diagnosis.check.startswith("xla.") and _on(fault.diagnosis, Platform.CUDA):
            row = row or _from_error(fault.diagnosis, (fault.evidence,))
    return row and replace(row, basis=Basis.SIMULATED)


def _from_canaries(canaries: Sequence[Canary]) -> PlatformRow | None:
    by_route = {canary.route: canary for canary in reversed(canaries)}
    evidence = tuple(line for route in Route if route in by_route for line in by_route[route].evidence)
    if any(canary.works for canary in canaries):
        return PlatformRow(Compiler.REGISTERED, Basis.LIVE, True, evidence)
    return next(filter(None, (_from_error(canary.reply.diagnosis, evidence) for canary in canaries)), None)


def _live(facts: Facts, platform: Platform) -> PlatformRow | None:
    if row := _from_canaries([canary for canary in facts.canaries if canary.platform == platform]):
        return row
    if platform is not (Platform.CUDA if facts.gpu_evidence else Platform.CPU):
        return None
    for fault in facts.faults:  # with no canary's result, use the model's own errors
        if _on(fault.diagnosis, platform) and (row := _from_error(fault.diagnosis, (fault.evidence,))):
            return row
    return None


def _on(diagnosis: Diagnosis, platform: Platform) -> bool:
    named = diagnosis.details.get("platform")
    return named is None or (named.upper() == "CUDA") == (platform is Platform.CUDA)


def _from_error(diagnosis: Diagnosis | None, evidence: tuple[str, ...]) -> PlatformRow | None:
    """The server looks for the compiler before it tests the switch, and compiles only after both."""
    if diagnosis is None:
        return None
    if diagnosis.rule == "xla-disabled":
        return PlatformRow(Compiler.REGISTERED, Basis.LIVE, False, evidence)
    if diagnosis.rule in ("libdevice-missing", "ptxas-missing", "ptxas-too-old"):
        return PlatformRow(Compiler.REGISTERED, Basis.LIVE, True, evidence)
    no_xla = diagnosis.rule == "op-not-registered" and diagnosis.details.get("op", "").startswith("Xla")
    if diagnosis.rule == "xla-no-compiler" or no_xla:
        return PlatformRow(Compiler.MISSING, Basis.LIVE, None, evidence)
    return None


def _static_cpu(image: ImageFacts) -> PlatformRow:
    if image.scan.cpu_compiler is not None:
        return _scanned(image, image.scan.cpu_compiler, "CPU")
    if (release := image.server.release) is None:
        return PlatformRow()
    linked = release >= releases.CPU_COMPILER_SINCE or CPU_XLA in image.server.flags
    evidence = (
        f"release {releases.name_of(release)} is built {'with' if linked else 'without'} the CPU compiler"
    )
    return PlatformRow(Compiler.LINKED if linked else Compiler.MISSING, Basis.RELEASE, None, (evidence,))


def _static_cuda(image: ImageFacts, on_host: bool) -> PlatformRow:
    release, scanned = image.server.release, image.scan.cuda_compiler
    if scanned is False:
        return _scanned(image, False, "CUDA")
    # Before 2.18 the compiler's code may be in the binary with nothing to register it.
    if release and release < releases.CUDA_COMPILER_SINCE and GPU_XLA not in image.server.flags:
        since = releases.name_of(releases.CUDA_COMPILER_SINCE)
        evidence = (
            f"release {releases.name_of(release)} has no usable CUDA compiler; "
            f"the -gpu images have one from release {since}"
        )
        return PlatformRow(Compiler.MISSING, Basis.RELEASE, None, (evidence,))
    if scanned:
        return _scanned(image, True, "CUDA")
    if release is None or on_host:
        return PlatformRow()
    if image.cuda.runtime:
        evidence = f"the -gpu image of release {releases.name_of(release)} is built with the CUDA compiler"
        return PlatformRow(Compiler.LINKED, Basis.RELEASE, None, (evidence,))
    evidence = "only -gpu images are built with the CUDA compiler, and this image has no CUDA runtime"
    return PlatformRow(Compiler.MISSING, Basis.RELEASE, None, (evidence,))


def _scanned(image: ImageFacts, present: bool, name: str) -> PlatformRow:
    evidence = (
        f"{'the' if present else 'no'} {name} compiler is in {image.scan.binary} or the libraries it loads"
    )
    return PlatformRow(Compiler.LINKED if present else Compiler.MISSING, Basis.BINARY, None, (evidence,))
