import pytest

import drillyard
from drillyard.config.algorithms import ALGORITHMS, hyperparameters_of
from tests.helpers import final_score

MODULE = "tests.trainers.own_algorithms"


@pytest.mark.parametrize("name", ALGORITHMS)
def test_a_built_in_name_is_short_for_an_import_path_with_the_same_settings(name):
    assert hyperparameters_of(name) is hyperparameters_of(ALGORITHMS[name].optimizer)


def test_the_manuals_example_learns_resumes_and_exports(tmp_path):
    own = {"steps_per_update": 4, "learning_rate": 3e-3, "tau": 0.05, "noise": 0.3, "prioritized_replay": True}
    settings = {"trainer_type": f"{MODULE}:DDPG", "hyperparameters": own, "network_settings": {"hidden_units": 32}}
    final_score(tmp_path, "balance", 6000, **settings)
    assert drillyard.evaluate(tmp_path / "ppo", episodes=12).mean > 20
    again = drillyard.train(
        tmp_path / "ppo/configuration.yaml", resume=True, overrides={"default_settings.max_steps": 6100}
    )
    assert again.steps["Balance"] >= 6100


def test_an_on_policy_algorithm_learns(tmp_path):
    own = {"batch_size": 128, "buffer_size": 256, "learning_rate": 0.01}
    settings = {"trainer_type": f"{MODULE}:Reinforce", "network_settings": {"hidden_units": 16}}
    assert final_score(tmp_path, "match", 12000, hyperparameters=own, **settings) > 0.8


@pytest.mark.parametrize(
    ("trainer", "own", "message"),
    [
        (f"{MODULE}:DDPG", {"nois": 1}, "unknown key 'nois'. Did you mean 'noise'"),
        (f"{MODULE}:DDPG", {"noise": "much"}, "noise"),
        (f"{MODULE}:Missing", {}, "has no 'Missing'"),
        (f"{MODULE}:Unfinished", {}, "abstract method.*forward"),
        ("pathlib:Path", {}, "must be a subclass of drillyard.OffPolicyOptimizer"),
        ("dqm", {}, "Did you mean 'dqn'"),
    ],
)
def test_mistakes_are_named(tmp_path, trainer, own, message):
    with pytest.raises(drillyard.DrillyardError, match=message):
        final_score(tmp_path, "balance", 100, trainer_type=trainer, hyperparameters=own)
