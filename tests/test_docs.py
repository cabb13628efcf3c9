"""The manual agrees with the code: its reference is current, its links lead somewhere and its examples are valid."""

import logging
import re
import runpy
import shlex
from pathlib import Path

import pytest

from drillyard.cli import _parser
from drillyard.config.loader import load_settings
from drillyard.sweep.checking import check_plan
from drillyard.sweep.plan import Plan
from drillyard.sweep.settings import read_sweep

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
            check_plan(Plan(read_sweep(path)))
        else:
            load_settings(path)
    assert caplog.messages == []


@pytest.mark.parametrize("example", examples("sh"))
def test_the_commands_of_an_example_take_its_flags(example):
    for line in example.splitlines():
        if line.startswith("drillyard "):
            _parser().parse_args(shlex.split(line, comments=True)[1:])
