"""Ten times the work should take at most twelve times the time.

Usage: python benchmarks/scaling.py IMAGE
"""

import json
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from measuring import VALIDATOR, median

from validator.core import protos

FLOAT = 1


def write_model(base: Path, nodes: int = 1, signatures: int = 1, inputs: int = 1) -> Path:
    """Signatures that all add their inputs up, and pass the sum down one chain of nodes."""
    saved = protos.message("tensorflow.core.protobuf.saved_model_pb2", "SavedModel")()
    meta = saved.meta_graphs.add(meta_info_def={"tags": ["serve"]})
    names = [f"x{number}" for number in range(inputs)]
    for name in names:
        meta.graph_def.node.add(name=name, op="Placeholder").attr["dtype"].type = FLOAT
    total = meta.graph_def.node.add(name="n0", op="AddN", input=names)
    total.attr["T"].type, total.attr["N"].i = FLOAT, inputs
    for number in range(nodes):
        meta.graph_def.node.add(name=f"n{number + 1}", op="Tanh", input=[f"n{number}"]).attr["T"].type = FLOAT
    for number in range(signatures):
        signature = meta.signature_def[f"s{number}" if number else "serving_default"]
        signature.method_name = "tensorflow/serving/predict"
        for info, node in (
            *((signature.inputs[name], name) for name in names),
            (signature.outputs["y"], f"n{nodes}"),
        ):
            info.name, info.dtype = f"{node}:0", FLOAT
            info.tensor_shape.dim.add(size=-1)
    (base / "1").mkdir()
    (base / "1" / "saved_model.pb").write_bytes(saved.SerializeToString())
    return base


def write_requests(folder: Path, count: int) -> Path:
    path = folder / "requests.jsonl"
    path.write_text("".join(json.dumps({"inputs": [float(number)]}) + "\n" for number in range(count)))
    return path


def write_log(folder: Path, lines: int) -> Path:
    path = folder / "server.log"
    line = (
        "2025-01-01 00:00:00.{0:06d}: W op_kernel.cc:1857] OP_REQUIRES failed : INTERNAL: "
        "XLA compilation disabled\n"
    )
    path.write_text("".join(line.format(number % 10**6) for number in range(lines)))
    return path


def main(image: str) -> None:
    serve = ("--image", image, "--no-reference", "--model")
    rows: dict[str, tuple[int, int, Callable[[Path, int], Sequence[object]]]] = {
        "nodes": (20_000, 0, lambda at, n: ("inspect", "--model", write_model(at, nodes=n))),
        "signatures": (50, 0, lambda at, n: (*serve, write_model(at, signatures=n))),
        "input tensors": (100, 0, lambda at, n: (*serve, write_model(at, inputs=n))),
        "requests": (200, 0, lambda at, n: (*serve, write_model(at), "--inputs", write_requests(at, n))),
        "log lines": (100_000, 1, lambda at, n: ("explain", write_log(at, n))),
    }
    print("| Ten times the | From | Time | Then | Ratio |\n|---|---|---|---|---|")
    for name, (count, code, arguments) in rows.items():
        seconds = []
        for size in (count, count * 10):
            with tempfile.TemporaryDirectory() as folder:
                seconds.append(median((*VALIDATOR, *arguments(Path(folder), size)), 1, code).seconds)
        print(
            f"| {name} | {count:,} | {seconds[0]:.1f} s | {seconds[1]:.1f} s | "
            f"{seconds[1] / seconds[0]:.1f} |",
            flush=True,
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
