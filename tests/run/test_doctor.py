import json
import sys

from drillyard.cli import main
from drillyard.diagnosis import checks
from drillyard.run.doctor import doctor
from tests.diagnosis.games import Reach


def deaf_and_endless():
    return Reach("deaf", "endless")


def test_the_command_prints_findings_in_the_words_of_the_environment_and_keeps_no_files(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(["doctor", "--env", f"python:{__name__}:deaf_and_endless", "--json", "--seed", "1"]) == 0
    findings = json.loads(capsys.readouterr().out)["findings"]
    assert [(each["code"], each["severity"], each["behavior"]) for each in findings] == [
        ("dead_action", "fault", "Reach"),
        ("no_episode_end", "fault", "Reach"),
    ]
    assert "Look in step." in findings[0]["message"]
    assert not list(tmp_path.iterdir())


def test_a_sound_scene_has_no_finding():
    assert doctor(env=Reach, seed=1) == []


def test_it_examines_a_gymnasium_task_that_takes_no_parameters(monkeypatch):
    monkeypatch.setattr(sys.modules[doctor.__module__], "BUDGET", 4000)
    assert doctor(env="gym:CartPole-v1", seed=1) == []


class Lottery(Reach):
    def advance(self, actions):
        return self.rng.normal(size=self.count), super().advance(actions)[1]


def test_a_reward_that_nothing_foretells_cannot_be_learned(monkeypatch):
    monkeypatch.setattr(checks, "BUDGET", 7000)
    assert [(each["code"], each["severity"]) for each in doctor(env=Lottery, seed=1)] == [("not_learning", "fault")]
