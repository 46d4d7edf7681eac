"""The environment variables that TensorFlow reads inside the server."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from validator.core.findings import Platform

XLA_VARIABLES = ("TF_XLA_FLAGS", "XLA_FLAGS")

_AUTO_JIT = re.compile(r"--tf_xla_auto_jit=(?:[12]|fusible|single-gpu\([12]\))(?!\S)")
_JIT_LEVEL = re.compile(r"\bglobal_jit_level\s*:\s*(?:ON_)?[12]\b")
_CPU_JIT = re.compile(r"--tf_xla_cpu_global_jit(?:=(?:true|1))?(?!\S)", re.IGNORECASE)


@dataclass(frozen=True)
class Clustering:
    """Whether ordinary graphs are handed to XLA."""

    asked_by: str | None
    allowed_on_cpu: bool

    @property
    def asked(self) -> bool:
        return self.asked_by is not None

    def acts_on(self, platform: Platform | None) -> bool:
        if platform is Platform.CPU:
            return self.asked and self.allowed_on_cpu
        return self.asked and platform is Platform.CUDA


def clustering(env: Mapping[str, str], session_config: str) -> Clustering:
    flags, config = env.get("TF_XLA_FLAGS", ""), re.sub(r"#.*", "", session_config)
    by_config = (
        "The session config" if _JIT_LEVEL.search(config) and "--tf_xla_auto_jit=-1" not in flags else None
    )
    on_cpu = _CPU_JIT.search(flags) or re.search(r"\bcpu_global_jit\s*:\s*(true|1)", config)
    return Clustering("TF_XLA_FLAGS" if _AUTO_JIT.search(flags) else by_config, bool(on_cpu))
