import pytest

from drillyard.config.loader import load_settings


@pytest.fixture
def load(tmp_path):
    """Saves text or bytes as a config, and loads that file."""

    def save_and_load(content, overrides=None, **flags):
        path = tmp_path / "config.yaml"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return load_settings(path, overrides, **flags)

    return save_and_load
