"""The networks written out for one observation at a time, as functions of a checkpoint's tensors by name."""

import math

import torch
from torch.nn.functional import silu

MEMORY_SIZE, HEADS = 6, 4
BLANK = torch.zeros(MEMORY_SIZE, dtype=torch.float64)


def dense(weights, name, x):
    return weights[f"{name}.weight"] @ x + weights[f"{name}.bias"]


def standard(x):
    return (x - x.mean()) / (x.var(correction=0) + 1e-5).sqrt()


def layers(weights, name):
    return [key.removesuffix(".weight") for key in weights if key.startswith(f"{name}.layers.") and "weight" in key]


def mlp(weights, name, x):
    for layer in layers(weights, name):
        x = silu(dense(weights, layer, x))
    return x


def lstm(weights, name, x, memory):
    """The output and the memory afterwards. A network that has no memory passes `x` on."""
    if f"{name}.cell.weight_ih_l0" not in weights:
        return x, memory
    h, c = memory.chunk(2)
    parts = (("ih", x), ("hh", h))
    gates = sum(weights[f"{name}.cell.weight_{k}_l0"] @ v + weights[f"{name}.cell.bias_{k}_l0"] for k, v in parts)
    write, keep, new, read = gates.chunk(4)
    c = keep.sigmoid() * c + write.sigmoid() * new.tanh()
    h = read.sigmoid() * c.tanh()
    return h, torch.cat([h, c])


def body(weights, name):
    """A function from a record and a memory to features and the memory afterwards, as are the next two."""
    return lambda record, memory: lstm(weights, f"{name}.memory", mlp(weights, f"{name}.trunk", record.seen), memory)


def critic_state(weights, name):
    def advance(record, memory):
        if not layers(weights, f"{name}.recall.trunk"):
            return record.seen, memory
        recalled, memory = body(weights, f"{name}.recall")(record, memory)
        return torch.cat([record.seen, recalled]), memory

    return advance


def group_body(weights, tokens_of):
    """One block of self-attention over the tokens, their mean, and then the usual layers."""

    def advance(record, memory):
        tokens = [standard(silu(dense(weights, f"critic.{kind}", x))) for kind, x in tokens_of(record)]
        queries, keys, values = (
            torch.stack([dense(weights, f"critic.attention.{part}", token).view(HEADS, -1) for token in tokens])
            for part in ("query", "key", "value")
        )
        attended = []
        for token, query in zip(tokens, queries, strict=True):
            shares = ((keys * query).sum(2, keepdim=True) / math.sqrt(len(token))).softmax(0)
            attended.append(standard(token + dense(weights, "critic.attention.out", (shares * values).sum(0).ravel())))
        return lstm(weights, "critic.memory", mlp(weights, "critic.pooled", sum(attended) / len(tokens)), memory)

    return advance


def twin_dense(weights, name, twin, x):
    return weights[f"{name}.weight"].chunk(2)[twin] @ x + weights[f"{name}.bias"][twin, 0]


def twin_hidden(weights, name, twin, x, layer_norm):
    for layer in layers(weights, f"{name}.trunk"):
        x = twin_dense(weights, layer, twin, x)
        x = silu(standard(x) if layer_norm else x)
    return x


def twin_q(weights, name, twin, x, signals, layer_norm):
    """[signals, choices of all branches], or [signals, 1] without branches."""
    hidden = twin_hidden(weights, name, twin, x, layer_norm)
    return torch.stack([twin_dense(weights, f"{name}.heads.{signal}", twin, hidden) for signal in signals])


def unroll(advance, records, memory=BLANK, burn_in=0):
    """The output at each record, and the memory before each. No gradient reaches the first `burn_in` records."""
    outputs, memories = [], []
    for position, record in enumerate(records):
        memories.append(memory.detach())
        output, memory = advance(record, memory.detach() if position == burn_in else memory)
        outputs.append(output)
    return outputs, memories
