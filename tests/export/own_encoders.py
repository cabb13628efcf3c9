"""Encoders as users write them, right and wrong."""

import torch
from torch import nn

from drillyard import Encoder


class Pooled(Encoder):
    """Every standard layer that is exported as it is."""

    def __init__(self, shape, width, channels=4):
        super().__init__(shape, width)
        images = nn.Sequential(
            nn.Conv2d(shape[0], channels, (3, 2), padding=(1, 0), bias=False),
            nn.ELU(0.5),
            nn.Conv2d(channels, channels, 2, dilation=2, groups=2),
            nn.AvgPool2d(2, padding=1),
            nn.LeakyReLU(0.3),
            nn.MaxPool2d(2, 1),
            nn.Flatten(),
        )
        dense = nn.Linear(images(torch.zeros(1, *shape)).shape[1], width, bias=False)
        self.layers = nn.Sequential(images, dense, nn.LayerNorm(width), nn.Identity(), nn.Sigmoid(), nn.Tanh())


class Gated(Encoder):
    def __init__(self, shape, width):
        super().__init__(shape, width)
        self.value, self.gate = nn.Linear(shape[0], 11), nn.Linear(shape[0], 11)

    def forward(self, observations):
        return self.value(observations) * self.gate(observations).sigmoid() + 1

    def to_onnx(self, graph, observations):
        gate = graph.op("Sigmoid", graph.module(self.gate, observations))
        return graph.op("Add", graph.op("Mul", graph.module(self.value, observations), gate), 1)


class Flat(Encoder):
    def __init__(self, shape, width):
        super().__init__(shape, width)
        self.layers = nn.Flatten()


class Unexportable(Encoder):
    def __init__(self, shape, width):
        super().__init__(shape, width)
        self.layers = nn.Sequential(nn.Linear(shape[0], width), nn.GELU())


class ExportsSomethingElse(Flat):
    def forward(self, observations):
        return 2 * self.layers(observations)


class ExportsAnUnknownOperator(Flat):
    def to_onnx(self, graph, observations):
        return graph.op("Gelu", observations)


class Misshapen(Flat):
    def forward(self, observations):
        return observations.sum(1)


class MixesAgents(Flat):
    def forward(self, observations):
        return observations.sum(0, keepdim=True)


def choice(name, *sensors, **options):
    """An entry of `network_settings.encoders`."""
    return {"type": f"tests.export.own_encoders:{name}", "sensors": list(sensors), "options": options}
