"""Write the two example models again: `python examples/export.py`."""

from pathlib import Path

import tensorflow as tf


class Scorer(tf.Module):
    def __init__(self, jit_compile: bool) -> None:
        self.weights = tf.Variable([[0.5], [-1.0], [2.0]])
        self.compute = tf.function(self.score, jit_compile=jit_compile)

    def score(self, features: tf.Tensor) -> tf.Tensor:
        return tf.sigmoid(features @ self.weights)

    @tf.function(input_signature=[tf.TensorSpec([None, 3], tf.float32, name="features")])
    def serve(self, features: tf.Tensor) -> dict[str, tf.Tensor]:
        return {"score": self.compute(features)}


for name, jit_compile in (("model", False), ("xla_model", True)):
    scorer = Scorer(jit_compile)
    tf.saved_model.save(scorer, str(Path(__file__).parent / name / "1"), {"serving_default": scorer.serve})
