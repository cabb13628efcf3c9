"""The network that acts and is exported."""

from collections.abc import Sequence

from torch import Tensor, nn

from drillyard.config.algorithms import PolicyKind
from drillyard.config.behavior import BehaviorSettings
from drillyard.config.network import ActionLimits, NetworkSettings
from drillyard.errors import InputError
from drillyard.networks.body import Body
from drillyard.networks.distributions import ActionDistribution
from drillyard.networks.heads import CategoricalHead, GaussianHead, SquashedGaussianHead, TanhHead
from drillyard.networks.inputs import Traces, as_learned, as_sent
from drillyard.networks.limits import Limiter
from drillyard.networks.normalizer import Preprocessor
from drillyard.specs import BehaviorSpec

_CONTINUOUS_HEADS = {"clipped": GaussianHead, "squashed": SquashedGaussianHead, "greedy": TanhHead}


class Actor(nn.Module):
    """Preprocessor, body, and a head for each kind of action. `kind` chooses the continuous head."""

    def __init__(
        self,
        spec: BehaviorSpec,
        settings: NetworkSettings,
        kind: PolicyKind = "clipped",
        limits: ActionLimits | None = None,
    ) -> None:
        super().__init__()
        size, branches = spec.actions.continuous_size, spec.actions.branches
        if not (size or branches) or 0 in branches:
            raise InputError(
                f"A behavior has {spec}, so there is nothing to choose. "
                "Give it continuous actions, or discrete branches of size 1 or more."
            )
        self.spec, self.kind = as_sent(spec), kind
        self.sensors = as_learned(spec, settings, limits).observations
        self.limiter = Limiter(self.spec, limits) if limits else None  # Whoever acts with the actor applies it.
        self.preprocessor = Preprocessor(self.sensors, settings)
        self.preprocessor.skips_zeros = bool(limits and limits.delay)
        self.body = Body(self.sensors, settings)
        self.traces = Traces(self.sensors[:-1], settings) if settings.traces else None
        self.memory_size = self.traces.size if self.traces else self.body.memory_size  # What the game carries.
        width, init = self.body.output_size, settings.weight_init
        self.continuous = _CONTINUOUS_HEADS[kind](width, size, init) if size else None
        self.discrete = CategoricalHead(width, branches, init, kind == "greedy") if branches else None
        self.output_layers: dict[str, nn.Linear] = {}  # Of "mean", "log_std" and "logits", those that it has.
        for head in filter(None, (self.continuous, self.discrete)):
            self.output_layers |= {name: part for name, part in head.named_children() if isinstance(part, nn.Linear)}

    @staticmethod
    def of(spec: BehaviorSpec, settings: BehaviorSettings) -> "Actor":
        return Actor(spec, settings.network_settings, settings.hyperparameters.policy_kind, settings.action_limits)

    def forward(
        self, observations: Sequence[Tensor], allowed: Tensor | None = None, memory: Tensor | None = None
    ) -> tuple[ActionDistribution, Tensor | None]:
        """The distribution and the memory afterwards. `allowed` is bool [batch, choices of all branches]."""
        features, memory = self.body.forward(self.preprocessor.forward(observations), memory)
        return self.distribution(features, allowed), memory

    def raw_outputs(self, observations: Sequence[Tensor], memory: Tensor | None) -> dict[str, Tensor]:
        """From all observations but the traces: what each of the `output_layers` gives, by name, and `memory_after`."""
        if self.traces is None or memory is None:
            features, memory = self.body.forward(self.preprocessor.forward(observations), memory)
        else:
            inputs = self.preprocessor.forward([*observations, memory])
            features, memory = self.body.encode(inputs), self.traces.forward(inputs, memory)
        outputs = {name: layer.forward(features) for name, layer in self.output_layers.items()}
        return outputs if memory is None else outputs | {"memory_after": memory}

    def blank_memory(self, rows: int) -> Tensor | None:
        size = self.body.memory_size
        return next(self.parameters()).new_zeros(rows, size) if size else None

    def distribution(self, features: Tensor, allowed: Tensor | None) -> ActionDistribution:
        continuous = None if self.continuous is None else self.continuous.forward(features)
        discrete = None if self.discrete is None else self.discrete.forward(features, allowed)
        return ActionDistribution(continuous, discrete)
