"""A name among fixed choices is read in any letter case, wherever it is typed."""

from drillyard.cli import _parser
from drillyard.config.loader import load_settings
from drillyard.evaluation.policies import eval_policy_of


def spelled(case):
    sampler = {"sampler_type": case("uniform"), "sampler_parameters": {"max_value": 2}}
    config = {
        "default_settings": {
            "trainer_type": case("ppo"),
            "hyperparameters": {"epsilon": 0.1, "learning_rate_schedule": case("constant")},
            "network_settings": {"vis_encode_type": case("resnet"), "memory": {"type": case("gru")}},
            "reward_signals": {case("rnd"): {"gamma": 0.5}},
        },
        "behaviors": {
            "Ball": {"trainer_type": case("sac"), "reward_signals": {"rnd": {"strength": 2}}},
            "PPO": {"trainer_type": case("auto"), "max_steps": case("auto"), "success_statistic": "AUTO"},
        },
        "environment_parameters": {"Mass": sampler},
        "env_settings": {"observation_layouts": {"Eye": case("hwc")}},
    }
    overrides = {"wandb.mode": case("offline"), "default_settings.reward_signals.rnd.episodic": True}
    flags = {"env": case("gym:") + "CartPole-v1", "torch_device": case("cpu"), "runtime": case("sentis")}
    return load_settings(config, overrides, **flags).to_dict()


def test_settings_resolve_alike_and_other_text_keeps_its_case():
    assert spelled(str.upper) == spelled(str.title) == (settings := spelled(str.lower))
    assert settings["behaviors"]["PPO"]["success_statistic"] == "AUTO"
    assert settings["env_settings"]["env_path"] == "gym:CartPole-v1"


def test_so_do_flags_and_the_names_of_shipped_things():
    arguments = _parser().parse_args(["compare", "Eval", "B", "--score-by", "SUCCESS"])
    assert (arguments.policies, arguments.score_by) == (["Eval", "B"], "success")
    assert load_settings("CartPole").to_dict() == load_settings("cartpole").to_dict()
    assert load_settings(None, env="Builtin:Match").env_settings.env_path == "builtin:match"
    assert eval_policy_of("Random").networks is None
