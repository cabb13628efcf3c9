import tracemalloc

import numpy as np

from drillyard.experience.table import Table, load_table, save_table


def test_loading_takes_little_memory_beside_the_table(tmp_path):
    layout = {"obs_0": ((20_000,), "uint8"), "next": ((), "int64")}
    old, new = Table(layout, 1000), Table(layout, 1000)
    old.columns["obs_0"][:], old.columns["next"][:], old.written = np.arange(1000)[:, None] % 251, -1, 1300
    save_table(old, tmp_path / "table.npz")
    tracemalloc.start()
    load_table(new, tmp_path / "table.npz")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < new.columns["obs_0"].nbytes / 4
    assert np.array_equal(new.columns["obs_0"], np.roll(old.columns["obs_0"], -300, 0))
