"""Lines of the server's log that show what it has done."""

import re
from enum import Enum

_SEARCHED = 2000  # characters at the start of a line


class Marker(Enum):
    """Each value is a regular expression with no group."""

    GPU_CREATED = r"Created (?:TensorFlow )?device \(?\S{0,60}device:GPU:\d"
    XLA_ON_CPU = r"XLA service \S{1,20} initialized for platform Host"
    XLA_ON_CUDA = r"XLA service \S{1,20} initialized for platform CUDA"
    XLA_COMPILED = r"Compiled cluster using XLA"
    WARMUP_READ = r"Number of warmup records read: \d+"
    LISTENING = r"Running gRPC ModelServer at \S{1,60}:\d|Exporting HTTP/REST API"


_ANY = re.compile("|".join(marker.value for marker in Marker))


def find_marker(line: str) -> tuple[Marker, str] | None:
    """The marker in a line, and the text that matched it."""
    if match := _ANY.search(line, 0, _SEARCHED):
        return next(marker for marker in Marker if re.fullmatch(marker.value, match[0])), match[0]
    return None
