"""Checks of a behavior's rewards and endings."""

from collections.abc import Iterator

import numpy as np

from drillyard.diagnosis.findings import Finding
from drillyard.diagnosis.record import Outcomes, SceneRecord
from drillyard.metrics.scores import CLEAR, LIKELY, Scores
from drillyard.reward_signals.rarity import RunningCosts

LONGEST_USUAL_EPISODE = 3100  # Decisions. The longest of Unity's examples has 3,000.
_FEWEST = 10  # Episodes of a kind.
_RARE_SHARE = 0.05
_FIRST_WINS = 15  # A policy that has learned tells nothing about what a beginner is paid for.


def check_endings(record: SceneRecord, longest_usual: int = LONGEST_USUAL_EPISODE) -> Iterator[Finding]:
    if not record.endings and (longest := record.latest.longest) > longest_usual:
        yield Finding(
            "no_episode_end",
            "fault",
            f"No episode has ended, though one has lasted {longest:,} decisions. So there is no score, and an agent "
            "that is stuck stays so.",
            "endings",
            "Give episodes a time limit, and end them at the goal and at a failure.",
        )


def rewarded_share(record: SceneRecord) -> tuple[float, int]:
    """Of the latest episodes, the share that had a gain, and their number."""
    latest = record.latest
    if not len(episodes := latest.episodes):
        return 0.0, 0
    is_gain, _ = RunningCosts(record.spec.actions).classify(latest.columns, latest.rows, latest.longest)
    ids = latest.columns["episode"]
    return float(np.isin(ids[episodes.rows], ids[latest.rows[is_gain]]).mean()), len(episodes)


def check_rarity(record: SceneRecord) -> Iterator[Finding]:
    """Only for a behavior that has had its chance to find the reward, and has not improved without it."""
    share, count = rewarded_share(record)
    if count and share < _RARE_SHARE:
        yield Finding(
            "rare_reward",
            "fault" if count >= 100 or (count >= 40 and not share) else "note",
            f"Only {round(share * count):,} of the last {count:,} episodes earned anything but running costs.",
            "rewards",
            "Check that the goal's code is reached. Then make the goal larger or nearer at first, or pay for progress.",
        )


def check_quitting(first: Outcomes) -> Iterator[Finding]:
    episodes = first.episodes
    is_early = episodes.is_won.cumsum() <= _FIRST_WINS
    is_quit = ~episodes.is_won & ~episodes.is_timed_out
    won = Scores.of(episodes.returns[is_early & episodes.is_won].tolist())
    if min(won.episodes, int(is_quit.sum())) < _FEWEST:
        return
    ways = {"Ending one at once costs": episodes.last_rewards, "Those that end without it total": episodes.returns}
    for words, rewards in ways.items():
        if (quitting := Scores.of(rewards[is_quit])).compare(won).exceeds(LIKELY):
            yield Finding(
                "quitting_pays",
                "fault",
                f"Episodes that reach the goal total {won.mean:.3g} on average. {words} only {quitting.mean:.3g}, so a "
                "beginner does best to give up.",
                "rewards",
                "Lower the cost of each step, raise the goal's reward, or make a failure cost more than going on.",
            )
            return


def check_stalling(record: SceneRecord) -> Iterator[Finding]:
    """The latest episodes that ran out of time, since an agent must first learn to stall, against all that won."""
    latest = record.latest.episodes
    stalled = Scores.of(latest.returns[latest.is_timed_out][-2 * _FEWEST :].tolist())
    won = Scores.of(latest.returns[latest.is_won].tolist())
    if won.episodes < _FEWEST:  # It has stopped winning.
        won = Scores.of((first := record.first.episodes).returns[first.is_won].tolist())
    if min(stalled.episodes, won.episodes) >= _FEWEST and stalled.compare(won).exceeds(CLEAR):
        yield Finding(
            "stalling_pays",
            "fault",
            f"Episodes that run out of time total {stalled.mean:.3g}, and those that reach the goal only "
            f"{won.mean:.3g}. So the agent learns to stay away from it.",
            "rewards",
            "Pay for getting nearer and not for being near, or make the goal worth more than a whole episode's pay.",
        )
