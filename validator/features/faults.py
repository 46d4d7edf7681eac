"""The server's own errors that say that the deployment is broken."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from validator.calls.served import ServedModel
from validator.calls.trial import Trial
from validator.core.findings import Basis, Subject
from validator.diagnosis.diagnosis import Diagnosis, Kind
from validator.diagnosis.match import diagnose_failed_load
from validator.launch.record import LaunchRecord


@dataclass(frozen=True)
class Fault:
    """`evidence` is the server's reply or log line, and `at_start` is true if it came while loading."""

    subject: Subject
    diagnosis: Diagnosis
    evidence: str
    at_start: bool = False
    basis: Basis = Basis.LIVE


def faults_of(launch: LaunchRecord, models: Sequence[ServedModel]) -> list[Fault]:
    found = [fault for trial in launch.trials if (fault := _request_fault(trial))]
    for subject, error in launch.load_errors.items():
        found.append(Fault(subject, diagnose_failed_load(error), error, at_start=True))
    if not launch.ready and (by_model := _load_faults(launch, models)):
        found += by_model
    elif logged := _logged_fault(launch, known={fault.diagnosis.rule for fault in found}):
        found.append(logged)
    return list(map(_with_owner, found))


def _with_owner(fault: Fault) -> Fault:
    """A server that dies before it is ready fails `server.ready`, on which `server.alive` depends."""
    if fault.at_start and fault.diagnosis.check == "server.alive":
        return replace(fault, diagnosis=replace(fault.diagnosis, check="server.ready"))
    return fault


def _request_fault(trial: Trial) -> Fault | None:
    needs = trial.signature.needs
    for exchange in trial.exchanges:
        call = exchange.first
        ours = call.is_invented_path and not (needs.fixed_paths or needs.written_paths)
        if call.reply.fault and not ours:
            return Fault(trial.subject, call.reply.fault, f"{call.transport} {call.reply}")
    return None


def _load_faults(launch: LaunchRecord, models: Sequence[ServedModel]) -> list[Fault]:
    """Where several versions were to load, each error that the log ascribes to one of them."""
    if len(models) < 2:
        return []
    faults: dict[tuple[str, int], Fault] = {}
    unascribed = None  # an op logs its own error without the model's name
    for entry in launch.log:
        diagnosis = entry.diagnosis
        if diagnosis and diagnosis.kind is Kind.FAULT and not entry.by_version:
            unascribed = unascribed or diagnosis
        elif diagnosis and diagnosis.kind is Kind.CONSEQUENCE and diagnosis.fatal_at_start:
            diagnosis = unascribed
        if diagnosis and diagnosis.kind is Kind.FAULT:
            for version, line in entry.by_version.items():
                faults.setdefault(version, Fault(Subject(*version), diagnosis, line, at_start=True))
    return list(faults.values())


def _logged_fault(launch: LaunchRecord, known: set[str]) -> Fault | None:
    """For a server that never started, or that died, only the log gives the cause."""
    if launch.ready and launch.fatal_call is None:
        return None
    for entry in launch.log:
        diagnosis = entry.diagnosis
        if diagnosis and diagnosis.kind is Kind.FAULT and diagnosis.rule not in known:
            return Fault(launch.fatal_subject, diagnosis, entry.line, at_start=not launch.ready)
    return None
