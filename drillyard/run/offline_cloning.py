"""Cloning with no environment: from demonstrations to a model and a checkpoint that training can start from."""

import copy
import logging
import math
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

import numpy as np
import torch

from drillyard.checkpoints.checkpoint import Checkpoint
from drillyard.checkpoints.store import Store
from drillyard.config.behavior import BehaviorSettings
from drillyard.config.run import RunSettings
from drillyard.config.signals import demo_location
from drillyard.demos.demo_sources import load_demonstrations
from drillyard.errors import InputError, RunError, suggest
from drillyard.experience.batch import Batch, observation_columns
from drillyard.experience.chunk import Columns
from drillyard.export.model import build_model
from drillyard.networks.actor import Actor
from drillyard.optim.adam import Adam
from drillyard.run.hardware import choose_device, threads_for_update, torch_threads
from drillyard.system.files import write_atomically
from drillyard.trainers.cloning import cloning_loss, imitate, shuffled_batches, units_of
from drillyard.trainers.demo_experience import as_experience

log = logging.getLogger(__name__)

_BLOCK_STEPS = 256
# A round is one epoch, or as many as make this many updates. The rate is halved after so many without a gain.
_ROUND_UPDATES, _PATIENCE, _HALVINGS, _LEAST_GAIN, _MOST_ROUNDS = 100, 3, 4, 0.005, 300


@dataclass(frozen=True)
class CloningOptions:
    epochs: int | None  # None: until the held-out error stops falling.
    batch_size: int
    learning_rate: float  # At the start.
    held_out: float  # The share of the episodes that is kept back to measure on.


def clone(demo_path: str, settings: RunSettings, schedule: CloningOptions, behavior: str | None) -> dict[str, object]:
    sizes = (1 if schedule.epochs is None else schedule.epochs, schedule.batch_size, schedule.learning_rate)
    if not (all(size > 0 for size in sizes) and 0 <= schedule.held_out < 1):
        raise InputError(
            "--epochs, --batch-size and --learning-rate must be above 0, and --held-out from 0 to below 1."
        )
    store = Store(settings.checkpoint_settings.run_folder)
    if store.has_results and not settings.checkpoint_settings.force:
        raise InputError(f"{store.folder} has results. Replace them with --force, or choose another --run-id.")
    store.refuse_to_replace([demo_location(demo_path)])
    demonstrations = load_demonstrations(demo_path)
    name, own = _behavior_settings(settings, behavior, demonstrations.behavior)
    seed, device = max(settings.env_settings.seed, 0), choose_device(settings.torch_settings.device)
    rng, columns = np.random.default_rng(seed), demonstrations.columns
    training, held_out = _split(columns, units_of(columns, own), schedule.held_out, rng)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        actor = Actor.of(demonstrations.spec, own).to(device)
        for index, key in enumerate(observation_columns(columns)):
            actor.preprocessor.update_sensor(index, columns[key][training[training >= 0]])
        columns = as_experience(actor, demonstrations)
        with torch_threads(settings.torch_settings.threads or threads_for_update(actor, schedule.batch_size)):
            epochs = _fit(actor, columns, training, held_out if len(held_out) else training, schedule, rng)
    runtime = "barracuda" if settings.env_settings.runtime == "barracuda" else "sentis"
    tensors = {f"actor.{key}": tensor for key, tensor in actor.state_dict().items()}
    checkpoint = Checkpoint(name, actor.spec, own, runtime, 0, tensors)  # type: ignore[arg-type]
    if not checkpoint.is_finite:
        raise RunError("Cloning diverged, so nothing was saved. Lower --learning-rate.")
    model = _save(store, checkpoint, build_model(actor, name, checkpoint.runtime).SerializeToString())
    counts = {"trained_transitions": int((training >= 0).sum()), "held_out_transitions": int((held_out >= 0).sum())}
    scores = _measure(actor, columns, training, held_out) if len(held_out) else {}
    return {
        "behavior": name,
        "model": str(model),
        "run_folder": str(store.folder),
        "epochs": epochs,
        **counts,
        **scores,
    }


def _behavior_settings(settings: RunSettings, asked: str | None, recorded: str) -> tuple[str, BehaviorSettings]:
    listed = settings.behaviors
    name = asked or (next(iter(listed)) if len(listed) == 1 else recorded)
    if own := listed.get(name) or settings.default_settings:
        return name, own
    raise InputError(f"The config has no behavior '{name}'. Choose one with --behavior. {suggest(name, listed)}")


def _split(
    columns: Columns, units: np.ndarray, share: float, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """By whole episodes, since neighbouring steps are nearly the same. A lone episode gives up its end."""
    starts = units if units.ndim == 1 else units[:, 0]
    episodes = np.unique(columns["episode"][starts])
    if len(episodes) > 1:
        count = min(int(np.ceil(share * len(episodes))), len(episodes) - 1)
        is_held_out = np.isin(columns["episode"][starts], rng.choice(episodes, count, replace=False))
    else:
        is_held_out = np.arange(len(units)) >= max((1 - share) * len(units), 1)
    return units[~is_held_out], units[is_held_out]


def _fit(
    actor: Actor,
    columns: Columns,
    units: np.ndarray,
    judged: np.ndarray,
    schedule: CloningOptions,
    rng: np.random.Generator,
) -> int:
    """Returns the number of epochs. Without a given number, it keeps the weights with the least loss on `judged`."""
    device = next(actor.parameters()).device
    adam = Adam(actor.named_parameters()).to(device)

    def train_epoch(rate: float) -> None:
        for rows in shuffled_batches(units, schedule.batch_size, rng):
            batch = Batch(columns, rows, device)
            adam.step(cloning_loss(imitate(actor, batch), batch), rate)

    if schedule.epochs:
        for epoch in range(schedule.epochs):
            train_epoch(schedule.learning_rate * (1 - epoch / schedule.epochs))
        return schedule.epochs
    per_round = math.ceil(_ROUND_UPDATES / max(units.size // schedule.batch_size, 1))
    least, best, waited, halvings, rounds = math.inf, None, 0, 0, 0
    while halvings <= _HALVINGS and rounds < _MOST_ROUNDS:
        for _ in range(per_round):
            train_epoch(schedule.learning_rate / 2**halvings)
        rounds, loss = rounds + 1, _loss(actor, columns, judged)
        waited = 0 if loss < (1 - _LEAST_GAIN) * least else waited + 1
        if loss < least:
            least, best = loss, copy.deepcopy(actor.state_dict())
        if waited == _PATIENCE:
            log.info(f"Epoch {rounds * per_round}. The least held-out loss is {least:.4f}.")
            waited, halvings = 0, halvings + 1
    if best:
        actor.load_state_dict(best)
    return rounds * per_round


def _blocks(actor: Actor, columns: Columns, units: np.ndarray) -> list[Batch]:
    parts = np.array_split(units, min(units.size // _BLOCK_STEPS + 1, len(units)))
    return [Batch(columns, rows, next(actor.parameters()).device) for rows in parts]


@torch.no_grad()
def _loss(actor: Actor, columns: Columns, units: np.ndarray) -> float:
    """With the same noise each time, so that only the weights change it."""
    generator = torch.Generator().manual_seed(0)
    return fmean(float(cloning_loss(imitate(actor, each), each, generator)) for each in _blocks(actor, columns, units))


@torch.no_grad()
def _measure(actor: Actor, columns: Columns, training: np.ndarray, held_out: np.ndarray) -> dict[str, object]:
    """Each figure beside that of always doing the commonest, or the mean, of the training actions.

    An action's `unexplained` is its error over that baseline's, when it is sampled as the game samples it.
    """
    found: dict[str, list[np.ndarray]] = defaultdict(list)
    for batch in _blocks(actor, columns, held_out):
        (continuous, discrete), errors = imitate(actor, batch), {}
        if continuous is not None:
            noise = torch.randn(continuous.mean.shape, generator=torch.Generator().manual_seed(0)).to(continuous.mean)
            for name, own in (("squared", 0 * noise), ("sampled", noise)):
                errors[name] = (continuous.action_at(own) - batch["continuous"]).square()
        if discrete is not None:
            errors["wrong"] = (discrete.log_probs.argmax(2) != batch["discrete"]).float()
            errors["missed"] = (
                errors["wrong"] if actor.kind == "greedy" else 1 - discrete.log_prob(batch["discrete"]).exp()
            )
        for name, values in errors.items():
            found[name].append(values.numpy(force=True)[slice(None) if batch.is_real is None else batch.is_real])
    means = {name: np.concatenate(parts).mean(0) for name, parts in found.items()}
    seen, unseen = training[training >= 0], held_out[held_out >= 0]
    scores: dict[str, object] = {}
    if "continuous" in columns:
        spread = np.square(columns["continuous"][unseen] - columns["continuous"][seen].mean(0)).mean(0)
        scores |= {"squared_error": float(means["squared"].mean()), "baseline_squared_error": float(spread.mean())}
        scores["unexplained_continuous"] = _ratios(means["sampled"], spread)
    if "discrete" in columns:
        wrong = (
            columns["discrete"][unseen] != [np.bincount(each).argmax() for each in columns["discrete"][seen].T]
        ).mean(0)
        scores |= {"accuracy": 1 - float(means["wrong"].mean()), "baseline_accuracy": 1 - float(wrong.mean())}
        scores["unexplained_choices"] = _ratios(means["missed"], wrong)
    return scores


def _ratios(errors: np.ndarray, baselines: np.ndarray) -> list[float | None]:
    """None for an action that never changes."""
    return [float(error / baseline) if baseline else None for error, baseline in zip(errors, baselines, strict=True)]


def _save(store: Store, checkpoint: Checkpoint, model: bytes) -> Path:
    try:
        with store.locked():
            if store.has_results:
                store.set_aside()
            store.commit([checkpoint], [checkpoint.behavior], {checkpoint.behavior: None}, {})
            write_atomically(store.model_path(checkpoint.behavior), model)
            store.forget_replaced()
    except OSError as error:
        raise RunError(f"Cannot save in {store.folder}: {error.strerror}.") from error
    return store.model_path(checkpoint.behavior)
