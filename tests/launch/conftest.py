"""An image that is only a folder, which is all that planning a launch reads."""

from contextlib import ExitStack, nullcontext
from dataclasses import dataclass
from pathlib import Path

import pytest

from validator.core.deadline import Deadline
from validator.core.progress import silent
from validator.image.command import ServerCommand
from validator.image.facts import ImageFacts, ServerFacts
from validator.launch.config import read_config
from validator.launch.workspace import open_workspace
from validator.runtimes.files import FolderFiles
from validator.runtimes.interface import ImageInfo

STOCK = ("--port=8500", "--rest_api_port=8501", "--model_name=model", "--model_base_path=/models/model")


@dataclass
class FolderImage:
    root: Path
    shares_files: bool = False
    shares_network: bool = False
    name: str = "folder"

    def prepare(self, *_):
        return ImageInfo(None, entrypoint=("tensorflow_model_server",))

    def files(self, deadline):
        return nullcontext(FolderFiles(self.root, deadline))

    def close(self):
        pass


@pytest.fixture
def saved(tmp_path):
    """Makes the folders of SavedModels under tmp_path. `image/...` is inside the image."""

    def make(*folders):
        for folder in folders:
            (tmp_path / folder).mkdir(parents=True)
            (tmp_path / folder / "saved_model.pb").write_text("graph")

    (tmp_path / "image").mkdir()
    return make


@pytest.fixture
def configured(tmp_path, saved):
    """The arguments of `plan_launch` for a deployment."""
    with ExitStack() as stack:

        def make(deployment, before=STOCK, forwards=True, **runtime):
            opening = open_workspace(
                FolderImage(tmp_path / "image", **runtime), deployment, Deadline(60), silent
            )
            workspace = stack.enter_context(opening)
            command = ServerCommand(flags=deployment.flags, before=before, forwards=forwards, certain=True)
            image = ImageFacts(workspace.info, command, ServerFacts("2.19.1"))
            return workspace, image, deployment, read_config(workspace, image, deployment.model)

        yield make
