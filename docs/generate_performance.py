"""Fills in the figures of docs/performance.md and the README from benchmarks/results. Run it after a benchmark."""

import json
import re
from collections import defaultdict
from pathlib import Path
from statistics import median
from typing import Any

ROOT = Path(__file__).parent.parent
RESULTS = ROOT / "benchmarks" / "results"
PAGES = [ROOT / "README.md", ROOT / "docs" / "performance.md"]
# What lies between the two comments is written here: `table`, `seeds` or `claim`, from the result file of that name.
BLOCK = re.compile(r"(<!-- (table|seeds|claim): (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)

Entries = dict[str, dict[str, Any]]  # A result file, by case.


def show(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def cell(runs: list[dict[str, Any]], column: str) -> str:
    """The median over the seeds, with their range. A figure that has an entry for each trainer gives only medians."""
    values = [run[column] for run in runs if column in run]
    if not values or isinstance(values[0], str):
        return ", ".join(dict.fromkeys(filter(None, values)))
    if isinstance(values[0], list):
        return " / ".join(show(median(each)) for each in zip(*values, strict=True))
    least, most = show(min(values)), show(max(values))
    return least if least == most else f"{show(median(values))} ({least} to {most})"


def table_lines(rows: list[list[str]]) -> list[str]:
    return ["", *(f"| {' | '.join(row)} |" for row in rows), ""]


def table(entries: Entries) -> str:
    columns = list(dict.fromkeys(column for entry in entries.values() for column in entry["runs"][0]))
    rows = [["Case", *columns], ["---"] * (1 + len(columns))]
    cases_by_origin = defaultdict(list)
    for case, entry in entries.items():
        rows.append([f"`{case}`", *(cell(entry["runs"], column) for column in columns)])
        ends = dict.fromkeys((entry["seeds"][0], entry["seeds"][-1]))
        origin = f"Commit {entry['commit']}; seeds: {' to '.join(map(str, ends))}; {entry['machine']}"
        if entry["steps"]:
            origin += f"; `--steps {entry['steps']}`"
        cases_by_origin[origin].append(f"`{case}`")
    lines = table_lines(rows)
    for origin, cases in cases_by_origin.items():
        lines += [f"{', '.join(cases)}: {origin}." if len(cases_by_origin) > 1 else f"{origin}.", ""]
    return "\n".join(lines) + "\n"


def seeds(entries: Entries) -> str:
    """The steps of each seed of the suite's tasks, or the score at which it failed."""
    rows = [["Case", "Score", "Held out", "Each seed's steps"], ["---"] * 4]
    for case, entry in entries.items():
        figures = (
            f"**{show(run['Last score'])} after {run['Steps']:,}**" if run["Failed seeds"] else f"{run['Steps']:,}"
            for run in entry["runs"]
        )
        flags = entry["flags"]
        rows.append([f"`{case}`", show(flags["score"]), "yes" if flags["held_out"] else "", "; ".join(figures)])
    return "\n".join(table_lines(rows)) + "\n"


def claim(entries: Entries) -> str:
    speedups = [median(run["Times as fast"] for run in entry["runs"]) for entry in entries.values()]
    return (
        f"With default flags and no compiler, Drillyard does {min(speedups):.1f} to {max(speedups):.1f} times as"
        " many agent steps a second as\n`mlagents-learn` 1.1.0 on the same YAML and a stand-in player, start-up"
        " included.\n"
    )


def render(text: str, results: Path = RESULTS) -> str:
    def fill(block: re.Match[str]) -> str:
        start, kind, name, end = block.groups()
        path = results / f"{name}.json"
        write = {"table": table, "seeds": seeds, "claim": claim}[kind]
        return start + (write(json.loads(path.read_bytes())) if path.exists() else "") + end

    return BLOCK.sub(fill, text)


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(render(page.read_text(encoding="utf-8")), encoding="utf-8", newline="\n")
