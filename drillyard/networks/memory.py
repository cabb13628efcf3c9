"""The recurrent layer."""

import torch
from torch import Tensor, nn

from drillyard.config.network import MemorySettings


class Memory(nn.Module):
    """Its state is one vector of `memory_size` numbers, as Unity keeps it. An LSTM's is h and then c."""

    def __init__(self, inputs: int, settings: MemorySettings) -> None:
        super().__init__()
        self.size = settings.memory_size
        is_lstm = settings.type == "lstm"
        self.output_size = self.size // 2 if is_lstm else self.size
        self.cell: nn.RNNBase = (nn.LSTM if is_lstm else nn.GRU)(inputs, self.output_size, batch_first=True)
        with torch.no_grad():
            for name, parameter in self.cell.named_parameters():
                gates = parameter.split(self.output_size)
                if name.startswith("weight"):
                    for gate in gates:
                        nn.init.xavier_uniform_(gate)
                else:
                    parameter.zero_()
                    gates[1].fill_(1)  # In both cells the second gate keeps the old state, so it starts open.

    def forward(self, values: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """`values` is [sequences x length, inputs], sequence after sequence, and `state` is [sequences, size]."""
        sequences = values.view(len(state), -1, values.shape[1])
        if isinstance(self.cell, nn.LSTM):
            outputs, after = self.cell(sequences, [half.contiguous() for half in state.unsqueeze(0).chunk(2, 2)])
            after = torch.cat(after, 2)
        else:
            outputs, after = self.cell(sequences, state.unsqueeze(0).contiguous())
        return outputs.flatten(0, 1), after[0]
