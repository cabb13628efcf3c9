"""One body for several behaviors. Each keeps a whole actor, in which the shared layers are the same memory.

So nothing else knows: each behavior has its own first layer, heads, critics and Adam, and is saved and exported alone.
"""

import logging
from collections import defaultdict

from torch import nn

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


def leave_body(actor: Actor) -> None:
    """For a behavior that has finished, whose own layers could no longer follow the others' changes."""
    for parameter in _shared_layers(actor):
        parameter.data = parameter.data.clone()


class SharedBodies:
    def __init__(self) -> None:
        self._members: dict[str, dict[str, Actor]] = defaultdict(dict)

    def join(self, body: str, behavior: str, actor: Actor, is_trained: bool) -> None:
        """The first member's weights become the body's."""
        if not (own := _shared_layers(actor)):
            raise InputError(f"'{behavior}' has one hidden layer, which it must keep. Give shared_body 2 or more.")
        members = self._members[body]
        if members:
            name, first = next(iter(members.items()))
            if _describe(first) != _describe(actor) or _shared_layers(first)[0].device != own[0].device:
                raise InputError(
                    f"'{name}' and '{behavior}' cannot share the body '{body}': one has {_describe(first)}, and the "
                    f"other {_describe(actor)}. Give them the same network_settings, and one --torch-device."
                )
            pairs = list(zip(own, _shared_layers(first), strict=True))
            if is_trained and not all(mine.equal(theirs) for mine, theirs in pairs):
                log.warning(f"{behavior}: its saved body differs from that of '{name}', which it takes over.")
            for mine, theirs in pairs:
                mine.data = theirs.data
        members[behavior] = actor

    def warn_of_unshared(self) -> None:
        for body, members in self._members.items():
            if len(members) == 1:
                log.warning(f"Only '{next(iter(members))}' trained with the shared_body '{body}', so none was shared.")
