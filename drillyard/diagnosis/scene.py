"""Checks of what a scene gives a behavior: its rewards, endings and observations."""

from collections.abc import Iterator

import numpy as np

from drillyard.config.behavior import BehaviorSettings
from drillyard.diagnosis.record import LONGEST_USUAL_EPISODE, Finding, Outcomes, SceneRecord, list_entries
from drillyard.envs.pool import GENERATION_SHIFT
from drillyard.experience.chunk import reverse
from drillyard.metrics.scores import CLEAR, LIKELY, Scores
from drillyard.reward_signals.rarity import RunningCosts

_FEWEST = 10  # Episodes of a kind.
_RARE_SHARE = 0.05
_FIRST_WINS = 15  # Later wins are quicker, and so hide what a win costs a beginner.
_FEWEST_LATE, _MOSTLY = 3, 0.75

_FEWEST_STARTS, _FEWEST_WINS = 20, 10
_JITTER = 1e-4  # Of an entry's deviation. Starts that differ by less, as when physics settles, are equal.
_LARGE, _TINY = 50.0, 1e-3
_NEIGHBOURS, _MOST_WINS = 3, 100
_BLIND_SHARE = 0.2  # An unseen goal gives about 0. A fixed one gives 0.4 under clumsy play, and more as that improves.
_MOST_ROWS, _MOST_GROUPS = 300, 200
_CHANCE_SHARE = 0.25  # Of steps that surprise. Chance gives about 0.5, and walls and edges stay far below.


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


def check_starts(record: SceneRecord) -> Iterator[Finding]:
    """If all starts look alike, either they are, or what differs between them is not observed."""
    first = record.first
    starts = np.flatnonzero(first.columns["step"] == 0)
    seen, agents = first.columns["seen"], first.columns["agent"][starts] % (1 << GENERATION_SHIFT)
    _, earliest, agent_of_start = np.unique(agents, return_index=True, return_inverse=True)
    # Each is compared with its agent's first, or with the very first where every episode brings a new agent.
    others = starts[earliest[agent_of_start]] if len(starts) - len(earliest) >= _FEWEST_STARTS else starts[:1]
    if len(starts) <= _FEWEST_STARTS or (np.abs(seen[starts] - seen[others]) > _JITTER * seen.std(0)).any():
        return
    _, openings, episode_of_row = np.unique(first.columns["episode"], return_index=True, return_inverse=True)
    moved = seen - seen[openings[episode_of_row]]  # Since the episode began, because areas may differ.
    if (chance := _first_chance(record, first, moved)) < 2:  # Such as a goal that spawns, or a serve.
        return
    wins, is_hidden = first.episodes.rows[first.episodes.is_won], (moved == 0).mean(0) > 0.5
    share = _share_won_nearby(first, moved * ~is_hidden, wins) if len(wins) >= _FEWEST_WINS else None
    evidence = f"All {len(starts):,} episodes began with the same observations"
    is_scattered = share is not None and share < _BLIND_SHARE
    is_sighted = is_scattered and moved[first.columns["next"][wins]][:, is_hidden].any(1).mean() > 0.5
    # Play that was never paid may have ended before anything came into sight.
    is_unexplored = first.rewards.max() <= 2 * max(np.median(first.rewards), 0) and ((moved == 0).mean(0) > 0.98).any()
    if chance < np.inf or is_sighted or is_unexplored:
        fix = "That is sound if chance comes into sight later. If not, place the goal or the agent at random."
        yield Finding("same_start", "note", f"{evidence}.", "starts", fix)
    elif is_scattered:
        evidence += ", yet the reward came in another place each time. So the goal moves and the agent cannot see it"
        evidence += f": it can only search blindly.{constant_entries(record)}"
        fix = "Observe the goal, such as its position less the agent's, and update that in every episode."
        yield Finding("not_learning", "fault", evidence, "observations", fix)
    elif not len(wins) or share is not None:
        fix = "Place the goal or the agent at random. If you already do, observe what you move."
        yield Finding("same_start", "fault", f"{evidence}, so the model will know only this one layout.", "starts", fix)


def _first_chance(record: SceneRecord, first: Outcomes, moved: np.ndarray) -> float:
    """The earliest step at which observations change in a way that nothing before explains, or infinity.

    Like is compared with like: the same step of all episodes, and the steps at which an entry leaves its start value.
    """
    columns, rows, branches = first.columns, first.rows, enumerate(record.spec.actions.branches)
    scaled = moved[:, moved.any(0)].astype(np.float64) / moved[:, moved.any(0)].std(0)
    after, steps, previous = scaled[columns["next"]], columns["step"], reverse(columns["next"])
    causes = [np.ones(len(steps)), steps / steps.std(), scaled, scaled[previous] * (previous >= 0)[:, None]]
    causes += [columns["discrete"][:, branch, None] == np.arange(size) for branch, size in branches]
    table = np.column_stack([*causes, columns["continuous"]] if "continuous" in columns else causes)
    appears = ((scaled == 0) & (after != 0))[rows] & (steps[rows, None] > 1)
    groups = [steps[rows] == step for step in range(min(first.longest, _MOST_GROUPS))]
    for group in (rows[flags][:_MOST_ROWS] for flags in (*groups, appears.any(1), *appears.T[:_MOST_GROUPS])):
        if len(group) > _FEWEST_STARTS and _is_surprising(table[group], (after - scaled)[group]):
            return float(steps[group].min())
    return np.inf


def _is_surprising(causes: np.ndarray, changes: np.ndarray) -> bool:
    """Whether many rows' changes are foretold neither by a linear fit to the other rows nor by the nearest of them."""
    gram, hat = causes @ causes.T, causes @ np.linalg.pinv(causes, 1e-5)
    nearest = (gram.diagonal() - 2 * gram + np.diag(np.full(len(gram), np.inf))).argmin(1)
    limit = np.maximum(changes.std(0) / 2, 0.05)
    is_off_fit = np.abs(changes - hat @ changes) >= limit * (0.999 - hat.diagonal()[:, None])
    return bool(((is_off_fit & (np.abs(changes - changes[nearest]) > limit)).mean(0) > _CHANCE_SHARE).any())


def _share_won_nearby(first: Outcomes, moved: np.ndarray, wins: np.ndarray) -> float:
    """The share of wins among the steps of other episodes that led nearest to where each win came."""
    columns, rows, shares = first.columns, first.rows, []
    seen = (moved / (moved.std(0) + 1e-12))[columns["next"][rows]]
    for win in np.searchsorted(rows, wins[:_MOST_WINS]):
        distances = np.square(seen - seen[win]).sum(1)
        distances[columns["episode"][rows] == columns["episode"][rows[win]]] = np.inf
        shares.append(np.isin(rows[np.argpartition(distances, _NEIGHBOURS)[:_NEIGHBOURS]], wins).mean())
    return float(np.mean(shares))


def check_goal(record: SceneRecord) -> Iterator[Finding]:
    """Looks for a position that every win brings to the same place, and for constant entries that hold this place."""
    columns, episodes = (first := record.first).columns, first.episodes
    seen, wins = columns["seen"], columns["seen"][columns["next"][episodes.rows[episodes.is_won]]]
    if len(wins) < _FEWEST_WINS or not (is_drawn := np.ptp(seen[columns["step"] == 0], 0) > 0.01 * seen.std(0)).any():
        return
    # An entry with only two values is a flag, not a position.
    is_gathered = (wins.std(0) < 0.6 * seen.std(0)) & ((seen > seen.min(0)) & (seen < seen.max(0))).any(0)
    # Other steps also have a coordinate's winning value. Only wins have that of a distance to the goal.
    is_coordinate = ((seen >= wins.min(0)) & (seen <= wins.max(0))).sum(0) > 2 * len(wins)
    is_only = is_drawn & (is_drawn.sum() == 1)  # A game on a line has one coordinate.
    margins = np.where(seen[0] == 0, seen.std(0)[:, None] / 3, np.abs(seen[0]) / 2)
    is_near = (np.abs(wins.mean(0)[:, None] - seen[0]) < margins) & (np.ptp(seen, 0) == 0)
    own, goal = np.nonzero(is_near & (is_gathered & (is_coordinate | is_only))[:, None])
    shifts = goal - own + len(is_drawn)  # Two positions list their coordinates in the same order.
    if len(places := seen[0, goal[(np.bincount(shifts)[shifts] > 1) | is_only[own]]]):
        evidence = f"The start varies, but all {len(wins):,} wins came at one place, as when the goal never moves."
        fix = f"Place the goal at random, or the model will know only this one.{constant_entries(record)}"
        # At 0 it proves nothing, since the offset from a moving goal is also 0 at every win.
        yield Finding("fixed_goal", "fault" if places.any() else "note", evidence, "starts", fix)


def check_areas(record: SceneRecord) -> Iterator[Finding]:
    """An analysis of variance: do agents differ far more from each other than each one's own episodes do?"""
    columns = record.first.columns
    agents, agent_of_row = np.unique(columns["agent"] % (1 << GENERATION_SHIFT), return_inverse=True)
    _, first_rows, episode_of_row = np.unique(columns["episode"], return_index=True, return_inverse=True)
    if len(agents) < 2 or len(first_rows) < 2 * len(agents):
        return
    seen = columns["seen"]
    means, of_episodes = _means(seen, agent_of_row), _means(seen, episode_of_row)
    own_spread, between = (seen - means[agent_of_row]).std(0), means.std(0, ddof=1)
    spare = len(first_rows) - len(agents)
    of_own_episodes = np.square(of_episodes - means[agent_of_row[first_rows]]).sum(0) / spare
    ratio = len(first_rows) / len(agents) * np.square(between) / (of_own_episodes + 1e-30)
    is_apart = (own_spread > _JITTER * between) & (between > 2 * own_spread)
    if not is_apart.any():
        return
    from scipy.special import fdtrc  # Only now, since it is slow to load.

    is_apart &= fdtrc(len(agents) - 1, spare, ratio) < 1e-6
    for (sensor, flags), (_, own) in zip(record.by_sensor(is_apart), record.by_sensor(means), strict=True):
        if sensor.is_vector and flags.any():
            low, high = own[:, flags.argmax()].min(), own[:, flags.argmax()].max()
            yield Finding(
                "world_position",
                "fault",
                f"In sensor '{sensor.name}', each agent has a range of its own for {list_entries(flags)}: around "
                f"{low:.3g} for one and {high:.3g} for another. So every training area looks like another place.",
                "observations",
                "Observe positions within the area: localPosition, or one position less another.",
            )
            return


def _means(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Entry by entry, since copies of the whole would raise the run's peak memory."""
    counts = np.bincount(groups)
    return np.stack([np.bincount(groups, entry) / counts for entry in values.T], 1, dtype=np.float32)


def check_sensors(record: SceneRecord, settings: BehaviorSettings) -> Iterator[Finding]:
    """Single entries that never change are left to `constant_entries`: most scenes have some, and they do no harm."""
    seen = record.first.columns["seen"]
    if not len(seen):
        return
    may_be_constant = {name for name, shown in settings.network_settings.entries.items() if not shown}
    may_be_constant |= {settings.hindsight.goal_sensor} if settings.hindsight else set()
    is_blind = (seen == seen[0]).all() and record.first.longest > 1  # A bandit has nothing to observe.
    for sensor, (lowest, highest) in record.by_sensor(np.stack([seen.min(0), seen.max(0)])):
        is_constant, size = lowest == highest, np.maximum(np.abs(lowest), np.abs(highest))
        if is_constant.size and is_constant.all() and sensor.name not in may_be_constant:
            yield Finding(
                "constant_sensor",
                "fault" if is_blind or (sensor.is_image and not highest.any()) else "note",
                f"Sensor '{sensor.name}' never changed in {len(seen):,} steps.",
                "observations",
                "With --no-graphics a camera sees nothing." if sensor.is_image else "Write it at every step.",
            )
        is_off_scale = (size > _LARGE) | ((size < _TINY) & ~is_constant)
        if sensor.is_vector and is_off_scale.any() and not settings.network_settings.normalize:
            yield Finding(
                "unscaled_observation",
                "note",
                f"Sensor '{sensor.name}' is far from the range -1 to 1 at {list_entries(is_off_scale)} "
                f"(up to {size[is_off_scale].max():.3g}).",
                "settings",
                "Set normalize: true in network_settings.",
            )


def constant_entries(record: SceneRecord) -> str:
    """A sentence that lists the entries that never changed, or nothing if there are none."""
    seen = record.first.columns["seen"]
    places = [
        f"{list_entries(flags)} of sensor '{sensor.name}'"
        for sensor, flags in record.by_sensor((seen == seen[:1]).all(0))
        if sensor.is_vector and flags.any() and len(seen)
    ]
    return f" These never changed, counting from 0: {'; '.join(places)}." if places else ""
