"""Which checks are run: on any experience, whoever played it, and in the doctor's examination."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from drillyard.acting.episodes import Episode
from drillyard.config.behavior import BehaviorSettings
from drillyard.diagnosis import scene
from drillyard.diagnosis.actions import check_actions
from drillyard.diagnosis.record import Finding, SceneRecord
from drillyard.experience.chunk import Chunk
from drillyard.metrics.score_curve import Period
from drillyard.metrics.scores import CLEAR, LIKELY, Scores
from drillyard.specs import GOES_ON, BehaviorSpec

FEWEST_STEPS = 2000  # Fewer show too little of a scene to judge it.
_HUGE_REWARD = 100.0

BUDGET = 29_500  # Agent steps. A little under 30,000, to leave room for the last report and the resets.
_FEWEST_TRAINING_STEPS, _STEPS_AFTER_A_FAULT = 3000, 8000
_LONGEST_SHORT_EPISODE = 1100  # Decisions. With many agents, the budget gives each no more than this.
_LATEST_EPISODES = 30
_SCALED = BehaviorSettings.model_validate(
    {"network_settings": {"normalize": True}, "reward_signals": {"extrinsic": {"reward_normalization": "return"}}}
)


def check_scene(record: SceneRecord, settings: BehaviorSettings, has_opponents: bool) -> Iterator[Finding]:
    """With opponents fewer checks apply: they vary episodes that start alike, and a draw may pay more than a win."""
    yield from scene.check_late_rewards(record.first)
    yield from scene.check_length(record)
    yield from scene.check_endings(record)
    yield from scene.check_sensors(record, settings)
    if not has_opponents:
        yield from scene.check_areas(record)
    if not has_opponents and record.first.longest > 1:
        yield from scene.check_starts(record)
        yield from scene.check_goal(record)
        yield from scene.check_quitting(record.first)
        yield from scene.check_stalling(record)
    extrinsic, largest = settings.reward_signals.get("extrinsic"), abs(record.latest.rewards).max(initial=0)
    if extrinsic and extrinsic.reward_normalization == "none" and largest * abs(extrinsic.strength) > _HUGE_REWARD:
        yield Finding(
            "huge_reward",
            "note",
            f"A single step was worth {largest:,.0f}, and these settings learn best from rewards of about 1.",
            "rewards",
            "Scale them down, or set reward_normalization: return in the extrinsic signal.",
        )


def check_progress(
    record: SceneRecord, before: Scores, after: Scores, baseline: str, is_sure: bool = True
) -> Iterator[Finding]:
    """For a behavior whose score has not clearly risen. Without `is_sure` it may only be slow, so all are notes."""
    found = list(scene.check_length(record, is_sure)) or list(scene.check_rarity(record))
    if not found and before.episodes and after.episodes:
        evidence = f"After {record.steps:,} steps it scores {after.mean:.3g}, and {baseline} {before.mean:.3g}."
        cause = f" Most often the agent cannot see what decides its reward.{scene.constant_entries(record)}"
        evidence += cause if is_sure else ""
        fix = "Observe the goal and the agent's own speed, and check that the reward is given for what you meant."
        found = [Finding("not_learning", "fault" if after.episodes >= 20 else "note", evidence, "observations", fix)]
    advice = "It may only need more steps. `drillyard doctor` can tell more."
    yield from found if is_sure else (replace(each, severity="note", place=None, fix=advice) for each in found)


class Examination:
    """The doctor's view of one behavior: its probes, its brief training, and when it has seen enough."""

    def __init__(
        self,
        spec: BehaviorSpec,
        written: BehaviorSettings | None,
        has_opponents: bool,
        at_random: Chunk,
        singly: Chunk,
        random_episodes: Sequence[Episode],
    ) -> None:
        """`written` is the user's settings, of which only the scaling of observations and rewards matters."""
        self._settings = _SCALED if written is None or written.is_auto else written
        self._has_opponents = has_opponents
        self.record = SceneRecord(spec)
        self.record.add(at_random)
        self._probed_steps = self.record.steps
        self._at_random = Period.of(random_episodes)
        self.trained: list[Episode] = []  # Those of the brief training, in the order in which they began.
        self._of_actions = list(check_actions(spec, at_random, singly))
        self._has_fault = any(each.severity == "fault" for each in self._of_scene())
        budget = BUDGET - len(singly.transitions) - self.record.steps
        self._training_steps = min(budget, _STEPS_AFTER_A_FAULT) if self._has_fault else budget

    @property
    def wants_training(self) -> bool:
        """Against opponents a score shows no progress, so there is nothing to see."""
        return bool(self.record.endings) and not self._has_opponents and self.steps_left > 0

    @property
    def steps_left(self) -> int:
        return self._training_steps - (self.record.steps - self._probed_steps)

    def has_seen_enough(self) -> bool:
        """Where both a goal and ordinary steps pay, only more training shows whether the agent learns to stall."""
        if self.record.steps - self._probed_steps < _FEWEST_TRAINING_STEPS:
            return False
        latest = self.record.latest
        may_stall = latest.episodes.is_won.any() and (latest.rewards[latest.columns["ending"] == GOES_ON] > 0).any()
        return any(scene.check_stalling(self.record)) or (self._has_gained(CLEAR) and not may_stall)

    def findings(self) -> list[Finding]:
        found = {each.code + each.evidence: each for each in self._of_scene()}
        is_explained = any(each.severity == "fault" for each in found.values())
        if self.record.endings and not self._has_opponents and self.steps_left <= 0 and not is_explained:
            if not self._has_gained(LIKELY):
                before, after = self._at_random.reward, self._latest().reward
                return [*found.values(), *check_progress(self.record, before, after, "random play")]
            if scene.rewarded_share(self.record)[0]:  # Its score may rise for another reason, such as not falling.
                return [*found.values(), *scene.check_rarity(self.record)]
        return list(found.values())

    def _of_scene(self) -> Iterator[Finding]:
        yield from self._of_actions
        yield from check_scene(self.record, self._settings, self._has_opponents)
        yield from scene.check_endings(self.record, _LONGEST_SHORT_EPISODE)
        if not self.record.endings and (longest := self.record.latest.longest) <= _LONGEST_SHORT_EPISODE:
            evidence = f"No episode ended in the {longest:,} decisions that each agent had time for."
            yield Finding("no_episode_end", "note", evidence, "endings", "If they should have, mend that first.")

    def _latest(self) -> Period:
        return Period.of(self.trained[-max(_LATEST_EPISODES, len(self.trained) // 4) :])

    def _has_gained(self, errors: float) -> bool:
        latest = self._latest()
        return latest.compare(self._at_random, latest.telling_measure(self._at_random)).exceeds(errors)
