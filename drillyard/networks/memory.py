"""The recurrent layer: an LSTM or a GRU."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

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

    def states_along(self, sequences: Tensor, state: Tensor) -> Tensor:
        """The state after every step, [sequences, length, size]. Its first `output_size` entries are the output.

        A fused LSTM gives only the last c. The gates follow from its outputs, though, and each c from the gates.
        """
        outputs, _ = self._run(sequences, state)
        if not isinstance(self.cell, nn.LSTM):
            return outputs
        (first, cell), (to_inputs, to_state, input_bias, state_bias) = state.chunk(2, 1), self.cell.parameters()
        before = torch.cat([first.unsqueeze(1), outputs[:, :-1]], 1)
        gates = functional.linear(sequences, to_inputs, input_bias) + functional.linear(before, to_state, state_bias)
        write, keep, candidate, _ = gates.transpose(0, 1).chunk(4, 2)
        steps = zip(write.sigmoid() * candidate.tanh(), keep.sigmoid(), strict=True)
        return torch.cat([outputs, torch.stack([cell := added.addcmul(kept, cell) for added, kept in steps], 1)], 2)

    def _run(self, sequences: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        if isinstance(self.cell, nn.LSTM):
            outputs, after = self.cell(sequences, [half.contiguous() for half in state.unsqueeze(0).chunk(2, 2)])
            return outputs, torch.cat(after, 2)[0]
        if sequences.is_cpu and sequences.shape[1] > 1:
            to_inputs, to_state, input_bias, state_bias = self.cell.parameters()
            from_inputs = functional.linear(sequences.transpose(0, 1), to_inputs, input_bias)
            states = _GRUSteps.apply(from_inputs, state, to_state, state_bias)
            return states.transpose(0, 1), states[-1]
        outputs, after = self.cell(sequences, state.unsqueeze(0).contiguous())
        return outputs, after[0]


class _GRUSteps(torch.autograd.Function):
    """A GRU along sequences, for the CPU, where torch has no fused one and finds the weights' gradient at every step.

    Here a step is one product in each direction. All else in the backward pass is computed for all steps at once.
    """

    @staticmethod
    def forward(context: Any, from_inputs: Tensor, state: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        """From the inputs' share of the gates, [steps, sequences, 3 x size], to the state after each step."""
        size, states, kept = state.shape[1], [state], []
        for to_gates, to_candidate in zip(from_inputs[..., : 2 * size], from_inputs[..., 2 * size :], strict=True):
            from_state = functional.linear(states[-1], weight, bias)
            gates, recalled = (to_gates + from_state[:, : 2 * size]).sigmoid(), from_state[:, 2 * size :]
            candidate = torch.addcmul(to_candidate, gates[:, :size], recalled).tanh()
            states.append(torch.addcmul(candidate, gates[:, size:], states[-1] - candidate))
            kept.append((gates, recalled, candidate))
        context.save_for_backward(weight, _by_step(states[:-1]), *map(_by_step, zip(*kept, strict=True)))
        return _by_step(states[1:])

    @staticmethod
    def backward(context: Any, of_outputs: Tensor) -> tuple[Tensor, ...]:
        weight, before, gates, recalled, candidates = context.saved_tensors
        reset, keep = gates.chunk(2, 2)
        # What the gradient of a new state is multiplied by, to give that of each gate before its activation.
        to_candidate = (1 - keep) * (1 - candidates * candidates)
        to_gates = [to_candidate * recalled * reset * (1 - reset), (before - candidates) * keep * (1 - keep)]
        factors = torch.stack([*to_gates, to_candidate * reset], 2)
        of_state, totals = torch.zeros_like(of_outputs[0]), []
        for step in reversed(range(len(before))):
            totals.append(total := of_state + of_outputs[step])
            of_state = torch.addmm(total * keep[step], (factors[step] * total.unsqueeze(1)).flatten(1), weight)
        of_states = _by_step(totals[::-1]).unsqueeze(2)
        of_hidden = (factors * of_states).view(-1, len(weight))
        of_inputs = (torch.stack([*to_gates, to_candidate], 2) * of_states).flatten(2)
        return of_inputs, of_state, of_hidden.T @ before.flatten(0, 1), of_hidden.sum(0)


def _by_step(parts: Any) -> Tensor:
    """`torch.stack`, as two operators in a recording and not one for each part."""
    return torch.cat(list(parts)).view(len(parts), *parts[0].shape)
