"""Cloning with no environment: from demonstrations to a model and a checkpoint that training can start from."""

import logging
from dataclasses import dataclass
from pathlib import Path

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

log = logging.getLogger(__name__)

_BLOCK_STEPS = 256


@dataclass(frozen=True)
class CloningOptions:
    epochs: int
    batch_size: int
    learning_rate: float  # Falls to 0 over the epochs.
    held_out: float  # The share of the episodes that is kept back to measure on.


def clone(demo_path: str, settings: RunSettings, schedule: CloningOptions, behavior: str | None) -> dict[str, object]:
    if not (
        schedule.epochs > 0 and schedule.batch_size > 0 and schedule.learning_rate > 0 and 0 <= schedule.held_out < 1
    ):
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
        actor = Actor(demonstrations.spec, own.network_settings, own.hyperparameters.policy_kind).to(device)
        actor.preprocessor.update([columns[key] for key in observation_columns(columns)], training[training >= 0])
        with torch_threads(settings.torch_settings.threads or threads_for_update(actor, schedule.batch_size)):
            _fit(actor, columns, training, schedule, rng)
    runtime = "barracuda" if settings.env_settings.runtime == "barracuda" else "sentis"
    tensors = {f"actor.{key}": tensor for key, tensor in actor.state_dict().items()}
    checkpoint = Checkpoint(name, actor.spec, own, runtime, 0, tensors)  # type: ignore[arg-type]
    if not checkpoint.is_finite:
        raise RunError("Cloning diverged, so nothing was saved. Lower --learning-rate.")
    model = _save(store, checkpoint, build_model(actor, name, checkpoint.runtime).SerializeToString())
    sizes = {"trained_transitions": int((training >= 0).sum()), "held_out_transitions": int((held_out >= 0).sum())}
    scores = _measure(actor, columns, training, held_out) if len(held_out) else {}
    return {"behavior": name, "model": str(model), "run_folder": str(store.folder), **sizes, **scores}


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


def _fit(actor: Actor, columns: Columns, units: np.ndarray, schedule: CloningOptions, rng: np.random.Generator) -> None:
    device = next(actor.parameters()).device
    adam = Adam(actor.named_parameters()).to(device)
    for epoch in range(schedule.epochs):
        history = []
        for rows in shuffled_batches(units, schedule.batch_size, rng):
            batch = Batch(columns, rows, device)
            history.append((loss := cloning_loss(imitate(actor, batch), batch)).detach())
            adam.step(loss, schedule.learning_rate * (1 - epoch / schedule.epochs))
        if (epoch + 1) % max(schedule.epochs // 5, 1) == 0:
            log.info(f"Epoch {epoch + 1} of {schedule.epochs}. Loss: {torch.stack(history).mean():.4f}.")


@torch.no_grad()
def _measure(actor: Actor, columns: Columns, training: np.ndarray, held_out: np.ndarray) -> dict[str, float]:
    """Each figure beside that of always doing the commonest, or the mean, of the training actions."""
    guesses: dict[str, list[np.ndarray]] = {"continuous": [], "discrete": []}
    for rows in np.array_split(held_out, min(held_out.size // _BLOCK_STEPS + 1, len(held_out))):
        continuous, discrete = imitate(actor, Batch(columns, rows, next(actor.parameters()).device))
        if continuous is not None:
            likeliest = continuous.action_at(torch.zeros_like(continuous.mean))
            guesses["continuous"].append(likeliest.numpy(force=True)[rows.ravel() >= 0])
        if discrete is not None:
            guesses["discrete"].append(discrete.log_probs.argmax(2).numpy(force=True)[rows.ravel() >= 0])
    scores: dict[str, float] = {}
    for kind, parts in guesses.items():
        if parts:
            seen, truth = columns[kind][training[training >= 0]], columns[kind][held_out[held_out >= 0]]
            if kind == "discrete":
                commonest = [np.bincount(branch).argmax() for branch in seen.T]
                scores |= {
                    "accuracy": (np.concatenate(parts) == truth).mean(),
                    "baseline_accuracy": (truth == commonest).mean(),
                }
            else:
                error = np.square(np.concatenate(parts) - truth).mean()
                spread = np.square(truth - seen.mean(0)).mean()
                scores |= {"squared_error": error, "baseline_squared_error": spread}
    return {name: float(value) for name, value in scores.items()}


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
