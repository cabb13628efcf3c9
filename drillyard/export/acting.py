"""An actor as a model for the trainer's own use, which ends at the raw outputs of its heads."""

from drillyard.export.graph import Graph
from drillyard.export.model import write_features
from drillyard.networks.actor import Actor


def build_acting_model(actor: Actor) -> bytes:
    """Has the inputs of Unity's model, less the masks. Gives what `Actor.raw_outputs` gives."""
    graph, size = Graph(), actor.body.memory_size
    features, memory = write_features(graph, actor, "sentis")
    if memory is not None:
        graph.output("memory_after", graph.reshape(memory, -1, size), ["batch", size])
    for name, layer in actor.output_layers.items():
        graph.output(name, graph.module(layer, features), ["batch", layer.out_features])
    return graph.to_model("acting").SerializeToString()
