"""The least that a validation could cost. Neither script uses the validator.

python benchmarks/floors.py serve MODEL BODY.json IMAGE [FLAG...]
python benchmarks/floors.py python MODEL BODY.json
python benchmarks/floors.py stream IMAGE PATH...
"""

import json
import sys
import time
from pathlib import Path


def serve(model: str, body: str, image: str, *flags: str) -> None:
    """Start the container, wait, send one request, and remove it."""
    import docker
    import requests

    container = docker.from_env().containers.run(
        image,
        list(flags),
        volumes=[f"{model}:/models/model:ro"],
        ports={8501: ("127.0.0.1", None)},
        detach=True,
    )
    try:
        container.reload()
        url = f"http://127.0.0.1:{container.ports['8501/tcp'][0]['HostPort']}/v1/models/model"
        for _ in range(30_000):
            try:
                requests.get(url, timeout=5)
                break
            except requests.RequestException:
                time.sleep(0.02)
        print(requests.post(f"{url}:predict", data=Path(body).read_bytes(), timeout=900).status_code)
    finally:
        container.remove(force=True)


def python(model: str, body: str) -> None:
    """Import TensorFlow, load the model, and call it once."""
    import tensorflow as tf

    loaded = tf.saved_model.load(f"{model}/1")
    function = loaded.signatures["serving_default"]
    specs = function.structured_input_signature[1]
    inputs = json.loads(Path(body).read_text())["inputs"]
    function(**{name: tf.constant(value, specs[name].dtype) for name, value in inputs.items()})


def stream(image: str, *paths: str) -> None:
    """Read files out of an image, and discard them."""
    import docker

    container = docker.from_env().containers.create(image)
    try:
        print(sum(len(chunk) for path in paths for chunk in container.get_archive(path)[0]))
    finally:
        container.remove()


if __name__ == "__main__":
    {"serve": serve, "python": python, "stream": stream}[sys.argv[1]](*sys.argv[2:])
