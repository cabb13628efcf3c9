"""The run's own blocks, and saved configs."""

from pathlib import Path

import pytest

from drillyard.config.loader import load_settings
from drillyard.errors import InputError

EVERYTHING = """
default_settings:
  hyperparameters: {beta: 0.01, learning_rate: 1e-5, max_grad_norm: 0.5}
  network_settings: {hidden_units: [32, 16, 8], memory: {sequence_length: 8}}
  reward_signals: {extrinsic: {}, curiosity: {encoding_size: 64}}
  self_play: {save_steps: 100}
behaviors:
  Jäger 1:
    trainer_type: sac
    hyperparameters: {max_grad_norm: null}
    network_settings: {hidden_units: 4, memory: null}
    reward_signals: {curiosity: false, gail: {demo_path: 'demos\\new.demo'}}
    behavioral_cloning: {demo_path: demos}
    self_play: null
  "007": {trainer_type: poca, even_checkpoints: true}
environment_parameters:
  mass: {sampler_type: multirangeuniform, sampler_parameters: {intervals: [[1, 2], [3, 4]]}}
  height:
    curriculum:
      - {name: 1, value: 1, completion_criteria: {behavior: "007", measure: progress, threshold: 0.5}}
      - {name: 2, value: {sampler_type: gaussian, sampler_parameters: {}}}
env_settings: {env_path: 'gym:Toy', env_kwargs: {size: 3, tag: '1e5', rate: 1e-3, code: '009', night: true}}
checkpoint_settings: {run_id: 'on'}
"""
SAVED_BY_MLAGENTS = """
default_settings: null
behaviors:
  Ball:
    trainer_type: ppo
    hyperparameters: {batch_size: 64, shared_critic: false, beta_schedule: linear, epsilon_schedule: linear}
    network_settings: {memory: null, goal_conditioning_type: hyper, deterministic: false}
    reward_signals:
      extrinsic: {gamma: 0.99, strength: 1.0, network_settings: {normalize: false, hidden_units: 128, memory: null}}
    init_path: null
    even_checkpoints: false
    threaded: false
    self_play: null
    behavioral_cloning: null
env_settings: {env_path: null, env_args: null, base_port: 5005, num_envs: 1, seed: -1, timeout_wait: 60}
engine_settings: {width: 84, time_scale: 20, no_graphics: false, no_graphics_monitor: false}
environment_parameters: null
checkpoint_settings: {run_id: ppo, initialize_from: null, load_model: false, train_model: false, results_dir: results}
torch_settings: {device: null}
debug: false
"""


@pytest.mark.filterwarnings("error")
def test_saved_settings_resolve_to_themselves(load):
    settings = load(EVERYTHING)
    again = load(settings.to_yaml())
    assert again.model_dump() == settings.model_dump()
    assert list(again.behaviors["Jäger 1"].reward_signals) == ["extrinsic", "gail"]
    assert again.env_settings.env_kwargs == {"size": 3, "tag": "1e5", "rate": 0.001, "code": "009", "night": True}


def test_a_configuration_saved_by_mlagents_means_what_its_source_did(load, caplog):
    source = "behaviors: {Ball: {hyperparameters: {batch_size: 64}, threaded: false}}"
    assert load(SAVED_BY_MLAGENTS).to_dict() == load(source).to_dict()
    assert not caplog.messages


@pytest.mark.parametrize("run_id", ["", " ", ".", "..", "a/../..", r"..\a", "/a", r"C:\a", "C:a"])
def test_a_run_id_cannot_leave_the_results_folder(run_id):
    with pytest.raises(InputError, match="must name a folder inside results_dir"):
        load_settings(None, run_id=run_id)


def test_backslashes_separate_the_folders_of_a_run_on_every_system():
    start = load_settings(None, results_dir=r"out\runs", run_id=r"ball\first").checkpoint_settings
    assert start.run_folder == Path("out/runs/ball/first")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"num_envs": 2}, "needs --env or --attach"),
        ({"env": "Game", "attach": True}, "Keep one of the two"),
        ({"env": "Game", "base_port": 65535, "num_envs": 2}, "go past 65535"),
    ],
)
def test_players_that_cannot_exist_are_refused(flags, message):
    with pytest.raises(InputError, match=message):
        load_settings(None, **flags)
