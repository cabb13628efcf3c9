"""When an off-policy algorithm learns."""

import math

from drillyard.config.hyperparameters import OffPolicyHyperparameters

# Updates run several at a time, within a span of steps, because each hand-over of experience has a fixed cost.
_BURST_UPDATES, _BURST_STEPS = 8, 256


class UpdateSchedule:
    """Each step earns a share of an update. Nothing is owed for the past, so a resume neither stalls nor catches up."""

    def __init__(self, settings: OffPolicyHyperparameters) -> None:
        self._settings = settings
        self._largest_chunk = max(settings.buffer_size // 4, 1)  # It must fit in the ring.
        self.most_steps_ahead = min(_BURST_STEPS, self._largest_chunk)
        self._burst = max(min(_BURST_UPDATES, self.most_steps_ahead // settings.steps_per_update), 1)
        self.steps_per_burst = min(math.ceil(self._burst * settings.steps_per_update), self.most_steps_ahead)
        self.steps_to_fill = max(settings.buffer_init_steps, min(settings.batch_size, settings.buffer_size))
        self._updates_owed = self._signal_updates_owed = 0.0

    def refill(self, steps: int) -> None:
        """At least the next `steps` only fill the buffer."""
        self.steps_to_fill = max(self.steps_to_fill, min(steps, self._settings.buffer_size))

    def continue_from(self, earlier: "UpdateSchedule") -> None:
        self.steps_to_fill = earlier.steps_to_fill

    def add(self, steps: int) -> None:
        earning = max(steps - self.steps_to_fill, 0)
        self.steps_to_fill = max(self.steps_to_fill - steps, 0)
        self._updates_owed += earning / self._settings.steps_per_update
        self._signal_updates_owed += earning / self._settings.reward_signal_steps_per_update

    def steps_until_update(self) -> int:
        earning = math.ceil((self._burst - self._updates_owed) * self._settings.steps_per_update - 1e-6)
        return min(self.steps_to_fill + earning, self._largest_chunk)

    def take(self) -> tuple[int, int]:
        """The whole updates that have been earned, of the algorithm and of the reward signals."""
        updates, self._updates_owed = divmod(self._updates_owed + 1e-9, 1)
        signal_updates, self._signal_updates_owed = divmod(self._signal_updates_owed + 1e-9, 1)
        return int(updates), int(signal_updates)
