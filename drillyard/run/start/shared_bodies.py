"""One body for several behaviors. Each keeps a whole actor, in which the shared layers are the same memory.

So nothing else knows: each behavior has its own first layer, heads, critics and Adam, and is saved and exported alone.
"""

import logging
from collections import defaultdict

from torch import nn

from drillyard.acting.policy import Policy
from drillyard.errors import InputError
from drillyard.networks.actor import Actor

log = logging.getLogger(__name__)


def _shared_layers(actor: Actor) -> list[nn.Parameter]:
    trunk = actor.body.trunk
    return [*trunk.layers[1:].parameters(), *trunk.norms[1:].parameters()]


def _describe(actor: Actor) -> str:
    trunk = actor.body.trunk
    widths = [layer.out_features for layer in trunk.layers]
    return f"hidden layers {widths}, {trunk.activation}{', layer_norm' * bool(trunk.norms)}"


def unshare_body(actor: Actor) -> None:
    """For a behavior that has finished, whose own layers could no longer follow the others' changes."""
    for parameter in _shared_layers(actor):
        parameter.data = parameter.data.clone()


class SharedBodies:
    def __init__(self) -> None:
        self._members: dict[str, dict[str, Policy]] = defaultdict(dict)
        self._loaded: set[str] = set()  # The bodies whose weights came from a checkpoint.

    def join(self, body: str, behavior: str, policy: Policy, is_loaded: bool) -> None:
        """Weights that have been loaded or trained win over fresh ones, and otherwise the first member's do."""
        if not (own := _shared_layers(actor := policy.backend.actor)):
            raise InputError(f"'{behavior}' has one hidden layer, which it must keep. Give shared_body 2 or more.")
        if members := self._members[body]:
            name, first = next((name, member.backend.actor) for name, member in members.items())
            if _describe(first) != _describe(actor) or _shared_layers(first)[0].device != own[0].device:
                raise InputError(
                    f"'{name}' and '{behavior}' cannot share the body '{body}': one has {_describe(first)}, and the "
                    f"other {_describe(actor)}. Give them the same network_settings, and one --torch-device."
                )
            pairs = list(zip(own, _shared_layers(first), strict=True))
            is_fresh = body not in self._loaded and not any(member.version for member in members.values())
            if is_loaded and not is_fresh and not all(mine.equal(theirs) for mine, theirs in pairs):
                log.warning(f"{behavior}: its saved body differs from that of '{name}', which it takes over.")
            for mine, theirs in pairs:
                mine.data = theirs.data.copy_(mine.data) if is_loaded and is_fresh else theirs.data
        members[behavior] = policy
        self._loaded |= {body} if is_loaded else set()
