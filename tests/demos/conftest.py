import pytest

from tests.cli.conftest import command
from tests.demos.recordings import match_expert

__all__ = ["command"]


@pytest.fixture(scope="session")
def expert(tmp_path_factory):
    return match_expert(tmp_path_factory.mktemp("demos") / "match.demo")
