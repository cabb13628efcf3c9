"""Tells how a run is going: in summaries, to experiment trackers, and in the terminal."""

from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from datetime import timedelta
from functools import partial
from typing import Any

from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from drillyard.acting.collector import Progress
from drillyard.checkpoints.checkpoint import Checkpoint
from drillyard.config.yaml_file import dump_yaml
from drillyard.envs.pool import Connected, Disconnected
from drillyard.metrics.statistics import ENDED_EPISODES, GROUP_REWARD, REWARD, StatsWriter, episode_statistics
from drillyard.metrics.stopwatch import ACTING, GAME, LEARNING
from drillyard.metrics.trackers import TRACKERS, TrackerWriter
from drillyard.metrics.writers import ConsoleWriter, JsonLinesWriter, TensorBoardWriter
from drillyard.run.hooks import Hook, SummaryDue
from drillyard.run.trainer import Interval, Trainer
from drillyard.specs import Aggregation, Stat
from drillyard.system.console import printable

_FIRST_STEPS, _EARLY_GROWTH = 1000, 2  # So that a slow game shows its first statistics within seconds.

_REFRESH_SECONDS = 0.5
_SAMPLES = 240  # Rates cover the last two minutes, long enough to span several updates.


class Summaries(Hook):
    """Logs episodes and the game's own statistics, and writes summaries: early ones, regular ones and a last one."""

    needs_learning = False

    def __init__(self, session: Any) -> None:
        super().__init__(session)
        self._intervals: dict[Trainer, Interval] = {}

    def on_trainer(self, trainer: Trainer) -> None:
        writers: list[StatsWriter] = [ConsoleWriter(self.session.stopwatch.elapsed, trainer.learns)]
        if trainer.learns:
            path_of = partial(self.context.store.claim, trainer.name)
            described = dump_yaml(trainer.settings.as_written())
            writers += [
                TensorBoardWriter(path_of, trainer.step, described, self.session.stopwatch.elapsed),
                JsonLinesWriter(path_of, trainer.step),
            ]
        trainer.statistics.writers += [*writers, *self.context.writers]
        self._intervals[trainer] = Interval(trainer.settings.summary_freq, trainer.step)
        trainer.deadlines.append(self._intervals[trainer])

    def on_event(self, event: Any) -> None:
        if isinstance(event, Stat):  # It belongs to no behavior, so each logs it.
            for trainer in self.trainers.values():
                if not trainer.is_done:
                    trainer.statistics.add(event.key, [event.value], event.aggregation)
        elif isinstance(event, Progress) and not event.opponent and (event.ended or event.scored):
            if (trainer := self.trainers[event.team.behavior]).is_done:
                return
            trainer.statistics.add(ENDED_EPISODES, [len(event.ended)], Aggregation.SUM)
            for tag, values in episode_statistics(event.scored).items():
                if tag != GROUP_REWARD or event.has_groups:
                    is_reward = tag in (REWARD, GROUP_REWARD)
                    trainer.statistics.add(tag, values, Aggregation.HISTOGRAM if is_reward else Aggregation.AVERAGE)

    def after_send(self) -> None:
        for trainer, interval in self._intervals.items():
            if interval.is_due(trainer.step):
                self._summarize(trainer, trainer.step - trainer.step % interval.steps)
            elif interval.steps / 2 > trainer.step >= max(_EARLY_GROWTH * interval.last, _FIRST_STEPS):
                self._summarize(trainer, trainer.step)

    def on_end(self) -> None:
        for trainer, interval in self._intervals.items():
            if trainer.step > interval.last and trainer.learns:
                self._summarize(trainer, trainer.step)

    def _summarize(self, trainer: Trainer, step: int) -> None:
        self._intervals[trainer].last = trainer.step
        self.session.emit(SummaryDue(trainer))
        trainer.statistics.summarize(step)


class Tracking(Hook):
    """Gives the trackers that the config names the settings, the curves and the final models."""

    def __init__(self, session: Any) -> None:
        super().__init__(session)
        self._writers: dict[str, TrackerWriter] = {}
        self._record_ids: dict[str, str] = dict(self.context.start.run_state.get("trackers", {}))

    def on_trainer(self, trainer: Trainer) -> None:
        """Opens the records only now, so that a run that cannot start leaves none."""
        settings = self.context.settings
        for name, kind in TRACKERS.items():
            if getattr(settings, name) and name not in self._writers:
                tracker = kind(settings, self.context.store.manifest.path.parent, self._record_ids.get(name))
                self._writers[name] = writer = TrackerWriter(tracker)
                self._record_ids[name] = tracker.record_id
                # A tracker's address may hold a password. Each behavior's settings follow, as they were resolved.
                own = settings.model_dump(mode="json", exclude={*TRACKERS, "behaviors", "default_settings"})
                own["env_settings"]["seed"] = self.context.seed
                writer.submit(tracker.log_settings, _flattened(own))
        trainer.statistics.writers += self._writers.values()
        self.on_revised(trainer)

    def on_revised(self, trainer: Trainer) -> None:
        for writer in self._writers.values():
            own = _flattened(trainer.settings.model_dump(mode="json"), f"behaviors.{trainer.name}.")
            writer.submit(writer.tracker.log_settings, own)

    def on_checkpoint(self, trainer: Trainer, checkpoint: Checkpoint) -> None:
        checkpoint.run_state["trackers"] = dict(self._record_ids)

    def on_end(self) -> None:
        for writer in self._writers.values():
            for behavior in self.trainers if self.context.store.has_saved else ():
                writer.submit(writer.tracker.log_model, behavior, self.context.store.model_path(behavior).absolute())
            writer.submit(writer.tracker.finish, self.session.has_failed)
        with suppress(KeyboardInterrupt), self.context.interrupts.shielded(False):
            for writer in self._writers.values():
                writer.close()


def _flattened(block: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in block.items():
        flat |= _flattened(value, f"{prefix}{key}.") if isinstance(value, Mapping) else {f"{prefix}{key}": value}
    return flat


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
                Text(printable(trainer.name)),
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
        return [Text(printable(f"{each.name}: {self.session.verdict(each).sentence}")) for each in learning]

    def _shares(self) -> Text:
        first, last = self._samples[0][2], self._samples[-1][2]
        spent = {activity: last.get(activity, 0) - first.get(activity, 0) for activity in (GAME, ACTING, LEARNING)}
        shares = ", ".join(
            f"{activity} {seconds / (sum(spent.values()) or 1):.0%}" for activity, seconds in spent.items()
        )
        return Text(f"Games: {self._games}. Time: {shares}. Ctrl+C saves and exits.", style="dim")
