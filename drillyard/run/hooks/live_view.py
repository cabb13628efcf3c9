"""Progress in a terminal."""

from collections import deque
from datetime import timedelta
from typing import Any

from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from drillyard.envs.pool import Connected, Disconnected
from drillyard.metrics.stopwatch import ACTING, GAME, LEARNING
from drillyard.run.hooks import Hook

_REFRESH_SECONDS = 0.5
_SAMPLES = 240  # Rates cover the last two minutes, long enough to span several updates.


class LiveView(Hook):
    """Drawn from the training loop, with no thread of its own. Does nothing where standard error is not a terminal."""

    needs_learning = False

    def __init__(self, session: Any) -> None:
        super().__init__(session)
        self._games = 0
        console = Console(stderr=True, force_jupyter=False)
        is_watched = console.is_interactive and console.file.isatty()  # With FORCE_COLOR, rich trusts a log too.
        self._live = Live(console=console, auto_refresh=False, redirect_stdout=False) if is_watched else None
        self._samples: deque[tuple[float, dict[str, int], dict[str, float]]] = deque(maxlen=_SAMPLES)

    def on_event(self, event: Any) -> None:
        if isinstance(event, Connected | Disconnected):
            self._games += 1 if isinstance(event, Connected) else -1

    def after_send(self) -> None:
        self._draw(force=False)

    def on_end(self) -> None:
        self._draw(force=True)
        if self._live:
            self._live.stop()

    def _draw(self, force: bool) -> None:
        if self._live is None or not self.trainers:
            return
        now = self.session.stopwatch.elapsed()
        if force or not self._samples or now - self._samples[-1][0] >= _REFRESH_SECONDS:
            self._samples.append(
                (now, {name: each.step for name, each in self.trainers.items()}, dict(self.session.stopwatch.seconds))
            )
            self._live.start()
            self._live.update(Group(self._table(), *self._verdicts(), self._shares()), refresh=True)

    def _table(self) -> Table:
        table = Table(box=None, pad_edge=False)
        has_successes = any(trainer.scores.successes for trainer in self.trainers.values())
        for heading in ("Behavior", "", "Steps", "Steps/s", "Left", "Reward", *["Success"] * has_successes):
            table.add_column(heading, justify="left" if heading in ("Behavior", "") else "right", no_wrap=True)
        for trainer in self.trainers.values():
            then, steps, _ = next(sample for sample in self._samples if trainer.name in sample[1])
            rate = (trainer.step - steps[trainer.name]) / max(self._samples[-1][0] - then, 1e-9)
            total = trainer.settings.max_steps if trainer.learns and trainer.settings.max_steps != "auto" else None
            left = timedelta(seconds=round(max(total - trainer.step, 0) / rate)) if total and rate else "-"
            reward, success = trainer.scores.mean_reward, trainer.scores.success_rate
            table.add_row(
                Text(trainer.name),
                ProgressBar(total, trainer.step, width=16),
                f"{trainer.step:,}" + (f" / {total:,}" if total else ""),
                f"{rate:,.0f}",
                str(left),
                "-" if reward is None else f"{reward:.3f}",
                *["-" if success is None else f"{success:.3f}"] * has_successes,
            )
        return table

    def _verdicts(self) -> list[Text]:
        learning = [trainer for trainer in self.trainers.values() if trainer.learns]
        return [Text(f"{trainer.name}: {self.session.verdict(trainer).sentence}") for trainer in learning]

    def _shares(self) -> Text:
        first, last = self._samples[0][2], self._samples[-1][2]
        spent = {activity: last.get(activity, 0) - first.get(activity, 0) for activity in (GAME, ACTING, LEARNING)}
        shares = ", ".join(
            f"{activity} {seconds / (sum(spent.values()) or 1):.0%}" for activity, seconds in spent.items()
        )
        return Text(f"Games: {self._games}. Time: {shares}. Ctrl+C saves and exits.", style="dim")
