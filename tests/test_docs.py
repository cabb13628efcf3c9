"""The manual agrees with the code: its reference is current, its links lead somewhere and its examples are valid."""

import argparse
import json
import logging
import re
import runpy
import shlex
from pathlib import Path

import pytest

from drillyard.cli import _parser
from drillyard.config.loader import load_settings
from drillyard.sweep.checking import check_plan
from drillyard.sweep.plan import SweepPlan, read_sweep

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)


def examples(language):
    return [
        pytest.param(code, id=f"{page.name}-{number}")
        for page in PAGES
        for number, (kind, code) in enumerate(FENCE.findall(page.read_text(encoding="utf-8")))
        if kind == language
    ]


def prose(page):
    return FENCE.sub("", page.read_text(encoding="utf-8"))


def anchors(page):
    headings = re.findall(r"^#+ (.*)$", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w-]", "", heading.lower().replace(" ", "-")) for heading in headings}


def test_the_settings_reference_is_current():
    generator = runpy.run_path(str(ROOT / "docs" / "generate_settings.py"))
    assert generator["PAGE"].read_text(encoding="utf-8") == generator["render"](), "Run docs/generate_settings.py."


def test_the_figures_are_those_of_the_result_files():
    generator = runpy.run_path(str(ROOT / "docs" / "generate_performance.py"))
    texts = [page.read_text(encoding="utf-8") for page in generator["PAGES"]]
    assert texts == [generator["render"](text) for text in texts], "Run docs/generate_performance.py."
    assert [path.name for path in generator["RESULTS"].glob("*") if f"table: {path.stem} " not in texts[1]] == []


def test_a_benchmark_records_each_seed_and_the_pages_show_it(tmp_path):
    record = runpy.run_path(str(ROOT / "benchmarks" / "common.py"))["record"]
    record.__globals__["commit"] = lambda: "abc1234"  # The tests also run outside a clone.
    render = runpy.run_path(str(ROOT / "docs" / "generate_performance.py"))["render"]
    options = argparse.Namespace(seeds=2, first_seed=1, steps=None, out=tmp_path)
    record("speed", "slow", {}, lambda seed, folder: {"Times as fast": 99}, options)
    record("speed", "fast", {"batch": 64}, lambda seed, folder: {"Times as fast": 4 + seed}, options)
    record("speed", "slow", {}, lambda seed, folder: {"Times as fast": 2}, options)

    assert json.loads((tmp_path / "speed.json").read_bytes())["fast"]["flags"] == {"batch": 64}
    table = render("<!-- table: speed -->\n<!-- end -->", tmp_path)
    assert "| `slow` | 2 |\n| `fast` | 5.5 (5 to 6) |\n\nCommit abc1234; seeds: 1 to 2; " in table
    assert "2.0 to 5.5 times" in render("<!-- claim: speed -->\n<!-- end -->", tmp_path)
    assert render("<!-- table: other -->\n9\n<!-- end -->", tmp_path) == "<!-- table: other -->\n<!-- end -->"


def test_a_failed_seed_is_shown_with_its_score_and_not_as_a_success():
    seeds = runpy.run_path(str(ROOT / "docs" / "generate_performance.py"))["seeds"]
    reached = {"Steps": 1200, "Last score": 9.5, "Failed seeds": ""}
    failed = {"Steps": 5000, "Last score": 4.25, "Failed seeds": "2"}
    shown = seeds({"maze": {"flags": {"score": 9, "held_out": True}, "runs": [reached, failed]}})
    assert "| `maze` | 9 | yes | 1,200; **4.25 after 5,000** |" in shown


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings_that_exist(page):
    for target in re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page)):
        path, _, anchor = target.partition("#")
        linked = page.parent / path if path else page
        assert linked.exists(), target
        assert not anchor or anchor in anchors(linked), target


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"](docs/{page.name})" not in prose(PAGES[0])] == []


@pytest.mark.parametrize("example", examples("yaml"))
def test_a_yaml_example_is_a_config_that_loads_without_warnings(example, tmp_path, caplog):
    (path := tmp_path / "example.yaml").write_text(example, encoding="utf-8")
    with caplog.at_level(logging.WARNING):
        if re.search(r"^search:", example, re.MULTILINE):
            check_plan(SweepPlan(read_sweep(path)))
        else:
            load_settings(path)
    assert caplog.messages == []


@pytest.mark.parametrize("example", examples("sh"))
def test_the_commands_of_an_example_take_its_flags(example):
    for line in example.splitlines():
        if line.startswith("drillyard "):
            _parser().parse_args(shlex.split(line, comments=True)[1:])
