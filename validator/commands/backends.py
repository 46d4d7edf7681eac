"""The `backends` command: ask each framework, judge the answers, and try the fixes."""

import os
import shutil
import sys
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from validator.core.deadline import Deadline
from validator.core.deployment import Deployment
from validator.core.errors import UsageError, ValidatorError
from validator.core.findings import Basis, Finding
from validator.core.options import Options
from validator.core.progress import Progress, silent
from validator.core.redact import redact
from validator.core.report import BackendRow, CommandName, Report, Target, Verdict
from validator.core.step_errors import StepError
from validator.features.backends.checks import gpu_wish, judge_backends
from validator.features.backends.facts import NAMES, Environment, Framework
from validator.features.backends.probing import FrameworkProbe
from validator.run.fixes import FixResult, fix_worked, try_fixes
from validator.run.judge import finding_for
from validator.run.verdict import exit_code
from validator.runtimes.interface import Launch
from validator.runtimes.select import select_runtime
from validator.serving.hosting import leaked_variables

_IMAGE_PYTHONS = ("python3", "python")


def backends(
    deployment: Deployment, options: Options, progress: Progress = silent, python: Path | None = None
) -> Report:
    """Report on the image if there is one (`python` is then a path in it), else on this machine."""
    deadline = Deadline(options.timeout)
    launch = Launch(env=deployment.env, mounts=deployment.mounts, resources=deployment.resources)
    pythons: tuple[str, ...] = (str(python),) if python else _IMAGE_PYTHONS
    on_host = deployment.image is None and deployment.runtime != "kubernetes"
    if on_host:
        pythons = (_host_python(python, deployment.runtime),)
        deployment = replace(deployment, server_binary=Path(pythons[0]))
        launch = replace(launch, env={**_host_settings(), **launch.env})
    runtime = select_runtime(deployment)
    target = Target() if on_host else Target(runtime=runtime.name, image=deployment.image)
    facts = Environment()
    try:
        with closing(runtime):
            info = runtime.prepare(deployment.pull, progress, deadline)
            if not on_host:
                notes = (*info.engine_notes, *info.notes)
                target = replace(target, digest=info.digest, notes=notes, engine_notes=info.engine_notes)
            probe = FrameworkProbe(runtime, launch, deadline)
            facts = _gather(probe, pythons, progress)
            findings = judge_backends(facts)
            if options.verify_fix:
                findings = [_with_fix_tried(finding, facts, probe, progress) for finding in findings]
    except UsageError:
        raise
    except ValidatorError as error:
        findings = [
            replace(finding_for(StepError("backends.found", error, basis=Basis.LIVE)), subject="python")
        ]
    verdict, code = Verdict.of(findings), exit_code(findings, options)
    rows = tuple(_row(framework, facts) for framework in facts.frameworks)
    report = Report(verdict, code, tuple(findings), CommandName.BACKENDS, target, backends=rows)
    return redact(report, {**os.environ, **deployment.env} if on_host else deployment.env)


def _host_python(python: Path | None, runtime: str) -> str:
    """Symbolic links are not resolved, since Python finds its virtual environment by the link's path."""
    if runtime not in ("auto", "process"):
        raise UsageError(f"--runtime {runtime} needs an image.", "Give --image, or leave --runtime out.")
    if python is None:
        return sys.executable
    program = python / "bin" / "python" if os.path.isdir(python) else python  # noqa: PTH112 (never raises)
    found = shutil.which(str(program.absolute())) or shutil.which(str(python))
    if found is None:
        problem = "is not a program" if os.path.lexists(python) else "does not exist"
        raise UsageError(f"--python {python} {problem}.", "Give an interpreter, or its environment's folder.")
    return found


def _host_settings() -> dict[str, str]:
    """The variables that a server on this machine does not inherit. The frameworks must inherit them."""
    return {name: os.environ[name] for name in leaked_variables()}


def _gather(probe: FrameworkProbe, pythons: tuple[str, ...], progress: Progress) -> Environment:
    progress("Looking for frameworks")
    environment = probe.find_python(pythons)
    frameworks = []
    for module in environment.installed:  # one at a time: they may share a GPU
        progress(f"Asking {NAMES[module]}")
        frameworks.append(probe.ask(environment, module))
    return replace(environment, frameworks=tuple(frameworks))


def _with_fix_tried(
    finding: Finding, facts: Environment, probe: FrameworkProbe, progress: Progress
) -> Finding:
    if finding.change is None:
        return finding

    def retry(changed: Deployment) -> FixResult | None:
        progress("Trying " + " ".join(f"{name}={value}" for name, value in changed.env.items()))
        again = probe.ask(facts, finding.subject, changed.env)
        if again.exit is None:  # out of time
            return None
        after = judge_backends(
            replace(facts, settings={**facts.settings, **changed.env}, frameworks=(again,))
        )
        return FixResult(after, complete=Verdict.of(after) is Verdict.PASS)

    _, result = try_fixes(Deployment(), [finding], retry, rounds=1)
    return replace(finding, fix_verified=fix_worked(finding, [finding], result))


def _row(framework: Framework, facts: Environment) -> BackendRow:
    requested = str(framework.choice) if framework.choice else gpu_wish(framework, facts)
    return BackendRow(framework.name, framework.version, framework.registered, requested, framework.ran_on)
