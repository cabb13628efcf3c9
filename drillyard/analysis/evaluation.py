"""`drillyard.evaluate`."""

import os
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from statistics import fmean
from typing import Any

import numpy as np

from drillyard.analysis.arena import RANDOM, Arena, Contestant
from drillyard.analysis.intervals import Interval, mean_interval
from drillyard.analysis.policies import Policy, load_networks
from drillyard.analysis.tally import Episode, Tally
from drillyard.analysis.video import Video
from drillyard.console import console_logging
from drillyard.errors import InputError, suggest
from drillyard.specs import Team

PolicySource = str | os.PathLike[str] | Policy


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
    success_stats: list[float]  # From Unity's stats channel, which does not say whose they are.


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
    **flags: Any,
) -> Evaluation:
    """Plays a policy and scores it. Nothing of its run is changed.

    Args:
        policy: A run folder, a checkpoint, an ONNX model, what `load_policy` returns, or "random".
        env: As for `train`. By default the environment of the policy's run, in its latest lessons.
        episodes: How many to score, the same number from each agent.
        deterministic: Take the likeliest actions.
        seed: Of the environment and of the policy's sampling.
        behavior: Score only this one, in an environment that has several.
        opponent: Plays the other side of a two-team environment. The policy takes each side that it fits in turn.
        video: A .gif, .webp or .mp4 file for the first episodes of a Gymnasium or PettingZoo environment.
        **flags: Those of `train` that concern the environment, such as `num_envs` and `env_args`.
    """
    with console_logging():
        check_counts(episodes, seed)
        contestant = contestant_of(policy)
        if video is not None:
            flags |= {"num_envs": 1, "subprocesses": False}
        arena = Arena.for_policy(policy, env, flags)
        with ExitStack() as stack:
            recorder = None if video is None else stack.enter_context(Video(video, arena.settings.env_settings))
            if opponent is None:
                played = play(arena, lambda _: contestant, episodes, seed, deterministic, behavior, recorder)
            else:
                played, _ = play_match(
                    arena, contestant, contestant_of(opponent), episodes, seed, deterministic, behavior, recorder
                )
        return summarize(contestant.name, played, episodes, has_opponent=opponent is not None)


def check_counts(episodes: int, seed: int) -> None:
    if episodes < 1 or not 0 <= seed < 2**31:
        raise InputError(f"episodes must be 1 or more, and seed from 0 to 2^31 - 1, not {episodes} and {seed}.")


def contestant_of(policy: PolicySource) -> Contestant:
    if isinstance(policy, Policy):
        return Contestant(policy._network.behavior, {policy._network.behavior: policy._network})
    return Contestant(os.fspath(policy), None if policy == RANDOM else load_networks(policy))


def play(
    arena: Arena,
    cast: Callable[[Team], Contestant],
    episodes: int,
    seed: int,
    deterministic: bool,
    behavior: str | None = None,
    video: Video | None = None,
) -> Played:
    """`episodes` of each team that is scored."""
    tallies: dict[Team, Tally] = defaultdict(lambda: Tally(episodes))
    successes = []
    with arena.playing(cast, seed, deterministic) as (pool, rounds):
        for report, _ in rounds:
            for life in report.ended_lives:
                for tally in tallies.values():
                    tally.abandon(life)
            for team, steps in report.steps.items():
                tallies[team].observe(steps)
            successes += [stat.value for stat in report.stats if stat.key.lower().rpartition("/")[2] == "success"]
            if video is not None:
                video.add(pool, report)
            scored = {team: tally for team, tally in tallies.items() if behavior in (None, team.behavior)}
            if all(tally.is_complete for tally in (scored or tallies).values()) and tallies:
                break
    if not scored:
        raise InputError(f"The environment has no behavior '{behavior}'. {suggest(str(behavior), pool.specs)}")
    return Played({team: scored[team].episodes for team in sorted(scored)}, successes)


def play_match(
    arena: Arena,
    first: Contestant,
    second: Contestant,
    episodes: int,
    seed: int,
    deterministic: bool,
    behavior: str | None = None,
    video: Video | None = None,
) -> tuple[Played, Played]:
    """Each takes each side for half of the episodes, from the same seed. With `behavior`, the first keeps to that."""
    sides = sorted({team.number for team in teams_of(arena, seed)})
    if len(sides) != 2:
        raise InputError(f"A match needs an environment with two teams, and this one has {len(sides)}.")
    own_sides = [
        side
        for side in sides
        if any(t.number == side and behavior in (None, t.behavior) for t in teams_of(arena, seed))
    ]
    if not own_sides:
        raise InputError(f"The environment has no behavior '{behavior}'.")
    results = Played({}, []), Played({}, [])
    for side in own_sides:
        cast = {number: first if number == side else second for number in sides}
        share = -(-episodes // len(own_sides))
        played = play(arena, lambda team, cast=cast: cast[team.number], share, seed, deterministic, video=video)  # type: ignore[misc]
        for team, scored in played.episodes.items():
            results[team.number != side].episodes[team] = scored
    return results


def teams_of(arena: Arena, seed: int) -> Sequence[Team]:
    """Found by playing an episode at random, once for an arena."""
    if arena.teams is None:
        arena.teams = list(play(arena, lambda _: Contestant(RANDOM, None), 1, seed, False).episodes)
    return arena.teams


def summarize(name: str, played: Played, wanted: int, has_opponent: bool = False) -> Evaluation:
    shares = np.array_split(np.arange(wanted), len(played.episodes))
    scored = [each for share, own in zip(shares, played.episodes.values(), strict=True) for each in own[: len(share)]]
    returns = np.array([episode.total for episode in scored])
    successes = [episode.success for episode in scored if episode.success is not None] or played.success_stats
    signs = {"wins": returns > 0, "draws": returns == 0, "losses": returns < 0}
    return Evaluation(
        policy=name,
        episodes=len(scored),
        mean=float(returns.mean()),
        std=float(returns.std(ddof=1)) if len(returns) > 1 else 0.0,
        interval=mean_interval(returns),
        episode_length=fmean(episode.length for episode in scored),
        group_reward=fmean(episode.group_return for episode in scored),
        success_rate=fmean(successes) if successes else None,
        outcomes={outcome: float(flags.mean()) for outcome, flags in signs.items()} if has_opponent else None,
        teams={f"{t.behavior}?team={t.number}": fmean(e.total for e in own) for t, own in played.episodes.items()},
        returns=returns.tolist(),
    )
