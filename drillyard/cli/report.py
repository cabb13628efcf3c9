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


def run(arguments: argparse.Namespace) -> None:
    from drillyard.analysis.report import write_report

    report = write_report(arguments.runs, arguments.out)
    print(json.dumps(report.to_dict()) if arguments.json else report.path)
