import json
import logging

import numpy as np
import pytest
import torch

import drillyard
from drillyard.checkpoints.migrations import digest

SELF_PLAY = {"save_steps": 400, "team_change": 800, "swap_steps": 100, "window": 3}
QUICK = {
    "ppo": {"batch_size": 64, "buffer_size": 128, "learning_rate": 0.005},
    "poca": {"batch_size": 64, "buffer_size": 128, "learning_rate": 0.005},
    "sac": {"batch_size": 64, "steps_per_update": 8, "learning_rate": 0.005, "init_entcoef": 0.05},
}


def train(folder, steps, trainer="ppo", self_play=SELF_PLAY, parameters=None, **options):
    behavior = {"trainer_type": trainer, "hyperparameters": QUICK[trainer], "self_play": self_play, "max_steps": steps}
    config = {"default_settings": behavior | {"summary_freq": 400, "network_settings": {"hidden_units": 16}}}
    config["environment_parameters"] = parameters
    result = drillyard.train(
        config, env="builtin:contest", env_kwargs=options, results_dir=folder, seed=1, resume_or_start=True
    )
    lines = (folder / "ppo/Contest/statistics.jsonl").read_text(encoding="utf-8").splitlines()
    return result, json.loads(lines[-1])["values"]


@pytest.mark.parametrize("trainer", QUICK)
def test_every_algorithm_improves_against_itself_and_elo_can_end_a_lesson(tmp_path, trainer):
    criteria = {"behavior": "Contest", "measure": "statistic", "statistic": "Self-play/ELO", "threshold": 1215}
    lessons = [{"name": "a", "value": 0, "completion_criteria": criteria}, {"name": "b", "value": 1}]
    _, logged = train(tmp_path, 2400, trainer, parameters={"level": {"curriculum": lessons}})
    assert logged["Contest/Miss"] < 0.25
    assert logged["Self-play/ELO"] > 1215
    assert logged["Environment/Lesson Number/level"] == 1


def test_asymmetric_teams_take_turns_until_both_have_learned(tmp_path, caplog):
    caplog.set_level(logging.INFO)
    result, _ = train(tmp_path, 2400, asymmetric=True)
    assert result.steps == {"Contest": 2400, "Rival": 2400}
    assert [line.split()[2] for line in caplog.messages if "learns now" in line] == list("10101")
    last = (tmp_path / "ppo/Rival/statistics.jsonl").read_text(encoding="utf-8").splitlines()[-1]
    assert json.loads(last)["values"]["Contest/Miss"] < 0.25


def test_the_pool_ratings_and_counters_survive_a_resume(tmp_path):
    def saved():
        return torch.load(tmp_path / "ppo/Contest/checkpoint.pt", weights_only=True)

    train(tmp_path, 1352)
    before = saved()
    train(tmp_path, 1360)
    after = saved()
    pools = [[snapshot["name"] for snapshot in each["state"]["self_play"]["pool"]] for each in (before, after)]
    assert pools[0] == pools[1]
    assert all(digest(torch.load(tmp_path / f"ppo/Contest/opponents/{name}.pt")) == name for name in pools[1])
    assert len(pools[0]) == 3
    old, new = before["state"]["self_play"], after["state"]["self_play"]
    assert 1205 < old["rating"] == pytest.approx(new["rating"], abs=4)
    assert new["counters"] == [count + 8 for count in old["counters"]]
    turns = [each["run_state"]["league"] for each in (before, after)]
    assert [each["learning_team"] for each in turns] == [1, 1]
    assert turns[1]["steps_in_turn"]["Contest"] == turns[0]["steps_in_turn"]["Contest"] + 8


def test_two_teams_without_self_play_share_one_learner(tmp_path):
    result, logged = train(tmp_path, 2400, self_play=None)
    assert result.steps == {"Contest": 2400}
    assert logged["Environment/Cumulative Reward"] == 0
    assert logged["Contest/Miss"] < 0.25


def play_zoo(folder, env, config, **flags):
    pytest.importorskip("mpe2")
    return drillyard.train(config, env=f"pettingzoo:{env}", results_dir=folder, seed=1, **flags)


def tiny(steps, self_play=SELF_PLAY):
    settings = {"hyperparameters": QUICK["ppo"], "network_settings": {"hidden_units": 16}}
    return settings | {"self_play": self_play, "max_steps": steps, "summary_freq": 200}


def test_the_second_player_of_a_board_game_keeps_its_turn_through_a_resume(tmp_path):
    for steps in (900, 1000):
        play_zoo(tmp_path, "classic/tictactoe-v3", {"behaviors": {"Board": tiny(steps)}}, resume_or_start=True)
    league = torch.load(tmp_path / "ppo/Board/checkpoint.pt", weights_only=True)["run_state"]["league"]
    assert league["learning_team"] == 1
    assert 190 <= league["steps_in_turn"]["Board"] <= 200


def test_a_learning_team_that_has_left_the_game_loses_its_turn(tmp_path):
    play_zoo(tmp_path, "classic/tictactoe-v3", {"behaviors": {"Board": tiny(900)}})
    config = {"behaviors": {"Board": tiny(1000)}, "pettingzoo_settings": {"roles": [{"agents": "*_2", "team": 5}]}}
    assert play_zoo(tmp_path, "classic/tictactoe-v3", config, resume=True).finished


def test_in_inference_every_team_plays_the_saved_model(tmp_path):
    class Watcher(drillyard.StatsWriter):
        def write_stats(self, category, values, step):
            misses.setdefault(category, []).append(values["Contest/Miss"].mean)
            if len(misses[category]) == 10:
                raise KeyboardInterrupt

    misses, untrained_pool = {}, SELF_PLAY | {"save_steps": 10**6, "play_against_latest_model_ratio": 0}
    train(tmp_path, 2400, self_play=untrained_pool, asymmetric=True)
    config = {"default_settings": tiny(2400, untrained_pool)}
    flags = {"env": "builtin:contest", "env_kwargs": {"asymmetric": True}, "results_dir": tmp_path, "inference": True}
    drillyard.train(config, stats_writers=[Watcher()], **flags)
    assert set(misses) == {"Contest", "Rival"}
    assert np.mean(misses["Rival"]) < 0.25


def test_self_play_for_one_side_is_pointed_out(tmp_path, caplog):
    config = {"behaviors": {"adversary": tiny(600), "agent": tiny(200, self_play=None)}}
    play_zoo(tmp_path, "mpe2.simple_tag_v4", config, env_kwargs={"max_cycles": 2})
    assert sum("Give self_play to 'agent' too" in line for line in caplog.messages) == 1
