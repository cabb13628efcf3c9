import numpy as np
import pytest
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import drillyard
from drillyard.cli import main
from drillyard.demos.demo_sources import read_dataset, write_dataset
from drillyard.run.hooks.datasets import novelty_grid
from tests.helpers import ONE_NUMBER, feed, make_collector, make_optimizer, random_reports, transitions_in


def saved_ring(path, seed=0):
    optimizer = make_optimizer(ONE_NUMBER, trainer_type="sac", hyperparameters={"buffer_size": 60})
    collector = make_collector(optimizer)
    for rows, _ in random_reports(np.random.default_rng(seed), 80):
        feed(collector, rows)
        optimizer.add(collector.flush())
    write_dataset(optimizer.replay.table, "Agent", ONE_NUMBER, path)
    return optimizer.replay.table


@pytest.mark.parametrize("seed", range(5))
def test_a_data_set_holds_exactly_the_transitions_of_a_wrapped_ring(tmp_path, seed):
    table = saved_ring(tmp_path / "data.npz", seed)
    assert table.written > 2 * table.capacity
    assert transitions_in(read_dataset(tmp_path / "data.npz").columns) == transitions_in(table.columns)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": 2}, "A newer Drillyard"),
        ({"obs_0": np.zeros((3, 1))}, "obs_0 has the shape"),
        ({"discrete": np.full((60, 1), 2)}, "outside its branch"),
        ({"reward": np.array([print] * 60)}, "is damaged"),
    ],
)
def test_altered_data_sets_are_refused(tmp_path, change, message):
    saved_ring(path := tmp_path / "data.npz")
    np.savez(path, **dict(np.load(path)) | change)
    with pytest.raises(drillyard.InputError, match=message):
        read_dataset(path)


def test_the_grid_runs_row_by_row_from_the_least_novel_frame_to_the_most():
    shades = np.random.default_rng(0).permutation(199).astype(np.uint8)
    grid = novelty_grid(np.tile(shades[:, None, None, None], (1, 3, 2, 4)), shades / 7)
    assert grid.shape == (20, 40, 3)
    assert grid[::2, ::4, 0].ravel().tolist() == list(range(0, 199, 2))


def test_the_explorer_leaves_data_sets_that_cloning_reads_and_pictures_in_tensorboard(tmp_path):
    short = {"max_steps": 1300, "keep_checkpoints": 2, "hyperparameters.dataset_interval": 400}
    overrides = {f"behaviors.Maze.{key}": value for key, value in short.items()}
    folder = drillyard.train("maze_explorer", overrides=overrides, results_dir=tmp_path).run_folder / "Maze"
    assert sorted(path.name for path in folder.glob("dataset-*")) == ["dataset-1200.npz", "dataset-1300.npz"]
    assert len(read_dataset(folder / "dataset-1200.npz").transitions) == 1200
    assert Image.open(folder / "novelty-400.png").size == (260, 260)
    images = EventAccumulator(str(folder), {"images": 0}).Reload().Images("Exploration/Least to Most Novel")
    assert [image.step for image in images] == [400, 800, 1200, 1300]
    overrides["behaviors.Maze.max_steps"] = 1340
    drillyard.train("maze_explorer", overrides=overrides, results_dir=tmp_path, resume=True)
    assert len(read_dataset(folder / "dataset-1340.npz").transitions) == 1340
    assert (
        main(["demo", "clone", str(folder / "dataset-1300.npz"), "--results-dir", str(tmp_path / "c"), "--epochs", "1"])
        == 0
    )
    assert list((tmp_path / "c").rglob("*.onnx"))
