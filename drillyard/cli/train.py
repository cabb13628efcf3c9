"""Train the behaviors of an environment. Takes every flag of mlagents-learn."""

import argparse
import json

from drillyard.cli.arguments import add_settings_arguments, settings_arguments

add_arguments = add_settings_arguments


def run(arguments: argparse.Namespace) -> None:
    from drillyard.run.api import train

    result = train(**settings_arguments(arguments))
    if arguments.json:
        print(json.dumps(result.to_dict()))
        return
    for name, steps in result.steps.items():
        reward = result.mean_rewards[name]
        score = "no finished episode" if reward is None else f"mean reward {reward:.3f} in its latest episodes"
        print(f"{name}: {steps:,} steps, {score}." + (f"\nModel: {result.models[name]}" if result.models else ""))
    if result.models and not result.finished:
        print("Stopped before max_steps. The same command with --resume continues the run.")
