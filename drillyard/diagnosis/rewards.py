"""Checks of a behavior's rewards and endings."""

from collections.abc import Iterator

import numpy as np

from drillyard.acting.episode_order import LONGEST_USUAL_EPISODE
from drillyard.diagnosis.record import Finding, Outcomes, SceneRecord
from drillyard.metrics.scores import CLEAR, LIKELY, Scores
from drillyard.reward_signals.rarity import RunningCosts

_FEWEST = 10  # Episodes of a kind.
_RARE_SHARE = 0.05
_FIRST_WINS = 15  # Later wins are quicker, and so hide what a win costs a beginner.
_FEWEST_LATE, _MOSTLY = 3, 0.75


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


def check_length(record: SceneRecord, has_failed: bool = False) -> Iterator[Finding]:
    """One decision is sound if actions decide its reward. If that varies or always pays, only training can tell."""
    episodes, rewards = (first := record.first).episodes, first.rewards[first.rows]
    if first.longest == 1 and len(episodes) > 2 * _FEWEST and (has_failed or rewards.min() == rewards.max() <= 0):
        evidence = f"All {len(episodes):,} episodes ended at their first decision, and no action was seen to pay more."
        fix = "Check each ending's condition, such as a bound's sign. If one decision is meant, pay for the right one."
        yield Finding("ends_at_once", "fault", evidence, "endings", fix)


def check_late_rewards(first: Outcomes) -> Iterator[Finding]:
    """A reward with an episode's first record is late if the episode before caused it, and was not paid at its end."""
    columns, episodes, agents = first.columns, first.episodes, first.columns["agent"]
    finals, order = columns["next"][episodes.rows], np.argsort(agents, kind="stable")
    starts = np.roll(order, -1)[np.argsort(order)[finals]]  # The same agent's next record, if it has one.
    if not (is_followed := (agents[starts] == agents[finals]) & (starts > finals)).any():
        return
    opening = columns["first_reward"][: finals.min()][columns["step"][: finals.min()] == 0]  # Before any ending.
    limit = 2 * np.quantile(np.abs(np.append(first.ordinary, 0)), 0.9)  # Running costs go on between episodes.
    late, last = (columns["first_reward"][starts] - np.median(opening))[is_followed], episodes.last_rewards[is_followed]
    if (is_late := np.abs(late) > limit).sum() < _FEWEST_LATE or (abs(late) > 2 * abs(last))[is_late].mean() < _MOSTLY:
        return
    is_unearned = np.abs(late).max() > 2 * np.abs(first.rewards).max() or is_late.mean() > _MOSTLY
    seen, is_failed = columns["seen"][finals], ~episodes.is_timed_out & ~episodes.is_won
    endings = np.column_stack([episodes.is_timed_out, is_failed, episodes.lengths, seen, np.abs(seen - seen.mean(0))])
    gaps = (Scores.of(each[is_late]).compare(Scores.of(each[~is_late])) for each in (last, *endings[is_followed].T))
    if (is_unearned and np.abs(opening).max() <= limit) or any(abs(gap.gain) > CLEAR * gap.error for gap in gaps):
        evidence = f"{is_late.sum():,} rewards were given after EndEpisode, so they came with the next episode's start."
        fix = "No action earns them there. Give the reward first, and then end the episode."
        yield Finding("reward_after_end", "fault", evidence, "rewards", fix)


def rewarded_share(record: SceneRecord) -> tuple[float, int]:
    """Of the latest episodes, the share that had a gain, and their number."""
    latest = record.latest
    if not len(episodes := latest.episodes):
        return 0.0, 0
    is_gain, _ = RunningCosts(record.spec.actions).classify(latest.columns, latest.rows, latest.longest)
    ids = latest.columns["episode"]
    return float(np.isin(ids[episodes.rows], ids[latest.rows[is_gain]]).mean()), len(episodes)


def check_rarity(record: SceneRecord) -> Iterator[Finding]:
    """For a behavior that has trained for long enough. Where only failing is paid for, to last longer is the goal."""
    share, count = rewarded_share(record)
    failures = (latest := record.latest).episodes.last_rewards[~latest.episodes.is_timed_out]
    is_survival = len(failures) and failures.max() < 0 and not latest.ordinary.any()
    if count and share < _RARE_SHARE and not is_survival:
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
    """Compares wins with episodes that ran out of time. Only the latest of those count, as stalling is learned."""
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
