"""The whole file, its blocks about the run, and the flags that set their keys."""

import os
import re
import sys
from collections.abc import Mapping
from pathlib import Path, PureWindowsPath
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, PlainSerializer, ValidationInfo, field_validator

from drillyard.config.base import Float, Int, PathText, Settings, added_setting, setting
from drillyard.config.behavior import BehaviorSettings, inherit
from drillyard.config.migrations import CONFIG_VERSION
from drillyard.config.parameters import ParameterSettings
from drillyard.config.services import HogwildSettings, MlflowSettings, RaySettings, WandbSettings, check_sharing
from drillyard.config.yaml_file import dump_yaml, parse_yaml
from drillyard.system.files import user_path, windows_forbids

UNRECORDED = "<object>"  # In a saved config, marks what a Python caller gave and YAML cannot hold.


def is_unity(env: str | os.PathLike[str] | None) -> bool:
    return not os.fspath(env or "").startswith(("gym:", "pettingzoo:", "python:", "builtin:"))


def lower_prefix(env: str) -> str:
    """And the name of a built-in scene. What follows any other prefix is not ours to respell."""
    return re.sub(r"(?i)^(gym:|pettingzoo:|python:|builtin:.*)", lambda found: found[0].lower(), env)


def _recordable(value: Any) -> Any:
    """A Python caller may pass any object. One that YAML cannot hold is recorded as its repr, with a mark."""
    if isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
        return {key: _recordable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_recordable, value))
    return value if isinstance(value, str | int | float | None) else f"{UNRECORDED} {value!r}"


def _listed(given: Any) -> Any:
    return given if isinstance(given, list | tuple) else [given]


_EnvPath = Annotated[PathText, AfterValidator(lower_prefix)]
_Lower = Annotated[str, AfterValidator(str.lower)]
_Kwargs = Annotated[dict[str, Any], PlainSerializer(_recordable, when_used="json")]


def _wrapper_entries(given: Any) -> Any:
    """RL Zoo's forms: a path, or a list whose entries are a path, or a path with its keyword arguments under it."""
    entries = given if isinstance(given, list) else [given]
    for entry in entries:
        arguments = list(entry.values()) if isinstance(entry, Mapping) else []
        if not (isinstance(entry, str) or (len(arguments) == 1 and isinstance(arguments[0], Mapping | None))):
            raise ValueError(
                f"each entry is an import path, with any arguments indented further under it, not {entry!r:.80}"
            )
    return [{path: own or {} for path, own in each.items()} if isinstance(each, Mapping) else each for each in entries]


Wrappers = Annotated[list[str | dict[str, _Kwargs]], BeforeValidator(_wrapper_entries)]


class EnvSettings(Settings):
    env_path: _EnvPath | None = setting(
        None,
        "A build, `gym:ID`, `pettingzoo:MODULE`, `python:MODULE:FACTORY` or `builtin:SCENE`. Null: the Editor.",
    )
    env_args: list[str] | None = setting(None, "Arguments for a Unity build. As a flag it takes the rest of the line.")
    env_kwargs: _Kwargs = added_setting(dict, "Keyword arguments for a Python environment.")
    wrappers: Wrappers = added_setting(
        list, "Wrapper classes for a Python environment, innermost first: an import path, or one with its arguments."
    )
    ignored_observations: list[str] = added_setting(
        list, "Keys of a Python environment's observation that the model does not get, such as `mission`."
    )
    observation_layouts: dict[str, _Lower] = added_setting(
        dict, "By sensor of a Python environment: `flat`, or a letter for each axis of an image, such as `hwc`."
    )
    num_envs: Int = setting(1, "Copies of the environment.", gt=0)
    num_areas: Int = setting(1, "Training areas in each build that has a TrainingAreaReplicator.", gt=0)
    subprocesses: bool = added_setting(False, "Run each copy of a Python environment in a process of its own.")
    seed: Int = setting(-1, "Seeds the trainer and the environments. -1 draws one.", ge=-1, lt=2**31)
    step_ms: Float | None = added_setting(
        None, "Milliseconds for each agent's step, by which `auto` spends on SAC's updates. Null: measured.", gt=0
    )
    base_port: Int = setting(5005, "The first player's port. Unless it is set, busy ports are skipped.", gt=0, lt=65536)
    editor_port: Int = added_setting(5004, "The port in the Editor's ML-Agents project settings.", gt=0, lt=65536)
    attach: bool = added_setting(
        False, "Launch nothing, and wait for `num_envs` players on the ports from `base_port`."
    )
    listen_address: str = added_setting("localhost", "Where to listen for players. The protocol has no authentication.")
    timeout_wait: Int = setting(60, "Seconds to wait for a player to connect, and for a build to answer.", gt=0)
    max_lifetime_restarts: Int = setting(10, "Restarts allowed for each player. -1: no limit.", ge=-1)
    restarts_rate_limit_n: Int = setting(1, "Restarts allowed for each player in a period. -1: no limit.", ge=-1)
    restarts_rate_limit_period_s: Int = setting(60, "That period, in seconds.", ge=0)
    runtime: Literal["auto", "sentis", "barracuda"] = added_setting(
        "auto", "What will run the model in Unity. `auto` goes by the player's package version."
    )
    float_image_order: Literal["auto", "hwc", "chw"] = added_setting(
        "auto", "The true order of uncompressed images. `auto` goes by the package version and the first picture."
    )
    float_images_as_bytes: bool = added_setting(
        False, "Round uncompressed images in 0..1 to bytes, a quarter of the memory."
    )
    side_channels: list[str] = added_setting(
        list, "Your own `SideChannel` subclasses, as MODULE:CLASS. Each player gets one."
    )

    @field_validator("env_kwargs", "wrappers", "observation_layouts", mode="before")
    @classmethod
    def _from_flag(cls, value: Any, info: ValidationInfo) -> Any:
        flag = f"--{info.field_name}".replace("_", "-")
        return parse_yaml(value, flag) if isinstance(value, str) else value

    @field_validator("observation_layouts")
    @classmethod
    def _known_layouts(cls, layouts: dict[str, str]) -> dict[str, str]:
        for layout in layouts.values():
            if layout != "flat" and layout.replace("c", "") != "hw":
                raise ValueError(f"'{layout}' must be flat, or an h and then a w with a c for each other axis")
        return layouts

    def _complete(self) -> None:
        if self.attach and self.env_path:
            raise ValueError("attach waits for players that you start, and env_path launches them. Keep one of the two")
        if self.base_port + self.num_envs > 65536:
            raise ValueError(f"{self.num_envs} ports from base_port {self.base_port} go past 65535")


class TaskSettings(Settings):
    env_path: _EnvPath = setting(..., "As in `env_settings`, whose other keys apply to every entry.")
    env_args: list[str] | None = setting(None, "Arguments for a Unity build.")
    env_kwargs: _Kwargs = setting(dict, "Keyword arguments for a Python environment.")
    wrappers: Wrappers | None = setting(None, "Its wrappers. Null: as in `env_settings`.")
    num_envs: Int | None = setting(None, "Copies of it. Null: as in `env_settings`.", gt=0)
    behavior: str | None = setting(None, "The behavior that plays a Gymnasium environment.")


class RoleSettings(Settings):
    agents: str = setting(..., "Agent names, as a pattern such as `adversary_*`.")
    behavior: str | None = setting(None, "The behavior that they share. Null: their name without its number.")
    team: Int | None = setting(
        None, "Their side in self-play. Null: one for each name, or each player of a board game.", ge=0
    )
    group: Int | None = setting(
        None, "Their group for POCA; 0 for none. Null: their team, if it has several agents.", ge=0
    )


class PettingZooSettings(Settings):
    roles: list[RoleSettings] = setting(list, "Overrides for the agents that they match. Later entries win.")
    rewards: Literal["agent", "group"] = setting(
        "agent", "Whether a reward is the agent's own, or its group's that every member is told."
    )


class EngineSettings(Settings):
    width: Int = setting(84, "Of the player's window, in pixels.", gt=0, lt=2**31)
    height: Int = setting(84, "Of the player's window, in pixels.", gt=0, lt=2**31)
    quality_level: Int = setting(5, "Unity's quality level.", ge=0, lt=2**31)
    time_scale: Float = setting(20.0, "Game seconds for each real second.", gt=0)
    target_frame_rate: Int = setting(-1, "Unity's target frame rate. -1: the platform's default.", ge=-1, lt=2**31)
    capture_frame_rate: Int = setting(60, "Unity's capture frame rate.", ge=-1, lt=2**31)
    no_graphics: bool = setting(False, "Run builds without rendering. Cameras then see nothing.")
    no_graphics_monitor: bool = setting(False, "Let only the first build render.")


class CheckpointSettings(Settings):
    run_id: PathText = setting("ppo", "The name of the run's folder.")
    results_dir: PathText = setting("results", "The folder that holds run folders.")
    resume: bool = setting(False, "Continue the run from its latest checkpoint.")
    resume_or_start: bool = added_setting(False, "Continue the run if it has a checkpoint, and otherwise start it.")
    force: bool = setting(False, "Replace an earlier run of this id.")
    initialize_from: PathText | None = setting(None, "A run id, run folder or checkpoint to take the weights from.")
    inference: bool = setting(False, "Play the loaded model without learning or writing anything.")
    keep_open: bool = added_setting(False, "After Stop in the Editor, save and wait for the next Play.")
    note: str | None = added_setting(None, "Your own words about this run, for `drillyard runs` and the report.")
    export_to: PathText | None = added_setting(None, "A folder, such as Assets/Models, that gets each new best model.")
    opponent: Annotated[list[PathText], BeforeValidator(_listed)] = added_setting(
        list, "A model, checkpoint or run that self-play also meets. As a flag it may be repeated."
    )
    load_model: bool = setting(False, "Deprecated: the same as `resume`.")
    train_model: bool = setting(False, "Deprecated: training is the default.")

    @field_validator("run_id")
    @classmethod
    def _stays_inside_results(cls, run_id: str) -> str:
        path = PureWindowsPath(run_id)
        if not run_id.strip() or not path.parts or path.anchor or ".." in path.parts:
            raise ValueError(f"'{run_id}' must name a folder inside results_dir. Use --results-dir to write elsewhere")
        if sys.platform == "win32" and any(map(windows_forbids, path.parts)):
            raise ValueError(
                f"Windows allows no folder '{run_id}'. Avoid < > : \" | ? *, a last dot or space, and names like CON"
            )
        return run_id

    @property
    def run_folder(self) -> Path:
        return user_path(self.results_dir) / self.run_id.replace("\\", "/")

    @property
    def initial_path(self) -> Path | None:
        """What `initialize_from` names. A run id beats a path."""
        if not self.initialize_from:
            return None
        as_run_id = user_path(self.results_dir) / self.initialize_from
        as_path = user_path(self.initialize_from)
        return as_path if as_path.exists() and not as_run_id.exists() else as_run_id


class TorchSettings(Settings):
    tolerates_stray_keys = True

    device: _Lower | None = setting(None, "`cpu`, `cuda`, `cuda:N` or `mps`. Null: any CUDA, for a large network.")
    threads: Int | None = added_setting(
        None, "CPU threads for updates. Null: chosen by network size and usable cores.", gt=0
    )
    compile: Literal["auto", "always", "never"] = added_setting(
        "auto",
        "Replay the update as a graph. `auto`: for each shape of batch that is common.",
    )


BLOCKS: dict[str, type[Settings]] = {
    "env_settings": EnvSettings,
    "engine_settings": EngineSettings,
    "checkpoint_settings": CheckpointSettings,
    "torch_settings": TorchSettings,
}
_RENAMED = {
    "env_path": "env",
    "load_model": "load",
    "train_model": "train",
    "device": "torch_device",
    "threads": "torch_threads",
    "compile": "torch_compile",
}

# The flags of `drillyard train`, with underscores as `drillyard.train` takes them, to their block and key.
FLAGS: dict[str, tuple[str, str]] = {
    _RENAMED.get(key, key): (block, key) for block, model in BLOCKS.items() for key in model.model_fields
}


class RunSettings(Settings):
    config_version: Int = setting(CONFIG_VERSION, "The version of this format. Saved configs state it.", gt=0)
    default_settings: BehaviorSettings | None = setting(None, "Settings for every behavior, listed or not.")
    behaviors: dict[str, BehaviorSettings] = setting(dict, "Settings by behavior name.")
    environment_parameters: dict[str, ParameterSettings] = setting(
        dict, "By name: a number, a sampler, or a `curriculum` of lessons."
    )
    env_settings: EnvSettings = setting(EnvSettings, "The environment and its players.")
    envs: list[TaskSettings] = setting(list, "Several environments in one run, in place of `env_path`.")
    ray: RaySettings | None = setting(None, "Play in workers on Ray, here or on a cluster.")
    hogwild: HogwildSettings | None = setting(None, "Play and learn in several processes, on one model.")
    pettingzoo_settings: PettingZooSettings = setting(
        PettingZooSettings, "The behaviors, teams and groups of a PettingZoo environment."
    )
    engine_settings: EngineSettings = setting(EngineSettings, "Unity's engine.")
    checkpoint_settings: CheckpointSettings = setting(CheckpointSettings, "The run's folder, and what it starts from.")
    torch_settings: TorchSettings = setting(TorchSettings, "Where the networks run.")
    stats_writers: list[str] = setting(list, "Your own `drillyard.StatsWriter` subclasses, as MODULE:CLASS.")
    wandb: WandbSettings | None = setting(None, "Log the run to Weights & Biases. `{}` takes the defaults.")
    mlflow: MlflowSettings | None = setting(None, "Log the run to MLflow. `{}` takes the defaults.")
    debug: bool = setting(False, "Show tracebacks and the players' output.")

    @classmethod
    def prepare(cls, data: dict[str, Any]) -> dict[str, Any]:
        defaults = data.get("default_settings")
        if isinstance(behaviors := data.get("behaviors"), Mapping):
            blocks: dict[str, Any] = {name: {} if own is None else own for name, own in behaviors.items()}
            data["behaviors"] = {
                name: inherit(defaults, own) if isinstance(defaults, Mapping) and isinstance(own, Mapping) else own
                for name, own in blocks.items()
            }
        if isinstance(parameters := data.get("environment_parameters"), Mapping):
            data["environment_parameters"] = {name: _as_curriculum(name, value) for name, value in parameters.items()}
        return data

    @field_validator("config_version")
    @classmethod
    def _not_from_the_future(cls, version: int) -> int:
        if version > CONFIG_VERSION:
            raise ValueError(f"a newer Drillyard saved this file (format {version}). Upgrade to read it")
        return version

    def _complete(self) -> None:
        env = self.env_settings
        if self.envs and (clashes := {"env_path", "env_args", "env_kwargs", "attach"} & set(env.changed_keys())):
            raise ValueError(f"each entry of envs describes its own environment. Remove {', '.join(sorted(clashes))}")
        if env.num_envs > 1 and not (self.launches_envs or env.attach):
            raise ValueError("num_envs above 1 needs --env or --attach, since the Editor is a single player")
        start = self.checkpoint_settings
        if start.keep_open and (self.launches_envs or env.num_envs > 1 or start.inference):
            raise ValueError(
                "keep_open trains in the Editor, Play after Play. Remove it, or env, num_envs and inference"
            )
        if self.ray and self.hogwild:
            raise ValueError("ray feeds one learner, and hogwild runs several. Keep one of the two")
        for name, behavior in {"default_settings": self.default_settings, **self.behaviors}.items():
            if behavior:
                check_sharing(name, behavior, self.hogwild)
        for name in self.planned_behaviors:
            if (behavior := self.behaviors.get(name, self.default_settings)) and behavior.max_steps == "auto":
                raise ValueError(
                    f"a lesson goes by the progress of '{name}', whose max_steps is auto. Give it a number"
                )
        if self.hogwild and self.torch_settings.device not in (None, "cpu"):
            raise ValueError("hogwild learners share the CPU's memory. Remove device")
        if self.hogwild:
            self.torch_settings.device = "cpu"

    @property
    def launches_envs(self) -> bool:
        return bool(self.env_settings.env_path or self.envs)

    @property
    def is_unity(self) -> bool:
        return all(is_unity(task.env_settings.env_path) for task, _ in self.tasks())

    @property
    def planned_behaviors(self) -> set[str]:
        """Those whose share of max_steps ends a lesson."""
        lessons = (lesson for each in self.environment_parameters.values() for lesson in each.curriculum)
        criteria = filter(None, (lesson.completion_criteria for lesson in lessons))
        return {each.behavior for each in criteria if each.measure == "progress"}

    def tasks(self) -> list[tuple["RunSettings", str | None]]:
        """For each environment, these settings as if it were the only one, and the behavior that is to play it."""
        only_behavior = next(iter(self.behaviors)) if len(self.behaviors) == 1 else None
        unnamed = None if self.default_settings else only_behavior
        tasks = []
        for task in self.envs:
            own = {key: value for key, value in task if key != "behavior" and value is not None}
            alone = self.model_copy(update={"envs": [], "env_settings": self.env_settings.model_copy(update=own)})
            tasks.append((alone, task.behavior or unnamed))
        return tasks or [(self, only_behavior)]

    def after_players(self, players: int) -> "RunSettings":
        """For builds that come after so many others: they take later ports, and none of them is the monitor."""
        env = self.env_settings.model_copy(update={"base_port": self.env_settings.base_port + players})
        if "base_port" not in self.env_settings.model_fields_set:
            env.model_fields_set.discard("base_port")  # So that busy ports are still skipped.
        engine = self.engine_settings.model_copy()
        engine.no_graphics |= engine.no_graphics_monitor and players > 0
        return self.model_copy(update={"env_settings": env, "engine_settings": engine})

    def to_dict(self) -> dict[str, Any]:
        """Plain values that resolve to these same settings."""
        data = self.model_dump(mode="json")
        data["default_settings"] = self.default_settings and self.default_settings.as_written()
        data["behaviors"] = {name: own.as_written() for name, own in self.behaviors.items()}
        for behavior in data["behaviors"].values():
            for name in self.default_settings.reward_signals if self.default_settings else ():
                behavior.setdefault("reward_signals", {"extrinsic": {}}).setdefault(name, False)
        return data

    def to_yaml(self) -> str:
        return dump_yaml(self.to_dict())


def _as_curriculum(name: str, value: Any) -> Any:
    if isinstance(value, Mapping) and "curriculum" in value:
        return value
    return {"curriculum": [{"name": name, "value": value}]}
