import numpy as np
from gymnasium import spaces

from tests.export.models import Model
from tests.run.tiny import Probe, settings, stop_at, train

LOW, HIGH = np.float32([-2, 0.1, 100]), np.float32([2, 0.7, 101])
SPACE = spaces.Dict(
    gear=spaces.Discrete(3, start=-1), pedals=spaces.Box(LOW, HIGH), tools=spaces.MultiDiscrete([2, 3], start=[5, 0])
)


def test_the_model_draws_from_the_whole_of_the_environments_own_space(tmp_path):
    model = Model(train(tmp_path / "run", Probe(actions=SPACE)).models["Probe"])
    outputs = model(obs_0=np.zeros((50_000, 3)), action_masks=np.ones((50_000, 8)))
    pedals = outputs["continuous_actions"]
    assert ((pedals >= LOW) & (pedals <= HIGH)).all()
    np.testing.assert_allclose([pedals.min(0), pedals.max(0)], [LOW, HIGH], atol=1e-5)
    assert [np.unique(branch).tolist() for branch in outputs["discrete_actions"].T] == [[-1, 0, 1], [5, 6], [0, 1, 2]]


def test_the_model_gives_the_actions_that_the_trainer_sends(tmp_path):
    def observe(step):
        return np.sin([step, 2 * step, 3 * step])

    run = tmp_path / "run"
    model = Model(train(run, Probe(observe, actions=SPACE)).models["Probe"])
    env = Probe(observe, actions=SPACE, on_step=stop_at(21))
    train(run, env, settings(), inference=True, deterministic=True)
    outputs = model(obs_0=[observe(step) for step in range(21)], action_masks=np.ones((21, 8)))
    np.testing.assert_allclose(
        outputs["deterministic_continuous_actions"], [a["pedals"] for a in env.actions], atol=2e-5
    )
    assert outputs["deterministic_discrete_actions"].tolist() == [[a["gear"], *a["tools"]] for a in env.actions]
