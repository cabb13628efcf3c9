"""The commands `eval`, `compare` and `exploit`, and the arguments of every command that plays a policy."""

import argparse
import logging
import math
import sys
from contextlib import redirect_stdout
from typing import Any

from drillyard.cli.arguments import add_flags, format_table, keywords, shown
from drillyard.config.loader import parse_override
from drillyard.config.run import FLAGS
from drillyard.errors import InputError

log = logging.getLogger(__name__)

POLICY_HELP = "A run folder, a .pt checkpoint, an .onnx model, or `random`."
_LIMIT_HELP = "Score only the first N decisions of each episode, for an environment that never ends them."
_SUCCESS_HELP = "The game's statistic that says whether an episode succeeded. Default: one named Success."
ENV_FLAGS = [name for name, (block, _) in FLAGS.items() if block in ("env_settings", "engine_settings")]
ENV_FLAGS.remove("step_ms")  # Only `train` goes by it.
PLAYING_FLAGS = [name for name in ENV_FLAGS if name not in ("seed", "runtime")]


def add_playing_arguments(parser: argparse.ArgumentParser, episodes: int) -> None:
    parser.add_argument("--episodes", type=int, default=episodes, help=f"How many to play. Default: {episodes}.")
    parser.add_argument("--deterministic", action="store_true", help="Take the likeliest actions.")
    parser.add_argument("--seed", type=int, default=0, help="Of the environment and of the sampling. Default: 0.")
    parser.add_argument("--behavior", help="Score only this behavior, in an environment that has several.")
    add_flags(parser, PLAYING_FLAGS)


def add_eval_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("policy", help=POLICY_HELP)
    parser.add_argument("--opponent", metavar="POLICY", help="Plays the other side of a two-team environment.")
    parser.add_argument("--video", nargs="?", const="video.gif", metavar="FILE", help="Record a .gif, .webp or .mp4.")
    vary_help = "Play over a range of an environment parameter, such as grip=0.6:1.4. Repeat it for a grid."
    parser.add_argument("--vary", action="append", default=[], metavar="NAME=LOW:HIGH", help=vary_help)
    parser.add_argument("--explain", action="store_true", help="Say how it fails, and which observations it relies on.")
    parser.add_argument("--report", metavar="FILE", help="Write all this, with --explain, as one .html page.")
    fail_help = "Exit with 1 if the mean, or with --vary the weakest setting, is lower."
    parser.add_argument("--fail-below", type=float, metavar="SCORE", help=fail_help)
    _add_scoring_arguments(parser)


def _add_scoring_arguments(parser: argparse.ArgumentParser) -> None:
    set_help = "Set a key of the environment: environment_parameters.grip=0.8."
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help=set_help)
    parser.add_argument("--max-episode-steps", type=int, metavar="N", help=_LIMIT_HELP)
    parser.add_argument("--score-by", choices=["reward", "success"], default="reward", help="Default: reward.")
    parser.add_argument("--success-statistic", metavar="NAME", help=_SUCCESS_HELP)
    add_playing_arguments(parser, episodes=100)


def run_eval(arguments: argparse.Namespace) -> int:
    """Score a policy, with error bars, and say where it is weak. A run's own environment is the default."""
    from drillyard.evaluation.api import evaluate
    from drillyard.evaluation.varying import parse_ranges
    from drillyard.report.evaluation import sections, write_page
    from drillyard.report.files import page_path

    least = arguments.fail_below
    if least is not None and not (least <= 1 if arguments.score_by == "success" else math.isfinite(least)):
        raise InputError(f"--fail-below takes a return, or with --score-by success a share from 0 to 1, not {least:g}.")
    page = arguments.report and page_path(arguments.report, "--report")
    given = keywords(arguments, "set", "report", "fail_below", "explain", "vary")
    explain, vary = arguments.explain or bool(page), parse_ranges(arguments.vary)
    result = evaluate(**given, explain=explain, vary=vary, overrides=_overrides(arguments))
    parts = [[each.title, format_table(each.rows), *each.notes, each.lines] for each in sections(result)]
    print(shown(arguments, result.to_dict(), "\n\n".join("\n".join(filter(None, part)) for part in parts)))
    has_failed = least is not None and result.score < least
    if page:
        verdict = [] if least is None else [(f"--fail-below {least:g}", "Failed" if has_failed else "Passed")]
        write_page(result, page, verdict + [("--set", each) for each in arguments.set])
    if has_failed:
        log.error(f"Its {'weakest ' * bool(result.vary)}score, {result.score:.4g}, is below {least:g}.")
    return int(has_failed)


def _overrides(arguments: argparse.Namespace) -> dict[str, Any]:
    return dict(map(parse_override, arguments.set))


def add_compare_arguments(parser: argparse.ArgumentParser) -> None:
    group_help = "Several runs of one config, joined by commas or as a quoted pattern, are a group."
    parser.add_argument("policies", nargs="+", metavar="POLICY", help=f"{POLICY_HELP} {group_help}")
    parser.add_argument("--fail-if-worse", action="store_true", help="Exit with 1 if any is worse than the first.")
    parser.add_argument(
        "--head-to-head",
        action=argparse.BooleanOptionalAction,
        help="Whether the policies play against each other. Default: if the rewards show two teams to be rivals.",
    )
    _add_scoring_arguments(parser)


def run_compare(arguments: argparse.Namespace) -> int:
    """Say which of several policies is better, or that the evidence cannot tell. The first is the baseline."""
    from drillyard.evaluation.comparison import compare
    from drillyard.evaluation.intervals import describe_interval

    result = compare(
        *arguments.policies, **keywords(arguments, "policies", "fail_if_worse", "set"), overrides=_overrides(arguments)
    )
    figures = ["Mean", "95% interval", "Mean of the middle half", "95% interval"]
    rows = [["Policy", result.over.capitalize(), *figures, "Beats baseline"]]
    for each in result.policies:
        chance = "" if each is result.policies[0] else f"{each.probability_of_improvement:.0%}"
        mean = [f"{each.mean:.3f}", describe_interval(each.mean_interval)]
        iqm = [f"{each.iqm:.3f}", describe_interval(each.iqm_interval)]
        rows.append([each.name, str(len(each.scores)), *mean, *iqm, chance + " (worse)" * each.is_worse])
    verdict = "They played against each other. " * result.head_to_head + result.verdict
    print(shown(arguments, result.to_dict(), f"{format_table(rows)}\n{verdict}"))
    return int(arguments.fail_if_worse and any(each.is_worse for each in result.policies))


def add_exploit_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("policy", metavar="RUN", help=f"The bot. {POLICY_HELP}")
    parser.add_argument("--steps", type=int, default=20_000, help="The most that the counter trains. Default: 20000.")
    parser.add_argument("--out", metavar="FOLDER", help="For the counter's model. Default: the current folder.")
    parser.add_argument("--deterministic", action="store_true", help="The bot takes its likeliest actions.")
    parser.add_argument("--seed", type=int, default=0, help="Of the environment and of the counter. Default: 0.")
    parser.add_argument("--behavior", help="The bot's, where the two sides have different ones. Default: each in turn.")
    add_flags(parser, PLAYING_FLAGS)


def run_exploit(arguments: argparse.Namespace) -> None:
    """Say how a player will beat a bot: try cheap tricks on it, and train a counter against it."""
    from drillyard.run.api import prepare_process

    prepare_process()  # Before torch is loaded.
    from drillyard.run.exploit import exploit

    with redirect_stdout(sys.stderr):  # Environments print there.
        result = exploit(**keywords(arguments))
    rows = [[f"{own.mean:+.2f}", str(own.episodes), name] for name, own in (*result.tricks, result.counter)]
    lines = [
        format_table([["Bot's score", "Games", "Against"], *rows]),
        "A score is the bot's wins less its losses, as a share of the games.",
        f"Its worst is {result.worst.results.mean:+.2f}, against: {result.worst.name}.",
        f"The counter took {result.counter_steps:,} steps: {', '.join(map(str, result.counter_models))}",
        "To train against it, add it to `drillyard train` with --opponent.",
    ]
    print(shown(arguments, result.to_dict(), "\n".join(lines)))
