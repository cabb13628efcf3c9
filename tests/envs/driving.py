"""Steps a pool as a trainer would, without a policy."""

import time

import numpy as np
import psutil

from drillyard.config.parameters import SamplerSettings
from drillyard.specs import Actions

PATIENCE_SECONDS = 90  # Reached only when a test fails.


def patiently():
    """Repeats a loop's body until it breaks or returns."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while time.monotonic() < deadline:
        yield
    raise TimeoutError("What the test waits for did not happen.")


def next_report(pool):
    return next(report for _ in patiently() if (report := pool.receive()) is not None)


def only_steps(report):
    (steps,) = report.steps.values()
    return steps


def answer(pool, report, choice=0):
    actions = {}
    for team, steps in report.steps.items():
        spec, count = pool.specs[team.behavior].actions, len(steps) - steps.ended
        actions[team] = Actions(
            np.zeros((count, spec.continuous_size), np.float32), np.full((count, len(spec.branches)), choice)
        )
    pool.send(actions)


def play(pool, rounds, choice=0):
    reports = []
    for _ in range(rounds):
        reports.append(next_report(pool))
        answer(pool, reports[-1], choice)
    return reports


def play_until(pool, is_done):
    """The reports until `is_done(reports)`, which is also asked while nothing is reported."""
    reports = []
    for _ in patiently():
        if (report := pool.receive()) is not None:
            reports.append(report)
            answer(pool, report)
        if is_done(reports):
            break
    return reports


def play_on(pool):
    """For tests that expect an error."""
    play_until(pool, lambda reports: False)


def sampler(kind, **values):
    return SamplerSettings.model_validate({"sampler_type": kind, "sampler_parameters": values})


def ends_soon(process):
    """A killed orphan stays a zombie until the system collects it, which counts as ended."""
    deadline = time.monotonic() + 10
    try:
        while process.status() != psutil.STATUS_ZOMBIE:
            if time.monotonic() > deadline:
                process.kill()
                return False
            time.sleep(0.01)
    except psutil.NoSuchProcess:
        pass
    return True
