"""`drillyard.compare`: plays several policies, and tests whether one is better."""

import glob
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
from scipy import stats

from drillyard.acting.episodes import Episode
from drillyard.errors import InputError
from drillyard.evaluation import intervals
from drillyard.evaluation.eval_env import EvalEnv
from drillyard.evaluation.intervals import Interval
from drillyard.evaluation.policies import EvalPolicy, PolicySource, eval_policy_of
from drillyard.evaluation.scoring import RANDOM_POLICY, Evaluator, TeamEpisodes, mean_of_teams, summarize
from drillyard.specs import Team
from drillyard.system.console import console_logging
from drillyard.system.files import user_path

_TRIAL_EPISODES = 30  # To see whether two teams are rivals.
_Returns = list[list[list[float]]]  # [group][run][episode]
_SIGNIFICANCE = 0.001  # One-sided, for each of several looks at the same episodes.


@dataclass(frozen=True)
class PolicyScores:
    """One argument of a comparison. Its figures are over `scores`: episodes' returns, or for groups runs' means."""

    name: str
    runs: int
    mean: float
    mean_interval: Interval | None
    iqm: float
    iqm_interval: Interval | None
    probability_of_improvement: float  # That one of its scores is above one of the baseline's.
    p_value: float  # For its mean being the baseline's.
    is_worse: bool  # Than the baseline, at the 5% level.
    scores: list[float]


@dataclass(frozen=True)
class Comparison:
    """The first policy is the baseline."""

    better: str | None  # The argument that beats each other one, or None if the evidence does not separate them.
    verdict: str
    over: str  # "episodes" or "runs".
    head_to_head: bool
    policies: list[PolicyScores]

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


def compare(
    *policies: PolicySource | Sequence[PolicySource],
    env: Any = None,
    episodes: int = 100,
    deterministic: bool = False,
    seed: int = 0,
    behavior: str | None = None,
    head_to_head: bool | None = None,
    max_episode_steps: int | None = None,
    score_by: str = "reward",
    success_statistic: str | None = None,
    overrides: Mapping[str, Any] | None = None,
    **flags: Any,
) -> Comparison:
    """Plays each policy from the same seed, or where two teams are rivals against each other, and says which is better.

    A list, a glob pattern or paths joined by commas is a group of runs of one config. Then each run counts as one
    score, since runs differ far more than their episodes let on. `head_to_head` says whether the teams are rivals; by
    default their rewards do. With `score_by="success"` each policy plays alone, and its successes count in place of its
    returns. The other arguments are those of `evaluate`.
    """
    with console_logging(), ExitStack() as stack:
        score_by = score_by.lower()
        if score_by not in ("reward", "success") or (score_by == "success" and head_to_head):
            raise InputError(f"score_by is reward, or success for policies that play alone, and not '{score_by}' here.")
        if len(policies) < 2:
            raise InputError("Give two or more policies to compare. `drillyard eval` scores one.")
        groups = [list(map(eval_policy_of, _members(policy))) for policy in policies]
        names = list(map(_name, policies, groups))
        eval_env = EvalEnv.for_policies(
            [policy for group in groups for policy in group], env, flags, behavior, overrides
        )
        stack.enter_context(eval_env)
        evaluator = Evaluator(
            eval_env, episodes, seed, deterministic, eval_env.behavior, max_episode_steps, None, success_statistic
        )
        over_runs = any(len(group) > 1 for group in groups)
        if head_to_head and evaluator.behavior:
            raise InputError(f"--head-to-head scores both teams, so it cannot score only '{evaluator.behavior}'.")

        def comparison(is_match: bool) -> Comparison:
            play = _successes if score_by == "success" else _round_robin if is_match else _play_apart
            returns = play(evaluator, groups)
            if head_to_head and len(set(returns[0][0])) > 1 and all(own == returns[0] for own in returns):
                raise InputError("Both sides score alike in every game, so they are partners. Drop --head-to-head.")
            scores = [np.array([np.mean(run) for run in runs] if over_runs else runs[0]) for runs in returns]
            return compare_scores(names, scores, over_runs, is_match, seed)

        if score_by == "success":
            return comparison(False)
        is_match = _has_rivals(evaluator, groups[0][0]) if head_to_head is None else head_to_head
        if is_match is not None:
            return comparison(is_match)
        apart, match = comparison(False), comparison(True)
        if len({(each.better, *(one.is_worse for one in each.policies)) for each in (apart, match)}) > 1:
            raise InputError(
                "The rewards do not show whether the two teams are rivals or partners, and the verdict depends on it. "
                "Give --head-to-head for rivals, or --no-head-to-head for partners (head_to_head in Python)."
            )
        return apart


def compare_scores(
    names: Sequence[str], scores: Sequence[np.ndarray], over_runs: bool, is_match: bool = False, seed: int = 0
) -> Comparison:
    alpha = 1 - intervals.LEVEL
    best = int(np.argmax([each.mean() for each in scores]))
    is_clear = all(
        intervals.p_value(scores[best], each, is_match) < alpha for i, each in enumerate(scores) if i != best
    )
    results = []
    for name, own in zip(names, scores, strict=True):
        p_value = intervals.p_value(own, scores[0], is_match)
        results.append(
            PolicyScores(
                name=name,
                runs=len(own) if over_runs else 1,
                mean=float(own.mean()),
                mean_interval=intervals.bootstrap_interval(own, np.mean, seed),
                iqm=float(intervals.interquartile_mean(own)),
                iqm_interval=intervals.bootstrap_interval(own, intervals.interquartile_mean, seed),
                probability_of_improvement=intervals.probability_of_improvement(own, scores[0]),
                p_value=p_value,
                # Bonferroni's correction, or with enough candidates one would always look worse.
                is_worse=bool(own.mean() < scores[0].mean() and p_value < alpha / (len(scores) - 1)),
                scores=own.tolist(),
            )
        )
    unit = "runs" if over_runs else "episodes"
    if is_clear:
        verdict = f"{names[best]} is better." + ("" if over_runs else " Another seed of its config may not be.")
    else:
        verdict = f"The evidence does not single one out. More {unit} could show a smaller difference."
    return Comparison(names[best] if is_clear else None, verdict, unit, is_match, results)


def _members(policy: PolicySource | Sequence[PolicySource]) -> list[PolicySource]:
    if isinstance(policy, list | tuple):
        members = list(policy)
    elif not isinstance(policy, str) or user_path(policy).exists():
        members = [policy]
    else:  # Windows' shells do not expand patterns.
        members = [path for part in policy.split(",") if part for path in _matches(part) or [part]]
    if not members:
        raise InputError("A group of runs is empty.")
    return members


def _matches(pattern: str) -> list[str]:
    """Without the logs and notes that tend to lie beside runs."""
    paths = map(Path, sorted(glob.glob(str(user_path(pattern)))) if glob.has_magic(pattern) else ())  # noqa: PTH207
    return [str(path) for path in paths if path.is_dir() or path.suffix.lower() in (".onnx", ".pt")]


def _name(source: PolicySource | Sequence[PolicySource], group: list[EvalPolicy]) -> str:
    return os.fspath(source) if isinstance(source, str | os.PathLike) else ",".join(policy.name for policy in group)


def _has_rivals(evaluator: Evaluator, policy: EvalPolicy) -> bool | None:
    """Whether two teams are scored that play against each other. None if their rewards do not show it."""
    if evaluator.behavior or len({team.number for team in evaluator.teams()}) != 2:
        return False
    trial = replace(evaluator, episodes=_TRIAL_EPISODES, deterministic=False)
    return are_rivals([trial.play_alone(policy), trial.play_alone(RANDOM_POLICY)])


def _play_apart(evaluator: Evaluator, groups: list[list[EvalPolicy]]) -> _Returns:
    """Each run plays every team itself."""
    plays = [[evaluator.play_alone(policy).refuse_endless() for policy in group] for group in groups]
    if not evaluator.behavior and all(cancels_out(played) for own in plays for played in own):
        raise InputError(
            "The agents' rewards cancel out, so any policy scores 0 against itself. Put the rivals on two teams "
            "(Team Id in Unity, pettingzoo_settings.roles in PettingZoo) and compare head to head, or score one side "
            "with --behavior."
        )
    return [[mean_of_teams(played.episodes.values()).tolist() for played in own] for own in plays]


def _successes(evaluator: Evaluator, groups: list[list[EvalPolicy]]) -> _Returns:
    def play(policy: EvalPolicy) -> list[float]:
        return evaluator.play_alone(policy).refuse_endless().required_successes(evaluator.success_statistic)

    return [list(map(play, group)) for group in groups]


def _round_robin(evaluator: Evaluator, groups: list[list[EvalPolicy]]) -> _Returns:
    """Each group meets each other one. Run i meets run i, and the smaller group wraps around."""
    returns: _Returns = [[[] for _ in group] for group in groups]
    for pair in combinations(range(len(groups)), 2):
        for match in range(max(len(groups[side]) for side in pair)):
            runs = [(side, match % len(groups[side])) for side in pair]
            plays = evaluator.play_match(*(groups[side][run] for side, run in runs))
            for (side, run), played in zip(runs, plays, strict=True):
                returns[side][run] += summarize("", played, evaluator.episodes, has_opponent=True).returns
    return returns


def are_rivals(plays: Sequence[TeamEpisodes]) -> bool | None:
    """Team numbers do not say, so it goes by the rewards of one policy on both sides. None if those do not show it."""
    signs = {_dependence(pairs) for played in plays for pairs in _paired_scores(played)}
    if signs <= {0}:
        return None
    return -1 in signs


def cancels_out(played: TeamEpisodes) -> bool:
    """Whether in every game the agents won exactly what the others lost."""
    games = [
        [own + episode.group_return for episode in game for own in episode.own_returns]
        for game in zip(*played.episodes.values(), strict=False)
    ]
    return any(map(any, games)) and all(abs(sum(game)) <= 1e-5 * sum(map(abs, game)) for game in games)


def _paired_scores(played: TeamEpisodes) -> Iterator[np.ndarray]:
    """[games, 2 sides], of returns and of last rewards.

    No environment says who played whom, so episodes are paired by their order, and again by when they ended.
    """
    sides = sorted({team.number for team in played.episodes})
    in_order = [
        {team: [episode] for team, episode in zip(played.episodes, game, strict=True)}
        for game in zip(*played.episodes.values(), strict=False)
    ]
    for games in (in_order, played.together):
        contested = [game for game in games if len({team.number for team in game}) == len(sides) == 2]
        if contested:
            scores = np.array([[_side_scores(game, side) for side in sides] for game in contested])
            yield from np.moveaxis(scores, -1, 0)


def _side_scores(game: dict[Team, list[Episode]], side: int) -> np.ndarray:
    """The mean return and the mean last reward."""
    episodes = [episode for team in game if team.number == side for episode in game[team]]
    return np.mean([(episode.total, episode.last_reward) for episode in episodes], axis=0)


def _dependence(pairs: np.ndarray) -> int:
    """-1 if one side gains as the other loses, 1 if they gain together, and else 0."""
    first, second = pairs.T
    if first.any() and np.allclose(first, -second):
        return -1
    if len(pairs) < 4 or np.allclose(first, first[0]) or np.allclose(second, second[0]):
        return int(first.min() > 0 and np.allclose(first, second))  # Rivals too may pay alike for the time they take.
    correlation, p_value = stats.pearsonr(first, second)
    return int(np.sign(correlation)) if p_value / 2 < _SIGNIFICANCE else 0
