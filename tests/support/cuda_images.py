"""Fixtures for a CUDA image of TF Serving, whole or with one thing missing."""

import os
import shutil
import subprocess
import uuid
from pathlib import Path

import pytest

from tests.support.engines import need
from validator.launch.simulated_gpu import build

# What an image may lack -> the Dockerfile's lines that take it away.
LACKS = {
    "cudnn": ["RUN rm /usr/lib/x86_64-linux-gnu/libcudnn*"],
    "libdevice": ["RUN rm -r /usr/local/cuda/nvvm"],
    "ptxas": ["RUN rm /usr/local/cuda/bin/ptxas"],
    "compiler": ["COPY skip.so /opt/", "RUN echo /opt/skip.so > /etc/ld.so.preload"],
}


@pytest.fixture(scope="session")
def built_stand_ins():
    """The folder with every stand-in, compiled from the sources as they are now."""
    failure = build.build()
    need(failure is None, f"the stand-ins cannot be built: {failure}")
    return build.BUILT


@pytest.fixture(scope="session")
def cuda_image(docker_client):
    """Any TF Serving image for CUDA; by default the one that containers/test-server builds."""
    name = os.environ.get("VALIDATE_SERVING_TEST_CUDA_IMAGE", "validate-serving-test:cuda")
    need(docker_client.images.list(name), f"no image {name}: run containers/test-server/build.sh --cuda")
    return name


@pytest.fixture(scope="session")
def cuda_image_without(docker_client, cuda_image, tmp_path_factory):
    """`cuda_image_without("cudnn")` is the name of an image that lacks it. Each is built once."""
    tags = {}

    def without(missing):
        if missing not in tags:
            context = tmp_path_factory.mktemp("image")
            (context / "Dockerfile").write_text("\n".join([f"FROM {cuda_image}", *LACKS[missing]]))
            if missing == "compiler":
                _compile(Path(__file__).with_name("skip_cuda_compiler.c"), context / "skip.so")
            tag = f"validate-serving-derived:no-{missing}-{uuid.uuid4().hex[:12]}"
            docker_client.images.build(path=str(context), tag=tag, rm=True, nocache=True)
            tags[missing] = tag
        return tags[missing]

    yield without
    for tag in tags.values():
        docker_client.images.remove(tag, force=True)


def _compile(source, library):
    need(shutil.which("gcc"), "no gcc")
    subprocess.run(["gcc", "-shared", "-fPIC", "-o", library, source], check=True)
