"""Plays networks in an environment, without learning and without writing to any run."""

import json
import logging
import os
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from drillyard.analysis.networks import Network, RandomNetwork
from drillyard.analysis.policies import Policy
from drillyard.config.loader import load_settings
from drillyard.config.parameters import SamplerSettings
from drillyard.config.run import RunSettings
from drillyard.config.yaml_file import read_yaml
from drillyard.envs.pool import LIFE_SHIFT, Pool, Report
from drillyard.envs.sources import create_pool, name_environment
from drillyard.errors import InputError, RunError, suggest
from drillyard.files import user_path
from drillyard.specs import Actions, BehaviorSpec, Team

log = logging.getLogger(__name__)

RANDOM = "random"
_ENVIRONMENT_BLOCKS = ("env_settings", "engine_settings", "pettingzoo_settings", "environment_parameters")


@dataclass(frozen=True)
class Contestant:
    name: str
    networks: Mapping[str, Network] | None  # By behavior. None acts at random.

    def network_for(self, behavior: str, spec: BehaviorSpec) -> Network:
        if self.networks is None:
            return RandomNetwork(behavior, spec)
        network = self.networks.get(behavior) or (
            next(iter(self.networks.values())) if len(self.networks) == 1 else None
        )
        if network is None:
            raise InputError(f"{self.name} has no model for behavior '{behavior}'. {suggest(behavior, self.networks)}")
        if not network.spec.fits(spec):
            raise InputError(
                f"{self.name} does not fit the environment: it has {network.spec}, and '{behavior}' has {spec}."
            )
        return network


@dataclass
class Arena:
    """An environment that can be started any number of times."""

    settings: RunSettings
    factory: Callable[..., Any] | None
    parameters: Mapping[str, SamplerSettings]
    teams: list[Team] | None = None  # Known once it has been played.

    @staticmethod
    def for_policy(policy: object, env: Any, flags: Mapping[str, Any]) -> "Arena":
        """The environment, and the lessons, of the run that the policy belongs to, unless `env` names another."""
        env, factory = name_environment(env)
        run_folder = _run_folder(policy)
        saved = read_yaml(run_folder / "configuration.yaml") if run_folder else None
        saved = saved if isinstance(saved, dict) else {}
        config: dict[str, Any] = {"default_settings": {}, "behaviors": dict.fromkeys(saved.get("behaviors") or ())}
        if env is None or os.fspath(env) == (saved.get("env_settings") or {}).get("env_path"):
            config |= {block: saved.get(block) for block in _ENVIRONMENT_BLOCKS}
            (config["env_settings"] or {}).pop("base_port", None)  # So that it finds free ports beside a training.
        if env is None and not saved:
            log.info(
                "The policy is not in a run folder, and --env is not given, so the environment is the Unity Editor."
            )
        settings, lessons = load_settings(config, env=env, **flags), _lessons(run_folder)
        curricula = {name: parameter.curriculum for name, parameter in settings.environment_parameters.items()}
        parameters = {name: each[min(lessons.get(name, 0), len(each) - 1)].value for name, each in curricula.items()}
        return Arena(settings, factory, parameters)

    @contextmanager
    def playing(
        self, cast: Callable[[Team], Contestant], seed: int, deterministic: bool
    ) -> Iterator[tuple[Pool, Iterator[tuple[Report, dict[Team, Actions]]]]]:
        """Gives the pool, and each report with the actions that will answer it."""
        with (
            tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as logs,
            closing(create_pool(self.settings, seed, Path(logs), self.factory)) as pool,
        ):
            pool.set_parameters({name: sampler.seeded(seed, name) for name, sampler in self.parameters.items()})
            pool.start()
            yield pool, _rounds(pool, cast, seed, deterministic)


def _rounds(
    pool: Pool, cast: Callable[[Team], Contestant], seed: int, deterministic: bool
) -> Iterator[tuple[Report, dict[Team, Actions]]]:
    policies: dict[Team, Policy] = {}
    while pool.running:
        if (report := pool.receive()) is None:
            continue
        for life in report.ended_lives:
            for policy in policies.values():
                policy.reset(
                    [agent for agent in policy._memories if isinstance(agent, int) and agent >> LIFE_SHIFT == life]
                )
        actions = {}
        for team, steps in sorted(report.steps.items(), key=lambda item: item[0].number):
            if team not in policies:
                network = cast(team).network_for(team.behavior, pool.specs[team.behavior])
                is_greedy = deterministic and not isinstance(network, RandomNetwork)
                policies[team] = Policy(network, is_greedy, seed * 1000 + len(policies))
            policy, deciding = policies[team], steps.take(slice(steps.ended, None))
            policy.reset(steps.agents[: steps.ended].tolist())
            if len(deciding):
                continuous, discrete = policy._decide(deciding.observations, deciding.masks, deciding.agents.tolist())
                if not np.isfinite(continuous).all():
                    raise RunError(f"{cast(team).name} gives actions that are not finite.")
                actions[team] = Actions(policy._network.spec.actions.from_own_range(continuous), discrete)
        yield report, actions
        pool.send(actions)
    raise RunError("The game was stopped before enough episodes had been played.")


def _run_folder(policy: object) -> Path | None:
    """A model or checkpoint lies at most two folders below its run's."""
    if not isinstance(policy, str | os.PathLike) or not (path := user_path(policy).absolute()).exists():
        return None
    return next((folder for folder in (path, *path.parents[:2]) if (folder / "configuration.yaml").is_file()), None)


def _lessons(run_folder: Path | None) -> dict[str, int]:
    with suppress(OSError, ValueError, TypeError, AttributeError):
        status = json.loads((run_folder / "run_logs" / "training_status.json").read_bytes())  # type: ignore[operator]
        return {name: int(entry["lesson_num"]) for name, entry in status.items() if "lesson_num" in entry}
    return {}
