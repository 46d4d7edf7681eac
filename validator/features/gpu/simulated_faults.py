"""Which errors on a simulated GPU count: only those that do not depend on the values in tensors.

No kernel runs there, so a failed assertion, a wrong shape, a crash or a hang says nothing of the model.
"""

import re
from collections.abc import Iterator

from validator.calls.canary import Canary, Route
from validator.core.findings import SERVER, Basis, Platform, Subject
from validator.diagnosis.diagnosis import Diagnosis, Entry, Simulated
from validator.diagnosis.match import diagnose
from validator.features.facts import Facts
from validator.features.faults import Fault
from validator.features.gpu.simulation import Simulation
from validator.launch.record import LaunchRecord
from validator.savedmodel.gpu_ops import LIBDEVICE_MATHS
from validator.savedmodel.gpu_work import GpuWork, loading_is_sized_by_values
from validator.serving.reply import Reply

_FATAL_LINE = re.compile(r"F\d{4} |\S+ \S+: F ")
_WHERE = "on the simulated GPU"


def simulated_faults(facts: Facts) -> list[Fault]:
    simulation = facts.get(Simulation)
    if simulation is None or not simulation.has_gpu:
        return []
    found = [*_of_loading(facts, simulation), *_of_requests(facts, simulation)]
    failed = {fault.subject for fault in found}
    for subject in simulation.work:
        if not failed & {subject, SERVER}:
            found += list(_of_canaries(facts, simulation, subject))[:1]
    return found


def root_cause(diagnosis: Diagnosis | None, simulation: Simulation) -> Diagnosis | None:
    rules = diagnosis.caused_by if diagnosis else ()
    entries = (entry for rule in rules for entry in simulation.entries(rule))
    return next((entry.diagnosis for entry in entries), diagnosis)


def is_about_tools(diagnosis: Diagnosis) -> bool:
    """Whether it shows, even on a simulated GPU, that a tool for compiling GPU code is missing or unfit."""
    return diagnosis.check == "platform.tools" and diagnosis.simulated is not Simulated.NEVER


def _counts(diagnosis: Diagnosis, facts: Facts, *, sized_by_values: bool) -> bool:
    if diagnosis.check == "platform.memory" and sized_by_values:
        return False
    if diagnosis.simulated is Simulated.WITH_GPU_MODEL:
        return facts.deployment.gpu_model is not None
    return diagnosis.simulated is Simulated.ALWAYS


def _fault(subject: Subject, diagnosis: Diagnosis, text: str) -> Fault:
    return Fault(subject, diagnosis, f"{_WHERE}, {text}", basis=Basis.SIMULATED)


def _of_loading(facts: Facts, simulation: Simulation) -> Iterator[Fault]:
    launch = simulation.launch
    if launch is None:
        return
    sized_by_values = any(loading_is_sized_by_values(served.model) for served in facts.models)
    for subject, error in launch.load_errors.items():  # of one version among several
        if (known := diagnose(error)) and _counts(known, facts, sized_by_values=sized_by_values):
            yield _fault(subject, known, f"while loading: {error}")
    if launch.ready:
        return
    for entry in (*_fatal_entries(launch), *launch.log):
        known = entry.diagnosis
        stopped_it = known and (known.fatal_at_start or entry in _fatal_entries(launch))
        if known and stopped_it and _counts(known, facts, sized_by_values=sized_by_values):
            yield _fault(SERVER, known, f"while loading: {entry.line}")
            return


def _of_requests(facts: Facts, simulation: Simulation) -> Iterator[Fault]:
    launch = simulation.launch
    for trial in simulation.trials:
        call = trial.exchanges[-1].first if trial.exchanges else None
        if launch is None or call is None or call.reply.ok:
            continue
        errors = [(root_cause(call.reply.diagnosis, simulation), str(call.reply))]
        if not trial.finished:
            errors = [(entry.diagnosis, entry.line) for entry in _fatal_entries(launch)]
        sized_by_values = simulation.work.get(trial.subject, GpuWork()).sized_by_values is not None
        for known, text in errors:
            if known and _counts(known, facts, sized_by_values=sized_by_values):
                yield _fault(trial.subject, known, f"{call.request.label}: {text}")


def _fatal_entries(launch: LaunchRecord) -> list[Entry]:
    """The line with which the server aborted. The warnings before a crash are not its cause."""
    fatal = [line for line in launch.tail if _FATAL_LINE.match(line)] if launch.exit else []
    return [entry for entry in launch.log if any(entry.line[:200] in line for line in fatal)]


def _of_canaries(facts: Facts, simulation: Simulation, subject: Subject) -> Iterator[Fault]:
    """Errors of canaries that use the GPU as the signature does, in a part that its requests did not run."""
    for canary in simulation.canaries:
        known = _error_of_tools(canary.reply, facts, simulation)
        if known and _stands_for(canary, known, facts, simulation, subject):
            yield _fault(subject, known, f"a {canary.route.test_model}: {canary.reply}")
    for kernel, reply in simulation.kernels.items():
        known = _error_of_tools(reply, facts, simulation)
        if known and kernel in simulation.untried(subject).kernels:
            yield _fault(subject, known, f"a test model for {kernel}, which the model uses: {reply}")


def _error_of_tools(reply: Reply, facts: Facts, simulation: Simulation) -> Diagnosis | None:
    """A canary's error, if it is about the CUDA tools. The table of platforms judges its other errors."""
    known = root_cause(reply.diagnosis, simulation)
    return known if known and is_about_tools(known) and _counts(known, facts, sized_by_values=True) else None


def _stands_for(
    canary: Canary, error: Diagnosis, facts: Facts, simulation: Simulation, subject: Subject
) -> bool:
    """Whether the signature would meet the canary's error, in a part that the simulation did not run."""
    untried = simulation.untried(subject)
    if canary.route is Route.MUST_COMPILE:
        ops = untried.compiled_ops
    elif canary.route is Route.ON_DEMAND:
        ops = untried.xla_ops
    elif facts.clustering.acts_on(Platform.CUDA) and subject not in simulation.completed:
        ops = frozenset(kernel.op for kernel in untried.kernels)
    else:
        return False
    return bool(ops & LIBDEVICE_MATHS if error.rule == "libdevice-missing" else ops)
