"""`drillyard.evaluate`."""

import logging
import os
import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field
from statistics import fmean
from typing import Any

import numpy as np

from drillyard.acting.episodes import Episode
from drillyard.errors import InputError, suggest
from drillyard.evaluation.eval_env import Cast, EvalEnv
from drillyard.evaluation.intervals import Interval, mean_interval
from drillyard.evaluation.policies import RANDOM, EvalPolicy, PolicySource, eval_policy_of
from drillyard.evaluation.tally import LONGEST_EPISODE, Tally
from drillyard.evaluation.video import Video
from drillyard.specs import Team
from drillyard.system.console import console_logging

log = logging.getLogger(__name__)

_ROUNDS_FOR_LATECOMERS = 2000  # So long is a behavior waited for that the policy or the user has named.
_PROGRESS_SECONDS = 15.0


@dataclass(frozen=True)
class Evaluation:
    """A return is an agent's own reward over an episode plus its group's. A group's episode counts once."""

    policy: str
    episodes: int
    mean: float
    std: float
    interval: Interval | None  # 95%, of the mean.
    episode_length: float
    group_reward: float  # The part of `mean` that was the group's.
    success_rate: float | None  # Where the environment says whether an episode succeeded.
    outcomes: dict[str, float] | None  # Against an opponent: the shares of "wins", "draws" and "losses".
    teams: dict[str, float]  # The mean of each team that was scored, by "behavior?team=number".
    returns: list[float]

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


@dataclass
class Played:
    episodes: dict[Team, list[Episode]]
    success_stats: list[float]  # From the stats channel, for when they cannot be matched to episodes.
    endless: list[str] = field(default_factory=list)  # The behaviors whose episodes were given up on.
    together: list[dict[Team, list[Episode]]] = field(default_factory=list)  # Those that ended in one round.

    def whole(self) -> "Played":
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


def evaluate(
    policy: PolicySource,
    env: Any = None,
    *,
    episodes: int = 100,
    deterministic: bool = False,
    seed: int = 0,
    behavior: str | None = None,
    opponent: PolicySource | None = None,
    video: str | os.PathLike[str] | None = None,
    max_episode_steps: int | None = None,
    **flags: Any,
) -> Evaluation:
    """Plays a policy and scores it. Nothing of its run is changed.

    Args:
        policy: A run folder, a checkpoint, an ONNX model, what `load_policy` returns, or "random".
        env: As for `train`. By default the environment of the policy's run, in its latest lessons.
        episodes: How many to score, the same number from each agent.
        deterministic: Take the likeliest actions.
        seed: Of the environment and of the policy's sampling.
        behavior: Score only this one. Others act at random if the policy has no model for them.
        opponent: Plays the other side of a two-team environment. The policy takes each side that it can in turn.
        video: A .gif, .webp or .mp4 file for the first episodes of a Gymnasium or PettingZoo environment.
        max_episode_steps: Score only so many decisions of each episode, for an environment that never ends them.
        **flags: Those of `train` that concern the environment, such as `num_envs` and `env_args`.
    """
    with console_logging():
        check_counts(episodes, seed, max_episode_steps)
        contestants = [eval_policy_of(each) for each in (policy, opponent) if each is not None]
        contestant = contestants[0]
        if video is not None:
            flags |= {"num_envs": 1, "subprocesses": False}
        arena = EvalEnv.for_policies(contestants, env, flags, behavior)
        behavior = arena.behavior
        if video is not None and arena.settings.envs:
            raise InputError("A video shows one environment, and this run has several. Name it with --env.")
        with ExitStack() as stack:
            recorder = None if video is None else stack.enter_context(Video(video, arena.settings.env_settings))
            how = episodes, seed, deterministic, behavior, recorder, max_episode_steps
            if opponent is None:
                played = play(arena, lambda _: contestant, *how).whole()
            else:
                played, _ = play_match(arena, contestant, contestants[1], *how)
        if opponent is None and len({team.number for team in played.episodes}) == 2:
            log.info("The policy played both teams. To score it against another, add --opponent.")
        return summarize(contestant.name, played, episodes, has_opponent=opponent is not None)


def check_counts(episodes: int, seed: int, max_episode_steps: int | None = None) -> None:
    if max_episode_steps is not None and max_episode_steps < 1:
        raise InputError(f"max_episode_steps must be 1 or more, not {max_episode_steps}.")
    if episodes < 1 or not 0 <= seed < 2**31:
        raise InputError(f"episodes must be 1 or more, and seed from 0 to 2^31 - 1, not {episodes} and {seed}.")


def play(
    arena: EvalEnv,
    cast: Cast,
    episodes: int,
    seed: int,
    deterministic: bool,
    behavior: str | None = None,
    video: Video | None = None,
    limit: int | None = None,
) -> Played:
    """`episodes` of each team that is scored, each of up to `limit` decisions. Fewer if some seem endless."""
    tallies: dict[Team, Tally] = defaultdict(lambda: Tally(episodes, limit))
    together: list[dict[Team, list[Episode]]] = []
    successes: list[float] = []
    awaited = {behavior} if behavior else set()
    progress_at = time.monotonic() + _PROGRESS_SECONDS

    def recast(team: Team) -> EvalPolicy:
        contestant = cast(team)
        names = contestant.networks or ()
        if behavior is None and len(names) > 1:
            awaited.update(names)
        if names and behavior not in (None, team.behavior) and team.behavior not in names:
            log.info(f"{contestant.name} has no model for '{team.behavior}', which acts at random.")
            return EvalPolicy(RANDOM, None)
        return contestant

    with arena.playing(recast, seed, deterministic) as (pool, rounds):
        for number, (report, _) in enumerate(rounds):
            for life in report.ended_generations:
                for tally in tallies.values():
                    tally.abandon(life)
            stated = [stat.value for stat in report.stats if stat.key.lower().rpartition("/")[2] == "success"]
            successes += stated
            # A statistic does not say whose it is, but with one team it is of the episodes that end along with it.
            success = fmean(stated) if stated and len({*tallies, *report.steps}) == 1 else None
            ended = {
                team: own for team, steps in report.steps.items() if (own := tallies[team].observe(steps, success))
            }
            if len(ended) > 1 and len(together) < episodes:
                together.append(ended)
            if video is not None:
                video.add(pool, report)
            scored = {team: tally for team, tally in tallies.items() if behavior in (None, team.behavior)}
            for tally in scored.values():
                tally.count_round()
            has_met_all = number >= _ROUNDS_FOR_LATECOMERS or awaited <= {team.behavior for team in tallies}
            owing = [tally for tally in scored.values() if not tally.is_complete]
            if (tallies or number >= LONGEST_EPISODE) and has_met_all and not owing:
                break
            if owing and all(tally.needs_reset for tally in owing):
                pool.reset()
            if time.monotonic() >= progress_at:
                progress_at += _PROGRESS_SECONDS
                done = min((len(tally.episodes) for tally in scored.values()), default=0)
                log.info(f"Played {done} of {episodes} episodes.")
    if not tallies:
        raise InputError(f"No agent of the environment asked for a decision in {LONGEST_EPISODE:,} steps.")
    if not scored:
        raise InputError(f"The environment has no behavior '{behavior}'. {suggest(str(behavior), pool.specs)}")
    endless = sorted({team.behavior for team, tally in scored.items() if tally.has_given_up})
    played = Played({team: scored[team].episodes for team in sorted(scored)}, successes, endless, together)
    return played if all(played.episodes.values()) else played.whole()


def play_match(
    arena: EvalEnv,
    first: EvalPolicy,
    second: EvalPolicy,
    episodes: int,
    seed: int,
    deterministic: bool,
    behavior: str | None = None,
    video: Video | None = None,
    limit: int | None = None,
) -> tuple[Played, Played]:
    """Each takes each side that it has models for, from the same seed. With `behavior`, the first keeps to that."""
    teams = teams_of(arena, seed, limit)
    sides, behaviors = sorted({team.number for team in teams}), {team.behavior for team in teams}
    if len(sides) != 2:
        raise InputError(f"A match needs an environment with two teams, and this one has {len(sides)}.")
    named = [side for side in sides if any(t.number == side and behavior in (None, t.behavior) for t in teams)]
    if not named:
        raise InputError(f"The environment has no behavior '{behavior}'. {suggest(str(behavior), behaviors)}")
    own_sides = [
        side
        for side in named
        if all((first if t.number == side else second).can_play(t.behavior, behaviors) for t in teams)
    ] or named  # Playing then says which model is missing.
    results = Played({}, []), Played({}, [])
    for side in own_sides:
        cast = {number: first if number == side else second for number in sides}
        share = -(-episodes // len(own_sides))
        played = play(arena, lambda team, cast=cast: cast[team.number], share, seed, deterministic, None, video, limit)  # type: ignore[misc]
        for team, scored in played.whole().episodes.items():
            results[team.number != side].episodes[team] = scored
    return results


def teams_of(arena: EvalEnv, seed: int, limit: int | None = None) -> Sequence[Team]:
    """Found by playing an episode at random, once for an arena."""
    if arena.teams is None:
        arena.teams = list(play(arena, lambda _: EvalPolicy(RANDOM, None), 1, seed, False, limit=limit).episodes)
    return arena.teams


def mean_of_teams(episodes: Iterable[list[Episode]]) -> np.ndarray:
    """Teams that play at once share their luck, so their n-th episodes together are one sample."""
    return np.array([fmean(episode.total for episode in game) for game in zip(*episodes, strict=False)])


def summarize(name: str, played: Played, wanted: int, has_opponent: bool = False) -> Evaluation:
    """Of all teams together, each with an equal share of the episodes."""
    if played.endless:
        log.warning(f"{_describe_endless(played.endless)} The score is of what they had earned by then.")
    sizes = map(len, np.array_split(np.arange(wanted), len(played.episodes)))
    shares = [own[:size] for size, own in zip(sizes, played.episodes.values(), strict=True) if size]
    scored = [episode for share in shares for episode in share]
    returns = np.array([episode.total for episode in scored])
    games = returns if has_opponent else mean_of_teams(shares)
    verdicts = [episode.success for episode in scored]
    successes = played.success_stats if np.isnan(verdicts).all() else np.nan_to_num(verdicts).tolist()
    last = np.array([episode.last_reward for episode in scored])
    signs = {"wins": last > 0, "draws": last == 0, "losses": last < 0}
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
    )
