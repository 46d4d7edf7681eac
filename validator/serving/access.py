"""What a client needs, beyond a host and a port, to be let in."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Access:
    is_secure: bool = False
    ca_file: str | None = None  # None trusts the client library's own list
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    prefix: str = ""  # of every REST path


OPEN = Access()
