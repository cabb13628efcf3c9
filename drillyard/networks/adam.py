"""Adam for many small steps."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn


class Adam(nn.Module):
    """PyTorch's fused kernel with its default constants, called directly.

    `torch.optim.Adam` spends longer on bookkeeping than a small network does on arithmetic, and imports the compiler
    when it is built. As a module, this one's moments are saved under the names of their parameters.
    """

    steps: Tensor
    skipped: Tensor

    def __init__(self, named_parameters: Iterable[tuple[str, Tensor]], max_grad_norm: float | None = None) -> None:
        super().__init__()
        trained = {name.replace(".", "/"): tensor for name, tensor in named_parameters if tensor.requires_grad}
        self._names, self._trained = list(trained), list(trained.values())
        self._max_grad_norm = max_grad_norm
        self.register_buffer("steps", torch.zeros(()))
        self.register_buffer("skipped", torch.zeros(()), persistent=False)
        for name, tensor in trained.items():
            self.register_buffer(f"mean:{name}", torch.zeros_like(tensor))
            self.register_buffer(f"square:{name}", torch.zeros_like(tensor))

    def take_skipped(self) -> int:
        """The steps skipped since the last call."""
        count = int(self.skipped)
        self.skipped.zero_()
        return count

    def descend(self, loss: Tensor, learning_rate: float) -> None:
        """One step. A gradient that is not finite changes nothing and is counted in `skipped`."""
        gradients = torch.autograd.grad(loss, self._trained, materialize_grads=True)
        gradients = tuple(gradient.contiguous() for gradient in gradients)  # The kernel ignores strides.
        norm = torch.linalg.vector_norm(torch.stack(torch._foreach_norm(gradients)))
        is_bad = (norm * 0).nan_to_num_(1.0)
        self.skipped.add_(is_bad)
        self.steps.add_(1).sub_(is_bad)
        buffers: dict[str, Tensor] = self._buffers  # type: ignore[assignment]
        with torch.no_grad():
            torch._fused_adam_(
                self._trained,
                gradients,
                [buffers[f"mean:{name}"] for name in self._names],
                [buffers[f"square:{name}"] for name in self._names],
                [],
                [self.steps] * len(gradients),
                lr=learning_rate,
                beta1=0.9,
                beta2=0.999,
                weight_decay=0.0,
                eps=1e-8,
                amsgrad=False,
                maximize=False,
                grad_scale=None if self._max_grad_norm is None else (norm / self._max_grad_norm).clamp_(min=1),
                found_inf=is_bad,
            )
