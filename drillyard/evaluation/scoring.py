"""Plays a policy for some episodes, and scores it."""

import logging
import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import product
from statistics import fmean
from typing import Self

import numpy as np

from drillyard.acting.episodes import Episode
from drillyard.acting.game_results import DRAW, LOSS, WIN, GameResults
from drillyard.envs.pool import StepResult
from drillyard.errors import InputError, suggest
from drillyard.evaluation.eval_env import EvalEnv
from drillyard.evaluation.intervals import mean_interval
from drillyard.evaluation.play_log import PlayLog
from drillyard.evaluation.policies import RANDOM, EvalPolicy
from drillyard.evaluation.results import Evaluation
from drillyard.evaluation.tally import LONGEST_EPISODE, Tally
from drillyard.evaluation.video import Video
from drillyard.specs import Actions, Team

log = logging.getLogger(__name__)

RANDOM_POLICY = EvalPolicy(RANDOM, None)
_STEPS_TO_APPEAR = 2000  # How long to wait for a behavior that the policy or the user has named.
_PROGRESS_SECONDS = 15.0


@dataclass
class TeamEpisodes:
    """The episodes that count, of each team that is scored."""

    episodes: dict[Team, list[Episode]] = field(default_factory=dict)
    success_stats: list[float] = field(default_factory=list)  # For when they cannot be matched to episodes.
    endless: list[str] = field(default_factory=list)  # The behaviors whose episodes were given up on.
    together: list[dict[Team, list[Episode]]] = field(default_factory=list)  # Those that ended in one step.
    results: GameResults = field(default_factory=GameResults)
    logs: dict[Team, PlayLog] = field(default_factory=dict)

    def successes(self) -> list[float]:
        verdicts = [episode.success for own in self.episodes.values() for episode in own]
        return self.success_stats if np.isnan(verdicts).all() else np.nan_to_num(verdicts).tolist()

    def required_successes(self, statistic: str | None) -> list[float]:
        if not (successes := self.successes()):
            raise InputError(
                f"The game sent no statistic '{statistic or 'Success'}'. Record one at the end of each episode, or "
                "name yours with --success-statistic."
            )
        return successes

    def refuse_endless(self) -> Self:
        if self.endless:
            raise InputError(
                f"{_describe_endless(self.endless)} To score each episode's first N decisions, give "
                "--max-episode-steps N (max_episode_steps in Python). To leave a behavior out, name another with "
                "--behavior."
            )
        return self


def _describe_endless(behaviors: list[str]) -> str:
    names = ", ".join(map(repr, behaviors))
    return f"Agents of {names} do not end their episodes: none came in {LONGEST_EPISODE:,} steps or more."


@dataclass(frozen=True)
class Evaluator:
    """An environment, and how to play policies in it. The fields are the arguments of `evaluate`."""

    env: EvalEnv
    episodes: int
    seed: int
    deterministic: bool
    behavior: str | None = None
    max_episode_steps: int | None = None
    video: Video | None = None
    success_statistic: str | None = None
    is_detailed: bool = False  # Whether the logs keep what `explain` needs.

    def __post_init__(self) -> None:
        if self.max_episode_steps is not None and self.max_episode_steps < 1:
            raise InputError(f"max_episode_steps must be 1 or more, not {self.max_episode_steps}.")
        if self.episodes < 1 or not 0 <= self.seed < 2**31:
            raise InputError(
                f"episodes must be 1 or more, and seed from 0 to 2^31 - 1, not {self.episodes} and {self.seed}."
            )

    def play(self, policy_of: Callable[[Team], EvalPolicy]) -> TeamEpisodes:
        """Gives `episodes` of each team that is scored, or fewer if some seem endless."""
        behavior = self.behavior
        tallies: dict[Team, Tally] = defaultdict(lambda: Tally(self.episodes, self.max_episode_steps))
        played = TeamEpisodes()
        awaited = {behavior} if behavior else set()
        progress_at = time.monotonic() + _PROGRESS_SECONDS

        def policy_or_random(team: Team) -> EvalPolicy:
            policy = policy_of(team)
            names = policy.networks or ()
            if behavior is None and len(names) > 1:
                awaited.update(names)
            if names and behavior not in (None, team.behavior) and team.behavior not in names:
                log.info(f"{policy.name} has no model for '{team.behavior}', which acts at random.")
                return RANDOM_POLICY
            return policy

        with self.env.playing(policy_or_random, self.seed, self.deterministic) as (pool, results):
            for step, (result, actions) in enumerate(results):
                self._count(result, actions, tallies, played)
                if self.video is not None:
                    self.video.add(pool, result)
                scored = {team: tally for team, tally in tallies.items() if behavior in (None, team.behavior)}
                for tally in scored.values():
                    tally.count_step()
                all_appeared = step >= _STEPS_TO_APPEAR or awaited <= {team.behavior for team in tallies}
                incomplete = [tally for tally in scored.values() if not tally.is_complete]
                if (tallies or step >= LONGEST_EPISODE) and all_appeared and not incomplete:
                    break
                if incomplete and all(tally.needs_reset for tally in incomplete):
                    pool.reset()
                if time.monotonic() >= progress_at:
                    progress_at += _PROGRESS_SECONDS
                    done = min((len(tally.episodes) for tally in scored.values()), default=0)
                    log.info(f"Played {done} of {self.episodes} episodes.")
        if not tallies:
            raise InputError(f"No agent of the environment asked for a decision in {LONGEST_EPISODE:,} steps.")
        if not scored:
            raise InputError(f"The environment has no behavior '{behavior}'. {suggest(str(behavior), pool.specs)}")
        played.episodes = {team: scored[team].episodes for team in sorted(scored)}
        # Episodes that were cut short have met no other side's yet.
        GameResults().add({team: [e for e in own if math.isnan(e.result)] for team, own in played.episodes.items()})
        played.endless = sorted({team.behavior for team, tally in scored.items() if tally.has_given_up})
        return played if all(played.episodes.values()) else played.refuse_endless()

    def _count(
        self, result: StepResult, actions: dict[Team, Actions], tallies: dict[Team, Tally], played: TeamEpisodes
    ) -> None:
        """Hands one step to the tallies, and notes in `played` what belongs to no single team."""
        for generation, tally in product(result.ended_generations, tallies.values()):
            tally.abandon(generation)
        successes = [stat.value for stat in result.stats if stat.is_success(self.success_statistic)]
        played.success_stats += successes
        # A statistic does not say whose it is, but with one team it is of the episodes that end along with it.
        success = fmean(successes) if successes and len({*tallies, *result.steps}) == 1 else None
        ended = {team: own for team, steps in result.steps.items() if (own := tallies[team].observe(steps, success))}
        played.results.add(ended)
        for team, steps in result.steps.items():
            if team not in played.logs:
                played.logs[team] = PlayLog(self.is_detailed)
            # Where several teams' episodes end at once, nothing tells whose the statistics are.
            played.logs[team].add(steps, actions.get(team), ended.get(team, []), result.stats * (len(ended) == 1))
        if len(ended) > 1 and len(played.together) < self.episodes:
            played.together.append(ended)

    def play_alone(self, policy: EvalPolicy) -> TeamEpisodes:
        """With one policy on every team."""
        return self.play(lambda _: policy)

    def play_match(
        self, first: EvalPolicy, second: EvalPolicy, *, first_sides: Sequence[int] = ()
    ) -> tuple[TeamEpisodes, TeamEpisodes]:
        """The first takes each of these sides from the same seed, by default all of `sides_of`."""
        first_sides = first_sides or self.sides_of(first, second)
        one_side = replace(self, episodes=math.ceil(self.episodes / len(first_sides)), behavior=None)
        results = TeamEpisodes(), TeamEpisodes()
        for side in first_sides:
            played = one_side.play(partial(_policy_of, first, second, side)).refuse_endless()
            for team, episodes in played.episodes.items():
                own = results[team.number != side]
                own.episodes[team], own.logs[team] = episodes, played.logs[team]
        return results

    def sides_of(self, first: EvalPolicy, second: EvalPolicy) -> list[int]:
        """Those that the first can take, given the models that each has. With `behavior`, it keeps to that."""
        teams = self.teams()
        sides = sorted({team.number for team in teams})
        behaviors = {team.behavior for team in teams}
        if len(sides) != 2:
            raise InputError(f"A match needs an environment with two teams, and this one has {len(sides)}.")
        named = sorted({team.number for team in teams if self.behavior in (None, team.behavior)})
        if not named:
            hint = suggest(str(self.behavior), behaviors)
            raise InputError(f"The environment has no behavior '{self.behavior}'. {hint}")

        def is_playable(side: int) -> bool:
            return all(_policy_of(first, second, side, team).can_play(team.behavior, behaviors) for team in teams)

        return list(filter(is_playable, named)) or named  # Playing then says which model is missing.

    def teams(self) -> list[Team]:
        """Found by playing an episode at random, once for an environment."""
        if self.env.teams is None:
            probe = replace(self, episodes=1, deterministic=False, behavior=None, video=None)
            self.env.teams = list(probe.play_alone(RANDOM_POLICY).episodes)
        return self.env.teams


def _policy_of(first: EvalPolicy, second: EvalPolicy, first_side: int, team: Team) -> EvalPolicy:
    return first if team.number == first_side else second


def mean_of_teams(episodes: Iterable[list[Episode]]) -> np.ndarray:
    """Teams that play at once share their luck, so their n-th episodes together are one sample."""
    return np.array([fmean(episode.total for episode in game) for game in zip(*episodes, strict=False)])


def summarize(name: str, played: TeamEpisodes, wanted: int, has_opponent: bool = False) -> Evaluation:
    """Of all teams together, each with an equal share of the episodes."""
    if played.endless:
        log.warning(f"{_describe_endless(played.endless)} The score is of what they had earned by then.")
    sizes = map(len, np.array_split(np.arange(wanted), len(played.episodes)))
    shares = [own[:size] for size, own in zip(sizes, played.episodes.values(), strict=True) if size]
    scored = [episode for share in shares for episode in share]
    returns = np.array([episode.total for episode in scored])
    games = returns if has_opponent else mean_of_teams(shares)
    successes = replace(played, episodes=dict(zip(played.episodes, shares, strict=False))).successes()
    results = np.nan_to_num([episode.result for episode in scored], nan=DRAW)
    signs = {"wins": results == WIN, "draws": results == DRAW, "losses": results == LOSS}
    return Evaluation(
        policy=name,
        episodes=len(scored),
        mean=float(returns.mean()),
        std=float(returns.std(ddof=1)) if len(returns) > 1 else 0.0,
        interval=mean_interval(games + (returns.mean() - games.mean())),
        episode_length=fmean(episode.length for episode in scored),
        group_reward=fmean(episode.group_return for episode in scored),
        success_rate=fmean(successes) if successes else None,
        outcomes={outcome: float(flags.mean()) for outcome, flags in signs.items()} if has_opponent else None,
        teams={f"{t.behavior}?team={t.number}": fmean(e.total for e in own) for t, own in played.episodes.items()},
        returns=returns.tolist(),
        steadiness={
            name: PlayLog.steadiness([played.logs[team] for team in played.episodes if team.behavior == name])
            for name in sorted({team.behavior for team in played.episodes})
        },
    )
