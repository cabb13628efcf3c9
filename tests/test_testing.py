import copy
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch

from drillyard import InputError, export_onnx, load_policy
from drillyard.config.network import NetworkSettings
from drillyard.networks.actor import Actor
from drillyard.specs import ActionSpec
from drillyard.testing import assert_no_worse, assert_reaches, assert_same_policy
from tests.evaluation.toys import constant, write_checkpoint, write_model
from tests.export.test_parity import CASES, NETWORKS
from tests.networks.actors import make_actor, sensor
from tests.run.tiny import Pair, settings, train

MLAGENTS_RUNS = Path(__file__).parent / "checkpoints" / "mlagents_runs"
MEMORY = {"memory": {"memory_size": 4, "sequence_length": 4}}
REPLAY = {"batch_size": 32, "buffer_size": 256, "steps_per_update": 16, "save_replay_buffer": True}
NOISY = {"env": "python:tests.evaluation.toys:Dial", "env_kwargs": {"noise": 0.1}, "episodes": 30}


@pytest.mark.parametrize(("name", "runtime"), CASES)
def test_every_network_is_the_same_in_torch_saved_and_exported(tmp_path, name, runtime):
    sensors, options = NETWORKS[name]
    actor = make_actor(sensors, **options)
    network = {key: value for key, value in options.items() if key not in ("actions", "kind")}
    checkpoint = write_checkpoint(tmp_path / "a.pt", actor, "td3" if "kind" in options else "ppo", **network)
    assert_same_policy(actor, checkpoint, tolerance=0)
    assert_same_policy(actor, export_onnx(checkpoint, runtime=runtime)["Agent"])


def test_a_squashed_head_is_the_same_too_and_its_deviation_is_compared(tmp_path):
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.manual_seed(0)
        actor = Actor(make_actor([sensor(5)]).spec, NetworkSettings(hidden_units=8), kind="squashed")
        checkpoint = write_checkpoint(tmp_path / "a.pt", actor, "sac")
        model = export_onnx(checkpoint)["Agent"]
        assert_same_policy(actor, checkpoint)
        assert_same_policy(checkpoint, model)
        actor.continuous.log_std.bias[0] += 0.01
    with pytest.raises(AssertionError, match=r"continuous action 0 .* with masks and noise"):
        assert_same_policy(actor, model)


@pytest.mark.parametrize(
    ("scene", "behavior"),
    [
        ("match", settings()),
        ("match", settings(trainer_type="sac") | {"hyperparameters": REPLAY}),
        ("remember", settings(MEMORY)),
        ("spot", settings()),
        ("crowd", settings()),
        ("obey", settings()),
        ("sacrifice", settings(trainer_type="poca")),
    ],
    ids=["ppo", "sac", "memory", "image", "entities", "goal", "poca"],
)
def test_a_policy_survives_training_saving_resuming_and_exporting(tmp_path, scene, behavior):
    run, env = tmp_path / "run", f"builtin:{scene}"
    first = shutil.copy(train(run, env, behavior).models[scene.title()], tmp_path)
    checkpoint = run / scene.title() / "checkpoint.pt"
    assert_same_policy(checkpoint, first)
    train(run, env, behavior, resume=True)
    assert_same_policy(run, load_policy(first))
    assert_same_policy(export_onnx(checkpoint, tmp_path / "b.onnx", runtime="barracuda")[scene.title()], first)
    train(run, env, behavior | {"max_steps": 256}, resume=True)
    with pytest.raises(AssertionError, match="differ"):
        assert_same_policy(checkpoint, first)


@pytest.mark.parametrize("behavior", ["Match", "Obey"])
def test_a_checkpoint_of_mlagents_learn_is_the_same_as_its_model(behavior):
    run = MLAGENTS_RUNS / behavior.lower()
    assert_same_policy(run / behavior, run / f"{behavior}.onnx")


def test_one_changed_weight_in_any_tensor_is_found(tmp_path):
    actor = make_actor([sensor(5), sensor(2, goal=True)], normalize=True, memory={"memory_size": 6})
    model = write_model(tmp_path / "a.onnx", actor)
    for name, _ in actor.named_parameters():
        changed = copy.deepcopy(actor)
        changed.get_parameter(name).data.view(-1)[-1] += 0.05
        with pytest.raises(
            AssertionError, match=r"differ by [\d.e-]+, where 1e-05 is allowed: .* for input \d+ at step"
        ):
            assert_same_policy(changed, model)


@pytest.mark.parametrize("centre", [0, 1800])
@pytest.mark.parametrize("statistic", ["mean", "squares", "count"])
def test_one_changed_normalizer_statistic_is_found_at_any_scale(tmp_path, centre, statistic):
    actor = make_actor([sensor(3)], normalize=True)
    actor.preprocessor.normalizers["0"].moments.mean += centre
    actor.load_state_dict(state := actor.state_dict())
    model = write_model(tmp_path / "a.onnx", actor)
    assert_same_policy(model, actor)
    state[f"preprocessor.normalizers.0.{statistic}"][1] += 1
    actor.load_state_dict(state)
    for changed in (actor, write_model(tmp_path / "b.onnx", actor)):
        with pytest.raises(AssertionError, match="differ"):
            assert_same_policy(changed, model)


def test_a_model_that_ignores_its_mask_is_found(tmp_path):
    actor = make_actor([sensor(3)], ActionSpec(0, (4,)))
    model = onnx.load(write_model(tmp_path / "a.onnx", actor))
    for node in model.graph.node:
        node.input[:] = ["all" if name == "action_masks" else name for name in node.input]
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones((1, 4), np.float32), "all"))
    onnx.save(model, tmp_path / "a.onnx")
    with pytest.raises(AssertionError, match=r"probability in branch 0 .* step 1 with masks"):
        assert_same_policy(actor, tmp_path / "a.onnx")


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ({"memory": {"memory_size": 4}}, "memory 0, against .* memory 4"),
        ({"actions": ActionSpec(2, (3, 5), starts=(1, 0))}, "count their choices"),
        ({"actions": ActionSpec(2, (3, 5), (-2, -1), (2, 1))}, "continuous action 0"),
    ],
)
def test_other_shapes_and_ranges_are_found(other, message):
    with pytest.raises(AssertionError, match=message):
        assert_same_policy(make_actor([sensor(3)]), make_actor([sensor(3)], **other))


def test_given_observations_are_the_only_ones_tried():
    actor, changed = make_actor([sensor(3)]), make_actor([sensor(3)])
    next(changed.body.parameters()).data[:, 0] += 1
    assert_same_policy(actor, changed, observations=np.array([[0, 1.0, 2], [0, -1, 3]]))
    with pytest.raises(AssertionError, match="for input 1 "):
        assert_same_policy(actor, changed, observations=np.array([[0, 1.0, 2], [1, -1, 3]]))


def test_a_run_with_several_behaviors_is_compared_by_name(tmp_path):
    run = train(tmp_path / "run", lambda: Pair()).run_folder
    assert_same_policy(run, run / "Obey" / "checkpoint.pt", behavior="Obey")
    with pytest.raises(InputError, match="several behaviors"):
        assert_same_policy(run, run)


def test_a_missed_score_says_by_how_much(tmp_path):
    model = constant(tmp_path / "a.onnx", 0.5)
    assert assert_reaches(model, 0.4, **NOISY).episodes == 30
    with pytest.raises(AssertionError, match=r"scores 0\.5 .* 0\.25 below 0\.75"):
        assert_reaches(model, 0.75, NOISY["env"], episodes=3)


def test_only_a_worse_candidate_fails(tmp_path):
    low, high = constant(tmp_path / "low.onnx", 0), constant(tmp_path / "high.onnx", 0.5)
    assert_no_worse(high, low, **NOISY)
    assert_no_worse(low, low, **NOISY)
    with pytest.raises(AssertionError, match=r"low\.onnx is worse than .*high\.onnx by 0\.5: .* over 30 episodes"):
        assert_no_worse(low, high, **NOISY)
