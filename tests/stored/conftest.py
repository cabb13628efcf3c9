import shutil

import pytest


@pytest.fixture(autouse=True)
def in_a_copy(request, tmp_path, monkeypatch):
    """Of the folder that the test's module names as `STORED`."""
    stored = request.module.STORED
    monkeypatch.chdir(shutil.copytree(stored, tmp_path / stored.name))
