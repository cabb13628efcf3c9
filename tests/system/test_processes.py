import subprocess
import sys

import psutil

from drillyard.system.processes import Child
from tests.envs.driving import ends_soon

SLEEP = [sys.executable, "-c", "import time; time.sleep(600)"]
TRAINER = f"""
from drillyard.system.processes import Child
children = [Child("a child", {SLEEP!r}) for _ in range(2)]
print(flush=True)
input()
"""


def test_hung_children_end_after_the_trainer_is_killed():
    with subprocess.Popen([sys.executable, "-c", TRAINER], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as trainer:
        trainer.stdout.readline()
        family = psutil.Process(trainer.pid).children(recursive=True)
        trainer.kill()
    assert len(family) >= 3
    assert all([ends_soon(process) for process in family])  # noqa: C419 - It kills each that is left.


def test_the_watchdog_ends_with_the_last_child():
    before = set(psutil.Process().children())
    Child("a child", SLEEP).end(patience=0)
    assert set(psutil.Process().children()) <= before
