"""Write one HTML page with the learning curves, times and settings of runs."""

import argparse
import json


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "runs",
        nargs="+",
        metavar="RUN",
        help="A run folder from Drillyard or mlagents-learn, a folder of runs, or a pattern such as results/ball-*.",
    )
    parser.add_argument("--out", default="report.html", help="The page to write. The default is report.html.")
    parser.add_argument("--no-groups", action="store_true", help="Show every run alone, even if it repeats another.")


def run(arguments: argparse.Namespace) -> None:
    from drillyard.report import write_report

    report = write_report(arguments.runs, arguments.out, join_repeats=not arguments.no_groups)
    print(json.dumps(report.to_dict()) if arguments.json else report.path)
