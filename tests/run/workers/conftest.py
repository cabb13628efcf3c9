from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import pytest

from drillyard.run.workers import hogwild
from drillyard.run.workers import on_ray as rollouts
from drillyard.run.workers.hosts import Host
from drillyard.run.workers.worker import Outpost


class ThreadHost(Host):
    """A real crew behind the real messages, without the seconds that a process takes to start."""

    def __init__(self):
        self._outpost, self._thread = Outpost(), ThreadPoolExecutor(1)
        self.calls = 0

    def before_call(self):
        pass

    def serve(self, recipe, orders):
        self.calls += 1
        return self._thread.submit(lambda: self.before_call() or self._outpost.serve(recipe, orders))

    def ask_to_quit(self):
        pass

    def end(self, patience):
        self._thread.submit(self._outpost.disband)
        self._thread.shutdown(wait=patience > 0)


@pytest.fixture
def hosts(monkeypatch):
    """Puts workers in threads. Gives the list of them, whose `before_call(number, host)` can delay or fail one."""

    class Hosts(list):
        def before_call(self, number, host):
            pass

    def new_host(fleet, seat):
        host, number = ThreadHost(), len(made)
        host.before_call = lambda: made.before_call(number, host)
        made.append(host)
        return host

    made = Hosts()
    monkeypatch.setattr(rollouts, "connected", lambda *_: nullcontext())
    monkeypatch.setattr(rollouts, "import_ray", lambda: None)
    monkeypatch.setattr(rollouts.RolloutFleet, "new_host", new_host)
    monkeypatch.setattr(hogwild.HogwildFleet, "new_host", new_host)
    return made
