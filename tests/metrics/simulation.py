"""Runs whose truth is known, fed to the real order of episodes, record of scores, verdict and stop.

Nothing is trained. A family says how well a policy plays at each step, and an episode is drawn from that.
"""

import heapq
import math
import random
from collections.abc import Callable
from dataclasses import dataclass
from types import SimpleNamespace

from drillyard.acting.collector import Progress
from drillyard.acting.episode_order import EpisodeOrder
from drillyard.acting.episodes import Episode, EpisodeChanges, OpenEpisode
from drillyard.config.behavior import BehaviorSettings
from drillyard.metrics.ratings import Opponent
from drillyard.metrics.score_tracker import ScoreTracker
from drillyard.metrics.verdicts import LessonStage, steps_before_a_stop, verdict_of
from drillyard.run.hooks.judging import LOOK_STEPS, Judging
from drillyard.specs import Team

ALONE = BehaviorSettings.model_validate({"trainer_type": "sac", "max_steps": "auto"})
SELF_PLAY = BehaviorSettings.model_validate({"trainer_type": "sac", "max_steps": "auto", "self_play": {}})
MINIMUM = steps_before_a_stop(ALONE)
CLEARLY_WORSE = 0.05  # In skill.


@dataclass
class Truth:
    skill: Callable  # From the step to 0 for an untrained policy, and 1 for the best.
    episode: Callable  # From the skill and the step to a total, a length and a success.
    agents: int
    steps: int = 400_000
    plateau: int | None = None  # The step from which it gains no more, if it does learn.
    learns: bool = True
    lesson_at: int | None = None  # The step at which its last lesson begins. Infinite if it never does.
    side_advantage: float | None = None  # For self-play, where the skill is a strength and the rewards say nothing.


def ramp(end, start=0):
    return lambda step: min(max((step - start) / (end - start), 0), 1)


def any_agents(rng):
    return round(1000 ** rng.random())


def noisy(rng, length=None):
    """Either wins and losses, or a score with Gaussian noise on any scale."""
    length, noise, scale = length or rng.randint(30, 120), rng.uniform(0.1, 0.6), 10 ** rng.uniform(-2, 3)
    offset, low, high = rng.choice([0, -1, 3]), rng.uniform(0, 0.3), rng.uniform(0.6, 1)
    if rng.random() < 0.5:
        return lambda skill, _: (float(rng.random() < low + (high - low) * skill), length, math.nan)
    return lambda skill, _: (scale * (offset + rng.gauss(skill, noise)), length, math.nan)


def flat_noise(rng):
    return Truth(lambda _: 0, noisy(rng), any_agents(rng), learns=False)


def rise(rng):
    return Truth(ramp(500_000), noisy(rng), any_agents(rng), 450_000, plateau=500_000)


def plateau(rng):
    end = rng.randint(3000, 220_000)
    return Truth(ramp(end, end // 3), noisy(rng), round(64 ** rng.random()), 520_000, plateau=end)


def staircase(rng):
    width = rng.randint(40_000, 80_000)
    return Truth(lambda step: min(step // width / 5, 1), noisy(rng), round(64 ** rng.random()), 820_000, 5 * width)


def collapse(rng):
    """It may recover, and then to a higher level. What happens after the last scored episode cannot be known."""
    at = rng.randint(80_000, 200_000)
    back = rng.choice([math.inf, at + rng.randint(10_000, 30_000)])
    return Truth(
        lambda step: 0.8 * ramp(40_000)(step) if step < at else 0.1 if step < back else 1,
        noisy(rng),
        round(64 ** rng.random()),
        rng.randint(10_000, 15_000) + (rng.randint(at, 230_000) if math.isinf(back) else back),
    )


def early_penalty(rng):
    """Crashes soon stop, and then the success rate climbs by 10 to 20 points in each 100,000 steps."""
    penalty, length, says = 10 ** rng.uniform(1, 3), rng.randint(10, 30), rng.random() < 0.5
    end = rng.randint(500_000, 1_000_000)

    def episode(skill, step):
        has_won = float(rng.random() < skill)
        total = -penalty if rng.random() < math.exp(-step / 7000) else has_won
        return total, length, has_won if says else math.nan

    return Truth(ramp(end), episode, rng.randint(8, 100), 330_000, plateau=end)


def few_long_episodes(rng):
    end, noise = rng.choice([rng.randint(30_000, 200_000), 600_000]), rng.uniform(0.05, 0.2)

    def episode(skill, _):
        return 1000 * rng.gauss(skill, noise), rng.randint(500, 1000), math.nan

    return Truth(ramp(end, 10_000), episode, rng.randint(1, 4), 520_000, plateau=end)


def quick_wins(rng, skill=None, agents=None):
    """A win takes a few steps, and a loss the whole time limit. Half of the runs learn nothing."""
    limit, end, learns = rng.randint(30, 60), rng.randint(60_000, 200_000), rng.random() < 0.5

    def episode(skill, _):
        length = rng.randint(2, 20) if rng.random() < 0.2 + 0.5 * skill else limit
        return (length < limit) - 0.01 * length, length, math.nan

    skill = ramp(end, 40_000) if learns else lambda _: 0
    return Truth(skill, episode, any_agents(rng), 450_000 if learns else 150_000, end if learns else None, learns)


def slow_wins(rng):
    """The first to end are the losses, so that later episodes look better. It learns nothing."""

    def episode(*_):
        return (1.0, 100, 1.0) if rng.random() < 0.5 else (0.0, rng.randint(2, 10), 0.0)

    return Truth(lambda _: 0, episode, any_agents(rng), 200_000, learns=False)


def survival(rng):
    """Every episode totals -1."""
    end, learns = rng.randint(20_000, 200_000), rng.random() < 0.5
    skill = ramp(end, 5000) if learns else lambda _: 0

    def episode(skill, _):
        return -1.0, math.ceil(rng.expovariate(1 / (20 + 100 * skill))), math.nan

    return Truth(skill, episode, rng.randint(1, 16), 450_000 if learns else 100_000, end if learns else None, learns)


def rare_success(rng):
    says = rng.random() < 0.5

    def episode(skill, _):
        has_won = float(rng.random() < 0.02 * skill)
        return has_won, 20, has_won if says else math.nan

    return Truth(ramp(40_000, 30_000), episode, 16, 300_000, learns=False)


def shared_luck(rng):
    """One coin decides for all the agents at once."""
    seed = rng.random()

    def episode(_, step):
        return float(random.Random(seed + step).random() < 0.5), 20, math.nan

    return Truth(lambda _: 0, episode, rng.randint(8, 100), 100_000, learns=False)


def lockstep(rng):
    """Many agents with episodes of one length, so that a run is a dozen rounds. It learns, and may collapse."""
    agents, rounds, noise = rng.randint(64, 500), rng.randint(11, 16), rng.uniform(0.02, 0.3)
    length = 240_000 // agents // rounds
    end, at = 3 * agents * length, rng.choice([math.inf, (rounds - 3) * agents * length])
    skill = lambda step: ramp(end)(step) if step < at else 0.1  # noqa: E731
    truth = Truth(skill, lambda skill, _: (rng.gauss(skill, noise), length, math.nan), agents, rounds * agents * length)
    truth.plateau = end if math.isinf(at) else None
    return truth


def unsolved_lesson(rng):
    """It learns the first lesson. Either it never passes that, or the last one never pays."""
    at = rng.choice([math.inf, rng.randint(20_000, 60_000)])
    cost = rng.choice([0, 3])  # Of its early mistakes, which it goes on avoiding.

    def episode(skill, step):
        has_won = step < at and rng.random() < 0.1 + 0.7 * skill
        return has_won - cost * (1.1 - skill), 50, math.nan

    return Truth(ramp(15_000), episode, rng.randint(1, 16), 350_000, learns=False, lesson_at=at)


def solved_lessons(rng):
    """The last lesson is solved from its start."""
    at = rng.randint(20_000, 60_000)

    def episode(skill, _):
        return float(rng.random() < 0.1 + 0.8 * skill), 50, math.nan

    return Truth(ramp(15_000, 3000), episode, rng.randint(1, 16), 350_000, plateau=15_000, lesson_at=at)


def _game(rng, skill, **more):
    length = rng.randint(20, 60)
    return Truth(skill, lambda *_: (0.0, length, math.nan), rng.randint(1, 16), **more)


def game_of_chance(rng):
    return _game(rng, lambda _: 0, steps=300_000, learns=False, side_advantage=rng.uniform(0, 0.3))


def game_of_skill(rng):
    end = rng.choice([rng.randint(10_000, 100_000), 500_000])
    skill = ramp(end)
    return _game(rng, skill, steps=350_000, plateau=end, side_advantage=rng.uniform(0, 0.15))


FAMILIES = {
    family.__name__: family
    for family in (
        *(flat_noise, rise, plateau, staircase, collapse, early_penalty, few_long_episodes, quick_wins, slow_wins),
        *(
            survival,
            rare_success,
            shared_luck,
            lockstep,
            unsolved_lesson,
            solved_lessons,
            game_of_chance,
            game_of_skill,
        ),
    )
}


class _Trainer:
    name, evidence, wants_stop, step = "Simulated", None, False, 0

    def __init__(self, settings):
        self.settings, self.scores = settings, ScoreTracker(settings)

    @property
    def is_done(self):
        return self.wants_stop

    def copy_model(self):
        return "weights", self.settings


def _play_opponent(truth, rng, ratings, step):
    """Against itself, or one of its last ten snapshots, with a change of sides every 100,000 steps."""
    side, newest = step // 100_000 % 2, step // 20_000
    rival = step if rng.random() < 0.5 else 20_000 * rng.randint(max(newest - 9, 0), newest)
    lead = 4 * (truth.skill(step) - truth.skill(rival) + truth.side_advantage * (1 - 2 * side))
    ratings.add(step, side, Opponent(rival), [float(rng.random() < 1 / (1 + math.exp(-lead)))])


def simulate(family, seed):
    """Says which mistakes were made in one run, and for a plateau whether it stopped in time."""
    rng = random.Random(f"{family} {seed}")
    truth = FAMILIES[family](rng)
    trainer = _Trainer(ALONE if truth.side_advantage is None else SELF_PLAY)
    scores, order, ends = trainer.scores, EpisodeOrder(), []
    lessons = SimpleNamespace(stage=LessonStage(False, False, True) if truth.lesson_at else LessonStage())
    session = SimpleNamespace(context=None, trainers={trainer.name: trainer}, lessons=lessons, has_failed=False)
    judging = Judging(session)
    judging.on_trainer(trainer)
    time, free, ended, said, asked_at = 0, list(range(truth.agents)), [], set(), 0
    while trainer.step < truth.steps and not trainer.is_done:
        begun = [OpenEpisode(0, agent, time, {agent: SimpleNamespace(heard=-1)}) for agent in free]
        for game in begun:
            total, length, success = truth.episode(truth.skill(trainer.step), trainer.step)
            episode = Episode([total], 0, length, success, total, True, time, time + length)
            heapq.heappush(ends, (episode.ended, game.first_agent, game, episode))
        order.add(EpisodeChanges(begun, ended, []))
        progress = Progress(Team(trainer.name), None, 0, time, scored=order.release(time), has_begun=True)
        for began, episodes in scores.add(progress, trainer.step):
            for _ in episodes if scores.curve.ratings else ():
                _play_opponent(truth, rng, scores.curve.ratings, began)
        if truth.lesson_at and trainer.step >= truth.lesson_at and not lessons.stage.is_last:
            lessons.stage = LessonStage(is_later=True)
            scores.begin_task(trainer.step)
        judging.after_send()
        if not truth.learns and trainer.step > 1.3 * asked_at:
            said.add(verdict_of(scores, lessons.stage).code)
            asked_at = trainer.step
        time, ended = ends[0][0], []
        while ends and ends[0][0] == time:
            ended.append(heapq.heappop(ends)[2:])
        free = [game.first_agent for game, _ in ended]
        trainer.step = trainer.step if trainer.is_done else time * truth.agents
    judging.on_end()
    return _outcome(truth, trainer, verdict_of(scores, lessons.stage), said)


def _outcome(truth, trainer, verdict, said):
    scores, step = trainer.scores, trainer.step
    delivered = truth.skill(scores.best.step if scores.fall else step)
    outcome = {
        "stopped_early": trainer.is_done and (truth.plateau is None or truth.skill(step) < 1),
        "worse_model": delivered < truth.skill(step) - CLEARLY_WORSE,
    }
    if not truth.learns:
        outcome["false_learned"] = "learned" in {*said, verdict.code}
    elif truth.plateau:
        outcome["missed_gain"] = verdict.code not in ("learned", "improving")
    elif truth.skill(step) < 0.5:
        outcome["missed_fall"] = delivered < 0.6 or verdict.code != "fell"
    if truth.plateau and (due := max(2 * truth.plateau, MINIMUM + (truth.lesson_at or 0))) < truth.steps:
        outcome["stopped_late"] = not trainer.is_done or step > due + 2 * LOOK_STEPS
    return outcome
