"""Configs as editors, shells and people save them."""

import codecs
from pathlib import Path

import pytest

from drillyard.config.yaml_file import parse_yaml
from drillyard.errors import InputError

CLEAN = """\
behaviors:
  Bälle:
    max_steps: 5000000
    hyperparameters:
      learning_rate: 0.0005
"""
SAME_AS_CLEAN = {
    "byte-order mark": codecs.BOM_UTF8 + CLEAN.encode(),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "PowerShell": codecs.BOM_UTF16_LE + CLEAN.replace("\n", "\r\n").encode("utf-16-le"),
    "UTF-16 big endian": codecs.BOM_UTF16_BE + CLEAN.encode("utf-16-be"),
    "UTF-16 without a mark": CLEAN.encode("utf-16-le"),
    "UTF-32": CLEAN.encode("utf-32"),
    "Notepad's ANSI": CLEAN.encode("cp1252"),
    "no-break spaces": CLEAN.replace(" ", "\xa0"),
    "document markers": f"---\n{CLEAN}...\n",
    "exponent without a point": CLEAN.replace("0.0005", "5e-4").replace("5000000", "5e6"),
    "exponent without a sign": CLEAN.replace("5000000", "5.0e6"),
    "quoted numbers": CLEAN.replace("0.0005", "'5e-4'").replace("5000000", '"5.0E6"'),
    "underscores": CLEAN.replace("5000000", "5_000_000"),
    "leading zero": CLEAN.replace("5000000", "05000000"),
    "nulls": CLEAN + "      beta: null\n    network_settings:\n    self_play: ~\nenv_settings:\ndefault_settings:\n",
    "JSON": '{"behaviors": {"B\\u00e4lle": {"max_steps": 5e6, "hyperparameters": {"learning_rate": 5e-4}}}}',
}


@pytest.mark.parametrize("variant", SAME_AS_CLEAN)
def test_an_ordinary_variant_resolves_like_the_clean_file(load, variant):
    settings = load(SAME_AS_CLEAN[variant])
    assert settings.to_dict() == load(CLEAN).to_dict()
    assert settings.behaviors["Bälle"].max_steps == 5_000_000
    assert settings.behaviors["Bälle"].hyperparameters.learning_rate == 0.0005


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32", "cp1252"])
@pytest.mark.parametrize("name", ["é", "ÄÖÜ", "Größe/Ærø", "Ñandú €5 ±3°", "Œuf"])
def test_a_path_that_is_not_ascii_is_read_as_it_was_saved(load, name, encoding):
    assert load(f"env_settings:\n  env_path: {name}\n".encode(encoding)).env_settings.env_path == name


@pytest.mark.parametrize("name", ["€c", "│✅", "ル트트테日ルボル", "МЧЧММегЯвбЧЯЧвжеЯбЯбЯЯеабгввдд"])
def test_valid_utf_8_is_never_taken_for_another_encoding(load, name):
    assert load(f"env_settings:\n  env_path: {name}\n").env_settings.env_path == name


@pytest.mark.parametrize("quote", ["'", '"'])
def test_a_no_break_space_in_quotes_is_kept_also_when_the_config_is_saved(load, quote):
    settings = load(f"env_settings:\n\xa0\xa0env_path:\xa0{quote}My\xa0Game{quote}\xa0# Don't\n\xa0\xa0seed:\xa03\n")
    for each in (settings, load(settings.to_yaml())):
        assert (each.env_settings.env_path, each.env_settings.seed) == ("My\xa0Game", 3)


def test_anchors_and_merge_keys_share_settings_without_a_warning(load, caplog):
    behaviors = load(
        "behaviors:\n  A: &a {max_steps: 20000, time_horizon: 7}\n  B: *a\n  C:\n    time_horizon: 9\n    <<: *a\n"
    ).behaviors
    assert [(b.max_steps, b.time_horizon) for b in behaviors.values()] == [(20000, 7), (20000, 7), (20000, 9)]
    assert not caplog.messages


@pytest.mark.parametrize("name", ["2048", "007", "1.10", "on", "null", "2024-05-01"])
def test_a_behavior_name_is_kept_as_written(load, name):
    assert list(load(f"behaviors:\n  {name}: {{}}\n").behaviors) == [name]


@pytest.mark.parametrize("run_id", ["007", "12", "2024-05-01", "1.10", "3e-4"])
def test_a_run_id_that_looks_like_a_number_or_a_date_is_kept_as_written(load, run_id):
    assert load(f"checkpoint_settings:\n  run_id: {run_id}\n").checkpoint_settings.run_id == run_id


def test_a_builds_arguments_are_kept_as_written(load):
    settings = load("env_settings:\n  env_args: [--gravity, 9.80, --night, true, --level, 3]\n")
    assert settings.env_settings.env_args == ["--gravity", "9.80", "--night", "true", "--level", "3"]


@pytest.mark.parametrize("written", [r"C:\new\Ball.exe", r"'C:\new\Ball.exe'", r'"C:\\new\\Ball.exe"'])
def test_a_windows_path_keeps_its_backslashes(load, written):
    assert load(f"env_settings:\n  env_path: {written}\n").env_settings.env_path == r"C:\new\Ball.exe"


@pytest.mark.parametrize("written", [r'"C:\new\ball.exe"', r'"C:\Users\me\Ball.exe"'])
def test_a_windows_path_that_double_quotes_would_garble_is_refused(load, written):
    with pytest.raises(InputError, match="single quotes or forward slashes"):
        load(f"env_settings:\n  env_path: {written}\n")


def test_a_duplicate_key_is_reported_with_both_lines_and_the_last_wins(load, caplog):
    assert load(CLEAN + "    max_steps: 20000\n").behaviors["Bälle"].max_steps == 20000
    assert "line 6: duplicate key 'max_steps' replaces the one on line 3" in caplog.text


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_tab_is_reported_with_its_line(load, newline):
    with pytest.raises(InputError, match=r"config\.yaml, line 3: it holds a tab"):
        load(CLEAN.replace("    max_steps", "\tmax_steps").replace("\n", newline))


def test_a_code_fence_that_was_copied_along_is_named(load):
    with pytest.raises(InputError, match="line 1: this is a Markdown code fence"):
        load(f"```yaml\n{CLEAN}```\n")


def test_wrong_indentation_is_reported_with_the_line_itself(load):
    with pytest.raises(InputError, match=r"line 4: .*indentation.*\n +hyperparameters:"):
        load(CLEAN.replace("    hyperparameters", "   hyperparameters"))


@pytest.mark.parametrize("content", ["", "# Only a comment.\n", "- a list\n", "some words"])
def test_a_file_without_settings_says_how_a_config_starts(load, content):
    with pytest.raises(InputError, match=r"holds no settings\. A config starts with 'behaviors:'"):
        load(content)


def test_the_format_from_before_2020_is_recognized(load):
    with pytest.raises(InputError, match="format that ML-Agents used until mid-2020"):
        load("default:\n  trainer: ppo\n  batch_size: 1024\nBall:\n  normalize: true\n")


@pytest.mark.parametrize("content", [b"\x89PNG\r\n\x1a\n\x00\x81\x8d", b"\x08\x04\x12\x07onnx", b"\xff\xfe\x00"])
def test_a_binary_file_is_refused_by_name(load, content):
    with pytest.raises(InputError, match=r"config\.yaml is not"):
        load(content)


def test_a_model_given_for_a_config_is_not_text(load):
    with pytest.raises(InputError, match=r"config\.yaml is not"):
        load((Path(__file__).parents[1] / "stored/v1/runs/auto/Scales.onnx").read_bytes())


def test_a_file_above_one_megabyte_is_refused_before_it_is_parsed(load):
    with pytest.raises(InputError, match="above 1 MB"):
        load(b"\t" * 1_000_001)


@pytest.mark.parametrize("level", ["[{0}]", "{{<<: [{0}]}}"])
def test_aliases_that_expand_past_the_limit_are_refused(level):
    lines = [f"a{n}: &a{n} " + level.format(", ".join([f"*a{n - 1}"] * 9)) for n in range(1, 30)]
    with pytest.raises(InputError, match="more than 100,000 values"):
        parse_yaml("\n".join(["a0: &a0 {x: 1}", *lines]), "file")


@pytest.mark.parametrize("text", ["a: &a [*a]", "a: &a {<<: *a}", "- " * 3000 + "x"], ids=["list", "merge", "deep"])
def test_endless_nesting_is_refused(text):
    with pytest.raises(InputError, match="nested too deeply, or an alias refers to itself"):
        parse_yaml(text, "file")


@pytest.mark.parametrize("text", ["a: !!python/name:os.getcwd", "a: *missing", "[a]: 1", "a: !!bool maybe", "a: '"])
def test_yaml_that_cannot_be_built_is_a_message_about_its_source(text):
    with pytest.raises(InputError, match=r"^my file"):
        parse_yaml(text, "my file")
