"""`auto`'s settings, chosen from what a behavior senses and does, under any that the user wrote.

`choose` is a pure function of the `Evidence`.
"""

from drillyard.auto import budget
from drillyard.auto.evidence import Choices, Evidence, Situation, discount_for
from drillyard.auto.imitation import with_imitation
from drillyard.config.behavior import BehaviorSettings, inherit, merge
from drillyard.config.network import NetworkSettings
from drillyard.specs import BehaviorSpec

_FEWEST_STEPS_PER_AGENT = 16  # In each rollout. With fewer, returns lean almost wholly on an untrained critic.
_FIRST_STEPS_PER_AGENT = 30  # Before SAC's first update. Or no episode of a crowd would show how it began.
_KEYS_OF_ANY_ALGORITHM = {"learning_rate", "max_grad_norm", "weight_decay"}
_LONGEST_NOISE_HOLD = 32
_STEADY = {"continuous_target_entropy_scale": 1.5, "discrete_target_entropy_scale": 0.05}
_UNSCALED = {"reward_normalization": "none"}
_RATE, _BETA = 1e-3, 0.003  # SAC's and PPO's.
_BODY_ACTIONS = 8  # With so many continuous actions, an agent is a body.
_BODY = {
    # The more actions, the more of the critics' errors an actor can seek out.
    "twin_value": "lower",
    "batch_size": 2 * budget.BATCH_SIZE,
    "policy_delay": 2,
    "n_steps": 3,
    "state_prediction": 0.05,
    "init_entcoef": 0.003,  # It weighs the sum of all actions' entropies.
}
# For a policy that has far to go: a quick actor, and critics slow enough to keep what they draw less.
_ON_RECENT_STEPS = {"recency": 2, "learning_rate": _RATE, "actor_rate_scale": 1}
_MOST_DENSE_GAMMA = 0.99
_IMAGE_SIDE = 24
_SPARSE_ADVANTAGE_STD = 0.3  # About that of a rollout with one reward in it, on the bounded scale.
_PULL_LENGTH, _ENTROPY_LENGTH = 32, 16  # The most decisions in an episode for which each has its full weight.
TELLING_LENGTH = 16  # In a game of more decisions a trick gives itself away, and it pays to meet more of them.
TRACE_DECAYS = [0.8, 0.98]  # Of about the last 5 steps, and the last 50.


def choose(spec: BehaviorSpec, evidence: Evidence) -> BehaviorSettings:
    written, situation, choices = evidence.written_settings, evidence.situation, evidence.first
    if situation.has_groups or situation.has_opponents:  # They may have appeared late.
        fresh = choices_for(spec, situation, written)
        if fresh["trainer_type"] != choices["trainer_type"] or (
            "self_play" in fresh and choices.get("self_play") is None
        ):
            choices = fresh | {"network_settings": choices["network_settings"]}
    if "extrinsic" in choices["reward_signals"]:
        choices = inherit(choices, {"reward_signals": {"extrinsic": {"gamma": gamma_for(spec, evidence)}}})
    if choices["hyperparameters"].get("mixing") is not None:
        choices = merge(choices, {"hyperparameters": {"mixing": mixing_for(evidence.longest_episode)}})
        if evidence.longest_episode > TELLING_LENGTH and choices.get("self_play"):
            choices = merge(choices, {"self_play": {"play_against_latest_model_ratio": 0.6}})
    # n-step returns spread sparse rewards and endings faster. Without those they only add bias.
    if evidence.is_dense and choices["trainer_type"] == "sac":
        # But each value then rests on many estimates, and a continuous actor would pile up their errors.
        careful = {"twin_value": "lower"} if spec.actions.continuous_size else {}
        choices = inherit(choices, {"hyperparameters": {"n_steps": 1} | careful})
    if evidence.is_stuck and choices["trainer_type"] == "sac":  # A policy that no longer fails is safer without.
        choices = merge(choices, {"hyperparameters": _ON_RECENT_STEPS})
    if (written.imitate or written.action_limits) and choices["trainer_type"] == "sac":  # Or it would tremble.
        choices = merge(choices, {"hyperparameters": _STEADY})
    if evidence.had_bonus:
        is_unwanted = "reward_signals" in evidence.written or choices.get("self_play") is not None
        choices = _with_bonus(choices, 0 if is_unwanted else evidence.bonus, spec)
    if evidence.needs_memory:
        choices = _with_traces(choices, spec, evidence)
    if evidence.step_ms and choices["trainer_type"] == "sac":
        choices = merge(choices, {"hyperparameters": budget.at_speed(choices, evidence)})
    if situation.has_groups and choices["trainer_type"] == "sac":
        is_possible = not (written.network_settings.memory or written.keeps_episodes)
        choices = merge(choices, {"hyperparameters": {"team_returns": is_possible}})
    return with_imitation(resolve(written, choices))


def gamma_for(spec: BehaviorSpec, evidence: Evidence) -> float:
    """A gait, or any reward that comes at every step, needs no long look ahead, which would slow the critics down."""
    gamma = discount_for(evidence.longest_episode, evidence.time_limit)
    return min(gamma, _MOST_DENSE_GAMMA) if evidence.is_dense or _is_body(spec) else gamma


def choices_for(spec: BehaviorSpec, situation: Situation, written: BehaviorSettings) -> Choices:
    uses_replay = _suits_replay(situation, written)
    choices = _replay(spec, situation) if uses_replay else _on_policy(spec, situation)
    choices["network_settings"] |= _sensing(spec, written)
    if uses_replay:
        own = {} if _plays_itself(situation, written) else _alone(spec)
        choices = _sized(merge(choices, {"hyperparameters": own}), spec, written)
    if _plays_itself(situation, written):
        choices = _against_rivals(choices, spec)
    given = written.hyperparameters.model_dump(exclude_unset=True)
    is_linear = "linear" in given.values() or given.get("target_kl", True) is None
    if not (situation.has_planned_lessons or written.planned_by or is_linear):
        choices["max_steps"] = "auto"
    return choices


def _plays_itself(situation: Situation, written: BehaviorSettings) -> bool:
    return bool(written.self_play) if "self_play" in written.model_fields_set else situation.has_opponents


def _suits_replay(situation: Situation, written: BehaviorSettings) -> bool:
    if written.replay or _plays_itself(situation, written):
        return bool(written.replay or situation.replays_rivals)
    return can_replay(situation, written)


def can_replay(situation: Situation, written: BehaviorSettings) -> bool:
    is_plain = not (written.network_settings.memory or written.behavioral_cloning or written.shared_body)
    return (
        is_plain
        and "gail" not in written.reward_signals
        and written.hyperparameters.model_fields_set <= _KEYS_OF_ANY_ALGORITHM
        and not situation.needs_on_policy
    )


def _replay(spec: BehaviorSpec, situation: Situation) -> Choices:
    """A small SAC."""
    return {
        "trainer_type": "sac",
        "hyperparameters": {
            "save_replay_buffer": True,
            "buffer_init_steps": max(1000, _FIRST_STEPS_PER_AGENT * situation.agents),
            "batch_size": budget.BATCH_SIZE,
            "shared_encoders": True,
            "reward_signal_steps_per_update": 16,
            "learning_rate": _RATE,
            "tau": 0.01,
            "n_steps": 5,
            "critic_layer_norm": True,
            "soft_targets": "none",
            "twin_value": "mean",
            "init_entcoef": 0.05,
            "max_entcoef": 0.1,
            "continuous_target_entropy_scale": 0.5,
        },
        "network_settings": {"hidden_units": _replay_width(spec), "activation": "relu"},
        "reward_signals": {"extrinsic": {"reward_normalization": "bounded"}},
    }


def _alone(spec: BehaviorSpec) -> Choices:
    """SAC's hyperparameters where there is no rival. A rival's rare results are too noisy for these."""
    # Weight decay would blur the small differences between continuous actions.
    decay = 0 if spec.actions.continuous_size else 0.1
    rates = {"learning_rate": 2 * _RATE, "actor_rate_scale": 0.25, "weight_decay": decay}
    return {"averaged_updates": 1000} | (_BODY | _ON_RECENT_STEPS if _is_body(spec) else rates)


def _ruled_out_by(written: BehaviorSettings) -> Choices:
    """Switches off those of SAC's choices that do not go with a written key."""
    off: Choices = {}
    if written.replay and written.replay.prioritized_replay:
        off["recency"] = 1
    if "normalize" in written.network_settings.model_fields_set and not written.network_settings.normalize:
        off["state_prediction"] = 0  # The errors of raw observations may be of any size.
    return off


def _is_body(spec: BehaviorSpec) -> bool:
    return spec.actions.continuous_size >= _BODY_ACTIONS


def _replay_width(spec: BehaviorSpec) -> int:
    inputs = sum(sensor.shape[0] for sensor in spec.observations if sensor.is_vector)
    return 128 if inputs <= 512 and not _is_body(spec) else 256


def _sensing(spec: BehaviorSpec, written: BehaviorSettings) -> Choices:
    """Encoders that a CPU can afford. One that the user has named gets the whole image that it was made for."""
    network: Choices = {"normalize": True}
    if any(sensor.is_entities for sensor in spec.observations):
        network["entity_encoder"] = "pooled"
    has_own = written.network_settings.encoders or "vis_encode_type" in written.network_settings.model_fields_set
    if any(sensor.is_image for sensor in spec.observations) and not (has_own or written.keeps_episodes):
        network |= {"vis_encode_type": "small", "image_side": _IMAGE_SIDE}
    return network


def _sized(choices: Choices, spec: BehaviorSpec, written: BehaviorSettings) -> Choices:
    """With SAC's settings that follow from the size of its networks."""
    return merge(choices, {"hyperparameters": budget.at_usual_speed(spec, resolve(written, choices))})


def _on_policy(spec: BehaviorSpec, situation: Situation) -> Choices:
    """Small, frequent updates at first, held in check by KL. They grow larger and gentler as the run goes on."""
    inputs = sum(sensor.shape[0] for sensor in spec.observations if sensor.is_vector)
    buffer_size = max(256, 1 << (situation.agents * _FEWEST_STEPS_PER_AGENT - 1).bit_length())
    return {
        "trainer_type": "poca" if situation.has_groups else "ppo",
        "hyperparameters": {
            "buffer_size": buffer_size,
            "max_buffer_size": max(buffer_size, 8192),
            "batch_size": min(buffer_size // 4, 1024),
            "num_epoch": 8,
            "learning_rate": 1e-3 if any(sensor.is_image for sensor in spec.observations) else 3e-3,
            "learning_rate_schedule": "adaptive",
            "target_kl": 0.03,
            "epsilon": 0.3,
            "epsilon_schedule": "linear",
            "beta": _BETA,
            "lambd": 0.9,
            "final_lambd": 0.98,
            "max_grad_norm": 1.0,
        },
        "network_settings": {"hidden_units": 128 if inputs + spec.actions.encoded_size <= 128 else 256},
        "reward_signals": {"extrinsic": {"reward_normalization": "bounded"}},
        "time_horizon": 1000,
    }


def _against_rivals(choices: Choices, spec: BehaviorSpec) -> Choices:
    """Both sides learn. A fifth of the games are against the snapshots and tricks that still win."""
    kinds = dict.fromkeys(("both_sides", "whole_run", "prioritized", "tricks"), True)
    counts = {"save_steps": 10_000, "team_change": 2000, "swap_steps": 400, "window": 16}
    choices = choices | {"self_play": kinds | counts | {"play_against_latest_model_ratio": 0.8}}
    if choices["trainer_type"] == "sac":  # Stored games are against outdated opponents, so each is replayed less.
        fewer = budget.THINNING * choices["hyperparameters"]["steps_per_update"]
        return merge(choices, {"hyperparameters": {"steps_per_update": fewer}})
    # It keeps its network if it goes over to replay.
    choices = merge(choices, {"network_settings": {"hidden_units": _replay_width(spec)}})
    if spec.actions.continuous_size:  # A Gaussian narrows only by many steps at a high rate.
        return merge(choices, {"hyperparameters": {"mixing": {}}})
    # The chances of a mixed strategy must be exact, and a rate that aimed at a KL would keep them noisy.
    rate = {"learning_rate": 1e-3, "learning_rate_schedule": "linear", "target_kl": None}
    # The pull averages the noise of small rollouts, and many of them settle sooner than a few large ones.
    own = rate | {"mixing": {}, "steps_per_buffer": 128, "num_epoch": 4, "epsilon": 0.2, "final_lambd": None}
    return merge(choices, {"hyperparameters": own, "network_settings": {"activation": "relu"}})


def mixing_for(longest_episode: int) -> Choices:
    """A game of few decisions has few situations to explore. In one of many, each decides less, and is held less."""
    length = 1 << (longest_episode - 1).bit_length() if longest_episode else _ENTROPY_LENGTH
    entropy, pull = 0.2 * min(_ENTROPY_LENGTH / length, 1), min(_PULL_LENGTH / length, 1)
    return {"entropy": entropy, "pull": pull, "entropy_steps": min(4000 * length**2, 100_000)}


def _with_bonus(choices: Choices, level: int, spec: BehaviorSpec) -> Choices:
    """With a bonus for novelty whose value is about `level`, where the game's own come to 5 at most. 0 removes it."""
    bonus = {
        "strength": level,
        "gamma": 0.97,
        "episodic": True,
        "learning_rate": 1e-3,
        "reward_normalization": "recent",
        "network_settings": {"hidden_units": 64},
    }
    signals = {name: own for name, own in choices["reward_signals"].items() if name != "rnd"}
    choices = choices | {"reward_signals": signals | ({"rnd": bonus} if level else {})}
    # A bonus draws the agent to new states, but only chance makes it try an action there that has seemed useless.
    if choices["trainer_type"] == "sac":
        chance = {"random_actions": level / 20}
        chance["noise_hold"] = _LONGEST_NOISE_HOLD if level and spec.actions.continuous_size else 1
    else:  # A Gaussian's entropy has no limit, so it would grow for as long as no reward comes.
        chance = {"beta": level / 20 if level and not spec.actions.continuous_size else _BETA}
        # Once the bonus has gone, many rollouts hold no reward. Their advantages are then the critic's errors alone.
        chance["min_advantage_std"] = 0 if level else _SPARSE_ADVANTAGE_STD
    return inherit(choices, {"hyperparameters": chance})


def _with_traces(choices: Choices, spec: BehaviorSpec, evidence: Evidence) -> Choices:
    if not choices["network_settings"].get("traces"):
        has_images = any(sensor.is_image for sensor in spec.observations)
        choices = merge(choices, {"network_settings": {"traces": TRACE_DECAYS, "trace_images": has_images}})
    return _sized(choices, spec, evidence.written_settings) if choices["trainer_type"] == "sac" else choices


def resolve(settings: BehaviorSettings, choices: Choices) -> BehaviorSettings:
    """The written keys over the chosen ones."""
    written = settings.as_written()
    del written["trainer_type"]
    base = dict(choices)
    if "max_buffer_size" in choices["hyperparameters"]:
        base["hyperparameters"] = _fitted_rollout(choices, written)
    if choices["trainer_type"] == "sac":
        base["hyperparameters"] = choices["hyperparameters"] | _ruled_out_by(settings)
    signals = written.get("reward_signals", {"extrinsic": {}})
    if settings.hindsight:  # It computes rewards anew, which no measured scale would fit.
        base["reward_signals"] = {name: own | _UNSCALED for name, own in choices["reward_signals"].items()}
    elif list(signals) != ["extrinsic"] or "reward_normalization" in signals["extrinsic"]:
        # Other signals' strengths are set against the game's own scale.
        chosen = choices["reward_signals"]
        gammas = {name: {"gamma": own["gamma"]} for name, own in chosen.items() if "gamma" in own}
        is_joint = choices["trainer_type"] == "sac" and not any("reward_normalization" in s for s in signals.values())
        scale = {"reward_normalization": "joint"} if is_joint else {}  # SAC's entropy needs values of a known size.
        base["reward_signals"] = {name: gammas.get(name, {}) | scale for name in settings.reward_signals}
    return BehaviorSettings.model_validate(inherit(base, written))


def _fitted_rollout(choices: Choices, written: Choices) -> Choices:
    """The chosen on-policy hyperparameters, changed so that they agree with the written ones."""
    own, chosen = written.get("hyperparameters", {}), dict(choices["hyperparameters"])
    if "buffer_size" in own or "batch_size" in own:  # It is then the size throughout.
        chosen["max_buffer_size"] = None
    if limit := own.get("buffer_size") or own.get("max_buffer_size"):
        chosen["buffer_size"] = min(chosen["buffer_size"], limit)
        chosen["batch_size"] = max(min(chosen["batch_size"], limit // 4), 1)
    if "lambd" in own or not own.get("max_buffer_size", chosen["max_buffer_size"]):
        chosen["final_lambd"] = None
    if not own.get("max_buffer_size", chosen["max_buffer_size"]):
        chosen.pop("steps_per_buffer", None)
    if "target_kl" in own and own["target_kl"] is None and chosen["learning_rate_schedule"] == "adaptive":
        chosen["learning_rate_schedule"] = "linear"
    network = inherit(choices, written)["network_settings"]  # A memory may come from the run that this starts from.
    if "batch_size" in own:
        chosen["buffer_size"] = max(chosen["buffer_size"], own["batch_size"])
    elif memory := NetworkSettings.model_validate(network).memory:
        sequences = max(chosen["batch_size"] // memory.sequence_length, 4)
        chosen["batch_size"] = sequences * memory.sequence_length
        chosen["buffer_size"] = max(chosen["buffer_size"], 2 * chosen["batch_size"])
    return chosen


def describe(settings: BehaviorSettings) -> str:
    """The choices that a user would want to know of, in words."""
    words = settings.trainer_type.upper()
    words += " with self-play" if settings.self_play else ""
    words += " and a memory" if settings.network_settings.traces else ""
    end = "until its score stops rising" if settings.max_steps == "auto" else f"for {settings.max_steps:,} steps"
    return f"{words}, {end}"
