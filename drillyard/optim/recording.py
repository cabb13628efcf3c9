"""Records the operators that a function of tensors calls, those of its backward pass too.

It is one eager run, so it takes milliseconds and imports none of torch's compiler. The dispatch mode that it needs is
private to torch, and is named nowhere else.
"""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

import torch
from torch import Tensor
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._python_dispatch import TorchDispatchMode

from drillyard.optim import decompositions

_DECOMPOSITIONS = dict(inspect.getmembers(decompositions, inspect.isfunction))
_ALIASES = {"detach", "alias", "lift_fresh"}
_READ_ONLY_THE_SHAPE = {"empty_like", "zeros_like", "ones_like", "full_like", "new_empty", "new_zeros", "new_full"}


class Origin(Enum):
    STATE = auto()  # An input, a weight or a buffer. Each run reads its memory anew.
    CONSTANT = auto()  # Depends on no state, so the recorded tensor is its value for good.
    COMPUTED = auto()


@dataclass(eq=False)
class Value:
    tensor: Tensor  # A computed one keeps only its shape and type, or a recording would hold every activation.
    origin: Origin


@dataclass(eq=False)
class Operation:
    """One call of an operator that changes none of its arguments. Each tensor among them is a `Value`."""

    operator: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    results: list[Value | None] = field(default_factory=list)

    @property
    def name(self) -> str:
        return _name_of(self.operator)

    @property
    def reads(self) -> list[Value]:
        found: list[Value] = []
        substitute((self.args, self.kwargs), Value, found.append)
        return found


def record(function: Callable[[], Sequence[Tensor]]) -> tuple[list[Operation], list[Value], Sequence[Tensor]]:
    """The calls that the function's results depend on, in order, then the results as values and as tensors."""
    with _Recorder() as recorder:
        results = function()
    outputs = [recorder.value_of(result) for result in results]
    needed, calls = set(outputs), []
    for call in reversed(recorder.calls):
        if not needed.isdisjoint(call.results):
            needed.update(call.reads)
            calls.append(call)
    return calls[::-1], outputs, results


def substitute(argument: Any, kind: type, replace: Callable[[Any], Any]) -> Any:
    """With each instance of `kind` replaced, also inside lists, tuples and dictionaries."""
    if isinstance(argument, list | tuple):
        return type(argument)(substitute(each, kind, replace) for each in argument)
    if isinstance(argument, dict):
        return {name: substitute(each, kind, replace) for name, each in argument.items()}
    return replace(argument) if isinstance(argument, kind) else argument


class _Recorder(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.calls: list[Operation] = []
        self._values: dict[Any, Value] = {}

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Skipping it would first import it, which takes seconds.

    def value_of(self, tensor: Tensor) -> Value:
        return self._values.setdefault(_address_of(tensor), Value(tensor, Origin.STATE))

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = _name_of(operator), kwargs or {}
        if name in _DECOMPOSITIONS:
            with self:
                return _DECOMPOSITIONS[name](*args, **kwargs)
        if name == "_local_scalar_dense" or torch.Tag.nondeterministic_seeded in operator.tags:
            raise ValueError(f"the loss calls {name}, so it is no pure function of its tensors")
        if name.endswith("_"):
            return self._in_place(operator, args, kwargs)
        call = Operation(operator, *substitute((tuple(args), kwargs), Tensor, self.value_of))
        made = operator(*args, **kwargs)
        if name in _ALIASES:
            return made
        is_constant = name in _READ_ONLY_THE_SHAPE or all(value.origin is Origin.CONSTANT for value in call.reads)
        for tensor in made if isinstance(made, list | tuple) else [made]:
            call.results.append(None if tensor is None else self._add(tensor, is_constant))
        if not is_constant:
            self.calls.append(call)
        return made

    def _add(self, tensor: Tensor, is_constant: bool) -> Value:
        shape_only = tensor.new_empty(()).expand(tensor.shape)
        value = Value(tensor, Origin.CONSTANT) if is_constant else Value(shape_only, Origin.COMPUTED)
        self._values.setdefault(_address_of(tensor), value)  # A view that changes nothing stays what it views.
        return value

    def _in_place(self, operator: Any, args: Any, kwargs: Any) -> Tensor:
        """Recorded as its twin that returns a new tensor. Torch's own layers do this to their temporaries."""
        name, target = _name_of(operator), self.value_of(args[0])
        if target.origin is Origin.STATE:
            raise ValueError(f"the loss changes a tensor by {name}")
        with self:
            result = getattr(torch.ops.aten, name.removesuffix("_"))(*args, **kwargs)
        if target.origin is Origin.CONSTANT:
            target.tensor = target.tensor.clone()
        made: Tensor = operator(*args, **kwargs)
        self._values[_address_of(made)] = self.value_of(result)
        return made


def _name_of(operator: Any) -> str:
    return operator.overloadpacket.__name__


def _address_of(tensor: Tensor) -> Any:
    """Autograd hands back a saved tensor as another object, so tensors are told apart by the memory that they view.

    The weak reference lets that memory be freed, and still differs from that of any later storage.
    """
    storage = StorageWeakRef(tensor.untyped_storage())
    return storage, tensor.storage_offset(), tensor.dtype, tensor.shape, tensor.stride()
