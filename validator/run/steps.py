"""Every step, in the order in which it runs.

The reference, the reading of the weights and the simulation go on in the background,
from their `start` to their `collect`.
"""

from validator.features.answers import probing, samples
from validator.features.expected import writing as expected
from validator.features.flags import experiments as flag_experiments
from validator.features.flags import observing as flags
from validator.features.flags import turns as flag_turns
from validator.features.gpu import steps as simulation
from validator.features.gpu import target
from validator.features.image import ops
from validator.features.image import steps as image
from validator.features.load import steps as load
from validator.features.model import steps as model
from validator.features.performance import warmup
from validator.features.reference import steps as reference
from validator.features.server import steps as server
from validator.features.server import url
from validator.features.step import Step
from validator.features.update import answers as image_answers
from validator.features.update import arrival, baseline, rehearsal
from validator.features.weights import steps as weights
from validator.features.wiring import probing as wiring
from validator.features.xla import remembered
from validator.features.xla import steps as xla

STEPS: tuple[Step, ...] = (
    # On the files
    baseline.read,
    model.read_given,
    # Before the launch
    url.name_models,
    url.connect,
    url.read_metadata,
    url.read_version,
    url.compare_signatures,
    image.complete_deployment,
    image.read,
    target.choose,
    image.scan_for_cuda,
    model.read_config,
    model.read_configured,
    image.scan,
    model.require_trust,
    xla.write_canary,
    weights.start,
    simulation.start,
    reference.start,
    xla.call_for_all_models,
    # On the live server
    server.start,
    model.read_observed,
    server.observed_image,
    server.observed_config,
    server.observed_command_line,
    weights.collect,
    probing.call_signatures,
    arrival.measure,
    flags.observe,
    load.send,
    load.measure_again,
    reference.submit,
    simulation.submit,
    wiring.try_ports,
    image_answers.gather,
    xla.call_beside,
    # Afterwards
    ops.ask,
    xla.call_alone,
    remembered.keep,
    xla.call_without_flags,
    flag_experiments.run,
    reference.collect,
    simulation.collect,
    flag_turns.run,
    warmup.write,
    samples.write,
    expected.write,
    rehearsal.rehearse,
)
