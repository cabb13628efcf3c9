"""Seeds for the parts of a run."""

import numpy as np


def child_seed(seed: int, *key: int) -> int:
    """Unrelated to those of other keys and of neighbouring seeds. Copies may count up from it and stay in 31 bits."""
    return int(np.random.SeedSequence(seed, spawn_key=key).generate_state(1)[0]) >> 2
