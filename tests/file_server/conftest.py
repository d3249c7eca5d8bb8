import tomllib
from importlib import resources

import pytest


@pytest.fixture
def scratch_folder(tmp_path, monkeypatch, home):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def paper():
    """The example that ships."""
    return tomllib.loads(resources.files("fallow.sim").joinpath("example_files/file_server.toml").read_text())
