"""`trainer_type: auto`: settings chosen from what a behavior senses and does, under any that the user wrote.

`choose` is a pure function of the `Evidence`, which run/hooks/revisions.py adds to and each checkpoint keeps.
"""

import math
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

from drillyard.config.behavior import BehaviorSettings, inherit, merge
from drillyard.config.network import NetworkSettings
from drillyard.specs import BehaviorSpec

Choices = dict[str, Any]

_FEWEST_STEPS_PER_AGENT = 16  # In each rollout. With fewer, returns lean almost wholly on an untrained critic.
_MOST_AGENTS_FOR_REPLAY = 64  # In one game. A scene with more brings steps faster than a replay learner can use them.
_KEYS_OF_ANY_ALGORITHM = {"learning_rate", "max_grad_norm"}
_LONGEST_NOISE_HOLD = 32
_BETA = 0.003
_GRID_SIDES = set(range(3, 20))  # Too small for the strides of the default encoder.
_SPARSE_ADVANTAGE_STD = 0.3  # About that of a rollout with one reward in it, on the bounded scale.
_MOST_REPLAY_STEPS, _MOST_REPLAY_BYTES = 500_000, 250_000_000
_PULL_LENGTH, _ENTROPY_LENGTH = 32, 16  # The most decisions in an episode for which each has its full weight.
TELLING_LENGTH = 16  # In a game of more decisions a trick gives itself away, and it pays to meet more of them.
TRACE_DECAYS = [0.8, 0.98]  # Of about the last 5 steps, and the last 50.
# At the usual speed, agent steps per update = (50,000 + weights) / 32,000, which a slow laptop keeps up with.
_UPDATE_OVERHEAD_WEIGHTS, _WEIGHTS_PER_STEP = 50_000, 32_000
USUAL_STEP_MS = 1.7  # For each agent's step, in the median Unity project.
_STEP_MS = (0.2, USUAL_STEP_MS, 7.0, 28.0)  # What a time is rounded to, so that a seed nearly always repeats.
_THINNING, _FEWEST_STEPS_PER_UPDATE = 2, 0.5
# A resume keeps all other settings. Taking one of these out of the config switches it off.
NOT_CARRIED_OVER: dict[str, Any] = {
    **dict.fromkeys(("threaded", "evaluation", "early_stopping", "init_path", "changed_entries"), True),
    **dict.fromkeys(("success_statistic", "score_by"), True),
    "network_settings": {"deterministic"},
}


@dataclass(frozen=True)
class Situation:
    agents: int  # In all games together.
    has_groups: bool = False
    has_opponents: bool = False  # The behavior plays on several teams, or against another.
    games: int = 1  # That step side by side, each in a process of its own.
    needs_on_policy: bool = False  # It has workers, or starts from a policy of PPO's or POCA's.
    has_planned_lessons: bool = False  # A curriculum goes by its share of max_steps.
    replays_rivals: bool = False  # Its episodes are long and seldom pay, so against rivals too it learns by replay.


@dataclass(frozen=True)
class Evidence:
    """All that `auto` goes by."""

    written: Choices  # The user's keys, also those of earlier starts of the run.
    first: Choices  # What was chosen when the run began. They are kept, so that an upgrade changes no run under way.
    situation: Situation
    longest_episode: int = 0
    time_limit: int = 0  # The longest episode that one has cut off.
    is_dense: bool = False  # By the first time limit most steps' rewards differed, and no episode had ended early.
    bonus: int = 0  # The level of exploring that the rarity of rewards calls for.
    had_bonus: bool = False
    needs_memory: bool = False
    step_ms: float = 0.0  # For each agent's step, in all games together. 0 until it is known.

    @property
    def written_settings(self) -> BehaviorSettings:
        return BehaviorSettings.model_validate(self.written)

    def under(self, written: Choices) -> "Evidence":
        """With the keys of a new start over the earlier ones."""
        signals = {key: written[key] for key in written.keys() & {"reward_signals"}}  # One that is left out has gone.
        return replace(self, written=merge(self.written, written) | signals)


def choose(spec: BehaviorSpec, evidence: Evidence) -> BehaviorSettings:
    written, situation, choices = evidence.written_settings, evidence.situation, evidence.first
    if situation.has_groups or situation.has_opponents:  # They may have appeared late.
        fresh = choices_for(spec, situation, written)
        if fresh["trainer_type"] != choices["trainer_type"] or (
            "self_play" in fresh and choices.get("self_play") is None
        ):
            choices = fresh | {"network_settings": choices["network_settings"]}
    if "extrinsic" in choices["reward_signals"]:
        gamma = discount_for(evidence.longest_episode, evidence.time_limit)
        choices = inherit(choices, {"reward_signals": {"extrinsic": {"gamma": gamma}}})
    if choices["hyperparameters"].get("mixing") is not None:
        choices = merge(choices, {"hyperparameters": {"mixing": mixing_for(evidence.longest_episode)}})
        if evidence.longest_episode > TELLING_LENGTH and choices.get("self_play"):
            choices = merge(choices, {"self_play": {"play_against_latest_model_ratio": 0.6}})
    # n-step returns spread sparse rewards faster. With dense rewards they only add bias.
    if evidence.is_dense and choices["trainer_type"] == "sac":
        choices = inherit(choices, {"hyperparameters": {"n_steps": 1}})
    if evidence.had_bonus:
        is_unwanted = "reward_signals" in evidence.written or choices.get("self_play") is not None
        choices = _with_bonus(choices, 0 if is_unwanted else evidence.bonus, spec)
    if evidence.needs_memory:
        choices = _with_traces(choices, spec, evidence)
    if evidence.step_ms and choices["trainer_type"] == "sac":
        choices = merge(choices, {"hyperparameters": _at_speed(choices, evidence)})
    return resolve(written, choices)


def choices_for(spec: BehaviorSpec, situation: Situation, written: BehaviorSettings) -> Choices:
    uses_replay = _suits_replay(spec, situation, written)
    choices = _replay(spec, situation, written.network_settings) if uses_replay else _on_policy(spec, situation)
    choices["network_settings"]["normalize"] = True
    if _plays_itself(situation, written):
        choices = _against_rivals(choices, spec)
    own = written.hyperparameters.model_dump(exclude_unset=True)
    is_linear = "linear" in own.values() or own.get("target_kl", True) is None
    if not (situation.has_planned_lessons or written.planned_by or is_linear):
        choices["max_steps"] = "auto"
    return choices


def _plays_itself(situation: Situation, written: BehaviorSettings) -> bool:
    return bool(written.self_play) if "self_play" in written.model_fields_set else situation.has_opponents


def _suits_replay(spec: BehaviorSpec, situation: Situation, written: BehaviorSettings) -> bool:
    if written.replay or _plays_itself(situation, written):
        return bool(written.replay or situation.replays_rivals)
    return not situation.has_groups and can_replay(spec, situation, written)


def can_replay(spec: BehaviorSpec, situation: Situation, written: BehaviorSettings) -> bool:
    is_plain = not (written.network_settings.memory or written.behavioral_cloning or written.shared_body)
    return (
        is_plain
        and list(written.reward_signals) == ["extrinsic"]
        and written.hyperparameters.model_fields_set <= _KEYS_OF_ANY_ALGORITHM
        and not situation.needs_on_policy
        and situation.agents <= _MOST_AGENTS_FOR_REPLAY * situation.games
        and all(sensor.is_vector for sensor in spec.observations)
    )


def _replay(spec: BehaviorSpec, situation: Situation, written: NetworkSettings) -> Choices:
    """A small SAC, with as many updates as fit into the time of the game's steps."""
    width = _replay_width(spec)
    network = (
        written if "hidden_units" in written.model_fields_set else written.model_copy(update={"hidden_units": width})
    )
    return {
        "trainer_type": "sac",
        "hyperparameters": {
            **_sized_for(spec, network, situation.games),
            "save_replay_buffer": True,
            "buffer_init_steps": 1000,
            "batch_size": 128,
            "reward_signal_steps_per_update": 16,
            "learning_rate": 1e-3,
            "tau": 0.01,
            "n_steps": 3,
            "critic_layer_norm": True,
            "soft_targets": "continuous",
            "twin_value": "mean",
            "init_entcoef": 0.05,
            "max_entcoef": 0.1,
            "continuous_target_entropy_scale": 0.5,
        },
        "network_settings": {"hidden_units": width, "activation": "relu"},
        "reward_signals": {"extrinsic": {"reward_normalization": "bounded"}},
    }


def _replay_width(spec: BehaviorSpec) -> int:
    inputs = sum(math.prod(sensor.shape) for sensor in spec.observations)
    return 128 if inputs <= 512 and spec.actions.continuous_size <= 8 else 256


def _sized_for(spec: BehaviorSpec, network: NetworkSettings, games: int) -> Choices:
    """SAC's settings that follow from the number of inputs, traces included."""
    inputs = sum(math.prod(sensor.shape) for sensor in spec.observations) * (1 + len(network.traces))
    weights = sum(before * after for before, after in pairwise([inputs, *network.widths]))
    return {
        "buffer_size": max(min(_MOST_REPLAY_STEPS, _MOST_REPLAY_BYTES // (4 * max(inputs, 1))), 10_000),
        "steps_per_update": games * math.ceil((_UPDATE_OVERHEAD_WEIGHTS + weights) / _WEIGHTS_PER_STEP),
    }


def rounded_step_ms(measured: float) -> float:
    return min(_STEP_MS, key=lambda each: abs(math.log(each / measured)))


def _at_speed(choices: Choices, evidence: Evidence) -> Choices:
    """A slow game gets more updates, and then larger ones. A fast one gets fewer, and so takes more steps."""
    written, own = evidence.written_settings, evidence.written.get("hyperparameters", {})
    if "steps_per_update" in own:
        return {}
    usual = choices["hyperparameters"]["steps_per_update"] / evidence.situation.games
    # A limit makes steps scarce, and not time. Against rivals updates are already few.
    is_steps_limited = evidence.written.get("max_steps", "auto") != "auto"
    if evidence.step_ms < USUAL_STEP_MS and not (is_steps_limited or choices.get("self_play")):
        return {"steps_per_update": _THINNING * usual}
    # Another size of batch builds new networks, which would no longer share their body.
    growth = 2 if evidence.step_ms == _STEP_MS[-1] and not (written.shared_body or "batch_size" in own) else 1
    steps = max(round(growth * usual * min(USUAL_STEP_MS / evidence.step_ms, 1), 2), _FEWEST_STEPS_PER_UPDATE)
    return {"steps_per_update": steps, "batch_size": growth * choices["hyperparameters"]["batch_size"]}


def _on_policy(spec: BehaviorSpec, situation: Situation) -> Choices:
    """Small, frequent updates at first, held in check by KL. They grow larger and gentler as the run goes on."""
    inputs = sum(sensor.shape[0] for sensor in spec.observations if sensor.is_vector)
    sides = [side for sensor in spec.observations if sensor.is_image for side in sensor.shape[1:]]
    encoder = {"vis_encode_type": "grid"} if sides and _GRID_SIDES.issuperset(sides) else {}
    buffer_size = max(256, 1 << (situation.agents * _FEWEST_STEPS_PER_AGENT - 1).bit_length())
    return {
        "trainer_type": "poca" if situation.has_groups else "ppo",
        "hyperparameters": {
            "buffer_size": buffer_size,
            "max_buffer_size": max(buffer_size, 8192),
            "batch_size": min(buffer_size // 4, 1024),
            "num_epoch": 8,
            "learning_rate": 1e-3 if sides else 3e-3,
            "learning_rate_schedule": "adaptive",
            "target_kl": 0.03,
            "epsilon": 0.3,
            "epsilon_schedule": "linear",
            "beta": _BETA,
            "lambd": 0.9,
            "final_lambd": 0.98,
            "max_grad_norm": 1.0,
        },
        "network_settings": {"hidden_units": 128 if inputs + spec.actions.encoded_size <= 128 else 256} | encoder,
        "reward_signals": {"extrinsic": {"reward_normalization": "bounded"}},
        "time_horizon": 1000,
    }


def _against_rivals(choices: Choices, spec: BehaviorSpec) -> Choices:
    """Both sides learn. A fifth of the games are against the snapshots and tricks that still win."""
    kinds = dict.fromkeys(("both_sides", "whole_run", "prioritized", "tricks"), True)
    counts = {"save_steps": 10_000, "team_change": 2000, "swap_steps": 400, "window": 16}
    choices = choices | {"self_play": kinds | counts | {"play_against_latest_model_ratio": 0.8}}
    if choices["trainer_type"] == "sac":  # Stored games are against outdated opponents, so each is replayed less.
        fewer = 2 * choices["hyperparameters"]["steps_per_update"]
        return merge(choices, {"hyperparameters": {"n_steps": 5, "steps_per_update": fewer}})
    if all(sensor.is_vector for sensor in spec.observations):  # It keeps its network if it goes over to replay.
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


def discount_for(longest_episode: int, time_limit: int) -> float:
    """Looks 100 steps ahead, 20 under a short time limit, and 200 once an episode has passed 1,000.

    Short episodes without a limit are no reason to look less far: the agent may be failing early.
    """
    if longest_episode > 1000:
        return 0.995
    return 0.95 if 0 < time_limit <= 150 and longest_episode <= time_limit + 1 else 0.99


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
    decays = choices["network_settings"].get("traces") or TRACE_DECAYS
    choices = inherit(choices, {"network_settings": {"traces": decays}})
    if choices["trainer_type"] != "sac":
        return choices
    network = NetworkSettings.model_validate(inherit(choices, evidence.written)["network_settings"])
    return inherit(choices, {"hyperparameters": _sized_for(spec, network, evidence.situation.games)})


def resolve(settings: BehaviorSettings, choices: Choices) -> BehaviorSettings:
    """The written keys over the chosen ones."""
    written = settings.as_written()
    del written["trainer_type"]
    base = dict(choices)
    if "max_buffer_size" in choices["hyperparameters"]:
        base["hyperparameters"] = _fitted_rollout(choices, written)
    signals = written.get("reward_signals", {"extrinsic": {}})
    if list(signals) != ["extrinsic"] or "reward_normalization" in signals["extrinsic"]:
        # Other signals' strengths are set against the game's own scale.
        chosen = choices["reward_signals"]
        gammas = {name: {"gamma": own["gamma"]} for name, own in chosen.items() if "gamma" in own}
        base["reward_signals"] = {name: gammas.get(name, {}) for name in settings.reward_signals}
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
