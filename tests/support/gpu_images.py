"""The facts of official GPU images, laid over whichever CPU server really runs."""

import json
from dataclasses import replace
from pathlib import Path

from validator.features.image import steps
from validator.image.cuda import CudaFiles
from validator.image.facts import ServerFacts
from validator.image.scan import Scan
from validator.serving import releases

FIXTURES = json.loads((Path(__file__).parents[1] / "fixtures" / "gpu_images.json").read_text())


def with_facts_of(tag, image):
    known = FIXTURES[tag]
    flags = releases.flags_of(releases.release_of(known["version"]))
    server = ServerFacts(known["version"], known["tensorflow"], flags, 0)
    return replace(image, server=server, cuda=CudaFiles(**known["cuda"]))


def pose_as(tag, monkeypatch):
    inspect = steps.inspect_image
    monkeypatch.setattr(steps, "inspect_image", lambda *given, **_: with_facts_of(tag, inspect(*given)))
    monkeypatch.setattr(steps, "scan_server", lambda *_: Scan())
    monkeypatch.setattr(steps.cuda, "find_tools", lambda *_: CudaFiles(**FIXTURES[tag]["cuda"]))
