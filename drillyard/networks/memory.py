"""The recurrent layer."""

import torch
from torch import Tensor, nn

from drillyard.config.network import MemorySettings


class Memory(nn.Module):
    """Its state is one vector of `memory_size` numbers, as Unity keeps it. An LSTM's is h and then c."""

    def __init__(self, inputs: int, settings: MemorySettings) -> None:
        super().__init__()
        self.size = settings.memory_size
        self.burn_in = 0  # The steps of a sequence that only refresh its stored state, and so pass no gradient.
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
        if 0 < self.burn_in < sequences.shape[1]:
            first, warm = self._run(sequences[:, : self.burn_in], state)
            # A blank state is an episode's exact start, from which every step is learned.
            warm = torch.where(state.any(1, keepdim=True), warm.detach(), warm)
            rest, after = self._run(sequences[:, self.burn_in :], warm)
            return torch.cat([first, rest], 1).flatten(0, 1), after
        outputs, after = self._run(sequences, state)
        return outputs.flatten(0, 1), after

    def _run(self, sequences: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        if isinstance(self.cell, nn.LSTM):
            outputs, after = self.cell(sequences, [half.contiguous() for half in state.unsqueeze(0).chunk(2, 2)])
            return outputs, torch.cat(after, 2)[0]
        outputs, after = self.cell(sequences, state.unsqueeze(0).contiguous())
        return outputs, after[0]
