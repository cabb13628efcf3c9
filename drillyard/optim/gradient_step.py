"""One step of Adam on a module's loss: eagerly, compiled as one graph, or replayed as a CUDA graph."""

import logging
import re
import threading
from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from drillyard.experience.batch import Tensors
from drillyard.optim import compiling
from drillyard.optim.adam import Adam

log = logging.getLogger(__name__)

# Compiling takes about 40 s and saves about a millisecond a step. Runs far too short to gain never read the cache.
_STEPS_TO_REPAY, _STEPS_TO_USE_CACHE = 40_000, 5000
_MOST_VARIANTS, _SIGHTINGS_OF_A_LATER_VARIANT = 4, 500
_UNREAD_BY_LOSSES = re.compile(r"(signals|cloning|\w*adam)\.")
# Threaded behaviors each have a thread, and tracing and capturing both keep state for the whole process.
_ONE_AT_A_TIME = threading.Lock()


@dataclass(frozen=True)
class CompilePlan:
    mode: str  # "auto", "always" or "never".
    steps: float  # The gradient steps that the run is expected to take.
    description: str  # Of everything that the loss depends on beside its tensors.


class GradientStep:
    """`module(tensors)` returns the loss and a dictionary of tensors to hand back, and has no other effect.

    That is the one definition: the fast ways trace it. Each set of input shapes is a variant of its own, and one that
    cannot be made fast, for whatever reason, runs eagerly.
    """

    def __init__(self, module: nn.Module, adam: Adam, plan: CompilePlan) -> None:
        self._module = module
        self._adam = adam
        self._plan = plan
        self.expect(share_left=1)
        self._variants: dict[Any, tuple[compiling.Step, list[str]]] = {}
        self._sightings: Counter[Any] = Counter()
        self._state: dict[str, Tensor] = {}
        self._fixed: list[Tensor] = []

    def expect(self, share_left: float) -> None:
        """A resumed run has only a share of the planned steps left to repay compiling."""
        self._plan = plan = replace(self._plan, steps=self._plan.steps * share_left)
        self.is_compiled = plan.mode == "always" or (plan.mode == "auto" and plan.steps >= _STEPS_TO_USE_CACHE)

    def __call__(self, tensors: Tensors, rate: float) -> dict[str, Tensor]:
        if self.is_compiled:
            shapes = tuple((name, tensor.shape) for name, tensor in tensors.items())
            if variant := self._variants.get(shapes) or self._consider(shapes, tensors):
                step, names = variant
                return dict(zip(names, step(self._arguments(tensors, rate)), strict=True))
        loss, outputs = self._module.forward(tensors)
        self._adam.step(loss, rate)
        return {name: value.detach() for name, value in outputs.items()}

    def _arguments(self, tensors: Tensors, rate: float) -> list[Tensor]:
        return [*self._fixed, *tensors.values(), torch.full((), rate, device=self._fixed[0].device)]

    def _consider(self, shapes: Any, tensors: Tensors) -> tuple[compiling.Step, list[str]] | None:
        self._sightings[shapes] += 1
        is_new = self._sightings[shapes] == 1
        is_common = self._sightings[shapes] == _SIGHTINGS_OF_A_LATER_VARIANT
        if not (is_new or is_common) or len(self._variants) >= _MOST_VARIANTS:
            return None
        named = [*self._module.named_parameters(), *self._module.named_buffers()]
        self._state = {name: tensor.detach() for name, tensor in named if not _UNREAD_BY_LOSSES.match(name)}
        self._fixed = [*self._state.values(), *self._adam.buffers()]
        repays = self._plan.steps >= _STEPS_TO_REPAY and (is_common or len(self._sightings) == 1)
        try:
            with _ONE_AT_A_TIME:
                step = self._make(shapes, tensors, may_compile=repays or self._plan.mode == "always")
            if step:
                with torch.no_grad():
                    self._variants[shapes] = step, list(self._module.forward(tensors)[1])
        except Exception as error:  # Compilers and drivers fail in countless ways, and none should end a run.
            log.warning(f"Updates run eagerly, because they could not be made faster: {str(error).strip()[:200]}")
            self.is_compiled = False
        return self._variants.get(shapes)

    def _make(self, shapes: Any, tensors: Tensors, may_compile: bool) -> compiling.Step | None:
        examples, names = self._arguments(tensors, 0.0), list(tensors)

        def step(arguments: list[Tensor]) -> list[Tensor]:
            state = dict(zip(self._state, arguments, strict=False))
            trained = {name: state[name].detach().requires_grad_() for name in self._adam.names}
            inputs = Tensors(zip(names, arguments[len(self._fixed) : -1], strict=True))
            loss, outputs = torch.func.functional_call(self._module, state | trained, (inputs,))
            gradients = torch.autograd.grad(loss, list(trained.values()), materialize_grads=True)
            # Cloned first, since an output may be a view of a weight that is about to change.
            results = [value.detach().clone() for value in outputs.values()]
            moments = arguments[len(state) : len(self._fixed)]
            self._adam.step_traceably([state[name] for name in trained], gradients, moments, arguments[-1])
            return results

        if examples[0].is_cuda:
            return compiling.capture(step, examples, len(self._fixed))
        path = compiling.library_path(f"{self._plan.description} {shapes} {[each.shape for each in self._fixed]}")
        if not path.exists():
            if not may_compile:
                return None
            if not compiling.has_compiler():
                log.log(
                    logging.WARNING if self._plan.mode == "always" else logging.INFO,
                    "With a C++ compiler, updates would be faster.",
                )
                self.is_compiled = False
                return None
            log.info("Compiling the update, which takes about a minute. Later runs with these settings reuse it.")
            compiling.build(step, examples, path)
        try:
            return compiling.load(path)
        except RuntimeError:
            path.unlink(missing_ok=True)  # So that the next run builds it anew.
            raise
