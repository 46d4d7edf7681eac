import pytest

from validator.core.deadline import Deadline
from validator.core.deployment import Deployment, Mount
from validator.image.view import ImageView
from validator.runtimes.interface import ImageInfo
from validator.runtimes.select import select_runtime


@pytest.fixture
def host():
    """This machine's own files."""
    with ImageView(select_runtime(Deployment()), ImageInfo(None), (), Deadline(300)) as view:
        yield view


@pytest.fixture
def rooted(tmp_path):
    """An image whose whole file system is mounted from a folder that holds these files."""

    def view(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        return ImageView(
            select_runtime(Deployment(image="unused", runtime="docker")),
            ImageInfo(None),
            [Mount(tmp_path, "/")],
            Deadline(60),
        )

    return view
