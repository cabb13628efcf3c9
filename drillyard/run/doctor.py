"""`drillyard doctor`: tries a scene's actions, trains on it briefly, and says what is wrong. It keeps no files."""

import logging
import tempfile
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from drillyard.acting.collector import Collector
from drillyard.acting.play import Playout
from drillyard.acting.policy import Backend, Policy, RandomBackend
from drillyard.config.behavior import BehaviorSettings
from drillyard.config.loader import Config, load_settings
from drillyard.config.run import CheckpointSettings, RunSettings
from drillyard.diagnosis.actions import SingleActionBackend
from drillyard.diagnosis.checks import BUDGET, Examination
from drillyard.diagnosis.record import LONGEST_USUAL_EPISODE
from drillyard.envs.pool import EnvPool
from drillyard.envs.sources import create_pool, name_environment
from drillyard.errors import RunError
from drillyard.run.api import build_session, choose_seed, prepare_process
from drillyard.run.context import RunContext, StartingCheckpoints
from drillyard.run.interrupts import Interrupts
from drillyard.specs import BehaviorSpec
from drillyard.system.console import console_logging, quietly

log = logging.getLogger(__name__)

_SINGLE_STEPS, _RANDOM_STEPS, _RANDOM_EPISODES = 1500, 3500, 20
_MOST_SILENT_ROUNDS = 20_000


def doctor(
    config: Config = None, *, env: Any = None, overrides: Mapping[str, Any] | None = None, **flags: Any
) -> list[dict[str, str]]:
    """The findings, faults first. The arguments are those of `train`."""
    env, factory = name_environment(env)
    with console_logging(), ExitStack() as stack:
        written = load_settings(config, overrides, env=env, **flags)
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)))
        prepare_process()
        settings = _for_brief_training(written, folder)
        start = StartingCheckpoints(settings)
        seed = choose_seed(settings, start)
        pool = stack.enter_context(closing(create_pool(settings, seed, folder, factory)))
        pool.set_parameters(
            {
                name: each.curriculum[0].value.seeded(seed, name)
                for name, each in settings.environment_parameters.items()
            }
        )
        pool.start()
        examinations = _probe(pool, written, np.random.default_rng(seed))
        if any(each.wants_training for each in examinations.values()):
            from drillyard.run.hooks import curriculum, diagnostics, league, revisions
            from drillyard.run.source import LocalSource

            log.info("Training briefly.")
            context = RunContext(settings, seed, start, factory, (), stack.enter_context(Interrupts()))
            with quietly("run.start", "run.hooks", "run.hardware"):  # Its choices would distract from the findings.
                hooks = curriculum.Curriculum, league.League, revisions.Revisions
                watched = partial(diagnostics.Examining, examinations)
                session = build_session(context, LocalSource(pool), stack, [*hooks, watched])
                session.run()
            if not session.is_done:
                log.warning("It was stopped early, so it cannot say whether the scene can be learned.")
        found = [f.to_dict(name, settings.is_unity) for name, each in examinations.items() for f in each.findings()]
        return sorted(found, key=lambda finding: finding["severity"])


def _for_brief_training(written: RunSettings, folder: Path) -> RunSettings:
    """With `auto`, since other settings may take far longer to show that a scene can be learned."""
    auto = BehaviorSettings.model_validate({"trainer_type": "auto", "max_steps": BUDGET})
    start = CheckpointSettings.model_validate({"results_dir": str(folder)})
    changes = {
        "behaviors": dict.fromkeys(written.behaviors, auto),
        "default_settings": auto,
        "checkpoint_settings": start,
    }
    return written.model_copy(update=changes | {"ray": None, "hogwild": None})


def _probe(pool: EnvPool, written: RunSettings, rng: np.random.Generator) -> dict[str, Examination]:
    def has_enough(collector: Collector, episodes: int) -> bool:
        """While no episode has been scored it plays on, to tell long ones from endless ones."""
        if not episodes:
            return collector.time > LONGEST_USUAL_EPISODE + 1 or collector.transitions > BUDGET - 2 * _SINGLE_STEPS
        return collector.transitions >= _RANDOM_STEPS * (1 if episodes >= _RANDOM_EPISODES else 2)

    log.info("Trying no action, each action alone, and random actions.")
    singly = _play(pool, lambda spec: SingleActionBackend(spec, rng), rng, lambda c, _: c.transitions >= _SINGLE_STEPS)
    at_random = _play(pool, RandomBackend, rng, has_enough)
    examinations: dict[str, Examination] = {}
    for team in sorted(singly.collectors.keys() & at_random.collectors.keys()):
        own = written.behaviors.get(team.behavior) or written.default_settings
        has_opponents = len({other.number for other in at_random.collectors}) > 1
        chunks = at_random.collectors[team].flush(), singly.collectors[team].flush()
        examination = Examination(pool.specs[team.behavior], own, has_opponents, *chunks, at_random.episodes[team])
        examinations.setdefault(team.behavior, examination)
    return examinations


def _play(
    pool: EnvPool,
    make_backend: Callable[[BehaviorSpec], Backend],
    rng: np.random.Generator,
    has_enough: Callable[[Collector, int], bool],
) -> Playout:
    """Until every team has enough, or one has spent the budget. Then all episodes restart."""
    # Its stream comes before any trainer's, and so do its episodes.
    playout = Playout(pool, lambda team, _: Collector(Policy(make_backend(pool.specs[team.behavior]), rng), -1))
    stopped = "The game was stopped before its actions had been tried. Leave it playing until the doctor is done."
    silent_rounds = 0
    for _, actions in playout.rounds(stopped):
        silent_rounds = 0 if actions else silent_rounds + 1
        if silent_rounds > _MOST_SILENT_ROUNDS:
            raise RunError("No agent asks for decisions. Give it a Decision Requester, or call RequestDecision.")
        is_spent = any(collector.transitions >= BUDGET for collector in playout.collectors.values())
        are_done = [has_enough(each, len(playout.episodes[team])) for team, each in playout.collectors.items()]
        if is_spent or (are_done and all(are_done)):
            break
    pool.restart()
    return playout
