"""Validate a config, and print the settings that it resolves to."""

import argparse
import json
import logging

from drillyard.cli.arguments import add_settings_arguments, settings_arguments
from drillyard.config.advice import missing_files
from drillyard.config.loader import load_settings

log = logging.getLogger(__name__)

add_arguments = add_settings_arguments


def run(arguments: argparse.Namespace) -> None:
    settings = load_settings(**settings_arguments(arguments))
    for sentence in (*missing_files(settings, "demo_path"), *missing_files(settings, "init_path")):
        log.warning(sentence)  # Only that, because the training may run on another machine.
    print(json.dumps(settings.to_dict(), indent=2) if arguments.json else settings.to_yaml().rstrip())
