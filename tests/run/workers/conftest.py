import pickle
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import cloudpickle
import pytest

from drillyard.run.workers import hogwild, on_ray
from drillyard.run.workers.worker import RolloutWorker
from drillyard.system.plugins import user_errors
from drillyard.system.remote import Remote, RemoteLostError


class ThreadRemote(Remote):
    """A real worker behind pickled calls, without the seconds that a process takes to start."""

    def __init__(self, make, before_call):
        self._make, self._before_call, self._worker = cloudpickle.dumps(make), before_call, None
        self._thread = ThreadPoolExecutor(1)
        self.calls = 0

    def call(self, method, *arguments):
        self.calls += 1
        return self._thread.submit(self._answer, method, pickle.dumps(arguments))

    def ask_to_quit(self):
        pass

    def end(self, patience):
        self._thread.submit(lambda: self._worker and self._worker.close())
        self._thread.shutdown(wait=patience > 0)

    def _answer(self, method, arguments):
        try:
            self._before_call(self)
        except Exception as error:
            raise RemoteLostError(str(error)) from error
        with user_errors("a worker"):
            self._worker = self._worker or pickle.loads(self._make)()
            return pickle.loads(pickle.dumps(getattr(self._worker, method)(*pickle.loads(arguments))))


@pytest.fixture
def hosts(monkeypatch):
    """Puts workers in threads. Gives the list of them, whose `before_call(number, host)` can delay or fail one."""

    class Hosts(list):
        def before_call(self, number, host):
            pass

    def new_remote(group, index, make):
        number = len(made)
        made.append(ThreadRemote(make, lambda host: made.before_call(number, host)))
        return made[-1]

    made = Hosts()
    monkeypatch.setattr(RolloutWorker, "capture_log", lambda _: None)
    monkeypatch.setattr(on_ray, "connected", lambda *_: nullcontext())
    monkeypatch.setattr(on_ray, "import_ray", lambda: None)
    monkeypatch.setattr(on_ray.RayGroup, "new_remote", new_remote)
    monkeypatch.setattr(hogwild.HogwildGroup, "new_remote", new_remote)
    return made
