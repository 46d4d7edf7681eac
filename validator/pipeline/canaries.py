"""Getting the canary models served: beside the user's model if that server can take them, or else alone."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from validator.core.deployment import Deployment
from validator.facts.facts import Facts, Run
from validator.image.facts import ImageFacts
from validator.launch.plan import command_line, take_survey, write_support
from validator.launch.start import Launched, launch
from validator.pipeline.stage import Stage
from validator.probes import canary_models
from validator.probes.canaries import missing_ops, run_canaries
from validator.savedmodel.packages import is_core_op
from validator.serving.configs import ModelEntry
from validator.serving.flags import XLA_FLAGS

XLA, CENSUS = "validate-serving-xla", "validate-serving-ops"
_LOAD_PATIENCE = 30


def ops_in_doubt(facts: Facts) -> list[str]:
    """All of the model's ops once the server has missed one; until then, those from outside TensorFlow."""
    missed = any(fault.diagnosis.rule == "op-not-registered" for fault in facts.faults)
    return [op for op in _ops(facts) if missed or not is_core_op(op)]


def _ops(facts: Facts) -> list[str]:
    needs = [*(served.model.loading for served in facts.models), *(s.needs for _, _, s in facts.signatures())]
    ops = {op for need in needs for op in need.ops} - {site.op for need in needs for site in need.python_ops}
    # Python and XLA ops have checks of their own, and a Const with no value stops a model from loading.
    return sorted(op for op in ops if not op.startswith("Xla") and op != "Const")


@dataclass(frozen=True)
class Canaries:
    stage: Stage
    ops: Sequence[str]  # those that the census model asks about

    @classmethod
    def write(cls, stage: Stage, facts: Facts) -> "Canaries":
        assert facts.command_line
        ops = _ops(facts)
        shutil.rmtree(stage.support, ignore_errors=True)
        canary_models.write_xla_canary(stage.support / XLA, facts.command_line.tags)
        canary_models.write_op_census(stage.support / CENSUS, facts.command_line.tags, ops)
        write_support(stage)
        return cls(stage, ops)

    def join(self, launched: Launched, names: Sequence[str]) -> bool:
        """Load canaries into a running server, which finds them at its next poll of the file system."""
        server, line = launched.server, launched.plan.line
        grpc = server.grpc
        polls = line.number("file_system_poll_wait_seconds") in (1, 2)
        if (
            not (grpc and launched.ready and polls)
            or line.number("model_config_file_poll_wait_seconds") > 0
            or server.instance.exit()
        ):
            return False
        ours = [ModelEntry(name, f"{self.stage.support_inside}/{name}") for name in names]
        entries = [*launched.plan.entries, *ours]
        return server.call(lambda timeout: grpc.load(entries, min(timeout, _LOAD_PATIENCE))).ok

    @contextmanager
    def alone(self, facts: Facts, name: str, flags: Sequence[str] = ()) -> Iterator[Launched]:
        """A launch with the deployment's flags and environment, and then `flags`, that serves one canary."""
        assert facts.image
        folder, command = self.stage.support / name, facts.image.command
        if command.forwards:
            line = command_line(facts.image)
            unlist = ["--model_config_file="] if line.text("model_config_file") else []
            base = folder if self.stage.runtime.shares_files else f"/{name}"
            command = replace(command, flags=(*command.flags, *unlist, f"--model_base_path={base}", *flags))
        image: ImageFacts = replace(facts.image, command=command)
        cluster = replace(facts.deployment.cluster, model_claim=None)
        deployment: Deployment = replace(facts.deployment, model=folder, cluster=cluster)
        with launch(self.stage, image, deployment, take_survey(self.stage, image, deployment)) as launched:
            yield launched

    def run(self, launched: Launched, name: str, facts: Facts) -> Run:
        try_gpu = facts.platform == "cuda" or facts.gpus_requested or bool(launched.server.saw("device:GPU:"))
        clustering = facts.clustering.asked
        found = (
            run_canaries(launched.server, name, try_gpu=try_gpu, clustering=clustering)
            if launched.ready
            else ()
        )
        return replace(launched.snapshot(), canaries=found)

    def run_alone(self, facts: Facts, flags: Sequence[str] = ()) -> Run:
        with self.alone(facts, XLA, flags) as launched:
            return self.run(launched, _name_of(launched), facts)

    def control(self, facts: Facts) -> Run:
        """The canaries with the XLA flags off, to show that the flags are what turns XLA on."""
        assert facts.command_line
        return self.run_alone(facts, [f"--{flag}=false" for flag in XLA_FLAGS if facts.command_line.on(flag)])

    def census(self, launched: Launched, name: str, doubted: Sequence[str]) -> tuple[str, ...] | None:
        numbered = {op: number for number, op in enumerate(self.ops) if op in doubted}
        return missing_ops(launched.server, name, numbered) if launched.ready else None

    def census_alone(self, facts: Facts, doubted: Sequence[str]) -> tuple[str, ...] | None:
        with self.alone(facts, CENSUS) as launched:
            return self.census(launched, _name_of(launched), doubted)


def _name_of(launched: Launched) -> str:
    return launched.plan.entries[0].name if launched.plan.entries else XLA
