"""Warnings about settings that are valid but will not do what they seem to."""

import logging
from collections.abc import Iterator

from drillyard.config.base import walk
from drillyard.config.behavior import BehaviorSettings
from drillyard.config.run import RunSettings
from drillyard.config.signals import MINARI_PREFIX, demo_location
from drillyard.errors import suggest
from drillyard.system.files import user_path

log = logging.getLogger(__name__)


def advise(settings: RunSettings) -> None:
    """Logs each warning, and drops the stray keys that it warns about."""
    for path, block in walk(settings):
        for key in block.model_extra or ():
            log.warning(f"{path}: unknown key '{key}' has no effect. {suggest(key, type(block).model_fields)}")
        if block.model_extra:
            block.model_extra.clear()
        if isinstance(block, BehaviorSettings):
            _advise_behavior(path, block, settings)
    _advise_curricula(settings)
    start = settings.checkpoint_settings
    if start.load_model:
        log.warning("--load (load_model) is deprecated. It resumes the run, as --resume does.")
    if start.train_model:
        log.warning("--train (train_model) is deprecated and has no effect: training is the default.")
    if start.force and (start.resume or start.resume_or_start or start.load_model):
        log.warning("Both resume and force are set. A run that can be resumed is resumed, not replaced.")


def missing_files(settings: RunSettings, key: str) -> Iterator[str]:
    """A sentence for each `demo_path` or `init_path` that leads nowhere."""
    # A bare init_path names a file beside the checkpoints that initialize_from leads to.
    initial = settings.checkpoint_settings.initial_path if key == "init_path" else None
    folders = [] if initial is None else [initial.parent] if initial.is_file() else [initial, *initial.glob("*/")]
    for path, block in walk(settings):
        if (
            (file := getattr(block, key, None))
            and not file.startswith(MINARI_PREFIX)
            and not demo_location(file).exists()
            and not (len(user_path(file).parts) == 1 and any((folder / file).exists() for folder in folders))
        ):
            yield f"{path}.{key}: '{file}' does not exist here."


def advise_sizes(path: str, behavior: BehaviorSettings, learners: int) -> None:
    steps = behavior.step_limit / learners
    limit = "max_steps" + " for each hogwild learner" * (learners > 1)
    sizes, memory = behavior.hyperparameters, behavior.network_settings.memory
    if sizes.batch_size > sizes.buffer_size:
        log.warning(f"{path}: batch_size is above buffer_size, so each batch has only {sizes.buffer_size} steps.")
    if not behavior.replay and sizes.buffer_size > steps:
        log.warning(f"{path}: buffer_size is above {limit}, so the run ends before its first update.")
    if behavior.replay and behavior.replay.buffer_init_steps >= steps:
        log.warning(f"{path}: buffer_init_steps is not below {limit}, so the run ends before its first update.")
    if behavior.hindsight and behavior.hindsight.warm_up_steps >= behavior.step_limit:
        log.warning(f"{path}: hindsight.warm_up_steps is not below max_steps, so its mode never applies.")
    if memory and (spare := sizes.batch_size % memory.sequence_length):
        log.warning(f"{path}: batch_size is rounded down to whole sequences, {sizes.batch_size - spare} steps.")


def _advise_behavior(path: str, behavior: BehaviorSettings, settings: RunSettings) -> None:
    if not behavior.is_auto:  # Its sizes are not chosen yet.
        advise_sizes(path, behavior, settings.hogwild.learners if settings.hogwild else 1)
    if behavior.network_settings.deterministic and not settings.checkpoint_settings.inference:
        log.warning(f"{path}: a deterministic policy does not explore, so it will learn little.")
    for name, signal in behavior.reward_signals.items():
        if name == "extrinsic" and signal.network_settings.changed_keys():
            log.warning(f"{path}.reward_signals.extrinsic: network_settings has no effect; this signal has no network.")
        elif signal.network_settings.memory:
            log.warning(f"{path}.reward_signals.{name}: memory has no effect in a reward signal's network.")


def _advise_curricula(settings: RunSettings) -> None:
    for name, parameter in settings.environment_parameters.items():
        *earlier, last = parameter.curriculum
        if last.completion_criteria:
            log.warning(f"environment_parameters.{name}: the last lesson never ends, so its criteria have no effect.")
        deciding = {lesson.completion_criteria.behavior for lesson in earlier if lesson.completion_criteria}
        for behavior in sorted(deciding - settings.behaviors.keys()) if settings.default_settings is None else ():
            log.warning(
                f"environment_parameters.{name}: a lesson waits for behavior '{behavior}', which has no settings, "
                f"so it will never end. {suggest(behavior, settings.behaviors)}"
            )
