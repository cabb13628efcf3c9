"""Say which of several policies is better, or that the evidence cannot tell. The first is the baseline."""

import argparse
import json

from drillyard.cli.playing import LIMIT_HELP, POLICY_HELP, add_playing_arguments, describe_interval, playing_arguments


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group_help = "Several runs of one config, joined by commas or as a quoted pattern, are a group."
    parser.add_argument("policies", nargs="+", metavar="POLICY", help=f"{POLICY_HELP} {group_help}")
    parser.add_argument("--fail-if-worse", action="store_true", help="Exit with 1 if any is worse than the first.")
    parser.add_argument(
        "--head-to-head",
        action=argparse.BooleanOptionalAction,
        help="Whether the policies play against each other. Default: if the rewards show two teams to be rivals.",
    )
    parser.add_argument("--max-episode-steps", type=int, metavar="N", help=LIMIT_HELP)
    add_playing_arguments(parser, episodes=100)


def run(arguments: argparse.Namespace) -> int:
    from drillyard.evaluation.comparison import compare

    own = {name: getattr(arguments, name) for name in ("head_to_head", "max_episode_steps")}
    result = compare(*arguments.policies, **own, **playing_arguments(arguments))
    if arguments.json:
        print(json.dumps(result.to_dict()))
    else:
        rows = [["Policy", result.over.capitalize(), "Mean", "95% interval", "IQM", "95% interval", "Beats baseline"]]
        for each in result.policies:
            chance = "" if each is result.policies[0] else f"{each.probability_of_improvement:.0%}"
            mean, iqm = (
                [f"{each.mean:.3f}", describe_interval(each.mean_interval)],
                [f"{each.iqm:.3f}", describe_interval(each.iqm_interval)],
            )
            rows.append([each.name, str(len(each.scores)), *mean, *iqm, chance + " (worse)" * each.is_worse])
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        print("\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows))
        print("They played against each other. " * result.head_to_head + result.verdict)
    return int(arguments.fail_if_worse and any(each.is_worse for each in result.policies))
