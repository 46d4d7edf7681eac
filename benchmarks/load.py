"""Our load client against NVIDIA's perf_analyzer: four gRPC clients on a trivial model, in turns.

Usage: python benchmarks/load.py SERVER_BINARY PERF_ANALYZER [ROUNDS]
"""

import re
import socket
import statistics
import subprocess
import sys
import time
from pathlib import Path

from measuring import VALIDATOR, once

MODEL = Path(__file__).parents[1] / "examples" / "model"
TARGET = 0.9


def ours(address: str) -> float:
    load = ("--concurrency", 4, "--duration", 3)
    report = once([*VALIDATOR, "--url", f"grpc://{address}/model", *load, "--json", "-"]).report
    (row,) = report["performance"]["load"]
    assert report["exit_code"] == 0 and row["requests"] and not row["wrong"] and not row["refused"]
    return float(row["requests_per_second"])


def theirs(program: str, address: str) -> float:
    model = ("--service-kind", "tfserving", "-i", "grpc", "-u", address, "-m", "model")
    load = ("--shape", "features:1,3", "--concurrency-range", 4, "-p", 1000, "--stability-percentage", 999)
    (rate,) = re.findall(r"Throughput: ([\d.]+)", once([program, *model, *load]).output)
    return float(rate)


def main(binary: str, perf_analyzer: str, rounds: str = "7") -> None:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    # perf_analyzer stops at the first refusal, which the default threads allow now and then.
    flags = (f"--port={port}", "--model_name=model", f"--model_base_path={MODEL}", "--grpc_max_threads=64")
    with subprocess.Popen([binary, *flags], stderr=subprocess.DEVNULL) as server:
        try:
            time.sleep(5)
            address, ratios = f"127.0.0.1:{port}", []
            for _ in range(int(rounds)):
                mine, other = ours(address), theirs(perf_analyzer, address)
                ratios.append(mine / other)
                print(f"{mine:.0f} requests a second, against {other:.0f}: {mine / other:.2f}", flush=True)
        finally:
            server.kill()
    print(f"Median ratio {statistics.median(ratios):.2f}; the target is at least {TARGET}")


if __name__ == "__main__":
    main(*sys.argv[1:])
