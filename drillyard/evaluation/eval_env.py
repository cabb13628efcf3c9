"""Plays networks in an environment, without learning and without writing to any run."""

import json
import logging
import os
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from drillyard.acting.collector import Collector
from drillyard.acting.play import Playout
from drillyard.acting.policy import Policy
from drillyard.checkpoints.manifest import Manifest
from drillyard.config.loader import load_settings
from drillyard.config.parameters import SamplerSettings
from drillyard.config.run import UNRECORDED, RunSettings, is_unity
from drillyard.config.yaml_file import read_yaml
from drillyard.envs.pool import EnvPool, StepResult
from drillyard.envs.sources import OneObject, bound_kwargs, create_pool, name_environment
from drillyard.errors import InputError, either
from drillyard.evaluation.policies import EvalPolicy
from drillyard.specs import Actions, BehaviorSpec, ObservationSpec, Team
from drillyard.system.seeds import child_seed

log = logging.getLogger(__name__)

Cast = Callable[[Team], EvalPolicy]
_Rounds = Iterator[tuple[StepResult, dict[Team, Actions]]]
_CONFIG = "configuration.yaml"
_UNITY_BLOCKS = ("engine_settings", "environment_parameters")
_ENVIRONMENT_BLOCKS = ("env_settings", "envs", "pettingzoo_settings", *_UNITY_BLOCKS)


@dataclass
class EvalEnv:
    """An environment that can be played any number of times.

    Each play starts it anew, from the seed. But as a context manager it keeps a game that `stays_open`.
    """

    settings: RunSettings
    factory: Callable[..., Any] | None
    parameters: Mapping[str, SamplerSettings]
    behavior: str | None = None  # The one to score, if the user or a model of one of several tasks has named it.
    teams: list[Team] | None = None  # Known once it has been played.
    recorded: Mapping[str, BehaviorSpec] = field(default_factory=dict)  # By behavior, of a model that plays it.
    contestants: Sequence[EvalPolicy] = ()  # All that will play, so that none is found unfit after the others have.
    stays_open: bool = False
    specs: Mapping[str, BehaviorSpec] = field(default_factory=dict)  # By behavior, once it has been played.
    _open: EnvPool | None = None
    _stack: ExitStack = field(default_factory=ExitStack)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    @property
    def open_pool(self) -> EnvPool:
        """Of a game that stays open, once it has been played."""
        assert self._open is not None
        return self._open

    @staticmethod
    def for_policies(
        contestants: list[EvalPolicy],
        env: Any,
        flags: Mapping[str, Any],
        behavior: str | None = None,
        overrides: Mapping[str, Any] | None = None,
    ) -> "EvalEnv":
        """The environment and lessons of the first that belongs to a run, unless `env` names another environment."""
        env, factory = name_environment(env)
        folders = list(filter(None, (_run_folder(each.path) for each in contestants)))
        run_folder = next(iter(folders), None)
        if env is None and run_folder is None:
            log.info("No policy is in a run folder, and --env is not given, so the environment is the Unity Editor.")
        config = _inherited_config(run_folder, env)
        for other in folders[1:] if flags.get("wrappers") is None else ():
            if _wrappers_in(_inherited_config(other, env)) != _wrappers_in(config):
                raise InputError(
                    f"{run_folder} and {other} were trained with different wrappers. Name those that both are to play "
                    'behind with --wrappers, which may be "[]", or score each with `drillyard eval`.'
                )
        wanted = {behavior} if behavior else {name for each in contestants for name in each.networks or ()}
        _keep_tasks_of(config, wanted)
        if own := config.get("env_settings"):  # What the caller has made or bound beats the run's arguments.
            inherited = {} if isinstance(factory, OneObject) else own.get("env_kwargs") or {}
            own["env_kwargs"] = inherited | bound_kwargs(factory)
        if unused := [path for path in overrides or () if path.partition(".")[0] not in _ENVIRONMENT_BLOCKS]:
            raise InputError(
                f"--set {unused[0]} would change nothing: a policy is played as it is. Set a key under "
                f"{either(_ENVIRONMENT_BLOCKS)}, such as environment_parameters.grip=0.8."
            )
        settings = load_settings(config, overrides, env=env, **flags)
        if settings.envs and len(wanted) > 1:
            raise InputError(
                f"The scores of several tasks do not add up. Choose with --behavior: {', '.join(sorted(wanted))}."
            )
        behavior = next(iter(wanted), None) if settings.envs else behavior
        lessons = Manifest(run_folder).lessons if run_folder else {}
        curricula = {name: parameter.curriculum for name, parameter in settings.environment_parameters.items()}
        parameters = {name: each[min(lessons.get(name, 0), len(each) - 1)].value for name, each in curricula.items()}
        recorded = {name: own.spec for each in reversed(contestants) for name, own in (each.networks or {}).items()}
        return EvalEnv(settings, factory, parameters, behavior, None, recorded, contestants, not settings.launches_envs)

    @contextmanager
    def playing(self, cast: Cast, seed: int, deterministic: bool) -> Iterator[tuple[EnvPool, _Rounds]]:
        """Gives the pool, and each report with the actions that will answer it."""
        parameters = {name: sampler.seeded(seed, name) for name, sampler in self.parameters.items()}
        with ExitStack() as own:
            if (pool := self._open) is None:
                stack = self._stack if self.stays_open else own
                logs = Path(stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)))
                pool = create_pool(self.settings, seed, logs, self.factory, recorded=self._records(cast))
                stack.enter_context(closing(pool))
                pool.set_parameters(parameters)
                pool.start()
                self._open = pool if self.stays_open else None
            else:
                pool.set_parameters(parameters)
                pool.restart()
            self.specs = pool.specs
            yield pool, self._rounds(pool, cast, seed, deterministic)

    def _rounds(self, pool: EnvPool, cast: Cast, seed: int, deterministic: bool) -> _Rounds:
        def collector_for(team: Team, report: StepResult) -> Collector:
            # The other team of this behavior may be read in another way, so the steps themselves say how.
            sensors = tuple(
                ObservationSpec("", each.shape[1:], "uint8" if each.dtype == "uint8" else "float32")
                for each in report.steps[team].observations
            )
            spec = replace(pool.specs[team.behavior], observations=sensors)
            for contestant in self.contestants if self.settings.is_unity else ():
                if team.behavior in (contestant.networks or ()) or len(report.steps) == len(pool.specs) == 1:
                    contestant.backend_for(team.behavior, pool.specs, spec)
            own, rng = cast(team), np.random.default_rng(child_seed(seed, len(playout.collectors)))
            is_deterministic = own.networks is not None and (deterministic or own.deterministic)
            kind = own.kinds.get(team.behavior, Policy)
            return Collector(kind(own.backend_for(team.behavior, pool.specs, spec), rng, is_deterministic), 0, spec)

        playout = Playout(pool, collector_for)
        for each in playout.rounds("The game was stopped before enough episodes had been played."):
            for collector in playout.collectors.values():
                collector.discard()
            yield each

    def _records(self, cast: Cast) -> dict[Team | str | None, BehaviorSpec]:
        """Each model sees the environment as it did in training, also where two of one behavior meet."""
        records: dict[Any, BehaviorSpec] = dict(self.recorded)
        for team in self.teams or map(Team, self.recorded):
            specs = {name: network.spec for name, network in (cast(team).networks or {}).items()}
            if team.behavior in specs:
                records[team if self.teams else team.behavior] = specs[team.behavior]
            own_name = team.behavior if self.teams else self.behavior
            if len(specs) == 1 and own_name not in specs:  # A lone model plays under any name.
                records[team if self.teams else None] = next(iter(specs.values()))
        return records


def _run_folder(path: Path | None) -> Path | None:
    """A model or checkpoint lies at most two folders below its run's."""
    folders = [] if path is None else [path.resolve(), *path.resolve().parents[:2]]
    return next((folder for folder in folders if (folder / _CONFIG).is_file()), None)


def _inherited_config(run_folder: Path | None, env: str | os.PathLike[str] | None) -> dict[str, Any]:
    saved = read_yaml(run_folder / _CONFIG) if run_folder else None
    if run_folder is None or not isinstance(saved, dict):
        return {"default_settings": {}}
    own = saved["env_settings"] = dict(saved.get("env_settings") or {})
    own.pop("base_port", None)  # So that it finds free ports beside a training.
    path = own.get("env_path")
    blocks: tuple[str, ...] = ()
    if env is None or os.fspath(env).removesuffix(f".{UNRECORDED}") == str(path).removesuffix(f".{UNRECORDED}"):
        blocks = _ENVIRONMENT_BLOCKS
        for entry in (own, *(saved.get("envs") or ())):
            if entry.get("env_path") and is_unity(entry["env_path"]):
                entry["env_path"] = _build_path(entry["env_path"], run_folder)
    elif is_unity(env) and is_unity(path):  # A build of what was trained in the Editor, or a newer build.
        blocks = _UNITY_BLOCKS
    elif _is_registered(env) and _is_registered(path):  # Another level of the task, which the model must see alike.
        blocks = ("env_settings",)
        saved["env_settings"] = {key: own.get(key) for key in ("wrappers", "ignored_observations")}
    config = {"default_settings": {}, "behaviors": dict.fromkeys(saved.get("behaviors") or ())}
    return config | {block: saved.get(block) for block in blocks}


def _wrappers_in(config: Mapping[str, Any]) -> list[Any]:
    return list((config.get("env_settings") or {}).get("wrappers") or ())


def _is_registered(env: str | os.PathLike[str] | None) -> bool:
    """A function of the user's may apply wrappers itself."""
    return os.fspath(env or "").startswith(("gym:", "pettingzoo:"))


def _keep_tasks_of(config: dict[str, Any], behaviors: set[str]) -> None:
    """Of a run's several environments, a model is played in its own. If one is left, flags and video apply to it."""
    tasks = [task for task in config.get("envs") or () if task.get("behavior") in {None, *behaviors}]
    if len(tasks) == 1:
        (task,), config["envs"] = tasks, []
        config["behaviors"] = {behavior: None} if (behavior := task.pop("behavior", None)) else config["behaviors"]
        config["env_settings"] |= {key: value for key, value in task.items() if value is not None}
    elif tasks:
        config["envs"] = tasks


def _build_path(path: str, run_folder: Path) -> str:
    """A relative path was meant from where the training was started. Its extension may have been left out."""
    with suppress(OSError, ValueError, TypeError, LookupError):
        record = json.loads((run_folder / "run_logs" / "run_record.json").read_bytes())
        build = Path(record["starts"][-1]["working_directory"], path)
        if any(build.name in (each.name, each.stem) for each in build.parent.iterdir()):
            return str(build)
    return path
