"""What a simulated GPU shows of the image and of the GPU's model, and how far the simulation got."""

from collections.abc import Iterator

from validator.calls.trial import Trial
from validator.core.findings import SERVER, Basis, Finding, Platform, Status
from validator.core.text import listing, shorten, size
from validator.features.check import Check, diagnosed, failure, passed, skipped
from validator.features.facts import Facts
from validator.features.gpu.simulated_faults import simulated_faults
from validator.features.gpu.simulation import Simulation

_MOST_NOTES = 3


@Check(
    "platform.libraries",
    "A CUDA image has the libraries that the server opens to use a GPU.",
    basis=Basis.SIMULATED,
)
def libraries(facts: Facts, simulation: Simulation) -> Iterator[Finding]:
    if simulation.has_gpu:
        yield passed("cuda", "The image has the libraries that the server opened for the simulated GPU")
    elif (missing := simulation.missing_libraries) and not _runner_has_no_cuda(facts, simulation):
        yield failure(
            "cuda",
            f"The server cannot use a GPU without {listing(missing, 8)}",
            cause="It needs all of its CUDA libraries. With one missing it logs a warning, ignores the GPU, "
            "and answers every request from the CPU.",
            fix="Install what is missing in the image. If it is there, add its folder to LD_LIBRARY_PATH.",
            evidence=[f"on the simulated GPU: {line}" for line in missing.values()],
        )


def _runner_has_no_cuda(facts: Facts, simulation: Simulation) -> bool:
    """Outside a container the libraries are the machine's, and a machine with no GPU need have none."""
    offered = any(name.startswith("libcudart") for name in simulation.stood_in)
    return facts.runtime.on_host and not offered


@Check("platform.capability", "The server was built for the compute capability of --gpu-model.")
def capability(facts: Facts, simulation: Simulation) -> Iterator[Finding]:
    if facts.deployment.gpu_model is None:
        return
    for rule, status in (("gpu-too-old", Status.FAIL), ("ptx-compiled-by-driver", Status.WARN)):
        entry = next(iter(simulation.entries(rule)), None)
        if entry and (known := entry.diagnosis):
            yield diagnosed(status, "cuda", known, Basis.SIMULATED, [f"on the simulated GPU: {entry.line}"])
            return
    if simulation.has_gpu:
        yield passed("cuda", f"The server accepts a simulated {simulation.gpu}", Basis.SIMULATED)


@Check("platform.simulation", "How far the model's requests got on a simulated GPU. This never fails.")
def progress(facts: Facts, simulation: Simulation | None) -> Iterator[Finding]:
    if simulation is None or not simulation.has_gpu:
        if reason := _why_not_simulated(facts, simulation):
            yield skipped("cuda", f"No GPU was simulated: {reason}")
        return
    trials = {trial.subject: trial for trial in simulation.trials}
    for subject in simulation.work:
        if subject in simulation.completed:
            summary = "Finished on the simulated GPU, where answers are not checked"
            yield passed(subject, summary, Basis.SIMULATED)
        else:
            reason = _why_stopped(facts, simulation, trials.get(subject))
            yield skipped(subject, f"Did not finish on the simulated GPU: {reason}")


def simulation_notes(facts: Facts) -> list[str]:
    """What the simulation left out, for readers who are not shown skipped checks."""
    failed = {fault.subject for fault in simulated_faults(facts)}
    gaps = [gap for gap in progress.judge(facts) if gap.status is Status.SKIP and gap.scope not in failed]
    notes = [gap.summary if gap.scope == SERVER else f"{gap.subject}: {gap.summary}" for gap in gaps]
    if len(notes) > _MOST_NOTES:
        notes[_MOST_NOTES:] = [f"{len(notes) - _MOST_NOTES} more did not finish; --verbose lists them."]
    return notes


def _why_not_simulated(facts: Facts, simulation: Simulation | None) -> str | None:
    if simulation is None:
        if facts.platform and facts.deployment.gpu_model:
            return f"{_why_not_tried(facts)}, so --gpu-model was not used"
        return None
    if missing := simulation.missing_libraries:
        return f"the server could not open {listing(missing, 8)}"
    if simulation.obstacle:
        return simulation.obstacle
    logged = [shorten(entry.line, 200) for launch in simulation.launches for entry in launch.log]
    return "the server did not detect the simulated GPU" + (f" ({logged[0]})" if logged else "")


def _why_not_tried(facts: Facts) -> str:
    if facts.platform is not Platform.CUDA:
        return "the target is the CPU"
    if facts.target.gpus_requested or facts.gpu_evidence:
        return "this run uses a real GPU"
    return "the run ended before that step" if facts.options.simulate_gpu else "--no-simulate-gpu was given"


def _why_stopped(facts: Facts, simulation: Simulation, trial: Trial | None) -> str:
    launch = simulation.launch
    if launch and not launch.ready:
        logged = shorten(launch.log[0].line, 200) if launch.log else "the server logged no error"
        return f"the model did not load ({logged})"
    if trial is None:
        return simulation.obstacle or "it was not called"
    if not trial.exchanges:
        return "we have no request for it"
    call = trial.exchanges[-1].first
    if not trial.finished:
        crashed = launch is not None and launch.exit is not None
        return "the server crashed" if crashed else "it did not end within the time limit"
    error = shorten(call.reply.root_error, 200)
    if call.reply.diagnosis and call.reply.diagnosis.check == "platform.memory":
        if site := simulation.work[trial.subject].sized_by_values:
            return f"memory ran out, but the values in tensors may decide how much it needs, at {site}"
        if facts.deployment.gpu_model is None:
            return f"it needs more than {size(simulation.gpu.memory)}; name your GPU with --gpu-model"
    if call.reply.fault:
        return error
    return f"an error that may come from the simulation's made-up values ({error})"
