"""The commands `eval`, `compare` and `exploit`, and the arguments of every command that plays a policy."""

import argparse
import sys
from contextlib import redirect_stdout

from drillyard.cli.arguments import add_flags, format_table, keywords, shown
from drillyard.config.run import FLAGS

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
    parser.add_argument("--max-episode-steps", type=int, metavar="N", help=_LIMIT_HELP)
    parser.add_argument("--success-statistic", metavar="NAME", help=_SUCCESS_HELP)
    add_playing_arguments(parser, episodes=100)


def run_eval(arguments: argparse.Namespace) -> None:
    """Score a policy, with error bars. A run's own environment is the default."""
    from drillyard.evaluation.scoring import evaluate

    result = evaluate(**keywords(arguments))
    rows = {
        "Episodes": str(result.episodes),
        "Mean return": f"{result.mean:.3f} (95% interval {_describe_interval(result.interval)})",
        "Deviation": f"{result.std:.3f}",
        "Episode length": f"{result.episode_length:.1f}",
    }
    if result.group_reward:
        rows["Group reward"] = f"{result.group_reward:.3f}, which the return includes"
    if result.success_rate is not None:
        rows["Success rate"] = f"{result.success_rate:.1%}"
    rows |= {outcome.capitalize(): f"{share:.1%}" for outcome, share in (result.outcomes or {}).items()}
    if len(result.teams) > 1:
        rows |= {team: f"{mean:.3f}" for team, mean in result.teams.items()}
    print(shown(arguments, result.to_dict(), format_table(list(rows.items()))))


def add_compare_arguments(parser: argparse.ArgumentParser) -> None:
    group_help = "Several runs of one config, joined by commas or as a quoted pattern, are a group."
    parser.add_argument("policies", nargs="+", metavar="POLICY", help=f"{POLICY_HELP} {group_help}")
    parser.add_argument("--fail-if-worse", action="store_true", help="Exit with 1 if any is worse than the first.")
    parser.add_argument(
        "--head-to-head",
        action=argparse.BooleanOptionalAction,
        help="Whether the policies play against each other. Default: if the rewards show two teams to be rivals.",
    )
    parser.add_argument("--max-episode-steps", type=int, metavar="N", help=_LIMIT_HELP)
    parser.add_argument("--score-by", choices=["reward", "success"], default="reward", help="Default: reward.")
    parser.add_argument("--success-statistic", metavar="NAME", help=_SUCCESS_HELP)
    add_playing_arguments(parser, episodes=100)


def run_compare(arguments: argparse.Namespace) -> int:
    """Say which of several policies is better, or that the evidence cannot tell. The first is the baseline."""
    from drillyard.evaluation.comparison import compare

    result = compare(*arguments.policies, **keywords(arguments, "policies", "fail_if_worse"))
    figures = ["Mean", "95% interval", "Mean of the middle half", "95% interval"]
    rows = [["Policy", result.over.capitalize(), *figures, "Beats baseline"]]
    for each in result.policies:
        chance = "" if each is result.policies[0] else f"{each.probability_of_improvement:.0%}"
        mean = [f"{each.mean:.3f}", _describe_interval(each.mean_interval)]
        iqm = [f"{each.iqm:.3f}", _describe_interval(each.iqm_interval)]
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


def _describe_interval(interval: tuple[float, float] | None) -> str:
    return "unknown" if interval is None else f"{interval[0]:.3f} to {interval[1]:.3f}"
