"""Keeps trials that were run under other conditions out of one ranking."""

from collections.abc import Collection

from drillyard.config.yaml_file import read_yaml
from drillyard.errors import InputError
from drillyard.report.runs import read_choices, read_specs
from drillyard.report.settings import differing_settings
from drillyard.sweep.folder import SweepFolder
from drillyard.sweep.plan import SweepPlan, load_quietly
from drillyard.sweep.trial import Trial, Values


def check_defaults(plan: SweepPlan, folder: SweepFolder, trials: Collection[Trial]) -> None:
    """A trial's config.yaml spells out the defaults that it ran with."""
    for trial in trials:
        if (path := folder.config_path(trial.name)).exists():
            earlier, now = load_quietly(read_yaml(path), {}), plan.resolve(trial.values)
            if changed := differing_settings(earlier.to_dict(), now.to_dict()):
                raise InputError(
                    f"{path} has other settings than this version gives that trial: {', '.join(changed)}. Choose "
                    "another --out, or give --mix-versions to rank them together."
                )


def check_run(folder: SweepFolder, trial: Trial, seed: int, trials: Collection[Trial]) -> None:
    """A run that has just finished, against one that should have had the same game and algorithm."""
    peers = (other for other in trials if _surroundings(other.values) == _surroundings(trial.values))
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


def _surroundings(values: Values) -> Values:
    """The searched values that may change the game, and whole blocks, whose keys may steer `auto`."""
    own_blocks = ("behaviors.", "default_settings.")
    return {path: value for path, value in values.items() if not path.startswith(own_blocks) or isinstance(value, dict)}
