"""The command `hub`, with the flags of `mlagents-push-to-hf` and `mlagents-load-from-hf`."""

import argparse
import json

from drillyard.cli.arguments import add_output_arguments, keywords


def add_hub_arguments(parser: argparse.ArgumentParser) -> None:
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
        from drillyard.hub.pull import pull

        key, result = "run_folder", str(pull(**keywords(arguments, "action", "debug")))
    print(json.dumps({key: result}) if arguments.json else result)
