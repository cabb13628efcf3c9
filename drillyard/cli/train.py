"""Train the behaviors of an environment. Takes every flag of mlagents-learn."""

import argparse
import json
import sys
from contextlib import redirect_stdout

from drillyard.cli.arguments import add_settings_arguments, settings_arguments
from drillyard.system.console import say

add_arguments = add_settings_arguments


def run(arguments: argparse.Namespace) -> None:
    from drillyard.run.api import train

    with redirect_stdout(sys.stderr if arguments.json else sys.stdout):  # Ray and environments print there.
        result = train(**settings_arguments(arguments))
    if arguments.json:
        say(json.dumps(result.to_dict()), sys.stdout)
        return
    for name, steps in result.steps.items():
        reward = result.mean_rewards[name]
        score = "no finished episode" if reward is None else f"mean reward {reward:.3f} in its latest episodes"
        model = f"\nModel: {result.models[name]}" if result.models else ""
        say(f"{name}: {steps:,} steps, {score}.{model}", sys.stdout)
    if result.models and not result.finished:
        say("Stopped before max_steps. The same command with --resume continues the run.", sys.stdout)
