"""What is known of a trial. It is saved as the trial's `trial.json`."""

from typing import Any, Literal

from pydantic import BaseModel

Values = dict[str, Any]  # By the dotted path of a searched setting.
Curve = list[tuple[int, float]]  # The metric at increasing steps.


class SeedRecord(BaseModel):
    curve: Curve = []
    lesson_steps: list[int] = []  # For each lesson that any parameter has passed, the first summary to show it.
    is_finished: bool = False

    @property
    def steps(self) -> int:
        return self.curve[-1][0] if self.curve else 0

    def until(self, step: int) -> "SeedRecord":
        curve = [point for point in self.curve if point[0] <= step]
        return SeedRecord(curve=curve, lesson_steps=[each for each in self.lesson_steps if each <= step])


class Trial(BaseModel):
    number: int
    values: Values
    lessons: int = 0  # How many its curricula have to pass, over all parameters.
    status: Literal["unfinished", "finished", "pruned", "failed"] = "unfinished"
    pruned_at: int | None = None
    error: str | None = None
    seeds: dict[int, SeedRecord] = {}

    @property
    def name(self) -> str:
        return f"trial-{self.number:03}"


def seed_name(seed: int) -> str:
    return f"seed-{seed}"
