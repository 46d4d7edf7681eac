"""Lines of the server's log that prove a setting or a device."""

import re
from enum import Enum

_SEARCHED = 2000  # characters at the start of a line


class Marker(Enum):
    """Each value is a regular expression with no group."""

    GPU_CREATED = r"Created (?:TensorFlow )?device \(?\S{0,60}device:GPU:\d"
    XLA_ON_CPU = r"XLA service \S{1,20} initialized for platform Host"
    XLA_ON_CUDA = r"XLA service \S{1,20} initialized for platform CUDA"
    XLA_COMPILED = r"Compiled cluster using XLA"
    BATCHING = r"Wrapping session to perform batch processing"
    WARMUP_READ = r"Number of warmup records read: \d+"
    WARMUP_ITERATIONS = r"num_request_iterations"
    SINGLE_MODEL = r"Building single TensorFlow model file config"
    TAGS = r"SavedModel load for tags \{[^}]{0,200}\}"
    MIXED_PRECISION = r"Running inference with bfloat16 auto mixed precision"
    PROFILER = r"Profiler service is enabled"
    SSL = r"Using SSL credentials"
    ALTS = r"Using ALTS credentials"
    UNIX_SOCKET = r"Running gRPC ModelServer at UNIX socket"
    LISTENING = r"Running gRPC ModelServer at \S{1,60}:\d|Exporting HTTP/REST API"


FLAG_MARKERS = {
    "model_name": Marker.SINGLE_MODEL,
    "model_base_path": Marker.SINGLE_MODEL,
    "enable_batching": Marker.BATCHING,
    "enable_model_warmup": Marker.WARMUP_READ,
    "num_request_iterations_for_warmup": Marker.WARMUP_ITERATIONS,
    "saved_model_tags": Marker.TAGS,
    "mixed_precision": Marker.MIXED_PRECISION,
    "enable_profiler": Marker.PROFILER,
    "ssl_config_file": Marker.SSL,
    "use_alts_credentials": Marker.ALTS,
    "grpc_socket_path": Marker.UNIX_SOCKET,
}
"""The line that shows a flag at work."""

_ANY = re.compile("|".join(marker.value for marker in Marker))


def find_marker(line: str) -> tuple[Marker, str] | None:
    """The marker in a line, and the text that matched it."""
    if match := _ANY.search(line, 0, _SEARCHED):
        return next(marker for marker in Marker if re.fullmatch(marker.value, match[0])), match[0]
    return None
