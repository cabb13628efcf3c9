import logging

import pytest
import torch
import yaml

import drillyard
from drillyard.auto.evidence import Evidence, Situation, discount_for
from drillyard.auto.rules import choices_for, choose, gamma_for, resolve
from drillyard.config.loader import load_settings
from drillyard.envs.scenes.basics import Match
from drillyard.specs import GOES_ON, TERMINATED, ActionSpec, BehaviorSpec, ObservationSpec
from drillyard.trainers.optimizer import optimizer_class
from tests.helpers import ONE_NUMBER, feed, final_score, make_collector, make_optimizer, play, record_gradient_steps


def resolved(spec=ONE_NUMBER, agents=8, situation=None, **written):
    settings = load_settings({"default_settings": {"trainer_type": "auto", **written}})
    saved = load_settings(settings.to_dict()).default_settings
    return resolve(saved, choices_for(spec, Situation(agents, **situation or {}), saved))


CAMERA = BehaviorSpec((ObservationSpec("camera", (3, 20, 20)),), ActionSpec(1))
ON_POLICY = {"needs_on_policy": True}


@pytest.mark.parametrize(
    ("given", "algorithm"),
    [
        ({}, "sac"),
        ({"hyperparameters": {"learning_rate": 0.1}}, "sac"),
        ({"spec": CAMERA, "hyperparameters": {"steps_per_update": 9}}, "sac"),
        ({"situation": {"has_groups": True}}, "sac"),
        ({"situation": {"has_groups": True}, "hyperparameters": {"beta": 0.1}}, "poca"),
        ({"situation": {"has_opponents": True}}, "ppo"),
        ({"situation": {"needs_on_policy": True}}, "ppo"),
        ({"agents": 500}, "sac"),
        ({"spec": CAMERA}, "sac"),
        ({"hyperparameters": {"beta": 0.1}}, "ppo"),
        ({"hyperparameters": {"buffer_size": 512}}, "ppo"),
        ({"network_settings": {"memory": {}}}, "ppo"),
        ({"reward_signals": {"extrinsic": {}, "curiosity": {}}}, "sac"),
    ],
)
def test_the_algorithm_follows_the_game_and_the_written_keys(given, algorithm):
    assert resolved(**given).trainer_type == algorithm


def test_the_rollout_grows_with_the_agents():
    sizes = [resolved(agents=count, situation=ON_POLICY).hyperparameters.buffer_size for count in (1, 500)]
    assert sizes == [256, 8192]


def test_a_crowd_plays_a_while_before_its_first_update():
    assert [resolved(agents=count).hyperparameters.buffer_init_steps for count in (16, 1000)] == [1000, 30_000]


def test_updates_thin_out_with_the_networks_cost_and_with_nothing_else():
    usual = resolved().hyperparameters.steps_per_update
    assert resolved(network_settings={"hidden_units": 512}).hyperparameters.steps_per_update >= 3 * usual
    for given in (
        {"agents": 1000},
        {"situation": {"has_groups": True}},
        {"reward_signals": {"extrinsic": {}, "rnd": {}}},
        {"spec": BehaviorSpec(ONE_NUMBER.observations, ActionSpec(0, (3,) * 20))},
    ):
        assert resolved(**given).hyperparameters.steps_per_update == usual


@pytest.mark.parametrize("shape", [(4, 10, 10), (6, 20, 20), (3, 84, 84), (3, 240, 320), (20, 23), (500, 8)])
def test_no_sensor_costs_many_updates_or_unbounded_bytes(shape):
    spec = BehaviorSpec((ObservationSpec("sensor", shape),), ActionSpec(1))
    chosen = resolved(spec)
    assert chosen.hyperparameters.steps_per_update <= 4 * resolved().hyperparameters.steps_per_update
    assert optimizer_class(chosen).buffer_bytes(spec, chosen) < 300e6


def test_an_encoder_that_the_user_names_gets_the_whole_image():
    assert resolved(CAMERA).network_settings.image_side
    assert not resolved(CAMERA, network_settings={"vis_encode_type": "simple"}).network_settings.image_side


def test_opponents_bring_self_play_unless_it_is_written_off():
    assert resolved(situation={"has_opponents": True}).self_play
    assert not resolved(situation={"has_opponents": True}, self_play=None).self_play


@pytest.mark.parametrize(
    ("given", "max_steps"),
    [
        ({}, "auto"),
        ({"max_steps": 500_000}, 500_000),
        ({"even_checkpoints": True}, 500_000),
        ({"hyperparameters": {"target_kl": None}}, 500_000),
        ({"hyperparameters": {"learning_rate_schedule": "linear"}}, 500_000),
        ({"situation": {"has_planned_lessons": True}}, 500_000),
    ],
)
def test_max_steps_is_left_open_unless_something_needs_it(given, max_steps):
    assert resolved(**given).max_steps == max_steps


def test_without_max_steps_no_schedule_moves():
    ppo = make_optimizer(ONE_NUMBER, **resolved(situation=ON_POLICY).model_dump())
    assert ppo.learning_rate(10**9) == ppo.hyperparameters.learning_rate
    assert ppo.scheduled(0.3, "linear", 0.1, 10**9) == 0.3


@pytest.mark.parametrize("own", [{"even_checkpoints": True}, {"trainer_type": "dqn"}])
def test_what_needs_a_number_of_steps_refuses_auto(own):
    with pytest.raises(drillyard.InputError, match="is a share of max_steps, which is auto"):
        load_settings({"default_settings": {"max_steps": "auto", **own}})


@pytest.mark.parametrize(
    ("longest", "limit", "gamma"),
    [(20, 0, 0.99), (20, 20, 0.95), (200, 200, 0.975), (400, 400, 0.99), (90, 20, 0.99), (1000, 0, 0.995)],
)
def test_only_a_time_limit_shortens_the_horizon(longest, limit, gamma):
    assert discount_for(longest, limit) == gamma


def test_a_written_key_wins_even_at_its_default_and_after_saving():
    own = {"buffer_size": 100, "learning_rate": 3e-4, "learning_rate_schedule": "constant"}
    chosen = resolved(
        hyperparameters=own, network_settings={"normalize": False}, reward_signals={"extrinsic": {"gamma": 0.5}}
    )
    assert chosen.hyperparameters.model_dump(include={*own, "max_buffer_size"}) == own | {"max_buffer_size": None}
    assert (chosen.network_settings.normalize, chosen.hyperparameters.batch_size) == (False, 25)
    assert (chosen.reward_signals["extrinsic"].gamma, chosen.reward_signals["extrinsic"].reward_normalization) == (
        0.5,
        "bounded",
    )


def test_written_signals_and_memory_are_kept_as_they_are():
    chosen = resolved(reward_signals={"rnd": {}}, network_settings={"memory": {"sequence_length": 128}})
    assert list(chosen.reward_signals) == ["rnd"]
    assert chosen.hyperparameters.buffer_size > chosen.hyperparameters.batch_size >= 128


def test_with_no_config_it_trains_a_team_prints_and_saves_its_choices_and_resumes(tmp_path, caplog):
    caplog.set_level(logging.INFO)
    for steps in (2000, 4000):
        where = {"results_dir": tmp_path, "seed": 1, "resume_or_start": True}
        overrides = {"default_settings.trainer_type": "auto", "default_settings.max_steps": steps}
        result = drillyard.train(env="builtin:sacrifice", overrides=overrides, **where)
    assert load_settings(None).default_settings.trainer_type == "auto"
    assert "auto chose SAC" in caplog.text
    saved = yaml.safe_load((tmp_path / "ppo/Sacrifice/chosen_settings.yaml").read_bytes())
    assert load_settings(saved).behaviors["Sacrifice"].hyperparameters.team_returns
    assert drillyard.evaluate(result.run_folder, deterministic=True).mean > 0.95


@pytest.mark.parametrize("scale", [1e-4, 1e4])
def test_it_learns_from_rewards_of_any_scale(tmp_path, scale):
    class Scaled(Match):
        def advance(self, actions):
            rewards, endings = super().advance(actions)
            return rewards * scale, endings

    config = {"default_settings": {"trainer_type": "auto", "max_steps": 4000, "network_settings": {"hidden_units": 32}}}
    assert (
        drillyard.train(config, env=lambda: Scaled(0), results_dir=tmp_path, seed=1).mean_rewards["Scaled"] / scale
        > 0.85
    )


def test_it_solves_in_a_few_thousand_steps_what_the_defaults_have_not_begun_on(tmp_path):
    assert final_score(tmp_path, "scales", 3000, trainer_type="auto") > 0.9
    assert final_score(tmp_path, "scales", 3000, trainer_type="ppo") < 0.7


@pytest.mark.parametrize(("rate", "epochs", "factor"), [(1e-6, 8, 1.25), (0.3, 1, 0.8)])
def test_kl_decides_the_epochs_and_the_next_step_size(rate, epochs, factor):
    own = {
        "learning_rate": rate,
        "learning_rate_schedule": "adaptive",
        "target_kl": 0.02,
        "num_epoch": 8,
        "batch_size": 16,
    }
    ppo = play("match", 5, hyperparameters=own)
    ppo.learn(0)
    assert ppo.reported["Policy/Epochs"] == [epochs]
    torch.testing.assert_close(ppo.state_dict()["rate_factor"], torch.tensor(factor))


@pytest.mark.parametrize(
    ("max_buffer_size", "step", "lambd"),
    [(64, 100, 0.6), (64, 1024, 0.8), (64, 10**6, 0.9), (16, 0, 0.6), (16, 256, 0.8), (16, 10**6, 0.9)],
)
def test_traces_lengthen_as_the_buffer_grows_or_else_with_the_run(max_buffer_size, step, lambd):
    """All values are 0, so a reward of 1 after the second step returns gamma x lambd to the first."""
    own = {"buffer_size": 16, "batch_size": 8, "max_buffer_size": max_buffer_size, "lambd": 0.6, "final_lambd": 0.9}
    ppo = make_optimizer(ONE_NUMBER, hyperparameters=own | {"learning_rate": 0})
    for parameter in ppo.parameters():
        torch.nn.init.zeros_(parameter)
    collector = make_collector(ppo)
    for _ in range(2):  # The buffer grows after an update.
        feed(collector, [(0, 0, 0, GOES_ON)], [(0, 0, 0, GOES_ON)], [(0, 0, 1, TERMINATED)])
        ppo.add(collector.flush())
        returns = record_gradient_steps(ppo, step)[0].tensors["returns"]
    assert sorted(returns[:, 0].tolist()) == pytest.approx([0.99 * lambd, 1])


def test_a_written_lambd_holds_for_the_whole_run():
    assert resolved(hyperparameters={"lambd": 0.5}).hyperparameters.final_lambd is None


def test_the_buffer_doubles_as_the_run_gets_longer_up_to_its_limit():
    ppo, sizes = play("match", 2, hyperparameters={"buffer_size": 16, "batch_size": 8, "max_buffer_size": 100}), []
    for step in (100, 1024, 10**6):
        ppo.play_on(2)
        ppo.learn(step)
        sizes.append(ppo.steps_until_update())
    assert sizes == [16, 32, 64]


def test_hindsight_runs_under_auto(tmp_path):
    config = {"default_settings": {"trainer_type": "auto", "hyperparameters": {"hindsight": True}, "max_steps": 1100}}
    assert drillyard.train(config, env="builtin:bits", results_dir=tmp_path, seed=1).models


def test_a_body_gets_careful_critics_that_predict_its_states():
    plain, body = (resolved(BehaviorSpec(ONE_NUMBER.observations, ActionSpec(n))).hyperparameters for n in (7, 8))
    assert (plain.twin_value, body.twin_value) == ("mean", "lower")
    assert body.state_prediction > plain.state_prediction == 0


def test_a_body_draws_recent_steps_unless_priorities_are_written():
    body = BehaviorSpec(ONE_NUMBER.observations, ActionSpec(8))
    assert resolved(body).hyperparameters.recency == 2
    assert resolved(body, hyperparameters={"prioritized_replay": True}).hyperparameters.recency == 1


def test_a_body_may_be_resumed_with_priorities():
    body, situation = BehaviorSpec(ONE_NUMBER.observations, ActionSpec(8)), Situation(8)
    first = choices_for(body, situation, load_settings({"default_settings": {"trainer_type": "auto"}}).default_settings)
    written = {"trainer_type": "auto", "hyperparameters": {"prioritized_replay": True}}
    assert choose(body, Evidence(written=written, situation=situation, first=first)).hyperparameters.recency == 1


def test_a_body_does_not_predict_raw_observations():
    body = BehaviorSpec(ONE_NUMBER.observations, ActionSpec(8))
    assert resolved(body, network_settings={"normalize": False}).hyperparameters.state_prediction == 0


def test_only_discrete_actions_get_weight_decay():
    specs = (BehaviorSpec(ONE_NUMBER.observations, each) for each in (ActionSpec(0, (3,)), ActionSpec(1, (3,))))
    assert [resolved(spec).hyperparameters.weight_decay for spec in specs] == [0.1, 0]


@pytest.mark.parametrize(("actions", "is_dense", "gamma"), [(2, False, 0.995), (2, True, 0.99), (8, False, 0.99)])
def test_bodies_and_dense_rewards_look_at_most_100_steps_ahead(actions, is_dense, gamma):
    evidence = Evidence({}, {}, Situation(8), longest_episode=1000, time_limit=1000, is_dense=is_dense)
    assert gamma_for(BehaviorSpec(ONE_NUMBER.observations, ActionSpec(actions)), evidence) == gamma
