"""Search for good settings by training many runs, and rank them. The same command continues a stopped sweep."""

import argparse
import json
import sys
from contextlib import redirect_stdout

from drillyard.errors import RunError
from drillyard.system.console import say


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="SWEEP", help="A YAML file that names a config and the settings to search.")
    parser.add_argument("--out", metavar="FOLDER", help="For the results. Default: results/NAME, for NAME.yaml.")
    parser.add_argument("--retry-failed", action="store_true", help="Run the trials that failed earlier again.")
    parser.add_argument("--mix-versions", action="store_true", help="Continue a sweep of another Drillyard version.")


def run(arguments: argparse.Namespace) -> None:
    from drillyard.sweep.api import run_sweep
    from drillyard.sweep.ranking import table

    with redirect_stdout(sys.stderr):  # Ray prints there.
        result = run_sweep(arguments.file, arguments.out, arguments.retry_failed, arguments.mix_versions)
    if arguments.json:
        lines = [json.dumps(result.to_dict())]
    else:
        rows = table(result.rows)
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        lines += [f"Best config: {result.best_config}"] if result.best_config else []
        lines += [f"Report: {result.report}"]
        lines += [] if result.finished else ["Stopped before the last trial. The same command continues the sweep."]
    say("\n".join(lines), sys.stdout)
    if result.finished and not result.best_config:
        reason = next((f" {row.trial} failed. {row.error}" for row in result.rows if row.error), "")
        raise RunError(f"No trial finished.{reason}\nOnce the cause is mended, --retry-failed runs them again.")
