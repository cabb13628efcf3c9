"""An optimizer's tensors in a file that several processes map, and its running moments beside them."""

import math
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from drillyard.networks.normalizer import Moments, RunningMoments
from drillyard.optim.adam import Adam

_ALIGNMENT = 64


class SharedMemory:
    """Holds every saved parameter and buffer: networks, targets, Adam's moments and its count of steps."""

    def __init__(self, optimizer: nn.Module, path: Path, create: bool) -> None:
        self.path, saved = path, optimizer.state_dict().keys()
        named = [*optimizer.named_parameters(), *optimizer.named_buffers()]
        self._optimizer, self._own = optimizer, [tensor for name, tensor in named if name in saved]
        sizes = [math.ceil(tensor.nbytes / _ALIGNMENT) * _ALIGNMENT for tensor in self._own]
        whole = torch.from_numpy(np.memmap(path, np.uint8, "w+" if create else "r+", shape=sum(sizes)))
        self._shared = [
            part[: tensor.nbytes].view(tensor.dtype).view(tensor.shape)
            for tensor, part in zip(self._own, whole.split(sizes), strict=True)
        ]
        if create:
            _copy(self._shared, self._own)

    def pull(self) -> None:
        _copy(self._own, self._shared)

    def attach(self, keeps_local_weights: bool) -> None:
        """From now on the optimizer works on the shared tensors, or steps them and copies the result.

        Adam takes gradients as values, so none is left on a weight to pile up or to reach another process.
        """
        self.pull()
        twins = {id(own): shared for own, shared in zip(self._own, self._shared, strict=True)}
        adams = [module for module in self._optimizer.modules() if isinstance(module, Adam)]
        local = {id(tensor) for adam in adams for tensor in adam.trained if keeps_local_weights}
        for tensor in self._own:
            if id(tensor) not in local:
                tensor.data = twins[id(tensor)]
        for adam in adams:
            adam.share([twins[id(tensor)] for tensor in adam.trained] if keeps_local_weights else None)


@torch.no_grad()
def _copy(targets: list[Tensor], sources: list[Tensor]) -> None:
    for target, source in zip(targets, sources, strict=True):
        target.copy_(source)


def _running(optimizer: nn.Module) -> dict[str, RunningMoments]:
    return {name: module for name, module in optimizer.named_modules() if isinstance(module, RunningMoments)}


# A lost write would bias statistics for good, so they are not raced for. Each process journals what it has seen, the
# trainer merges the journals, and each process then takes over the result.


def moments_of(optimizer: nn.Module) -> dict[str, Moments]:
    return {name: module.moments for name, module in _running(optimizer).items()}


def adopt_moments(optimizer: nn.Module, merged: dict[str, Moments]) -> None:
    for name, module in _running(optimizer).items():
        module.moments = merged[name]
        module.moments.journal = Moments(module.moments.mean.shape)
        module.refresh()


def journals_of(optimizer: nn.Module) -> dict[str, Moments]:
    return {name: each.journal for name, each in moments_of(optimizer).items() if each.journal}


def merge_journals(optimizer: nn.Module, journals: dict[str, Moments]) -> None:
    for name, module in _running(optimizer).items():
        if (journal := journals[name]).count.any():
            module.moments.merge(journal.count, journal.mean, journal.squares)
            module.refresh()
