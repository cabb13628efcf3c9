"""Which lesson each environment parameter is in, and when it moves on."""

import logging
from collections import deque
from collections.abc import Collection, Mapping, Sequence
from statistics import fmean
from typing import Any

from drillyard.config.parameters import CompletionCriteria, ParameterSettings, SamplerSettings
from drillyard.errors import suggest
from drillyard.metrics.statistics import REWARD
from drillyard.metrics.verdicts import LessonStage

log = logging.getLogger(__name__)


class _LessonProgress:
    """What has been seen in one parameter's current lesson."""

    def __init__(self, criteria: CompletionCriteria, window: int) -> None:
        self.criteria = criteria
        self.tag = {"reward": REWARD, "statistic": criteria.statistic}.get(criteria.measure)
        self.values: deque[float] = deque(maxlen=window)
        self.episodes = 0
        self.measure: float | None = None

    def add(self, tag: str, values: Sequence[float]) -> None:
        self.episodes += len(values) if tag == REWARD else 0
        if tag == self.tag:
            self.values.extend(values)
            # Smoothed once for each new value, and from the first mean, not from 0.
            mean, before = fmean(self.values), self.measure
            self.measure = mean if before is None or not self.criteria.signal_smoothing else 0.25 * before + 0.75 * mean

    def is_complete(self, shares_done: Mapping[str, float]) -> bool:
        criteria = self.criteria
        measure = shares_done.get(criteria.behavior) if criteria.measure == "progress" else self.measure
        if measure is None or self.episodes < criteria.min_lesson_length:
            return False
        return measure > criteria.threshold if criteria.direction == "rising" else measure < criteria.threshold


class Lessons:
    def __init__(self, parameters: Mapping[str, ParameterSettings], seed: int, run_state: Mapping[str, Any]) -> None:
        """`run_state` is that of the run that is resumed, or empty."""
        self._parameters, self._seed = parameters, seed
        self.numbers = dict.fromkeys(parameters, 0)
        self._progress: dict[str, _LessonProgress] = {}
        self._warned: set[str] = set()
        self._load(run_state.get("curriculum", {"lessons": {}}))

    @property
    def stage(self) -> LessonStage:
        has_threshold = any(each.criteria.measure != "progress" for each in self._progress.values())
        return LessonStage(any(self.numbers.values()), not self._progress, has_threshold)

    def samplers(self) -> dict[str, SamplerSettings]:
        return {
            name: self._parameters[name].curriculum[lesson].value.seeded(self._seed, f"{name}/{lesson}")
            for name, lesson in self.numbers.items()
        }

    def observe(self, behavior: str, tag: str, values: Sequence[float]) -> None:
        for progress in self._progress.values():
            if progress.criteria.behavior == behavior:
                progress.add(tag, values)

    def advance(self, shares_done: Mapping[str, float]) -> list[CompletionCriteria]:
        """Ends the lessons that are complete, and returns their criteria. `shares_done` is step / max_steps."""
        complete = {name: p.criteria for name, p in self._progress.items() if p.is_complete(shares_done)}
        for name in complete:
            self.numbers[name] += 1
            self.announce(name)
        if complete:  # Any parameter changes the task, so nothing measured before it counts for any lesson.
            self._begin_lessons()
        return list(complete.values())

    def announce(self, name: str) -> None:
        lesson = self._parameters[name].curriculum[self.numbers[name]]
        values = lesson.value.sampler_parameters.model_dump(exclude={"seed"})
        described = ", ".join(f"{key}={value}" for key, value in values.items())
        log.info(f"Parameter '{name}' is in lesson '{lesson.name}': {lesson.value.sampler_type}, {described}.")

    def warn_of_stuck_lessons(self, logged_tags: Mapping[str, Collection[str]]) -> None:
        """`logged_tags` has what each behavior has logged so far."""
        for name, progress in self._progress.items():
            behavior, statistic = progress.criteria.behavior, progress.criteria.statistic
            if behavior not in logged_tags:
                problem = f"behavior '{behavior}', which has not appeared. {suggest(behavior, logged_tags)}"
            elif statistic and statistic not in logged_tags[behavior]:
                problem = f"'{statistic}', which has not been logged. {suggest(statistic, logged_tags[behavior])}"
            else:
                continue
            if name not in self._warned:
                self._warned.add(name)
                log.warning(f"The lesson of parameter '{name}' waits for {problem}")

    def state_dict(self) -> dict[str, Any]:
        seen = {name: [p.tag, list(p.values), p.episodes, p.measure] for name, p in self._progress.items()}
        return {"lessons": dict(self.numbers), "seen": seen}

    def _load(self, state: Mapping[str, Any]) -> None:
        for name in self.numbers:  # The config may have changed since.
            self.numbers[name] = min(state["lessons"].get(name, 0), len(self._parameters[name].curriculum) - 1)
        self._begin_lessons()
        for name, (tag, values, episodes, measure) in state.get("seen", {}).items():
            if (progress := self._progress.get(name)) and progress.tag == tag:
                progress.values.extend(values)
                progress.episodes, progress.measure = episodes, measure

    def _begin_lessons(self) -> None:
        lessons = [lesson for parameter in self._parameters.values() for lesson in parameter.curriculum]
        everything = [lesson.completion_criteria for lesson in lessons if lesson.completion_criteria]
        self._progress = {}
        for name, number in self.numbers.items():
            curriculum = self._parameters[name].curriculum
            if number < len(curriculum) - 1 and (criteria := curriculum[number].completion_criteria):
                # As in ML-Agents, a behavior's window is the longest that any of its lessons asks for.
                window = max(other.min_lesson_length for other in everything if other.behavior == criteria.behavior)
                self._progress[name] = _LessonProgress(criteria, max(window, 1))
