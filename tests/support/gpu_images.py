"""The facts of official GPU images, laid over whichever CPU server really runs."""

import json
from dataclasses import replace
from pathlib import Path

from validator.image.cuda import CudaFiles
from validator.image.facts import ServerFacts
from validator.pipeline import stages
from validator.serving import releases

FIXTURES = json.loads((Path(__file__).parents[1] / "fixtures" / "gpu_images.json").read_text())


def with_facts_of(tag, image):
    known = FIXTURES[tag]
    flags = releases.flags_of(releases.release_of(known["version"]))
    server = ServerFacts(known["version"], known["tensorflow"], flags, 0)
    return replace(image, server=server, cuda=CudaFiles(**known["cuda"]))


def pose_as(tag, monkeypatch):
    inspect = stages.inspect_image
    monkeypatch.setattr(stages, "inspect_image", lambda *given, **_: with_facts_of(tag, inspect(*given)))
    monkeypatch.setattr(stages, "scan_image", lambda _workspace, image: image)
