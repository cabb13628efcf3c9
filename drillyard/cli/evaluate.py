"""Score a policy, with error bars. A run's own environment is the default."""

import argparse
import json

from drillyard.cli.playing import LIMIT_HELP, POLICY_HELP, add_playing_arguments, describe_interval, playing_arguments


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("policy", help=POLICY_HELP)
    parser.add_argument("--opponent", metavar="POLICY", help="Plays the other side of a two-team environment.")
    parser.add_argument("--video", nargs="?", const="video.gif", metavar="FILE", help="Record a .gif, .webp or .mp4.")
    parser.add_argument("--max-episode-steps", type=int, metavar="N", help=LIMIT_HELP)
    add_playing_arguments(parser, episodes=100)


def run(arguments: argparse.Namespace) -> None:
    from drillyard.evaluation.scoring import evaluate

    own = {name: getattr(arguments, name) for name in ("opponent", "video", "max_episode_steps")}
    result = evaluate(arguments.policy, **own, **playing_arguments(arguments))
    if arguments.json:
        print(json.dumps(result.to_dict()))
        return
    rows = {
        "Episodes": str(result.episodes),
        "Mean return": f"{result.mean:.3f} (95% interval {describe_interval(result.interval)})",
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
    width = max(map(len, rows))
    print("\n".join(f"{label:<{width}}  {value}" for label, value in rows.items()))
