"""The commands `export`, `runs`, `report` and `hub`, which read what a run has written."""

import argparse
import sys
from dataclasses import asdict
from typing import Any

from drillyard.cli.arguments import add_flags, add_output_arguments, format_table, keywords, shown
from drillyard.cli.playing import PLAYING_FLAGS
from drillyard.errors import InputError
from drillyard.system.console import say
from drillyard.system.files import user_path


def add_export_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "source", help="A run folder or a .pt file, also of mlagents-learn, or a Stable-Baselines3 .zip."
    )
    parser.add_argument("--out", help="A file ending in .onnx, or a folder.")
    parser.add_argument("--behavior", help="Export only this behavior. For a .zip, the model's name.")
    parser.add_argument("--runtime", choices=["sentis", "barracuda"], help="What will run the model in Unity.")
    parser.add_argument(
        "--sensors",
        nargs="+",
        metavar="SHAPE",
        help="Shapes such as 8, 3x84x84 or goal:2, for a .zip or a checkpoint of mlagents-learn without its .onnx.",
    )
    parser.add_argument(
        "--normalization", metavar="FILE", help="For a .zip: an .npz of VecNormalize's numbers, or none."
    )
    levels_help = "Write weaker models instead, such as easy=0.4,medium=0.7: shares of the way up from random play."
    parser.add_argument("--levels", metavar="NAME=SHARE,...", help=levels_help)
    parser.add_argument("--episodes", type=int, help="With --levels: how many to play for each try. Default: 150.")
    parser.add_argument("--seed", type=int, help="With --levels: of the environment. Default: 0.")
    add_flags(parser, PLAYING_FLAGS)


def run_export(arguments: argparse.Namespace) -> None:
    """Write the ONNX model of a run or a checkpoint, or with --levels weaker copies of it."""
    playing = {
        name: value for name in ("episodes", "seed", *PLAYING_FLAGS) if (value := getattr(arguments, name)) is not None
    }
    if arguments.levels is not None:
        _run_levels(arguments, playing)
        return
    if playing:
        raise InputError(f"--{next(iter(playing)).replace('_', '-')} is for --levels. A plain export plays nothing.")
    from drillyard.export.api import export_onnx

    models = export_onnx(**keywords(arguments, "debug", "levels", "episodes", "seed", *PLAYING_FLAGS))
    print(shown(arguments, models, "\n".join(map(str, models.values()))))


def _run_levels(arguments: argparse.Namespace, playing: dict[str, Any]) -> None:
    from drillyard.evaluation.levels import export_levels, parse_levels

    if arguments.normalization or arguments.source.lower().endswith(".zip"):
        raise InputError("--levels needs a run or a checkpoint, and not a model of Stable-Baselines3.")
    if arguments.sensors:
        raise InputError(
            "--levels needs a checkpoint of mlagents-learn to lie beside its .onnx, in place of --sensors."
        )
    own = {"behavior": arguments.behavior, "runtime": arguments.runtime, "debug": arguments.debug}
    result = export_levels(arguments.source, parse_levels(arguments.levels), arguments.out, **own, **playing)
    rows = [
        ["Level", "Wanted", "Measured", "Score", "Handicap", "File"],
        ["random play", "", "0.00", f"{result.random_score:.4g}", "", ""],
    ]
    for each in sorted(result.levels, key=lambda level: level.wanted):
        shares = f"{each.wanted:.2f}", f"{each.measured:.2f}"
        rows.append([each.name, *shares, f"{each.score:.4g}", f"{each.handicap:.3f}", str(each.path)])
    rows.append(["the model", "", "1.00", f"{result.model_score:.4g}", "", ""])
    print(shown(arguments, asdict(result), format_table(rows)))


def add_runs_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--results-dir", default="results", help="The folder that holds the runs. Default: results.")


def run_runs(arguments: argparse.Namespace) -> None:
    """List the runs of a results folder, with their notes, scores and verdicts."""
    from drillyard.report.listing import list_runs

    entries = list_runs(user_path(arguments.results_dir))
    columns = {"Run": "run_id", "Behavior": "behavior", "Steps": "steps", "Score": "score", "Success": "success"}
    columns |= {"Verdict": "verdict", "Parent": "parent", "Game": "game_commit", "Note": "note"}
    rows = [[_cell(key, getattr(entry, key)) for key in columns.values()] for entry in entries]
    text = format_table([list(columns), *rows]) if rows else f"There is no run in {arguments.results_dir}."
    say(shown(arguments, {"runs": list(map(asdict, entries))}, text), sys.stdout)


def _cell(key: str, value: Any) -> str:
    if isinstance(value, int | float):
        return f"{value:,}" if key == "steps" else f"{value:.4g}"
    return " ".join((value or "-").split("_" if key == "verdict" else None))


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
    print(shown(arguments, report.to_dict(), str(report.path)))


def add_hub_arguments(parser: argparse.ArgumentParser) -> None:
    """The flags of `mlagents-push-to-hf` and `mlagents-load-from-hf`."""
    actions = parser.add_subparsers(dest="action", required=True, metavar="ACTION")
    push = actions.add_parser("push", help="Upload a run, with a model card.")
    pull = actions.add_parser("pull", help="Download a run, also one of mlagents-learn.")
    for action in (push, pull):
        action.add_argument("--repo-id", required=True, metavar="USER/NAME", help="The repository on the Hub.")
        add_output_arguments(action, argparse.SUPPRESS)
    push.add_argument("--run-id", help="The run's name in results, unless --local-dir is its own folder.")
    push.add_argument("--local-dir", help="The run's folder, or the one that holds it.")
    push.add_argument("--commit-message", default="Push to Hub", help="Default: Push to Hub.")
    push.add_argument("--configfile-name", default="configuration.yaml", help="The run's config, in its folder.")
    push.add_argument("--private", action="store_true", help="Make a new repository private.")
    pull.add_argument("--local-dir", default=".", help="Gets a folder with the repository's name. Default: here.")
    pull.add_argument("--revision", help="A branch, a tag or a commit. Default: the latest.")


def run_hub(arguments: argparse.Namespace) -> None:
    """Push a run to the Hugging Face Hub, or pull one."""
    if arguments.action == "push":
        from drillyard.hub.push import push

        key, result = "url", push(**keywords(arguments, "action", "debug"))
    else:
        from drillyard.hub.repository import pull

        key, result = "run_folder", str(pull(**keywords(arguments, "action", "debug")))
    print(shown(arguments, {key: result}, result))
