"""Small sweep files, and runs that only pretend to train."""

import json
import math
from pathlib import Path

from drillyard.config.yaml_file import dump_yaml
from drillyard.sweep.trial import RunStatus, SeedRecord

RATE = "behaviors.Match.hyperparameters.learning_rate"


def write_sweep(name="sweep", base=None, **keys):
    """In the working directory. `base` replaces blocks of the training config."""
    behavior = {
        "max_steps": 4000,
        "summary_freq": 1000,
        "hyperparameters": {"batch_size": 128, "buffer_size": 256},
        "network_settings": {"hidden_units": 32},
    }
    config = {
        "behaviors": {"Match": behavior},
        "env_settings": {"env_path": "builtin:match"},
        "torch_settings": {"device": "cpu", "compile": "never"},
    }
    Path("base.yaml").write_text(dump_yaml(config | (base or {})), encoding="utf-8")
    sweep = {"config": "base.yaml", "search": {RATE: {"choice": [1e-5, 1e-3, 1e-2]}}, "seeds": 1}
    (path := Path(f"{name}.yaml")).write_text(dump_yaml(sweep | keys), encoding="utf-8")
    return path


def sweep(command, *arguments, **keys):
    """What `--json` prints."""
    outcome = command("sweep", write_sweep(**keys), "--json", *arguments)
    assert outcome.status == 0, outcome.err
    return json.loads(outcome.out)


def column(result, key):
    return [row["values"][key] if key in row["values"] else row[key] for row in result["trials"]]


class FakeRuns:
    """Each poll adds one of four summaries. The curve rises to 10 + seed at a rate of 1e-3, and less far from it."""

    def __init__(self):
        self.started, self.open, self.most_open = [], set(), 0
        self.fails = lambda run: False
        self.interrupt_at_start = None

    def __call__(self, job, folder):
        if len(self.started) == self.interrupt_at_start:
            self.interrupt_at_start = None
            raise KeyboardInterrupt
        self.started.append(run := _FakeRun(self, job, f"{folder.parent.name}/{folder.name}"))
        self.open.add(run)
        self.most_open = max(self.most_open, len(self.open))
        return run

    @property
    def names(self):
        return [run.name for run in self.started]


class _FakeRun:
    def __init__(self, runs, job, name):
        self._runs, self.job, self.name = runs, job, name
        self.rate, self.curve, self.is_stopped = job.overrides.get(RATE, 1e-3), [], False

    def poll(self):
        if self.is_stopped or self._runs.fails(self):
            return RunStatus(SeedRecord(curve=self.curve), True, "Stopped." if self.is_stopped else "It <b>broke</b>.")
        top, count = 10 + self.job.seed - 2 * abs(math.log10(self.rate) + 3), len(self.curve) + 1
        self.curve = [*self.curve, (1000 * count, top * count / 4)]
        return RunStatus(SeedRecord(curve=self.curve), has_ended=count == 4, warnings=["A setting has no effect."])

    def stop(self):
        self.is_stopped = True

    def close(self):
        self._runs.open.remove(self)
