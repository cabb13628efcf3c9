"""Assertions about policies, for your own tests.

A policy is a run folder, a checkpoint, an ONNX model, or what `drillyard.load_policy` returns.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from drillyard.acting.inputs import read_observation
from drillyard.acting.policy import Backend, CategoricalSampler
from drillyard.evaluation.api import evaluate
from drillyard.evaluation.comparison import Comparison, compare
from drillyard.evaluation.policies import PolicySource, eval_policy_of
from drillyard.evaluation.results import Evaluation
from drillyard.experience.chunk import Columns
from drillyard.specs import ObservationSpec

__all__ = ["assert_no_worse", "assert_reaches", "assert_same_policy"]

_AGENTS, _STEPS = 32, 6


def assert_same_policy(
    first: PolicySource,
    second: PolicySource,
    *,
    observations: Any = None,
    behavior: str | None = None,
    tolerance: float = 1e-5,
    seed: int = 0,
) -> None:
    """Asserts that two policies give the same action distributions and memories on the same inputs.

    Both are run for several steps on random observations and masks, each with its own memory. Discrete actions are
    compared as probabilities, and continuous ones at the same noise, which covers their mean and their deviation.

    Args:
        observations: A batch, as `Policy.act` takes it, in place of random ones that follow the normalizers.
        behavior: Which to compare, of runs that have several.
        tolerance: The largest difference allowed, relative to the value where that is above 1.
    """
    __tracebackhide__ = True
    networks = [_network(policy, behavior) for policy in (first, second)]
    one, other = networks
    order = _order(
        [sensor.name for sensor in one.spec.observations], [sensor.name for sensor in other.spec.observations]
    )
    if not replace(one.spec, observations=tuple(one.spec.observations[i] for i in order)).fits(other.spec) or (
        one.memory_size != other.memory_size and not all(map(_has_limits, networks))
    ):
        described = [f"{each.spec}, memory {each.memory_size}" for each in networks]
        raise AssertionError(f"The policies have different shapes: {described[0]}, against {described[1]}.")
    rng, actions = np.random.default_rng(seed), one.spec.actions
    starts = [each.spec.actions.starts or (0,) * len(actions.branches) for each in networks]
    if starts[0] != starts[1]:
        raise AssertionError(f"The policies count their choices from different numbers: {starts[0]} and {starts[1]}.")
    if (names := actions.names) != (others := other.spec.actions.names) and sorted(names) == sorted(others):
        raise AssertionError(f"The policies give their actions in different orders: {names} and {others}.")
    given = [read_observation(observations, n.spec.observations)[0] for n in networks if observations is not None]
    count = len(given[0][0]) if given else _AGENTS
    moments = {order[index]: each for index, each in other.moments().items()} | one.moments()
    memories = [np.zeros((count, each.memory_size), np.float32) if each.memory_size else None for each in networks]
    limits = [np.zeros((count, each.limiter.size if each.limiter else 0), np.float32) for each in networks]
    for step in range(_STEPS):
        if given:
            inputs = given
        else:
            drawn = [_random_observations(sensor, count, rng) for sensor in one.spec.observations]
            for index, (mean, std) in moments.items():  # Values far from the mean would all be clipped alike.
                drawn[index] = (mean + std * drawn[index]).astype(np.float32)
            inputs = [drawn, [drawn[index] for index in order]]
        allowed = (rng.random((count, sum(actions.branches))) < 0.6) | (step == 0)
        for branch in actions.by_branch(allowed):
            branch[np.arange(count), rng.integers(branch.shape[1], size=count)] = True
        noise = rng.standard_normal((count, actions.continuous_size), np.float32) * (step > 0)
        outputs = [_run(networks[i], inputs[i], allowed, memories[i], limits[i], noise) for i in range(2)]
        compared = [_compared(each, own, allowed) for each, own in zip(networks, outputs, strict=True)]
        _assert_close(
            compared[0], compared[1], tolerance, f"step {step} {'with' if step else 'without'} masks and noise"
        )
        memories = [each.get("memory_after") for each in outputs]


def assert_reaches(policy: PolicySource, score: float, env: Any = None, **options: Any) -> Evaluation:
    """Asserts that a policy's mean return is at least `score`. The options are those of `drillyard.evaluate`."""
    __tracebackhide__ = True
    result = evaluate(policy, env, **options)
    if not result.mean >= score:
        interval = "" if result.interval is None else " (95% interval {:.6g} to {:.6g})".format(*result.interval)
        raise AssertionError(
            f"{result.policy} scores {result.mean:.6g}{interval} over {result.episodes} episodes, "
            f"{score - result.mean:.6g} below {score:.6g}. Its worst was {min(result.returns):.6g}."
        )
    return result


def assert_no_worse(
    candidate: PolicySource | Sequence[PolicySource],
    baseline: PolicySource | Sequence[PolicySource],
    env: Any = None,
    **options: Any,
) -> Comparison:
    """Asserts that the evidence does not show `candidate` to be worse. The options are those of `drillyard.compare`.

    Two equally good policies fail this about once in forty seeds. Few episodes show only a large loss.
    """
    __tracebackhide__ = True
    result = compare(baseline, candidate, env=env, **options)
    old, new = result.policies
    if new.is_worse:
        raise AssertionError(
            f"{new.name} is worse than {old.name} by {old.mean - new.mean:.6g}: {new.mean:.6g} against {old.mean:.6g} "
            f"over {len(new.scores)} {result.over} (p = {new.p_value:.2g})."
        )
    return result


def _network(policy: PolicySource, behavior: str | None) -> Backend:
    loaded = eval_policy_of(policy)
    return loaded.only_network(behavior if len(loaded.networks or ()) > 1 else None)


def _has_limits(network: Backend) -> bool:
    """A model and its checkpoint then lay out their memories differently, which show in the later actions."""
    return bool(network.limiter or network.remembers_actions)


def _run(
    network: Backend, observations: list[np.ndarray], allowed: np.ndarray, memory: Any, limits: np.ndarray, noise: Any
) -> Columns:
    """Under limits, the likeliest choices are the ones made."""
    if not (limiter := network.limiter):
        return network.run(observations, allowed, memory, noise)
    seen, masks = limiter.see(observations, allowed, limits)
    outputs, choices = network.run(seen, masks, memory, noise), np.zeros((len(limits), 0), np.int64)
    if branches := network.spec.actions.branches:
        outputs["logits"] = np.where(np.asarray(masks), outputs["logits"], -np.inf)
        choices = CategoricalSampler(branches).by_branch(outputs["logits"], None).argmax(2)
    return outputs | {"continuous": limiter.move(outputs.get("continuous", noise), choices, limits)}


def _order(names: list[str], others: list[str]) -> list[int]:
    """Where each of `others` is among `names`, if they are the same names. Otherwise sensors match by position."""
    is_named = sorted(names) == sorted(set(others)) and len(names) == len(others)
    return list(map(names.index, others)) if is_named else list(range(len(names)))


def _random_observations(sensor: ObservationSpec, count: int, rng: np.random.Generator) -> np.ndarray:
    if sensor.is_image:
        return rng.random((count, *sensor.shape), np.float32)
    values = rng.standard_normal((count, *sensor.shape), np.float32)
    if sensor.is_entities:
        values *= (np.arange(sensor.shape[0]) < rng.integers(sensor.shape[0] + 1, size=(count, 1)))[:, :, None]
    return values


def _compared(backend: Backend, outputs: Columns, allowed: np.ndarray) -> Columns:
    """Arrays of [n, entries], by the words that a failure names them with."""
    actions, compared = backend.spec.actions, {}
    if actions.continuous_size:
        compared["continuous action"] = actions.to_own_range(outputs["continuous"])
    if backend.memory_size and not _has_limits(backend):
        compared["memory entry"] = outputs["memory_after"]
    if actions.branches:
        masks = None if backend.applies_masks else allowed  # Masking again would hide a model that fails to.
        logits = CategoricalSampler(actions.branches).by_branch(outputs["logits"], masks)
        weights = np.eye(logits.shape[2])[logits.argmax(2)] if backend.is_greedy else np.exp(logits)
        for branch, own in enumerate(weights.swapaxes(0, 1)):
            compared[f"the probability in branch {branch} of choice"] = own / own.sum(1, keepdims=True)
    return compared


def _assert_close(first: Columns, second: Columns, tolerance: float, when: str) -> None:
    __tracebackhide__ = True
    for what, one in first.items():
        other = second[what]
        gaps = np.nan_to_num(np.abs(one - other) / np.maximum(np.abs(one), 1), nan=np.inf)
        if gaps.max(initial=0) > tolerance:
            agent, index = np.unravel_index(gaps.argmax(), gaps.shape)
            raise AssertionError(
                f"The policies differ by {gaps.max():.3g}, where {tolerance:g} is allowed: {what} {index} is "
                f"{one[agent, index]:.7g} against {other[agent, index]:.7g}, for input {agent} at {when}. "
                f"{np.count_nonzero(gaps > tolerance)} of {gaps.size} such values differ."
            )
