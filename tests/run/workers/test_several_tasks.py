import pytest

import drillyard
from drillyard.checkpoints.store import open_checkpoint
from tests.run.workers.runs import PPO, run

TWO_SCENES = {"envs": [{"env_path": "builtin:match"}, {"env_path": "builtin:scales"}]}
TWO_GYMS = [{"env_path": "gym:CartPole-v1", "behavior": "Pole"}, {"env_path": "gym:Acrobot-v1", "behavior": "Arm"}]
SHARING = PPO | {"shared_body": "all", "network_settings": {"hidden_units": 32, "normalize": True}}


def layers(result, behavior):
    tensors = open_checkpoint(result.run_folder / behavior / "checkpoint.pt").tensors
    return [tensors[f"actor.body.trunk.layers.{depth}.bias"] for depth in (0, 1)]


def test_one_body_solves_two_tasks_and_each_exports_its_own_model(tmp_path):
    result, _ = run(tmp_path, None, SHARING | {"max_steps": 16000}, TWO_SCENES)
    for name, model in result.models.items():
        assert drillyard.evaluate(model, deterministic=True).mean > 0.85, name
    with pytest.raises(drillyard.InputError, match="Choose with --behavior: Match, Scales"):
        drillyard.evaluate(result.run_folder)


@pytest.mark.parametrize("shared_body", ["all", None])
def test_the_later_layers_are_one_and_stay_so_through_a_resume(tmp_path, shared_body):
    behavior = SHARING | {"shared_body": shared_body, "checkpoint_interval": 1200}
    for steps in (1300, 2500):
        result, _ = run(tmp_path, None, behavior | {"max_steps": steps}, {"envs": TWO_GYMS}, resume_or_start=True)
        (pole_first, pole_second), (arm_first, arm_second) = layers(result, "Pole"), layers(result, "Arm")
        assert not pole_first.equal(arm_first)
        assert pole_second.equal(arm_second) == bool(shared_body)


def test_a_behavior_that_finishes_first_keeps_the_body_that_it_finished_with(tmp_path):
    blocks = {"envs": TWO_GYMS, "behaviors": {"Pole": {"max_steps": 1100}, "Arm": {"max_steps": 3000}}}
    result, _ = run(tmp_path, None, SHARING | {"checkpoint_interval": 1100}, blocks)
    then = open_checkpoint(result.run_folder / "Arm" / "Arm-1100.pt").tensors["actor.body.trunk.layers.1.bias"]
    assert layers(result, "Pole")[1].equal(then)
    assert not layers(result, "Arm")[1].equal(then)


def test_a_new_task_joins_a_trained_body_whichever_is_listed_first(tmp_path):
    trained, _ = run(tmp_path, None, SHARING | {"max_steps": 600}, {"envs": TWO_GYMS[1:]})
    before = layers(trained, "Arm")[1]
    blocks = {"envs": TWO_GYMS, "behaviors": {"Pole": {"max_steps": 50}}}
    joined, _ = run(tmp_path, None, SHARING | {"max_steps": 650}, blocks, resume=True)
    assert before.any()
    assert layers(joined, "Pole")[1].equal(before)
    assert layers(joined, "Arm")[1].equal(before)


def test_a_model_is_evaluated_in_its_own_environment_and_entries_have_their_own_copies(tmp_path):
    envs = [TWO_GYMS[0] | {"num_envs": 4}, TWO_GYMS[1]]
    result, _ = run(tmp_path, None, PPO | {"max_steps": 601}, {"envs": envs}, num_envs=3)
    assert result.steps == {"Pole": 604, "Arm": 603}
    assert drillyard.evaluate(result.models["Pole"], episodes=3).mean > 0
    assert drillyard.evaluate(result.run_folder, behavior="Arm", episodes=3).mean < 0


def test_two_builds_and_a_python_environment_train_together(tmp_path, launcher, free_port):
    builds = [{"env_path": str(launcher), "env_args": ["--scene", scene]} for scene in ("match", "obey")]
    result, _ = run(tmp_path, None, PPO | {"max_steps": 600}, {"envs": [*builds, TWO_GYMS[0]]}, base_port=free_port)
    assert sorted(result.models) == ["Match", "Obey", "Pole"]


def test_workers_play_several_tasks(tmp_path, hosts):
    result, _ = run(tmp_path, None, SHARING | {"max_steps": 16000}, TWO_SCENES | {"ray": {"workers": 2}})
    assert min(result.mean_rewards.values()) > 0.7


@pytest.mark.parametrize(
    ("env", "behavior", "blocks", "message"),
    [
        ("builtin:match", PPO, TWO_SCENES, "Remove env_path"),
        (None, SHARING | {"network_settings": {"num_layers": 1}}, TWO_SCENES, "one hidden layer"),
        (None, SHARING | {"threaded": True}, TWO_SCENES, "Remove threaded"),
        (None, PPO, {"envs": [{"env_path": "builtin:match", "behavior": "A"}]}, "names its behaviors itself"),
        (None, PPO, {"envs": [each | {"behavior": "A"} for each in TWO_GYMS]}, "Agents of behavior 'A' differ"),
        (
            None,
            SHARING,
            TWO_SCENES | {"behaviors": {"Match": {"network_settings": {"hidden_units": 8}}}},
            r"cannot share the body 'all': one has hidden layers \[8, 8\]",
        ),
    ],
)
def test_what_cannot_work_is_refused(tmp_path, env, behavior, blocks, message):
    with pytest.raises(drillyard.InputError, match=message):
        run(tmp_path, env, behavior, blocks)
