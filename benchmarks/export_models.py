"""Export the real models that the benchmarks use.

Usage: python benchmarks/export_models.py FOLDER [NAME...]

Needs tensorflow 2.19, tf-keras 2.19 and transformers 4.49. The language models' weights come from
huggingface.co; the Keras applications keep their random initial weights.
"""

import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path


def keras_application(name: str, path: Path) -> None:
    import keras

    keras.utils.set_random_seed(0)
    getattr(keras.applications, name)(weights=None).export(str(path), verbose=False)


def distilbert(path: Path) -> None:
    from transformers import TFAutoModelForSequenceClassification

    name = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    model = TFAutoModelForSequenceClassification.from_pretrained(name)
    model.save(
        str(path),
        include_optimizer=False,
        signatures=model.serving.get_concrete_function(model.input_signature),
    )


def generator(name: str, path: Path) -> None:
    import tensorflow as tf
    from transformers import TFAutoModelForSeq2SeqLM

    model = TFAutoModelForSeq2SeqLM.from_pretrained(name)
    tokens = [tf.TensorSpec([1, 32], tf.int32, name=key) for key in ("input_ids", "attention_mask")]

    # These steps of generation cannot be traced into a graph.
    turned_off = dict.fromkeys(
        ("min_length", "no_repeat_ngram_size", "forced_bos_token_id", "forced_eos_token_id")
    )

    @tf.function(input_signature=tokens)
    def generate(input_ids: tf.Tensor, attention_mask: tf.Tensor) -> dict[str, tf.Tensor]:
        return {
            "tokens": model.generate(input_ids, attention_mask=attention_mask, max_length=16, **turned_off)
        }

    tf.saved_model.save(model, str(path), signatures={"serving_default": generate})


MODELS: dict[str, Callable[[Path], None]] = {
    "resnet50": partial(keras_application, "ResNet50"),
    "efficientnet": partial(keras_application, "EfficientNetB0"),
    "distilbert": distilbert,
    "t5_generate": partial(generator, "google-t5/t5-small"),
    "bart_generate": partial(generator, "facebook/bart-large-cnn"),
}

if __name__ == "__main__":
    folder, names = Path(sys.argv[1]), sys.argv[2:] or list(MODELS)
    if len(names) == 1:
        MODELS[names[0]](folder / names[0] / "1")
    else:  # transformers switches the whole process to Keras 2
        for name in names:
            subprocess.run([sys.executable, __file__, str(folder), name], check=True)
