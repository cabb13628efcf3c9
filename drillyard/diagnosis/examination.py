"""The doctor's view of one behavior: its probes, its brief training, and when it has seen enough."""

from collections.abc import Iterator, Sequence

from drillyard.acting.episodes import Episode
from drillyard.config.behavior import BehaviorSettings
from drillyard.diagnosis.actions import check_actions
from drillyard.diagnosis.checks import check_progress, check_scene
from drillyard.diagnosis.findings import Finding
from drillyard.diagnosis.record import SceneRecord
from drillyard.diagnosis.rewards import check_endings, check_rarity, check_stalling, rewarded_share
from drillyard.experience.chunk import Chunk
from drillyard.metrics.score_curve import Period
from drillyard.metrics.scores import CLEAR, LIKELY
from drillyard.specs import GOES_ON, BehaviorSpec

BUDGET = 29_500  # Agent steps, with room for the last report and the resets.
_FEWEST_TRAINING_STEPS, _STEPS_AFTER_A_FAULT = 3000, 8000
_LONGEST_SHORT_EPISODE = 1100  # Decisions. With many agents the budget shows no more than that of each.
_LATEST_EPISODES = 30
_SCALED = BehaviorSettings.model_validate(
    {"network_settings": {"normalize": True}, "reward_signals": {"extrinsic": {"reward_normalization": "return"}}}
)


class Examination:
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
        return any(check_stalling(self.record)) or (self._has_gained(CLEAR) and not may_stall)

    def findings(self) -> list[Finding]:
        found = {each.code + each.evidence: each for each in self._of_scene()}
        is_explained = any(each.severity == "fault" for each in found.values())
        if self.record.endings and not self._has_opponents and self.steps_left <= 0 and not is_explained:
            if not self._has_gained(LIKELY):
                before, after = self._at_random.reward, self._latest().reward
                return [*found.values(), *check_progress(self.record, before, after, "random play")]
            if rewarded_share(self.record)[0]:  # It gains by something else, such as not falling.
                return [*found.values(), *check_rarity(self.record)]
        return list(found.values())

    def _of_scene(self) -> Iterator[Finding]:
        yield from self._of_actions
        yield from check_scene(self.record, self._settings, self._has_opponents)
        yield from check_endings(self.record, _LONGEST_SHORT_EPISODE)
        if not self.record.endings and (longest := self.record.latest.longest) <= _LONGEST_SHORT_EPISODE:
            evidence = f"No episode ended in the {longest:,} decisions that each agent had time for."
            yield Finding("no_episode_end", "note", evidence, "endings", "If they should have, mend that first.")

    def _latest(self) -> Period:
        return Period.of(self.trained[-max(_LATEST_EPISODES, len(self.trained) // 4) :])

    def _has_gained(self, errors: float) -> bool:
        latest = self._latest()
        return latest.compare(self._at_random, latest.telling_measure(self._at_random)).exceeds(errors)
