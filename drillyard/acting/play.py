"""The one loop that plays outside training: for evaluation, for the doctor's probes, and for trials of old weights."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import product

from drillyard.acting.collector import Collector
from drillyard.acting.episodes import Episode
from drillyard.envs.pool import EnvPool, StepResult
from drillyard.errors import RunError
from drillyard.specs import Actions, Team, idle_actions


class GameStoppedError(RunError):
    pass


class Playout:
    """`collector_for` is asked once for each team, with its first report. A team that gets None stands still."""

    def __init__(self, pool: EnvPool, collector_for: Callable[[Team, StepResult], Collector | None]) -> None:
        self._pool, self._collector_for = pool, collector_for
        self.collectors: dict[Team, Collector] = {}
        self.episodes: dict[Team, list[Episode]] = defaultdict(list)  # In the order in which they began.
        self._known: set[Team] = set()

    def rounds(
        self, if_stopped: str, heed: Callable[[], None] = lambda: None
    ) -> Iterator[tuple[StepResult, dict[Team, Actions]]]:
        """Each report, with the actions that will answer it. A caller that breaks off calls `EnvPool.restart`.

        `heed` is called several times a second, also while the game is silent.
        """
        while self._pool.running:
            heed()
            if (report := self._pool.receive()) is None:
                continue
            for collector, generation in product(self.collectors.values(), report.ended_generations):
                collector.forget(generation)
            decided = {team: self._answer(team, report) for team in sorted(report.steps, key=lambda team: team.number)}
            actions = {team: own for team, own in decided.items() if own is not None}
            yield report, actions
            self._pool.send(actions)
        raise GameStoppedError(if_stopped)

    def _answer(self, team: Team, report: StepResult) -> Actions | None:
        if team not in self._known:
            self._known.add(team)
            if new := self._collector_for(team, report):
                self.collectors[team] = new
        if (collector := self.collectors.get(team)) is None:
            return idle_actions(self._pool.specs[team.behavior], report.steps[team])
        collector.observe(report.steps[team])
        self.episodes[team] += collector.order.release(collector.time)
        return collector.act()
