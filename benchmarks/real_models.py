"""Real models must pass with no options, beyond the XLA flag for those that need it.

Usage: python benchmarks/real_models.py IMAGE MODELS [NAME...]
"""

import sys
from pathlib import Path

from measuring import VALIDATOR, XLA, once


def main(image: str, models: str, *names: str) -> int:
    worst = 0
    for base in [Path(models, name) for name in names] or sorted(Path(models).iterdir()):
        flags = [XLA] if base.name.endswith("_generate") else []
        run = once((*VALIDATOR, "--model", base, "--image", image, "--json", "-", "--", *flags))
        notable = [f"{c['id']} {c['status']}" for c in run.report["checks"] if c["status"] != "pass"]
        print(
            f"{base.name}: exit {run.code} in {run.seconds:.0f} s; "
            f"{', '.join(notable) or 'every check passed'}",
            flush=True,
        )
        worst = max(worst, run.code)
    return worst


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
