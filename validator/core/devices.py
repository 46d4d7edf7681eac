"""CUDA_VISIBLE_DEVICES, as CUDA reads it."""

import re
from collections.abc import Mapping


def hides_gpus(env: Mapping[str, str]) -> bool:
    """CUDA reads the list up to its first entry that is no index or UUID, so a bad first one hides all."""
    value = env.get("CUDA_VISIBLE_DEVICES")
    return value is not None and not re.match(r"\s*(\d|GPU-|MIG-)", value)
