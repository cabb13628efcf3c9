"""Adam for many small steps."""

import math
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from drillyard.optim import kernels

BETAS, EPSILON = (0.9, 0.999), 1e-8
# A race can leave a gradient in the mean and lose it from the square. This bounds the step that follows.
_RACING_EPSILON = 1e-5


class Gradients(NamedTuple):
    positions: list[int]  # Of the parameters that the loss depends on.
    tensors: list[Tensor]  # Their gradients, then what clipping divides them by, then 1 if any is not finite, else 0.


class Adam(nn.Module):
    """PyTorch's fused kernel with its default constants, called directly.

    `torch.optim.Adam` spends longer on bookkeeping than a small network does on arithmetic, and imports the compiler
    when it is built. As a module, this one's moments are saved under the names of their parameters.
    """

    steps: Tensor
    skipped: Tensor

    def __init__(
        self,
        named_parameters: Iterable[tuple[str, Tensor]],
        max_grad_norm: float | None = None,
        weight_decay: float = 0.0,
    ) -> None:
        """The decay is AdamW's (Loshchilov and Hutter 2017, arXiv:1711.05101), and it spares the biases."""
        super().__init__()
        trained = {name: tensor for name, tensor in named_parameters if tensor.requires_grad}
        self.names, self.trained = list(trained), list(trained.values())
        self._max_grad_norm, self._epsilon = max_grad_norm, EPSILON
        self._stepped, self.weight_decay = self.trained, weight_decay
        self._rate_scales = [1.0] * len(trained)
        self._decays = [name.endswith("weight") and tensor.dim() > 1 for name, tensor in trained.items()]
        self.register_buffer("steps", torch.zeros(()))
        self.register_buffer("skipped", torch.zeros(()), persistent=False)
        for name, tensor in trained.items():
            for moment in ("mean", "square"):
                self.register_buffer(f"{moment}:{name.replace('.', '/')}", torch.zeros_like(tensor))

    def share(self, common: list[Tensor] | None) -> None:
        """For moments that other processes write too. With `common`, steps move those and then copy them here."""
        self._stepped, self._epsilon = common or self.trained, _RACING_EPSILON

    def scale_rates(self, scales: Mapping[str, float]) -> None:
        """These parameters, by name, are stepped at a multiple of the learning rate."""
        self._rate_scales = [scales.get(name, 1.0) for name in self.names]

    def take_skipped(self) -> int:
        """The steps skipped since the last call."""
        count = int(self.skipped)
        self.skipped.zero_()
        return count

    def gradients(self, loss: Tensor) -> Gradients:
        found = torch.autograd.grad(loss, self.trained, allow_unused=True)
        positions = [position for position, each in enumerate(found) if each is not None]
        gradients = [found[position].contiguous() for position in positions]
        norm = torch.linalg.vector_norm(torch.stack(kernels.norm_of_each(gradients)))
        scale = (norm / (self._max_grad_norm or math.inf)).clamp(min=1)
        return Gradients(positions, [*gradients, scale, (~(norm < math.inf)).float()])

    def step(self, loss: Tensor, learning_rate: float) -> None:
        self.apply_gradients(self.gradients(loss), learning_rate)

    @torch.no_grad()
    def apply_gradients(self, computed: Gradients, learning_rate: float) -> None:
        """A parameter without a gradient stays as it is. A bad step only decays weights, and is counted in `skipped`.

        All share one count of steps, so one that is stepped less often has somewhat larger steps at first.
        """
        positions, (*gradients, scale, is_bad) = computed
        self.skipped.add_(is_bad)
        self.steps.add_(1).sub_(is_bad)
        groups: dict[float, dict[int, Tensor]] = {}
        for position, gradient in zip(positions, gradients, strict=True):
            groups.setdefault(self._rate_scales[position], {})[position] = gradient
        for rate_scale, group in groups.items():
            self._step_group(group, rate_scale * learning_rate, scale, is_bad)
        if self._stepped is not self.trained:
            kernels.copy_all(self.trained, self._stepped)

    def _step_group(self, group: dict[int, Tensor], learning_rate: float, scale: Tensor, is_bad: Tensor) -> None:
        """`group` has gradients by their parameters' positions."""
        positions, gradients = list(group), list(group.values())
        moments: list[Any] = list(self._buffers.values())[2:]
        if self.weight_decay and (decayed := [self._stepped[at] for at in positions if self._decays[at]]):
            kernels.scale_all(decayed, 1 - learning_rate * self.weight_decay)
        kernels.fused_adam(
            [self._stepped[position] for position in positions],
            gradients,
            [moments[2 * position] for position in positions],
            [moments[2 * position + 1] for position in positions],
            [],
            [self.steps] * len(gradients),
            lr=learning_rate,
            beta1=BETAS[0],
            beta2=BETAS[1],
            weight_decay=0.0,
            eps=self._epsilon,
            amsgrad=False,
            maximize=False,
            grad_scale=None if self._max_grad_norm is None else scale,
            found_inf=is_bad,
        )
