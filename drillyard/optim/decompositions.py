"""Operators of torch that ONNX lacks, in terms of those that it has.

A recording calls each function here in place of the operator of the same name, with that operator's arguments.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

_NO_REDUCTION, _MEAN = 0, 1
_NORM_EPSILON = 1e-5  # Torch's default, which every layer of Drillyard keeps.


def addcmul(base: Tensor, first: Tensor, second: Tensor, value: float = 1) -> Tensor:
    return base.add(first * second, alpha=value)


def baddbmm(bias: Tensor, first: Tensor, second: Tensor) -> Tensor:
    return first.bmm(second) + bias


def masked_fill(values: Tensor, mask: Tensor, fill: float) -> Tensor:
    return torch.where(mask, values.new_full((), fill), values)


def rsub(first: Tensor, second: Any, alpha: float = 1) -> Tensor:
    return first * -alpha + second


def silu(x: Tensor) -> Tensor:
    return x * x.sigmoid()


def silu_backward(gradient: Tensor, x: Tensor) -> Tensor:
    gate = x.sigmoid()  # The graph reuses the forward pass's, and the product too.
    y = x * gate
    return gradient * (gate + y - y * gate)


def sigmoid_backward(gradient: Tensor, y: Tensor) -> Tensor:
    return gradient * (y - y * y)


def tanh_backward(gradient: Tensor, y: Tensor) -> Tensor:
    return gradient - gradient * y * y


def elu_backward(gradient: Tensor, alpha: float, scale: float, inner: float, is_result: bool, x: Tensor) -> Tensor:
    assert (alpha, scale, inner, is_result) == (1, 1, 1, False)
    return gradient * x.clamp(max=0).exp()


def softplus(x: Tensor) -> Tensor:
    return x.relu() + ((-x.abs()).exp() + 1).log()


def softplus_backward(gradient: Tensor, x: Tensor, beta: float, threshold: float) -> Tensor:
    return gradient * (x * beta).sigmoid()


def _softmax_backward_data(gradient: Tensor, y: Tensor, dim: int, dtype: torch.dtype) -> Tensor:
    return y * (gradient - (gradient * y).sum(dim, True))


def _log_softmax_backward_data(gradient: Tensor, y: Tensor, dim: int, dtype: torch.dtype) -> Tensor:
    return gradient - y.exp() * gradient.sum(dim, True)


def mse_loss(values: Tensor, targets: Tensor, reduction: int = _MEAN) -> Tensor:
    assert reduction == _MEAN
    return (values - targets).pow(2).mean()


def mse_loss_backward(gradient: Tensor, values: Tensor, targets: Tensor, reduction: int) -> Tensor:
    return (values - targets) * (gradient * (2 / values.numel()))


def huber_loss(values: Tensor, targets: Tensor, reduction: int = _MEAN, delta: float = 1) -> Tensor:
    assert reduction == _NO_REDUCTION
    errors = values - targets
    slopes = errors.clamp(-delta, delta)
    return slopes * (errors - slopes * 0.5)


def huber_loss_backward(gradient: Tensor, values: Tensor, targets: Tensor, reduction: int, delta: float) -> Tensor:
    return gradient * (values - targets).clamp(-delta, delta)


def native_layer_norm_backward(
    gradient: Tensor,
    x: Tensor,
    shape: Sequence[int],
    mean: Tensor,
    inverse_std: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    wanted: Sequence[bool],
) -> tuple[Tensor | None, ...]:
    assert len(shape) == 1
    # Without a learned scale, this repeats the forward pass, whose result the graph then reuses.
    z = torch.native_layer_norm(x, shape, None, None, _NORM_EPSILON)[0] if weight is None else (x - mean) * inverse_std
    rows = list(range(x.dim() - 1))
    of_z = gradient if weight is None else gradient * weight
    of_x = (of_z - of_z.mean(-1, True) - z * (of_z * z).mean(-1, True)) * inverse_std
    gradients = of_x, (gradient * z).sum(rows), gradient.sum(rows)
    return tuple(each if is_wanted else None for each, is_wanted in zip(gradients, wanted, strict=True))


def slice_backward(gradient: Tensor, shape: Sequence[int], dim: int, start: int, end: int, step: int) -> Tensor:
    assert step == 1
    start, end, _ = slice(start, end).indices(shape[dim])
    before, after = ([*shape[:dim], size, *shape[dim:][1:]] for size in (start, shape[dim] - end))
    return torch.cat([gradient.new_zeros(before), gradient, gradient.new_zeros(after)], dim)


def select_backward(gradient: Tensor, shape: Sequence[int], dim: int, index: int) -> Tensor:
    index %= shape[dim]
    return slice_backward(gradient.unsqueeze(dim), shape, dim, index, index + 1, 1)


def stack(parts: Sequence[Tensor], dim: int = 0) -> Tensor:
    return torch.cat([part.unsqueeze(dim) for part in parts], dim)
