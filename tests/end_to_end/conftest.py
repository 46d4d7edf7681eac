import io
import shlex
import sys
import tarfile
import uuid
from pathlib import Path

import pytest

from validator.image.scan import Scan


@pytest.fixture
def derive(docker_client, image, monkeypatch):
    """Build on the test image. The server's binary stays the same, so it is not scanned again."""
    monkeypatch.setattr("validator.features.image.steps.scan_server", lambda *_: Scan())
    tags = []

    def build(*lines, files=None, base=image):
        context = io.BytesIO()
        with tarfile.open(fileobj=context, mode="w") as archive:
            for name, content in {
                "Dockerfile": "\n".join([f"FROM {base}", *lines]),
                **(files or {}),
            }.items():
                if isinstance(content, Path):
                    archive.add(content, name)
                    continue
                member = tarfile.TarInfo(name)
                member.size, member.mode = len(content), 0o755
                archive.addfile(member, io.BytesIO(content.encode()))
        context.seek(0)
        tags.append(f"validate-serving-derived:{uuid.uuid4().hex[:12]}")
        docker_client.images.build(fileobj=context, custom_context=True, tag=tags[-1], rm=True, nocache=True)
        return tags[-1]

    yield build
    for tag in tags:
        docker_client.images.remove(tag, force=True)


@pytest.fixture
def bad_server(tmp_path):
    script = tmp_path / "bad-server"
    source = Path(__file__).parents[1] / "support" / "bad_server.py"
    script.write_text(f'#!/bin/sh\nexec {shlex.join([sys.executable, "-I", str(source)])} "$@"\n')
    script.chmod(0o755)
    return script


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    """A run may leave a request file in the working directory."""
    monkeypatch.chdir(tmp_path)
