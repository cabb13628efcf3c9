import pytest

from drillyard import InputError
from tests.run.tiny import settings, train


def test_poca_refuses_a_group_whose_rewards_cancel_out(tmp_path):
    behavior = settings(trainer_type="poca", max_steps=3000, hyperparameters={"buffer_size": 1024, "batch_size": 512})
    with pytest.raises(InputError, match=r"rivals.*pettingzoo_settings\.roles"):
        train(tmp_path / "run", "pettingzoo:classic/rps-v2", behavior)
