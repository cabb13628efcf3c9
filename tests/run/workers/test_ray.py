"""On a real Ray, which is started here and talks to no other host."""

import ipaddress
import signal

import psutil
import pytest

import drillyard
from tests.run.workers.runs import PPO, Gauge, run

pytest.importorskip("ray")


class Addresses(drillyard.StatsWriter):
    """Every address that a process below this one listens on or is connected to."""

    def __init__(self):
        self.seen, self.commands, self.handlers = set(), set(), set()

    def write_stats(self, category, values, step):
        self.handlers.add(signal.getsignal(signal.SIGTERM) == signal.getsignal(signal.SIGINT))
        for process in psutil.Process().children(recursive=True):
            try:
                self.commands.add(" ".join(process.cmdline()))
                self.seen |= {
                    end.ip for each in process.net_connections("tcp") for end in (each.laddr, each.raddr) if end
                }
            except psutil.Error:
                continue


def is_loopback(text):
    address = ipaddress.ip_address(text)
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def test_a_local_ray_stays_on_loopback_replaces_a_dead_worker_and_leaves_nothing_running(tmp_path, caplog):
    (fuse := tmp_path / "fuse").touch()
    behavior = PPO | {"max_steps": 4000, "network_settings": {"normalize": True, "hidden_units": 16}}
    addresses, config = Addresses(), {"default_settings": behavior, "ray": {"workers": 2}}
    flags = {"env_kwargs": {"fuse": str(fuse)}, "results_dir": tmp_path, "stats_writers": [addresses]}
    result = drillyard.train(config, env=Gauge, **flags)
    assert result.finished
    assert result.mean_rewards["Gauge"] > 4.5 * 1800  # Chance scores 3.5 times that.
    assert "Replacing it" in caplog.text
    assert addresses.handlers == {True}, "SIGTERM must still mean what Ctrl+C does."
    assert addresses.seen
    assert all(map(is_loopback, addresses.seen)), addresses.seen
    assert not any("dashboard.py" in command for command in addresses.commands)
    assert not [each for each in psutil.Process().children(recursive=True) if "raylet" in each.name()]


def test_a_run_that_was_trained_on_workers_is_played_here(tmp_path, hosts):
    result, _ = run(tmp_path, "builtin:match", PPO | {"max_steps": 1000}, {"ray": {"workers": 1}})
    assert drillyard.evaluate(result.run_folder, episodes=5).episodes >= 5
    assert len(hosts) == 1
