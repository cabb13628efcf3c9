"""Applies the wrappers that the settings list, and finds what they hide: action bounds, masks and statistics."""

import inspect
import logging
import sys
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, cast

import gymnasium
import numpy as np
from gymnasium import vector, wrappers

from drillyard.envs.infos import MASK_KEYS, find_mask
from drillyard.errors import InputError
from drillyard.specs import BehaviorSpec
from drillyard.system.plugins import import_object

log = logging.getLogger(__name__)

_MASK_METHOD = "action_masks"
# For observations and for rewards: the normalizers, and the kinds of wrapper that transform such values.
_OBSERVATIONS = (
    (wrappers.NormalizeObservation, wrappers.vector.NormalizeObservation),
    {gymnasium.ObservationWrapper: "observation", vector.VectorObservationWrapper: "observations"},
)
_REWARDS = (
    (wrappers.NormalizeReward, wrappers.vector.NormalizeReward),
    {gymnasium.RewardWrapper: "reward", vector.VectorRewardWrapper: "rewards"},
)
_KEEP_SCALE = (wrappers.TimeAwareObservation, wrappers.DelayObservation)


def wrap(env: Any, entries: Sequence[str | Mapping[str, Mapping[str, Any]]]) -> Any:
    for entry in entries:
        ((path, arguments),) = ({entry: {}} if isinstance(entry, str) else entry).items()
        wrapper = import_object(path if ":" in path else ":".join(path.rsplit(".", 1)), "a wrapper")
        # Only a wrapper of this kind of environment, so that a file cannot name any callable that it likes.
        if not (isinstance(wrapper, type) and issubclass(wrapper, _kind_of(env))):
            raise InputError(
                f"'{path}' under wrappers is no wrapper class for a {type(env).__name__}. For a function or another "
                "kind, apply it in a function of your own, and name that with --env python:MODULE:FUNCTION."
            )
        try:
            inspect.signature(wrapper).bind(env, **arguments)
        except TypeError as error:
            taken = ", ".join(list(inspect.signature(wrapper).parameters)[1:]) or "none"
            raise InputError(f"Cannot apply the wrapper {path}: {error}. Its arguments: {taken}.") from error
        env = cast(Any, wrapper)(env, **arguments)
    return env


def _kind_of(env: Any) -> tuple[type, ...]:
    if isinstance(env, gymnasium.Env | gymnasium.vector.VectorEnv):
        return (gymnasium.Wrapper if isinstance(env, gymnasium.Env) else gymnasium.vector.VectorWrapper,)
    zoo = sys.modules.get("pettingzoo")
    return (zoo.ParallelEnv, zoo.AECEnv) if zoo and isinstance(env, zoo.ParallelEnv | zoo.AECEnv) else ()


def _stacks(env: Any, outer: tuple[Any, ...] = ()) -> Iterator[tuple[Any, ...]]:
    """The layers of each copy that lives in this process, outermost first."""
    if isinstance(env, gymnasium.Wrapper | vector.VectorWrapper):
        yield from _stacks(env.env, (*outer, env))
    elif isinstance(env, vector.SyncVectorEnv):
        for copy in env.envs:
            yield from _stacks(copy, (*outer, env))
    else:
        yield (*outer, env)


def action_space_of(env: Any) -> gymnasium.Space[Any]:
    """Of one copy. ClipAction declares no bounds, and what it clips to are the true ones."""
    layers = next(_stacks(env))
    spaces = [each.single_action_space if isinstance(each, vector.VectorEnv) else each.action_space for each in layers]
    for layer, space, inner in zip(layers, spaces, spaces[1:], strict=False):
        if space != inner and not isinstance(layer, wrappers.ClipAction | wrappers.vector.ClipAction):
            return space
    if isinstance(last := layers[-1], vector.AsyncVectorEnv) and not getattr(spaces[-1], "is_bounded", lambda: True)():
        with last.env_fns[0]() as copy:  # Those that play are in other processes.
            return action_space_of(copy)
    return spaces[-1]


def takes_seed_and_options(env: Any) -> bool:
    """Whether the `reset` of every layer does, as Gymnasium's API has it and the old Gym's does not."""
    try:
        for layer in next(_stacks(env)):
            inspect.signature(layer.reset).bind(seed=None, options=None)
    except TypeError:
        return False
    return True


def mask_method(env: Any) -> Callable[[], Any] | None:
    """Gives the present mask, from under any wrappers. That of a vector environment gives one for each copy."""
    for layer in next(_stacks(env)):
        if ask := _offered_mask(layer) or _dropped_mask(layer):
            return ask
        if isinstance(layer, vector.SyncVectorEnv):
            return _for_each(list(map(mask_method, layer.envs)))
        if isinstance(layer, vector.AsyncVectorEnv) and all(layer.call("has_wrapper_attr", _MASK_METHOD)):
            return partial(_call_copies, layer)
    return None


def _offered_mask(layer: Any) -> Callable[[], Any] | None:
    for key in filter(partial(hasattr, layer), MASK_KEYS):
        if not callable(method := getattr(layer, key)):
            return partial(getattr, layer, key)
        with suppress(TypeError):  # Some take a state, as Taxi's does.
            inspect.signature(method).bind()
            return partial(method)
    return None


def _dropped_mask(layer: Any) -> Callable[[], Any] | None:
    """Watches what goes into a wrapper that flattens or filters the mask out of an observation."""
    method = next((name for kind, name in _OBSERVATIONS[1].items() if isinstance(layer, kind)), None)
    if not method or find_mask(layer.env.observation_space) is None or find_mask(layer.observation_space) is not None:
        return None
    transform, latest = getattr(layer, method), deque[Any](maxlen=1)

    def watched(observation: Any) -> Any:
        latest.append(find_mask(observation))
        return transform(observation)

    setattr(layer, method, watched)
    return lambda: latest[0]


def _for_each(asks: Sequence[Callable[[], Any] | None]) -> Callable[[], Any] | None:
    return (lambda: [ask and ask() for ask in asks]) if any(asks) else None


def _call_copies(env: vector.AsyncVectorEnv) -> list[Any]:
    return list(env.call(_MASK_METHOD))


def bypass_normalizers(envs: Sequence[Any], record: BehaviorSpec | None) -> bool:
    """Takes wrappers that learn statistics out of play, since no model or score can be repeated without those.

    Returns whether observations were normalized, which the networks then do. A model without a record has learned
    behind the wrapper, so it stays.
    """
    is_unrecorded = bool(record and not any(sensor.layout for sensor in record.observations))
    stacks = [stack for env in envs for stack in _stacks(env)]
    for *_, last in stacks:
        if isinstance(last, vector.AsyncVectorEnv) and not is_unrecorded:
            _refuse_remote_normalizers(last)
    if sum(_bypass(layers, *_REWARDS) for layers in stacks):
        log.info("NormalizeReward is bypassed, so that learning and scores use the game's own rewards.")
    if is_unrecorded and any(isinstance(layer, _OBSERVATIONS[0]) for layer in stacks[0]):
        log.warning("The model holds no statistics for NormalizeObservation, so those start afresh. Train it anew.")
    if normalized := not is_unrecorded and sum(_bypass(layers, *_OBSERVATIONS) for layers in stacks) > 0:
        log.info("NormalizeObservation is bypassed. The model takes the bare observations, and normalizes them itself.")
    return normalized


def _refuse_remote_normalizers(env: vector.AsyncVectorEnv) -> None:
    if all(env.call("has_wrapper_attr", "update_running_mean")) and any(env.get_attr("update_running_mean")):
        raise InputError(
            "The copies in an AsyncVectorEnv have NormalizeObservation or NormalizeReward, whose statistics cannot be "
            "saved with the model. Return one copy, and use --num-envs with --subprocesses."
        )


def _bypass(layers: Sequence[Any], normalizers: tuple[type[Any], ...], transforms: dict[Any, str]) -> bool:
    learning = [i for i, layer in enumerate(layers) if isinstance(layer, normalizers) and layer.update_running_mean]
    for index, layer in enumerate(layers[: max(learning, default=-1) + 1]):
        method = next((name for kind, name in transforms.items() if isinstance(layer, kind)), None)
        if index in learning or (method and _clips(layer, method, type(layers[learning[-1]]).__name__)):
            layer.step = partial(_call, layer.env, "step")
            layer.reset = partial(_call, layer.env, "reset")
    return bool(learning)


def _call(env: Any, method: str, *arguments: Any, **options: Any) -> Any:
    """Looks the method up each time, since that layer may be bypassed as well."""
    return getattr(env, method)(*arguments, **options)


def _clips(layer: Any, method: str, normalizer: str) -> bool:
    """Whether a wrapper outside a normalizer only clips. If it does not, it must work at any scale."""
    if isinstance(layer, _KEEP_SCALE):
        return False
    shape = {"reward": (), "rewards": (getattr(layer, "num_envs", 1),)}.get(method, layer.env.observation_space.shape)
    small = np.random.default_rng(0).uniform(0.2, 0.9, shape).astype(np.float32)

    def passes(values: np.ndarray) -> bool:
        result = np.asarray(getattr(layer, method)(values.copy()))
        return result.dtype.kind == "f" and result.size == values.size and np.allclose(result.ravel(), values.ravel())

    if shape is not None and passes(small) and passes(-small):
        if passes(1e6 * small) and passes(-1e6 * small):
            return False
        if np.shape(getattr(layer, method)(small)) == shape:
            return True
    raise InputError(
        f"{type(layer).__name__} changes what {normalizer} gives, whose statistics cannot be saved with the model. "
        f"Make {normalizer} the outer one of the two, or remove it."
    )
