"""The server's Prometheus page.

`prometheus_client` cannot read it: once XLA has compiled, one label holds raw newlines.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

DEFAULT_PATH = "/monitoring/prometheus/metrics"
CONFIG = "prometheus_config { enable: true }\n"

_SAMPLE = re.compile(r"^:tensorflow:([\w:]+)\{([^\n]*)\} ([-+]?[\d.]{1,40}(?:e[-+]?\d{1,2})?)$", re.MULTILINE)


@dataclass(frozen=True)
class Metrics:
    samples: Mapping[tuple[str, str], float] = field(default_factory=dict)  # (name, labels) -> value

    def total(self, name: str, label: str = "") -> float:
        """The sum of a metric's series that have this label. A series is absent until first recorded."""
        return sum(value for (key, labels), value in self.samples.items() if key == name and label in labels)

    @property
    def compilations(self) -> int:
        return int(self.total("core:xla_compilations"))

    def launches(self, device: str) -> int:
        """Calls of must-compile functions on CPU or GPU, whether or not compilation is enabled."""
        return int(self.total("core:xla_launch_counter", f'device="{device}"'))


def parse(page: str) -> Metrics:
    found = _SAMPLE.findall(page)
    return Metrics({(name, labels): float(value) for name, labels, value in found if _is_number(value)})


def _is_number(text: str) -> bool:
    return text.count(".") <= 1 and any(character.isdigit() for character in text.partition("e")[0])
