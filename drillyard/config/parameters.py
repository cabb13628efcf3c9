"""`environment_parameters`: constants, samplers and curricula."""

import zlib
from collections.abc import Mapping
from typing import Any, Literal, Self

from pydantic import SerializeAsAny, ValidationInfo, field_validator

from drillyard.config.base import Float, Int, Settings, setting
from drillyard.system.seeds import child_seed


class SamplerParameters(Settings):
    seed: Int = setting(-1, "Of the sampler. -1 derives it from the run's seed.", ge=-1, lt=2**31)


class Constant(SamplerParameters):
    value: Float = setting(0.0, "The value.")


class Uniform(SamplerParameters):
    min_value: Float = setting(0.0, "The lowest value.")
    max_value: Float = setting(1.0, "The highest value.")

    def _complete(self) -> None:
        if self.min_value > self.max_value:
            raise ValueError(f"min_value ({self.min_value}) is above max_value ({self.max_value})")


class Gaussian(SamplerParameters):
    mean: Float = setting(1.0, "The mean.")
    st_dev: Float = setting(1.0, "The standard deviation.", ge=0)


class MultiRange(SamplerParameters):
    intervals: list[tuple[Float, Float]] = setting(
        lambda: [(0.0, 1.0)], "Pairs of lowest and highest value, each chosen in proportion to its width.", min_length=1
    )

    def _complete(self) -> None:
        if backwards := [list(pair) for pair in self.intervals if pair[0] > pair[1]]:
            raise ValueError(f"the interval {backwards[0]} starts above its end")


SAMPLERS: dict[str, type[SamplerParameters]] = {
    "constant": Constant,
    "uniform": Uniform,
    "gaussian": Gaussian,
    "multirangeuniform": MultiRange,
}


def _constant(value: Any) -> dict[str, Any]:
    return {"sampler_type": "constant", "sampler_parameters": {"value": value}}


class SamplerSettings(Settings):
    sampler_type: Literal["constant", "uniform", "gaussian", "multirangeuniform"] = setting(..., "The distribution.")
    sampler_parameters: SerializeAsAny[SamplerParameters] = setting(..., "Its settings.")

    @field_validator("sampler_parameters", mode="before")
    @classmethod
    def _of_the_sampler(cls, data: Any, info: ValidationInfo) -> SamplerParameters:
        if "sampler_type" not in info.data:  # Its own error is reported.
            return SamplerParameters()
        return SAMPLERS[info.data["sampler_type"]].model_validate(data)

    @classmethod
    def constant(cls, value: float) -> Self:
        return cls.model_validate(_constant(value))

    def seeded(self, run_seed: int, name: str) -> Self:
        """A copy that has a seed. Samplers of different names draw different numbers."""
        sampler = self.model_copy(deep=True)
        if sampler.sampler_parameters.seed < 0:
            sampler.sampler_parameters.seed = (run_seed + zlib.crc32(name.encode())) % 2**31
        return sampler

    def reseeded(self, worker: int) -> Self:
        sampler = self.model_copy(deep=True)
        sampler.sampler_parameters.seed = child_seed(sampler.sampler_parameters.seed, worker)
        return sampler


class CompletionCriteria(Settings):
    tolerates_stray_keys = True

    behavior: str = setting(..., "The behavior whose progress decides.")
    measure: Literal["reward", "progress", "statistic"] = setting(
        "reward", "The mean episode reward, the share of `max_steps` done, or the mean of `statistic`."
    )
    statistic: str | None = setting(None, "With `measure: statistic`, any tag that the run logs.")
    direction: Literal["rising", "falling"] = setting("rising", "Whether the measure must pass above or below.")
    threshold: Float = setting(0.0, "The value that the measure must strictly pass.")
    min_lesson_length: Int = setting(
        0, "Episodes that must finish in this lesson; also the mean's window. 20 with `measure: reward`.", ge=0
    )
    signal_smoothing: bool = setting(True, "Blend each new mean with a quarter of the one before.")
    require_reset: bool = setting(False, "Restart every episode when the lesson ends.")

    def _complete(self) -> None:
        if self.measure == "progress" and not 0 <= self.threshold <= 1:
            raise ValueError(f"a progress threshold is a share of max_steps, from 0 to 1, not {self.threshold}")
        if (self.measure == "statistic") != (self.statistic is not None):
            raise ValueError("`measure: statistic` and the key `statistic` go together. Give both or neither")
        if self.measure == "reward" and "min_lesson_length" not in self.model_fields_set:
            self.min_lesson_length = 20  # Or one lucky episode would end the lesson.


class Lesson(Settings):
    name: str = setting(..., "Shown when the lesson starts.")
    value: SamplerSettings = setting(..., "A number or a sampler.")
    completion_criteria: CompletionCriteria | None = setting(None, "When the next lesson starts.")

    @field_validator("value", mode="before")
    @classmethod
    def _number_is_a_constant(cls, value: Any) -> Any:
        return value if isinstance(value, Mapping) else _constant(value)


class ParameterSettings(Settings):
    curriculum: list[Lesson] = setting(..., "The lessons, in order.", min_length=1)

    def _complete(self) -> None:
        for lesson in self.curriculum[:-1]:
            if lesson.completion_criteria is None:
                raise ValueError(f"lesson '{lesson.name}' is not the last, so it needs completion_criteria")
