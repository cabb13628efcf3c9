"""Configs from public ML-Agents projects, read a second time with plain PyYAML."""

import pytest
import yaml

from drillyard.config.loader import load_settings
from drillyard.errors import InputError

REFUSED_BY_MLAGENTS = {"OleguerCanal__curriculum_completionist.yaml": "is above batch_size"}


@pytest.fixture(scope="module")
def accepted(real_files):
    paths = [*real_files.glob("configs/**/*.yaml"), *real_files.glob("results/*/configuration.yaml")]
    paths = [path for path in paths if path.parent.name != "legacy" and path.name not in REFUSED_BY_MLAGENTS]
    assert paths
    return {path: load_settings(path) for path in sorted(paths)}


def differences(written, resolved, path=()):
    """The values of a file that did not arrive."""
    if isinstance(resolved, dict) and "curriculum" in resolved and "curriculum" not in str(written):
        resolved = resolved["curriculum"][0]["value"]
    if isinstance(resolved, dict) and "sampler_type" in resolved and not isinstance(written, dict):
        resolved = resolved["sampler_parameters"]["value"]
    if isinstance(written, dict):
        for key, value in written.items():
            yield from differences(value, resolved[key], (*path, key)) if key in resolved else [(*path, key)]
    elif isinstance(written, list):
        for position, pair in enumerate(zip(written, resolved, strict=True)):
            yield from differences(*pair, (*path, position))
    elif written is not None and type(resolved)(float(written) if type(resolved) is int else written) != resolved:
        yield path


def test_every_written_value_arrives_or_is_warned_about(accepted, caplog):
    for path, settings in accepted.items():
        written, resolved = yaml.safe_load(path.read_text(encoding="utf-8-sig")), settings.to_dict()
        for name, own in written.get("behaviors", {}).items():
            inherited = {key: value for key, value in (written.get("default_settings") or {}).items() if key not in own}
            written["behaviors"][name] = inherited | own
        for *_, key in differences(written, resolved):
            caplog.clear()
            load_settings(path)
            assert f"'{key}'" in caplog.text, path.name


def test_every_config_resolves_to_itself_once_saved(accepted):
    for path, settings in accepted.items():
        assert load_settings(settings.to_dict()).to_dict() == settings.to_dict(), path.name


def test_what_mlagents_refuses_is_refused_with_the_reason(real_files):
    reasons = dict.fromkeys(real_files.glob("configs/legacy/*.yaml"), "until mid-2020")
    reasons |= {real_files / "configs/users" / name: reason for name, reason in REFUSED_BY_MLAGENTS.items()}
    for path, reason in reasons.items():
        with pytest.raises(InputError, match=reason):
            load_settings(path)
