"""The environment variables that TensorFlow reads inside the server."""

import re
from collections.abc import Mapping

XLA_VARIABLES = ("TF_XLA_FLAGS", "XLA_FLAGS")

_AUTO_JIT = re.compile(r"--tf_xla_auto_jit=(?:[12]|fusible|single-gpu\([12]\))(?!\S)")
_CPU_JIT = re.compile(r"--tf_xla_cpu_global_jit(?:=(?:true|1))?(?!\S)", re.IGNORECASE)


def asks_for_clustering(env: Mapping[str, str]) -> bool:
    return bool(_AUTO_JIT.search(env.get("TF_XLA_FLAGS", "")))


def allows_cpu_clustering(env: Mapping[str, str]) -> bool:
    return bool(_CPU_JIT.search(env.get("TF_XLA_FLAGS", "")))


def clusters_on(platform: str, env: Mapping[str, str]) -> bool:
    """Whether ordinary graphs are handed to XLA on this platform."""
    return asks_for_clustering(env) and (platform == "cuda" or allows_cpu_clustering(env))


def hides_gpus(env: Mapping[str, str]) -> bool:
    """CUDA reads the list up to its first entry that is no index or UUID, so a bad first one hides all."""
    value = env.get("CUDA_VISIBLE_DEVICES")
    return value is not None and not re.match(r"\s*(\d|GPU-|MIG-)", value)
