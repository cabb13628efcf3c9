"""One behavior's settings, and how they build on `default_settings`."""

import pytest

from drillyard.config.loader import load_settings
from drillyard.errors import InputError


def resolve(own, defaults=None):
    return load_settings({"behaviors": {"A": own}, "default_settings": defaults}).behaviors["A"]


@pytest.mark.parametrize(
    ("trainer", "expected"),
    [("ppo", (1024, 10240, "linear")), ("poca", (1024, 10240, "linear")), ("sac", (128, 50000, "constant"))],
)
def test_each_trainer_has_the_defaults_of_mlagents(trainer, expected):
    values = resolve({"trainer_type": trainer}).hyperparameters
    assert (values.batch_size, values.buffer_size, values.learning_rate_schedule) == expected


def test_a_key_of_another_trainer_is_refused():
    with pytest.raises(InputError, match="hyperparameters: unknown key 'tau'"):
        resolve({"trainer_type": "ppo", "hyperparameters": {"tau": 0.1}})


def test_a_behavior_is_merged_over_the_defaults_key_by_key():
    behavior = resolve(
        {"hyperparameters": {"beta": 0.5}, "time_horizon": None},
        {"hyperparameters": {"beta": 0.1, "num_epoch": 7}, "time_horizon": 5},
    )
    assert (behavior.hyperparameters.beta, behavior.hyperparameters.num_epoch, behavior.time_horizon) == (0.5, 7, 5)


def test_a_behavior_with_no_keys_is_the_defaults():
    assert resolve(None, {"time_horizon": 5}).time_horizon == 5


def test_derived_values_follow_the_behavior_and_not_the_defaults():
    behavior = resolve(
        {"hyperparameters": {"learning_rate_schedule": "constant"}, "self_play": {"save_steps": 10}},
        {"hyperparameters": {"epsilon_schedule": "linear"}, "self_play": {"save_steps": 1000}},
    )
    assert (behavior.hyperparameters.beta_schedule, behavior.hyperparameters.epsilon_schedule) == ("constant", "linear")
    assert behavior.self_play.team_change == 50
    sac = resolve({"hyperparameters": {"steps_per_update": 20}}, {"trainer_type": "sac"})
    assert sac.hyperparameters.reward_signal_steps_per_update == 20


def test_a_sac_behavior_over_ppo_defaults_inherits_only_what_it_understands():
    behavior = resolve({"trainer_type": "sac"}, {"hyperparameters": {"beta": 0.1, "batch_size": 32}})
    assert behavior.hyperparameters.batch_size == 32
    assert "beta" not in behavior.hyperparameters.model_dump()


def test_null_switches_off_an_inherited_block():
    defaults = {"network_settings": {"memory": {}}, "self_play": {}}
    assert resolve({}, defaults).network_settings.memory.memory_size == 128
    behavior = resolve({"network_settings": {"memory": None}, "self_play": None}, defaults)
    assert (behavior.network_settings.memory, behavior.self_play) == (None, None)


@pytest.mark.parametrize(
    ("own", "defaults", "expected"),
    [
        (None, None, ["extrinsic"]),
        ({"rnd": None}, None, ["rnd"]),
        ({"rnd": None}, {}, ["extrinsic", "rnd"]),
        ({"rnd": False}, {"reward_signals": {"extrinsic": {}, "rnd": {}}}, ["extrinsic"]),
    ],
)
def test_signals_are_those_listed_and_those_inherited(own, defaults, expected):
    assert list(resolve({"reward_signals": own}, defaults).reward_signals) == expected


def test_encoding_size_sets_the_width_unless_the_network_is_given():
    signals = {"rnd": {"encoding_size": 32}, "curiosity": {"encoding_size": 32, "network_settings": {"num_layers": 1}}}
    resolved = resolve({"reward_signals": signals}).reward_signals
    assert [signal.network_settings.hidden_units for signal in resolved.values()] == [32, 128]


@pytest.mark.parametrize(
    ("own", "defaults", "widths"),
    [
        ({"hidden_units": 8, "num_layers": 3}, {}, [8, 8, 8]),
        ({"hidden_units": 8, "num_layers": 0}, {}, [8]),
        ({"hidden_units": [32, 16, 8]}, {"num_layers": 2}, [32, 16, 8]),
        ({"hidden_units": 8}, {"hidden_units": [4, 4, 4]}, [8, 8]),
    ],
)
def test_widths_come_from_a_count_or_a_list(own, defaults, widths):
    assert resolve({"network_settings": own}, {"network_settings": defaults}).network_settings.widths == widths


def test_even_checkpoints_divide_the_run():
    assert resolve({"even_checkpoints": True, "max_steps": 40000, "keep_checkpoints": 4}).checkpoint_interval == 10000


@pytest.mark.parametrize(
    ("own", "message"),
    [
        ({"network_settings": {"hidden_units": [8], "num_layers": 2}}, "lists 1 layers but num_layers is 2"),
        ({"network_settings": {"memory": {"sequence_length": 2000}}}, r"\(2000\) is above batch_size \(1024\)"),
        ({"even_checkpoints": True, "keep_checkpoints": 0}, "needs keep_checkpoints above 0"),
        ({"reward_signals": {}}, "needs at least one signal"),
        ({"reward_signals": {"gail": {}}}, r"gail\.demo_path: is required"),
    ],
)
def test_settings_that_cannot_work_together_are_refused(own, message):
    with pytest.raises(InputError, match=message):
        resolve(own)


@pytest.mark.parametrize(
    ("own", "warning"),
    [
        ({"framework": "pytorch"}, "'framework' is obsolete"),
        ({"max_steps": 100}, "ends before its first update"),
        ({"hyperparameters": {"buffer_size": 100}}, "batch_size is above buffer_size"),
        ({"network_settings": {"memory": {"sequence_length": 100}}}, "whole sequences, 1000 steps"),
        ({"network_settings": {"deterministic": True}}, "does not explore"),
    ],
)
def test_settings_that_will_not_do_what_they_seem_to_get_one_warning(own, warning, caplog):
    resolve(own)
    assert len(caplog.messages) == 1
    assert warning in caplog.text
