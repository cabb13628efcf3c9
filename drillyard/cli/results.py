"""The commands `export` and `report`, which read what a run has written."""

import argparse
import json

from drillyard.cli.arguments import keywords


def add_export_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", help="A run folder or a .pt file, from Drillyard or from mlagents-learn.")
    parser.add_argument("--out", help="A file ending in .onnx, or a folder.")
    parser.add_argument("--behavior", help="Export only this behavior.")
    parser.add_argument("--runtime", choices=["sentis", "barracuda"], help="What will run the model in Unity.")
    parser.add_argument(
        "--sensors",
        nargs="+",
        metavar="SHAPE",
        help="For a checkpoint of mlagents-learn without its .onnx: shapes such as 8, 3x84x84 or goal:2.",
    )


def run_export(arguments: argparse.Namespace) -> None:
    """Write the ONNX model of a run or a checkpoint, with no environment running."""
    from drillyard.export.api import export_onnx

    models = export_onnx(**keywords(arguments, "debug"))
    paths = {behavior: str(path) for behavior, path in models.items()}
    print(json.dumps(paths) if arguments.json else "\n".join(paths.values()))


def add_report_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "runs",
        nargs="+",
        metavar="RUN",
        help="A run folder from Drillyard or mlagents-learn, a folder of runs, or a pattern such as results/ball-*.",
    )
    parser.add_argument("--out", default="report.html", help="The page to write. The default is report.html.")
    parser.add_argument("--no-groups", action="store_true", help="Show every run alone, even if it repeats another.")


def run_report(arguments: argparse.Namespace) -> None:
    """Write one HTML page with the learning curves, times and settings of runs."""
    from drillyard.report.page import write_report

    report = write_report(arguments.runs, arguments.out, join_repeats=not arguments.no_groups)
    print(json.dumps(report.to_dict()) if arguments.json else report.path)
