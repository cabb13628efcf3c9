import pytest
import torch

import drillyard
from drillyard.checkpoints.store import open_checkpoint
from drillyard.run.hooks import revisions

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")

ON_POLICY = {"batch_size": 64, "buffer_size": 256, "max_grad_norm": 0.5}
OFF_POLICY = {"batch_size": 64, "buffer_size": 500, "steps_per_update": 20, "n_steps": 2, "buffer_init_steps": 100}
MEMORY = {"memory": {"sequence_length": 8, "memory_size": 8}}
SIGNALS = {"extrinsic": {"reward_normalization": "return"}, "rnd": {}, "curiosity": {}, "ngu": {}}
CASES = {
    "ppo": ("match", ON_POLICY, {}),
    "ppo camera": ("spot", ON_POLICY, {}),
    "ppo entities": ("crowd", ON_POLICY, {}),
    "ppo memory": ("remember", ON_POLICY, {"network_settings": MEMORY}),
    "ppo signals": ("corridor", ON_POLICY, {"reward_signals": SIGNALS}),
    "ppo self-play": ("contest", ON_POLICY, {"self_play": {"save_steps": 200, "swap_steps": 100}}),
    "poca": ("sacrifice", ON_POLICY, {}),
    "sac": ("match", OFF_POLICY | {"prioritized_replay": True}, {}),
    "sac memory": ("remember", OFF_POLICY, {"network_settings": MEMORY}),
    "sac signals": ("corridor", OFF_POLICY, {"reward_signals": SIGNALS}),
    "dqn": ("bits", OFF_POLICY | {"hindsight": True, "prioritized_replay": True}, {}),
    "td3": ("maze", OFF_POLICY | {"hindsight": {"self_chosen_goals": True}}, {}),
}


def train(tmp_path, case, steps, more=None, **flags):
    scene, own, blocks = CASES[case]
    behavior = {"trainer_type": case.split()[0], "hyperparameters": own, "max_steps": steps}
    behavior |= {"network_settings": {"normalize": True, "hidden_units": 32}, **blocks, **(more or {})}
    options = {"env": f"builtin:{scene}", "results_dir": tmp_path, "seed": 1, "torch_device": "cuda", **flags}
    result = drillyard.train({"default_settings": behavior}, **options)
    return result, open_checkpoint(result.run_folder / next(iter(result.models)) / "checkpoint.pt").tensors


@pytest.mark.parametrize("case", CASES)
def test_a_graph_learns_what_eager_steps_do_and_the_run_resumes_on_a_cpu(tmp_path, caplog, case):
    _, eager = train(tmp_path / "eager", case, 700, torch_compile="never")
    _, replayed = train(tmp_path, case, 700, torch_compile="always")
    assert "could not be made faster" not in caplog.text
    assert eager["adam.steps"] > 10
    weights = [name for name in eager if name.startswith("actor.") and name.endswith("weight")]
    torch.testing.assert_close(
        *({name: each[name] for name in weights} for each in (eager, replayed)), atol=5e-4, rtol=0
    )
    result, resumed = train(tmp_path, case, 2000, resume=True, torch_device="cpu")
    assert resumed["adam.steps"] > eager["adam.steps"]
    assert drillyard.evaluate(result.run_folder, episodes=2).episodes >= 2


@pytest.mark.parametrize("threaded", [False, True])
def test_it_learns_from_a_camera_and_evaluates_on_the_way(tmp_path, threaded):
    more = {"threaded": threaded, "evaluation": {"interval": 1000}}
    result, _ = train(tmp_path, "ppo camera", 5000, more, torch_compile="always")
    assert drillyard.evaluate(result.run_folder, deterministic=True).mean > 0.9


def test_auto_adds_a_memory_to_a_buffer_on_the_gpu_and_learns_with_it(tmp_path, monkeypatch):
    monkeypatch.setattr(revisions, "FIRST_PROBE_STEP", 2500)
    config = {"default_settings": {"trainer_type": "auto", "max_steps": 7000}}
    result = drillyard.train(config, env="builtin:remember", results_dir=tmp_path, seed=1, torch_device="cuda")
    assert drillyard.evaluate(result.run_folder, deterministic=True).mean > 0.95
