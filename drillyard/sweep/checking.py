"""Refuses what would make trials fail, make a search pointless, or put unlike runs into one ranking."""

import logging
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

from drillyard.config.loader import missing_files
from drillyard.config.run import RunSettings
from drillyard.config.yaml_file import read_yaml
from drillyard.envs.unity.builds import find_executable
from drillyard.errors import InputError, suggest
from drillyard.report.groups import differing_settings
from drillyard.report.runs import read_choices, read_specs
from drillyard.report.topics import ELO, GROUP_REWARD, REWARD
from drillyard.sweep.folder import SweepFolder
from drillyard.sweep.plan import SweepPlan, is_within, load_quietly
from drillyard.sweep.ranking import describe_values
from drillyard.sweep.sampling import planned_values
from drillyard.sweep.trial import Trial, Values

log = logging.getLogger(__name__)

_SET_BY_THE_SWEEP = {
    "env_settings.seed": "Set seeds to the number of seeds.",
    "env_settings.base_port": "Each run finds free ports.",
    "checkpoint_settings.run_id": "--out names the sweep's folder.",
    "checkpoint_settings.results_dir": "--out names the sweep's folder.",
    **{
        f"checkpoint_settings.{key}": "A sweep always continues what its folder holds."
        for key in ("resume", "resume_or_start", "load_model", "force")
    },
}


def check_plan(plan: SweepPlan) -> None:
    """Refuses a sweep that cannot work, before anything trains."""
    settings = plan.settings
    for path in (*settings.overrides, *settings.search):
        if fix := _SET_BY_THE_SWEEP.get(path):
            raise InputError(f"The sweep sets {path} itself, so remove it from the sweep file. {fix}")
    first = plan.first_values
    checked = [_checked(plan, first)]
    for path, values in settings.search.items():
        variants = [_checked(plan, first | {path: value}) for value in values.choice or values.ends]
        _check_effect(plan, path, variants)
        checked += variants
    checked += [_checked(plan, values) for values in planned_values(settings)]
    if len({tuple(plan.metric_tags(resolved)) for resolved in checked}) > 1:
        raise InputError(
            "Some trials would be scored by evaluation and others by reward. Name one statistic as metric."
        )
    if settings.metric in (ELO, REWARD, GROUP_REWARD) and any(plan.scored_behavior(each).self_play for each in checked):
        log.warning(
            f"metric: in self-play each run earns its '{settings.metric}' against its own past, so it does not tell "
            "which plays better. Without metric, all are scored against the same opponent."
        )
    _mention_replaced(plan.resolve(first, quietly=False))
    if settings.ray and settings.ray.address:
        log.info(
            "Nothing is copied to the cluster but settings. Builds, demonstrations, checkpoints to start from and "
            f"your own modules must be on every node, where relative paths start at {Path.cwd()}."
        )


def _checked(plan: SweepPlan, values: Values) -> RunSettings:
    try:
        resolved = plan.resolve(values)
        _check_behaviors(plan, resolved)
        _check_steps(plan, resolved)
        _check_environment(plan, resolved)
        plan.added_evaluation(resolved)
    except InputError as error:
        fix = " Search a whole number with int or choice." if "fractional part" in str(error) else ""
        raise InputError(f"A trial with {describe_values(values)} cannot run. {error}{fix}") from error
    return resolved


def _check_behaviors(plan: SweepPlan, resolved: RunSettings) -> None:
    if known := plan.named_behaviors:
        for name in resolved.behaviors.keys() - known:
            raise InputError(f"The config has no behavior '{name}'. {suggest(name, known)}")


def _check_steps(plan: SweepPlan, resolved: RunSettings) -> None:
    behavior, pruning = plan.scored_behavior(resolved), plan.settings.pruning
    if behavior.max_steps == "auto":
        raise InputError("Trials are compared at equal steps, so max_steps cannot be auto. Give it a number.")
    if behavior.summary_freq > behavior.max_steps // 2:
        raise InputError(
            f"A trial is scored by its summaries, and summary_freq ({behavior.summary_freq:,}) gives fewer than two "
            f"in max_steps ({behavior.max_steps:,}). Lower it to about a twentieth of that."
        )
    for step in pruning.at_steps if pruning else ():
        if not behavior.summary_freq <= step < behavior.max_steps:
            raise InputError(
                f"pruning.at_steps: {step:,} must be at least summary_freq ({behavior.summary_freq:,}) and below "
                f"max_steps ({behavior.max_steps:,})."
            )


def _check_environment(plan: SweepPlan, resolved: RunSettings) -> None:
    start = resolved.checkpoint_settings
    if not resolved.launches_envs:
        raise InputError(
            "A sweep starts an environment for each run, so it cannot use the Editor or attach. "
            "Give a build or an id as env_settings.env_path under overrides."
        )
    if start.inference:
        raise InputError("With checkpoint_settings.inference nothing would train. Remove it.")
    if plan.settings.ray and plan.settings.ray.address:  # The files need not be on this machine.
        return
    for env_path in (str(task.env_settings.env_path) for task, _ in resolved.tasks()):
        if not re.match(r"[A-Za-z]{2,}:", env_path):
            find_executable(env_path)
    for sentence in (*missing_files(resolved, "demo_path"), *missing_files(resolved, "init_path")):
        raise InputError(f"{sentence} A relative path starts at the working directory, {Path.cwd()}.")
    if start.initial_path and not start.initial_path.exists():
        raise InputError(f"checkpoint_settings.initialize_from: {start.initial_path} does not exist.")


def _check_effect(plan: SweepPlan, path: str, variants: list[RunSettings]) -> None:
    """Some blocks take unknown keys with a mere warning, and a later path can replace what an earlier one set."""
    resolved = [variant.to_dict() for variant in variants]
    if _are_same(resolved):
        raise InputError(
            f"search: {path} changes nothing. Check its spelling, and that no path after it sets the block it is in."
        )
    scored = [plan.scored_behavior(variant).as_written() for variant in variants]
    if is_within(path, "default_settings") and _are_same(scored):
        log.warning(f"search: {path} does not reach the scored behavior, which has a value of its own.")


def _are_same(blocks: list[dict[str, Any]]) -> bool:
    return all(block == blocks[0] for block in blocks)


def _mention_replaced(resolved: RunSettings) -> None:
    paths = (path.split(".") for path in _SET_BY_THE_SWEEP)
    keys = ", ".join(key for block, key in paths if key in getattr(resolved, block).changed_keys())
    if keys:
        log.info(f"The sweep gives each run its own seed, folder and ports, in place of the config's {keys}.")


def check_defaults(plan: SweepPlan, folder: SweepFolder, trials: Collection[Trial]) -> None:
    """Refuses to go on if a default has changed since a trial ran. Its config.yaml has the values that it used."""
    for trial in trials:
        if (path := folder.config_path(trial.name)).exists():
            earlier, now = load_quietly(read_yaml(path), {}), plan.resolve(trial.values)
            differing = differing_settings(earlier.to_dict(), now.to_dict())
            # `threaded` only says when updates run, which is no reason to refuse a sweep.
            if changed := [path for path in differing if not path.endswith(".threaded")]:
                raise InputError(
                    f"{path} has other settings than this version gives that trial: {', '.join(changed)}. Choose "
                    "another --out, or give --mix-versions to rank them together."
                )


def check_run(folder: SweepFolder, trial: Trial, seed: int, trials: Collection[Trial]) -> None:
    """Checks that a run that has just finished had the same game and algorithm as an earlier one like it."""
    peers = (other for other in trials if _conditions(other.values) == _conditions(trial.values))
    finished = (
        folder.run_folder(other.name, n) for other in peers for n, run in other.seeds.items() if run.is_finished
    )
    if (earlier := next(finished, None)) is None:
        return
    own = folder.run_folder(trial.name, seed)
    specs = [read_specs(run) for run in (own, earlier)]
    algorithms = [{name: it["trainer_type"] for name, it in read_choices(run).items()} for run in (own, earlier)]
    for what, (ours, theirs) in (("sensors or actions", specs), ("algorithm under auto", algorithms)):
        for name in ours.keys() & theirs.keys():
            if ours[name] != theirs[name]:
                raise InputError(
                    f"'{name}' differs between {earlier} and {own} in its {what}: {theirs[name]}, and now "
                    f"{ours[name]}. Choose another --out, or undo the change and move the second folder away."
                )


def _conditions(values: Values) -> Values:
    """The searched values that may change the game, and whole blocks, whose keys may steer `auto`."""
    own_blocks = ("behaviors.", "default_settings.")
    return {path: value for path, value in values.items() if not path.startswith(own_blocks) or isinstance(value, dict)}
