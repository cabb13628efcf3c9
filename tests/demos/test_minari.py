from contextlib import nullcontext

import gymnasium
import numpy as np
import pytest

from drillyard.demos.demo_sources import load_demonstrations
from drillyard.errors import InputError

minari = pytest.importorskip("minari")
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # Minari asks for an author and a description.


@pytest.fixture
def dataset(tmp_path, monkeypatch):
    from minari.data_collector import EpisodeBuffer

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    episodes = [
        EpisodeBuffer(
            id=number,
            observations=np.float32([[0, 0, 1], [0, 0, 2], [0, 0, 3]]),
            actions=np.float32([[2], [-1]]),
            rewards=[1.0, float(number)],
            terminations=[False, number == 0],
            truncations=[False, True],
            infos={},
        )
        for number in range(2)
    ]
    minari.create_dataset_from_buffers("swing-v0", episodes, env=gymnasium.make("Pendulum-v1"))
    return tmp_path / "swing-v0"


@pytest.mark.parametrize("by_id", [True, False])
def test_a_dataset_is_read_with_its_actions_brought_to_the_trainers_range(dataset, by_id):
    demo = load_demonstrations("minari:swing-v0" if by_id else str(dataset))
    columns, rows = demo.columns, demo.transitions
    assert columns["obs_0"][rows, 2].tolist() == [1, 2, 1, 2]
    assert columns["continuous"][rows, 0].tolist() == [1, -0.5, 1, -0.5]
    assert columns["ending"][rows].tolist() == [0, 1, 0, 2]
    assert (demo.behavior, demo.describe()["returns"]) == ("Pendulum", [1, 2])


def test_a_dataset_that_is_not_on_the_machine_is_not_downloaded(dataset):
    with pytest.raises(InputError, match="minari:other-v0 is not on this machine"):
        load_demonstrations("minari:other-v0")


@pytest.mark.parametrize("jpeg", [True, False])
def test_jpeg_images_are_refused_only_where_they_must_be_exact(dataset, jpeg):
    from minari.data_collector import EpisodeBuffer

    frames = np.random.default_rng(0).integers(256, size=(2, 32, 32, 3), dtype=np.uint8)
    space = gymnasium.spaces.Dict({"view": gymnasium.spaces.Box(0, 255, (32, 32, 3), np.uint8)})
    episode = EpisodeBuffer(0, None, None, {"view": frames}, np.array([1]), [0.0], [True], [False], {})
    minari.create_dataset_from_buffers(
        "seen-v0", [episode], observation_space=space, action_space=gymnasium.spaces.Discrete(2), jpeg_encoding=jpeg
    )
    assert (load_demonstrations("minari:seen-v0").columns["obs_0"] == frames.transpose(0, 3, 1, 2)).all() != jpeg
    assert len(load_demonstrations("minari:swing-v0", lossless=True).transitions) == 4
    with pytest.raises(InputError, match="jpeg_encoding=False") if jpeg else nullcontext():
        load_demonstrations("minari:seen-v0", lossless=True)
