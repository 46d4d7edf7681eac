"""How far a GPU's float32 answers are from the CPU's, beside the tolerances that judge them.

Usage: python benchmarks/tf32.py [MODEL ...]

It needs an NVIDIA GPU of Ampere or later, JAX and PyTorch built for it, and transformers.
Each MODEL is a Hugging Face name or folder, which runs in PyTorch. A dense network always runs, in JAX.
"""

import sys
from collections.abc import Callable, Iterator
from functools import partial

import jax
import numpy as np
import torch
import transformers

from validator.core.compare import Tolerance, compare
from validator.core.tensors import Tensor

REQUESTS = 30
ROWS = 8
TF32 = Tolerance(precisions={"y": "tf32"}, strict=True)
RANDOM = np.random.default_rng(0)

Model = Callable[[str, bool, Tensor], Tensor]
"""From the device, whether TF32 is allowed, and the input, to the answer."""


def dense_network() -> tuple[Model, list[Tensor]]:
    layers = [RANDOM.normal(0, (2 / 256) ** 0.5, (256, 256)).astype(np.float32) for _ in range(16)]

    @partial(jax.jit, static_argnums=1)
    def forward(values: Tensor, precision: str) -> Tensor:
        for weights in layers:
            values = jax.numpy.matmul(jax.nn.relu(values), weights, precision=precision)
        return values

    def answer(device: str, tf32: bool, rows: Tensor) -> Tensor:
        placed = jax.device_put(rows, jax.devices(device)[0])
        return np.asarray(forward(placed, "default" if tf32 else "highest"))

    return answer, list(RANDOM.normal(size=(REQUESTS, ROWS, 256)).astype(np.float32))


def pretrained(name: str) -> tuple[Model, list[Tensor]]:
    config = transformers.AutoConfig.from_pretrained(name)
    architecture = getattr(transformers, config.architectures[0])
    on_device = {
        device: architecture.from_pretrained(name, dtype=torch.float32).to(device).eval()
        for device in ("cpu", "cuda")
    }

    def answer(device: str, tf32: bool, rows: Tensor) -> Tensor:
        torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = tf32
        with torch.no_grad():
            return np.asarray(on_device[device](torch.from_numpy(rows).to(device))[0].cpu())

    if architecture.main_input_name == "input_ids":
        return answer, list(RANDOM.integers(config.vocab_size, size=(REQUESTS, ROWS, 32)))
    return answer, list(RANDOM.random((REQUESTS, ROWS, 3, 224, 224), np.float32))


def pairs(model: Model, request: Tensor) -> Iterator[tuple[str, Tensor, Tensor]]:
    """What is compared, the answer, and the answer that is expected."""
    on_cpu = model("cpu", False, request)
    on_gpu = model("cuda", True, request)
    yield "GPU without TF32, against CPU", model("cuda", False, request), on_cpu
    yield "GPU, against CPU", on_gpu, on_cpu
    yield "GPU, a row in a batch against the row alone", on_gpu[:1], model("cuda", True, request[:1])
    yield "wrong: 5% too large", on_gpu * np.float32(1.05), on_cpu
    yield "wrong: rows in another order", on_gpu[::-1], on_cpu


def measure(name: str, model: Model, requests: list[Tensor]) -> None:
    for results in zip(*(pairs(model, request) for request in requests), strict=True):
        refused = [
            sum(bool(compare({"y": got}, {"y": expected}, tolerance)) for _, got, expected in results)
            for tolerance in (Tolerance(), TF32)
        ]
        print(f"| {name} | {results[0][0]} | {refused[0]} | {refused[1]} |", flush=True)


def main() -> None:
    print(f"{torch.cuda.get_device_name()}, JAX {jax.__version__}, PyTorch {torch.__version__}")
    print(f"Requests, of {REQUESTS}, that each tolerance does not pass.\n")
    print("| Model | Comparison | float32 | TF32 |\n|---|---|---|---|")
    measure("16 dense layers", *dense_network())
    for name in sys.argv[1:]:
        measure(name, *pretrained(name))


if __name__ == "__main__":
    main()
