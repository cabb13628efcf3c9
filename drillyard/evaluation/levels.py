"""`drillyard export --levels`: weaker copies of a model, whose handicaps are found by playing."""

import logging
import os
import tempfile
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
from scipy.optimize import isotonic_regression

from drillyard.acting.onnx_backend import OnnxBackend
from drillyard.checkpoints.checkpoint import Checkpoint
from drillyard.checkpoints.store import find_checkpoints, open_checkpoint
from drillyard.errors import InputError, suggest
from drillyard.evaluation.challenges import Challenges
from drillyard.evaluation.eval_env import EvalEnv
from drillyard.evaluation.policies import EvalPolicy
from drillyard.evaluation.results import Evaluation
from drillyard.evaluation.scoring import RANDOM_POLICY, Evaluator, summarize
from drillyard.export.handicap import Handicap
from drillyard.export.model import build_model
from drillyard.metrics.scores import CLEAR, Scores
from drillyard.specs import Runtime
from drillyard.system.console import console_logging, quietly
from drillyard.system.files import file_name, refuse_same_but_for_case, user_path, write_atomically
from drillyard.system.plugins import distrusting

log = logging.getLogger(__name__)

_HALVINGS, _REFINEMENTS = 3, 3  # Plays for each level: to bracket its handicap, and then at the best guess so far.


@dataclass(frozen=True)
class Level:
    name: str
    wanted: float  # Its share of the way from random play to the model's score,
    measured: float  # and what it had in episodes that played no part in finding its handicap.
    score: float
    handicap: float
    path: Path


@dataclass(frozen=True)
class Levels:
    behavior: str
    random_score: float
    model_score: float
    levels: list[Level]


def parse_levels(text: str) -> dict[str, float]:
    levels = {}
    for item in text.split(","):
        name, _, share = (part.strip() for part in item.partition("="))
        try:
            is_sound = name and name not in levels and 0 <= float(share) <= 1
        except ValueError:
            is_sound = False
        if not is_sound:
            raise InputError(
                f"--levels takes distinct names with shares from 0 to 1, as in easy=0.4,hard=0.9, not '{item}'."
            )
        levels[name] = float(share)
    return levels


def export_levels(
    source: str | os.PathLike[str],
    levels: Mapping[str, float],
    out: str | os.PathLike[str] | None = None,
    *,
    env: Any = None,
    behavior: str | None = None,
    runtime: Runtime | None = None,
    episodes: int = 150,
    seed: int = 0,
    **flags: Any,
) -> Levels:
    """Where two teams play, a level's score is that against the full model."""
    folder = Path() if out is None else user_path(out)
    if folder.suffix.lower() == ".onnx":
        raise InputError(f"--levels writes a model for each level, so --out must be a folder, and not {folder}.")
    refuse_same_but_for_case(levels, "levels")
    with distrusting(user_path(source)):
        checkpoint = _checkpoint_of(user_path(source), behavior)
        name, actor = checkpoint.behavior, checkpoint.build_actor()

    def model(handicap: Handicap | None) -> bytes:
        origin = {"step": checkpoint.step} | ({"handicap": handicap.share} if handicap else {})
        return build_model(actor, name, runtime or checkpoint.runtime, origin, handicap).SerializeToString()

    with console_logging(), tempfile.TemporaryDirectory() as scratch:

        def policy(handicap: Handicap | None) -> EvalPolicy:
            (path := Path(scratch, "model.onnx")).write_bytes(model(handicap))
            return EvalPolicy(os.fspath(source), {name: OnnxBackend(path)}, user_path(source))

        full = policy(None)
        with EvalEnv.for_policies([full], env, flags, behavior) as game:
            game.stays_open = game.settings.is_unity
            evaluator = Evaluator(game, episodes, seed, False, game.behavior)
            score = partial(_score, evaluator, full, count(seed))
            log.info(f"Playing {name}, and random actions, for {2 * episodes} episodes each.")
            low, high = score(RANDOM_POLICY, 2), score(full, 2)
            if not Scores.of(high.returns).compare(Scores.of(low.returns)).exceeds(CLEAR):
                raise InputError(
                    f"{name} scores {high.mean:.3g}, and random actions {low.mean:.3g}, so no levels lie between them. "
                    "Train it further, or give more --episodes."
                )

            # Games of one decision show no change, and there every episode draws its errors anew.
            steady = high.steadiness.get(name) or next(iter(high.steadiness.values()))
            toggles = tuple(steady.toggles) or (0.0,) * len(actor.spec.actions.branches)
            weakened = partial(Handicap, jitter=min(steady.jitter, default=0.0), toggles=toggles)

            def share_of(result: Evaluation) -> float:
                return (result.mean - low.mean) / (high.mean - low.mean)

            played, written = [(0.0, 1.0), (1.0, 0.0)], []
            for level, wanted in levels.items():
                log.info(f"Finding the handicap of '{level}'.")
                handicap = find_handicap(wanted, played, lambda each: share_of(score(policy(weakened(each)), 1)))
                result, path = score(policy(weakened(handicap)), 2), folder / f"{file_name(f'{name}-{level}')}.onnx"
                played.append((handicap, share_of(result)))
                try:
                    write_atomically(path, model(weakened(handicap)))
                except OSError as error:
                    raise InputError(f"Cannot write {path}: {error.strerror}. Choose another --out.") from error
                written.append(Level(level, wanted, share_of(result), result.mean, handicap, path))
            if _plays_itself(evaluator, full):
                _check_order(evaluator, full)
    return Levels(name, low.mean, high.mean, written)


def find_handicap(wanted: float, played: list[tuple[float, float]], share_at: Callable[[float], float]) -> float:
    """`played` has each handicap that was tried with its share, and gains more. The shares are noisy."""
    if wanted in (0, 1):
        return 1 - wanted
    for play in range(_HALVINGS + _REFINEMENTS + 1):
        handicaps, shares = np.array(sorted(played)).T
        fitted = isotonic_regression(shares, increasing=False).x
        after = int(np.clip(np.count_nonzero(fitted > wanted), 1, len(fitted) - 1))
        bracket = handicaps[after - 1 : after + 1]
        guess = float(np.interp(-wanted, -fitted[after - 1 : after + 1], bracket))
        if play < _HALVINGS + _REFINEMENTS:
            handicap = float(bracket.mean()) if play < _HALVINGS else guess
            played.append((handicap, share_at(handicap)))
    return guess


def _plays_itself(evaluator: Evaluator, full: EvalPolicy) -> bool:
    return len({team.number for team in evaluator.teams() if team.behavior in (full.networks or ())}) == 2


def _check_order(evaluator: Evaluator, full: EvalPolicy) -> None:
    """Levels lie between the model and random play, so they are in order against a trick if those two are."""
    log.info("Playing cheap tricks against it, and against random actions.")
    with quietly("evaluation.challenges"):
        attempts = [Challenges(evaluator, each).play_tricks() for each in (full, RANDOM_POLICY)]
    for own, at_random in zip(*attempts, strict=True):
        if at_random.results.compare(own.results).exceeds(CLEAR):
            log.warning(
                f"Against '{own.name}' the model scores {own.results.mean:+.2f} and random actions "
                f"{at_random.results.mean:+.2f}, so there its easier levels are the stronger ones. Train it on with "
                "`tricks: true` under self_play, as trainer_type: auto does."
            )


def _score(evaluator: Evaluator, full: EvalPolicy, seeds: Iterator[int], policy: EvalPolicy, times: int) -> Evaluation:
    evaluator = replace(evaluator, episodes=times * evaluator.episodes, seed=next(seeds))
    if _plays_itself(evaluator, full):
        return summarize("", evaluator.play_match(policy, full)[0], evaluator.episodes, has_opponent=True)
    return summarize("", evaluator.play_alone(policy).refuse_endless(), evaluator.episodes)


def _checkpoint_of(source: Path, behavior: str | None) -> Checkpoint:
    paths = find_checkpoints(source)
    if (behavior is None and len(paths) > 1) or (behavior not in (None, *paths) and not source.is_file()):
        raise InputError(f"Name one behavior of {source} with --behavior. {suggest(behavior or '', paths)}")
    return open_checkpoint(paths.get(behavior or "") or next(iter(paths.values())))
