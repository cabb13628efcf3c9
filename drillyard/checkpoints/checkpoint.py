"""One behavior's saved state, and its file. Torch is imported late, so that a new run starts its game first."""

from __future__ import annotations

import io
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from drillyard.checkpoints.migrations import VERSION, migrate
from drillyard.config.behavior import BehaviorSettings
from drillyard.config.migrations import CONFIG_VERSION
from drillyard.errors import InputError
from drillyard.specs import BehaviorSpec, Runtime
from drillyard.system.archives import refuse_oversized

if TYPE_CHECKING:
    from torch import Tensor

    from drillyard.networks.actor import Actor

FORMAT = "drillyard-checkpoint"
_STORED_AS_THEY_ARE = ("behavior", "runtime", "step", "state", "run_state", "save")


class DamagedCheckpointError(InputError):
    """The file cannot be read, so an earlier checkpoint may stand in for it."""


@dataclass
class Checkpoint:
    behavior: str
    spec: BehaviorSpec
    settings: BehaviorSettings
    runtime: Runtime
    step: int
    tensors: dict[str, Tensor]  # The optimizer's state dict. The actor's entries start with "actor.".
    state: dict[str, Any] = field(default_factory=dict)  # The behavior's counters and random state.
    run_state: dict[str, Any] = field(default_factory=dict)  # What spans behaviors, such as lessons.
    save: int = 0  # Counts the run's saves. The checkpoints of one save share it.
    # Self-play's past weights, by name. Many checkpoints share each, so the store keeps them in files of their own.
    snapshots: dict[str, dict[str, Tensor]] = field(default_factory=dict)
    is_from_mlagents: bool = False

    @property
    def is_finite(self) -> bool:
        return all(bool(tensor.isfinite().all()) for tensor in self.tensors.values())

    def build_actor(self) -> Actor:
        import torch

        from drillyard.networks.actor import Actor

        with torch.random.fork_rng(devices=[]):  # Its starting weights must not use up the caller's random numbers.
            actor = Actor.of(self.spec, self.settings)
        own = {name.removeprefix("actor."): value for name, value in self.tensors.items() if name.startswith("actor.")}
        for name, tensor in actor.state_dict().items():
            if name not in own or own[name].shape != tensor.shape:
                raise InputError(f"The checkpoint of '{self.behavior}' does not fit {self.spec}: see {name}.")
        actor.load_state_dict(own)
        return actor.eval()

    def to_bytes(self) -> bytes:
        content = {
            "format": FORMAT,
            "version": VERSION,
            "config_version": CONFIG_VERSION,
            "spec": self.spec.to_dict(),
            "settings": self.settings.model_dump(mode="json"),
            "tensors": {name: tensor.detach().cpu() for name, tensor in self.tensors.items()},
            "snapshots": {name: {} for name in self.snapshots},
        }
        return serialize(content | {key: getattr(self, key) for key in _STORED_AS_THEY_ARE})

    @staticmethod
    def from_content(content: dict[str, Any], path: Path) -> Checkpoint:
        if content.get("format") != FORMAT:
            raise DamagedCheckpointError(f"{path} is a torch file, but not a checkpoint of Drillyard or ML-Agents.")
        try:
            if content["version"] > VERSION or content.get("config_version", 1) > CONFIG_VERSION:
                raise InputError(f"A newer Drillyard saved {path} (format {content['version']}). Upgrade to read it.")
            migrate(content)
            plain = {key: content[key] for key in (*_STORED_AS_THEY_ARE, "tensors", "snapshots")}
            settings = BehaviorSettings.model_validate(content["settings"])
            return Checkpoint(spec=BehaviorSpec.from_dict(content["spec"]), settings=settings, **plain)
        except (KeyError, TypeError, ValueError) as error:
            raise _damaged(path) from error


def serialize(content: Mapping[str, Any]) -> bytes:
    import torch

    buffer = io.BytesIO()
    torch.save(content, buffer)
    return buffer.getvalue()


def read_content(path: Path) -> dict[str, Any]:
    """Tensors and plain values only, so that an untrusted file cannot run code."""
    import torch

    try:
        refuse_oversized(path)
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                if archive.testzip():  # torch does not verify the checksums that it writes.
                    raise _damaged(path)
        content = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # A damaged pickle can raise nearly anything.
        raise _damaged(path, f" ({error})" if isinstance(error, zipfile.BadZipFile) else "") from error
    if not isinstance(content, dict):
        raise _damaged(path)
    return content


def is_mlagents_content(content: Mapping[str, Any]) -> bool:
    return "Policy" in content and "global_step" in content


def _damaged(path: Path, reason: str = "") -> DamagedCheckpointError:
    return DamagedCheckpointError(
        f"{path} is damaged, or is not a checkpoint{reason}. Use an earlier numbered .pt file of that run, or a backup."
    )
