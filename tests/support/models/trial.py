"""Run invented requests through TensorFlow: `python -m tests.support.models.trial FOLDER...`.

Prints, for each signature, what became of each request up to the first that worked, and of the same
strategy at another batch size and length.
"""

import json
import sys
from pathlib import Path

import numpy as np
import tensorflow as tf

from validator.inputs.invent import invent
from validator.savedmodel.reader import read_model


def outcome(session, signature, request):
    feeds = {signature.inputs[name].tensor: value for name, value in request.inputs.items()}
    try:
        outputs = session.run([spec.tensor for spec in signature.outputs.values()], feeds)
    except (tf.errors.OpError, ValueError) as error:
        return " ".join(str(getattr(error, "message", error)).split())[-300:]
    arrays = [np.asarray(output) for output in outputs]
    return "ok" if all(np.isfinite(a).all() for a in arrays if a.dtype.kind == "f") else "not finite"


def trial(session, model, signature):
    tried = []
    for usual, resized in zip(
        invent(model, signature), invent(model, signature, batch=3, length=5), strict=True
    ):
        tried.append(outcome(session, signature, usual))
        if tried[-1] == "ok":
            return {"tried": tried, "resized": outcome(session, signature, resized)}
    return {"tried": tried, "resized": None}


def main(folders):
    results = {}
    for folder in map(Path, folders):
        model = read_model(folder / "1", frozenset({"serve"}))
        with tf.Graph().as_default(), tf.compat.v1.Session() as session:
            tf.compat.v1.saved_model.load(session, ["serve"], str(model.path))
            results[folder.name] = {name: trial(session, model, s) for name, s in model.signatures.items()}
    print(json.dumps(results))


if __name__ == "__main__":
    main(sys.argv[1:])
