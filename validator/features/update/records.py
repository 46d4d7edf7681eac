"""The `tf.Example` records that an old client may send, beside those that hold every feature."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np
from google.protobuf.message import DecodeError

from validator.calls.trial import Trial
from validator.core import protos
from validator.inputs.invent.records import EXAMPLE_MODULE
from validator.inputs.request import Origin, Request


def without_each_feature(trial: Trial) -> Iterator[Request]:
    """An answered request, once for each feature of its records. The baseline may have a default for it."""
    name = trial.signature.example_input
    if name is None or trial.chosen is None or name not in (inputs := trial.chosen.request.inputs):
        return
    with suppress(DecodeError):
        records = [protos.message(EXAMPLE_MODULE, "Example").FromString(each) for each in inputs[name].flat]
        for feature in sorted({key for record in records for key in record.features.feature}):
            values = np.array([_without(record, feature) for record in records], object)
            fewer = {**inputs, name: values.reshape(inputs[name].shape)}
            yield Request(trial.signature.name, fewer, Origin.INVENTED, f"a record without {feature}")


def _without(record: protos.Message, feature: str) -> bytes:
    kept = {key: value for key, value in record.features.feature.items() if key != feature}
    return bytes(type(record)(features={"feature": kept}).SerializeToString())
