"""Whether a CUDA image has the tools with which GPU code is compiled at run time."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from validator.core.deployment import Change
from validator.core.findings import Basis, Finding, Platform, Status
from validator.core.report import Compiler
from validator.core.text import listing
from validator.diagnosis.diagnosis import Diagnosis
from validator.features.check import Check, diagnosed, passed, problem
from validator.features.facts import Facts
from validator.features.gpu.platform_table import platform_table
from validator.features.gpu.simulated_faults import is_about_tools, root_cause, simulated_faults
from validator.features.gpu.simulation import Simulation
from validator.features.gpu.target import may_simulate
from validator.image.cuda import DATA_FOLDER_FLAG, CudaFiles
from validator.image.facts import ImageFacts
from validator.savedmodel.gpu_ops import LIBDEVICE_MATHS
from validator.serving import releases


@Check(
    "platform.tools",
    "A CUDA image has ptxas and libdevice, the CUDA toolkit's files for compiling GPU code at run time.",
    ("platform.device", "platform.libraries", "xla.compiler"),
)
def tools(facts: Facts, image: ImageFacts, simulation: Simulation | None) -> Iterator[Finding]:
    """A real GPU decides, then a simulated one, then the image's files."""
    if facts.platform is not Platform.CUDA:
        return
    cuda = image.cuda
    if any(canary.platform is Platform.CUDA and canary.works for canary in facts.canaries[:1]):
        yield passed("cuda", "XLA compiled a maths function for the GPU")
    elif simulation and (finding := _on_simulated_gpu(facts, simulation, cuda)):
        yield finding
    else:
        yield _from_files(facts, cuda)


def _on_simulated_gpu(facts: Facts, simulation: Simulation, cuda: CudaFiles) -> Finding | None:
    if faults := [fault for fault in simulated_faults(facts) if is_about_tools(fault.diagnosis)]:
        error = faults[0].diagnosis
        logged = [f"log: {entry.line}" for entry in simulation.entries(error.rule)]
        return _problem(Status.FAIL, error, facts, cuda, [faults[0].evidence, *logged[:1]])
    if (canary := simulation.maths_canary) and canary.reply.ok:
        summary = "XLA found ptxas and libdevice, and compiled for the simulated GPU"
        return passed("cuda", summary, Basis.SIMULATED, canary.evidence)
    for reply in (*(canary.reply for canary in simulation.canaries), *simulation.kernels.values()):
        known = root_cause(reply.diagnosis, simulation)
        if known and is_about_tools(known):
            evidence = [
                f"on the simulated GPU, a test model: {reply}",
                facts.models and "nothing shows that this model needs it",
            ]
            return _problem(Status.WARN, known, facts, cuda, evidence)
    return None


def _problem(
    status: Status, error: Diagnosis, facts: Facts, cuda: CudaFiles, evidence: Sequence[object]
) -> Finding:
    finding = diagnosed(status, "cuda", error, Basis.SIMULATED, evidence)
    finding = replace(finding, fix=f"{finding.fix}{_newer_image(facts)}")
    if folder := _folder_with_the_tool(error, cuda):
        others = [word for word in facts.env.get("XLA_FLAGS", "").split() if DATA_FOLDER_FLAG not in word]
        flags = " ".join([*others, f"{DATA_FOLDER_FLAG}={folder}"])
        fix = f"It is under {folder}, where the server does not look. Set XLA_FLAGS={flags} in the container."
        return replace(finding, fix=fix, change=Change(set_env={"XLA_FLAGS": flags}))
    return finding


def _folder_with_the_tool(error: Diagnosis, cuda: CudaFiles) -> str | None:
    """A folder that has both tools is preferred, since only one folder can be named."""
    having = {"libdevice-missing": cuda.folders_with_libdevice, "ptxas-missing": cuda.folders_with_ptxas}
    folders = having.get(error.rule, ())
    both = [folder for folder in folders if all(folder in each for each in having.values())]
    return next(iter((*both, *folders)), None)


def _from_files(facts: Facts, cuda: CudaFiles) -> Finding:
    found = {"ptxas": cuda.ptxas, "libdevice": cuda.libdevice}
    missing = [name for name, path in found.items() if not path]
    if not missing:
        return passed("cuda", "The image has ptxas and libdevice", Basis.BINARY, found.values())
    needs = [signature.needs for _, _, signature in facts.signatures()]
    needs_ptxas = not (cuda.ptxas or cuda.jit_link) and any(need.xla for need in needs)
    compiled_ops = {op for need in needs if need.must_compile for op in need.ops}
    needs_libdevice = not cuda.libdevice and LIBDEVICE_MATHS & compiled_ops
    # With no CUDA runtime in the usual places, the tools too may be where we did not look.
    sure = (
        cuda.runtime
        and platform_table(facts)[Platform.CUDA].compiler is not Compiler.UNKNOWN
        and not (facts.gpu_evidence and facts.answered)
        and not (may_simulate(facts) and facts.get(Simulation) is None)  # the simulation will tell
    )
    return problem(
        Status.FAIL if (needs_ptxas or needs_libdevice) and sure else Status.WARN,
        "cuda",
        f"The image lacks {listing(missing)}",
        Basis.BINARY,
        cause="XLA (TensorFlow's compiler) needs two files of the CUDA toolkit: ptxas to compile for a GPU, "
        "and libdevice for maths functions such as exp. Some ordinary GPU ops need them too.",
        fix="Add them with `validate-serving build --cuda-tools`, "
        f"or mount a CUDA toolkit and set XLA_FLAGS={DATA_FOLDER_FLAG}=DIR.{_newer_image(facts)}",
    )


def _newer_image(facts: Facts) -> str:
    if facts.image and facts.image.server.is_older_than(releases.CUDA_TOOLS_SINCE):
        return f" Or use a -gpu image of release {releases.name_of(releases.CUDA_TOOLS_SINCE)} or later."
    return ""
