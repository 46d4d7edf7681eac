from pathlib import Path
from textwrap import dedent

import pytest

from validator.deployments.reader import read_workload
from validator.deployments.workload import Overrides


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write_file(name, text):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(dedent(text).lstrip("\n"))
        return Path(name)

    return write_file


@pytest.fixture
def read(write):
    return lambda text, **overrides: read_workload([write("f.yaml", text)], Overrides(**overrides))


@pytest.fixture
def service(read, compose):
    def read_service(body, rest="", **overrides):
        return read(f"services:\n  s: {{image: x, {body}}}\n{rest}", **overrides)

    return read_service


@pytest.fixture
def container(read):
    def read_container(body, rest="", **overrides):
        return read(f"kind: Pod\nspec: {{containers: [{{name: a, image: x, {body}}}], {rest}}}", **overrides)

    return read_container
