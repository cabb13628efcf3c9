"""From a file, flags and overrides to validated settings, and warnings about those that will not do what they seem to.

Flags beat overrides, which beat the file.
"""

import logging
import os
from collections.abc import Iterator, Mapping
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from drillyard.config.base import in_own_case, walk
from drillyard.config.behavior import BehaviorSettings
from drillyard.config.migrations import migrate_config
from drillyard.config.run import FLAGS, RunSettings
from drillyard.config.signals import MINARI_PREFIX, SHIPPED, demo_location
from drillyard.config.yaml_file import parse_yaml, read_yaml
from drillyard.errors import InputError, suggest
from drillyard.system.files import user_path

log = logging.getLogger(__name__)

Config = str | os.PathLike[str] | Mapping[str, Any] | None
_MOST_ERRORS_SHOWN = 8
_AUTO = {"trainer_type": "auto"}
_BEHAVIOR_FLAGS = {"demos": "demo_path", "imitate": "imitate"}  # Each sets that key of every behavior.
_WAYS_TO_START = ("resume", "resume_or_start", "load_model", "force")


def load_settings(config: Config, overrides: Mapping[str, Any] | None = None, **flags: Any) -> RunSettings:
    """`overrides` maps dotted paths to values. A flag that is None counts as not given."""
    source, data = read_config(config)
    typed = _typed_paths(data, overrides or {}, {name: value for name, value in flags.items() if value is not None})
    _yield_to_typed_start(data, typed)
    _warn_of_misspelt_behaviors(data, typed)
    for path, value in typed.items():
        _assign(data, path, _plain(value))
    _drop_obsolete_keys(data)
    try:
        settings = RunSettings.model_validate(data)
    except ValidationError as error:
        raise InputError(explain(error, source)) from error
    if not settings.behaviors and settings.default_settings is None:
        settings.default_settings = RunSettings.model_validate({"default_settings": _AUTO}).default_settings
    if flags.get("deterministic"):
        for behavior in filter(None, [settings.default_settings, *settings.behaviors.values()]):
            behavior.network_settings.deterministic = True
            behavior.model_fields_set.add("network_settings")  # Under `auto`, only what was written counts.
    env = settings.env_settings
    if flags.get("base_port") and not (settings.launches_envs or env.attach or flags.get("editor_port")):
        env.editor_port = env.base_port
    advise(settings)
    return settings


def parse_override(text: str) -> tuple[str, Any]:
    path, equals, value = text.partition("=")
    if not equals or not path.strip():
        raise InputError(f"--set takes KEY=VALUE, such as behaviors.Ball.max_steps=1e5, not '{text}'.")
    return path.strip(), parse_yaml(value, f"--set {path}")


def explain(error: ValidationError, source: str) -> str:
    problems = [_explain_one(details) for details in error.errors()]
    if (unshown := len(problems) - _MOST_ERRORS_SHOWN) > 0:
        problems[_MOST_ERRORS_SHOWN:] = [f"... and {unshown} more."]
    return "\n  ".join([f"Invalid settings in {source}:", *problems])


def _explain_one(details: ErrorDetails) -> str:
    given, kind = details["input"], details["type"]
    if kind == "value_error":
        message = str(details["ctx"]["error"])
    elif kind == "missing":
        message = "is required"
    elif kind in ("model_type", "dict_type"):
        message = f"should be a block of indented keys, not {given!r:.60}"
    else:
        message = f"{details['msg'].removeprefix('Input ')}, not {given!r:.60}"
    where = ".".join(map(str, details["loc"])) or "top level"
    return f"{where}: {message.rstrip()}" + ("" if message.rstrip().endswith((".", "?")) else ".")


def read_config(config: Config) -> tuple[str, dict[str, Any]]:
    if config is None or isinstance(config, Mapping):
        return "the given options", _plain({"default_settings": _AUTO} if config is None else config)
    path = user_path(config)
    if not path.exists() or path.is_dir():
        shipped = {file.stem: file for file in sorted(SHIPPED.glob("*.yaml"))}
        if (name := in_own_case(str(config), shipped)) not in shipped:
            beside = [str(file) for file in path.parent.glob("*.y*ml")]
            hint = suggest(str(config), [*beside, *shipped])
            raise InputError(f"'{config}' is neither a config file nor the name of a shipped config. {hint}")
        path = shipped[name]
    data = read_yaml(path)
    if not isinstance(data, dict):
        raise InputError(f"{path} holds no settings. A config starts with 'behaviors:' or 'default_settings:'.")
    if "behaviors" not in data and any(_is_old_block(name, block) for name, block in data.items()):
        raise InputError(
            f"{path} is in the format that ML-Agents used until mid-2020 (release 2 and before), with behavior names "
            "at the top level.\nMove them under 'behaviors:', rename 'trainer' to 'trainer_type', and group the other "
            "keys under 'hyperparameters' and 'network_settings'. `drillyard check cartpole` prints an example."
        )
    return str(path), migrate_config(_plain(data))


def _is_old_block(name: str, block: Any) -> bool:
    flat_keys = {"trainer", "batch_size", "hidden_units", "use_recurrent"}
    return name not in RunSettings.model_fields and isinstance(block, dict) and bool(flat_keys & block.keys())


def _plain(value: Any) -> Any:
    """A deep copy in which no block is shared, as YAML aliases are, so that an override changes one place."""
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_plain(item) for item in value]
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _typed_paths(data: dict[str, Any], overrides: Mapping[str, Any], flags: Mapping[str, Any]) -> dict[Any, Any]:
    typed = {_split(data, path): value for path, value in overrides.items()}
    for name, value in flags.items():
        if name in FLAGS:
            typed[FLAGS[name]] = value
        elif name == "debug":
            typed[(name,)] = value
        elif name in _BEHAVIOR_FLAGS:
            typed |= {(*block, _BEHAVIOR_FLAGS[name]): value for block in _behavior_blocks(data)}
        elif name != "deterministic":
            known = [*FLAGS, *_BEHAVIOR_FLAGS, "debug", "deterministic"]
            raise InputError(f"Unknown option '{name}'. {suggest(name, known)}")
    return typed


def _behavior_blocks(data: dict[str, Any]) -> list[tuple[str, ...]]:
    listed = data.get("behaviors")
    blocks: list[tuple[str, ...]] = [("behaviors", name) for name in listed] if isinstance(listed, dict) else []
    if not blocks and data.get("default_settings") is None:
        data["default_settings"] = dict(_AUTO)
    return blocks + [("default_settings",)] * (data.get("default_settings") is not None)


def _split(data: Any, path: str) -> tuple[str, ...]:
    """Splits at dots, except inside a key that the file already has, such as a behavior named Ball.v2."""
    known = data if isinstance(data, dict) else {}
    head = max((key for key in known if f"{path}.".startswith(f"{key}.")), key=len, default=path.split(".")[0])
    return (head,) if head == path else (head, *_split(known.get(head), path[len(head) + 1 :]))


def _assign(data: Any, path: tuple[str, ...], value: Any) -> None:
    inherits = path[0] == "behaviors" and data.get("default_settings") is not None
    for depth, name in enumerate(path):
        key: str | int = name
        if isinstance(data, list) and name.isdecimal() and int(name) < len(data):
            key = int(name)
        elif isinstance(data, dict):
            data.setdefault(key, None)
        else:
            raise InputError(f"Cannot set {'.'.join(path)}: {'.'.join(path[:depth])} has no entry '{name}'.")
        if depth == len(path) - 1:
            data[key] = value
        elif data[key] is None:
            # A block of signals replaces the default one, and setting a key in it must not drop the game's reward.
            data[key] = {"extrinsic": {}} if key == "reward_signals" and not inherits else {}
        data = data[key]


def _yield_to_typed_start(data: dict[str, Any], typed: Mapping[tuple[str, ...], Any]) -> None:
    """A saved config may say `resume: true`. It must not beat a typed --force or --initialize-from."""
    block = data.get("checkpoint_settings")
    chosen = any(typed.get(("checkpoint_settings", key)) for key in (*_WAYS_TO_START, "initialize_from"))
    if chosen and isinstance(block, dict):
        for key in _WAYS_TO_START:
            block.pop(key, None)


def _warn_of_misspelt_behaviors(data: dict[str, Any], typed: Mapping[tuple[str, ...], Any]) -> None:
    if isinstance(listed := data.get("behaviors"), dict):
        for name in sorted({path[1] for path in typed if path[0] == "behaviors" and path[1:]} - listed.keys()):
            if (hint := suggest(name, listed)).endswith("?"):
                log.warning(f"--set adds a behavior '{name}', which the config does not have. {hint}")


def _drop_obsolete_keys(data: dict[str, Any]) -> None:
    behaviors = data.get("behaviors")
    for block in [data.get("default_settings"), *(behaviors.values() if isinstance(behaviors, dict) else ())]:
        if isinstance(block, dict) and block.pop("framework", None):
            log.warning("The key 'framework' is obsolete and has no effect: Drillyard always uses PyTorch.")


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
