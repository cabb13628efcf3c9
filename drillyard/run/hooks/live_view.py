"""Progress in a terminal."""

import time
from collections import deque
from collections.abc import Collection
from datetime import timedelta

from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from drillyard.metrics.stopwatch import ACTING, GAME, LEARNING, Stopwatch
from drillyard.run.trainer import Learner

_REFRESH_SECONDS = 0.5
_SAMPLES = 240  # Rates cover the last two minutes, long enough to span several updates.


class LiveView:
    """Drawn from the training loop, with no thread of its own. Does nothing where standard error is not a terminal."""

    def __init__(self, stopwatch: Stopwatch) -> None:
        self._stopwatch = stopwatch
        console = Console(stderr=True, force_jupyter=False)
        is_watched = console.is_interactive and console.file.isatty()  # With FORCE_COLOR, rich trusts a log too.
        self._live = Live(console=console, auto_refresh=False, redirect_stdout=False) if is_watched else None
        self._samples: deque[tuple[float, dict[str, int], dict[str, float]]] = deque(maxlen=_SAMPLES)

    def update(self, learners: Collection[Learner], force: bool = False) -> None:
        if self._live is None or not learners:
            return
        now = time.perf_counter()
        if force or not self._samples or now - self._samples[-1][0] >= _REFRESH_SECONDS:
            self._samples.append((now, {each.name: each.step for each in learners}, dict(self._stopwatch.seconds)))
            self._live.start()
            self._live.update(Group(self._table(learners), self._shares()), refresh=True)

    def close(self) -> None:
        if self._live:
            self._live.stop()

    def _table(self, learners: Collection[Learner]) -> Table:
        table = Table(box=None, pad_edge=False)
        for heading in ("Behavior", "", "Steps", "Steps/s", "Left", "Reward"):
            table.add_column(heading, justify="left" if heading in ("Behavior", "") else "right", no_wrap=True)
        for learner in learners:
            then, steps, _ = next(sample for sample in self._samples if learner.name in sample[1])
            rate = (learner.step - steps[learner.name]) / max(self._samples[-1][0] - then, 1e-9)
            total = None if learner.inference else learner.settings.max_steps
            left = timedelta(seconds=round(max(total - learner.step, 0) / rate)) if total and rate else "-"
            table.add_row(
                Text(learner.name),
                ProgressBar(total, learner.step, width=16),
                f"{learner.step:,}" + (f" / {total:,}" if total else ""),
                f"{rate:,.0f}",
                str(left),
                "-" if learner.mean_score is None else f"{learner.mean_score:.3f}",
            )
        return table

    def _shares(self) -> Text:
        first, last = self._samples[0][2], self._samples[-1][2]
        spent = {activity: last.get(activity, 0) - first.get(activity, 0) for activity in (GAME, ACTING, LEARNING)}
        shares = ", ".join(
            f"{activity} {seconds / (sum(spent.values()) or 1):.0%}" for activity, seconds in spent.items()
        )
        return Text(f"Time: {shares}. Ctrl+C saves and exits.", style="dim")
