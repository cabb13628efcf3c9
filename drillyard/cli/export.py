"""Write the ONNX model of a run or a checkpoint, with no environment running."""

import argparse
import json


def add_arguments(parser: argparse.ArgumentParser) -> None:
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


def run(arguments: argparse.Namespace) -> None:
    from drillyard.export.api import export_onnx

    models = export_onnx(
        arguments.source,
        arguments.out,
        behavior=arguments.behavior,
        runtime=arguments.runtime,
        sensors=arguments.sensors,
    )
    paths = {behavior: str(path) for behavior, path in models.items()}
    print(json.dumps(paths) if arguments.json else "\n".join(paths.values()))
