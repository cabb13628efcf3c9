"""Records what a Gymnasium or PettingZoo environment renders."""

import logging
import os
import zlib
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
from PIL import Image

from drillyard.config.run import RunSettings
from drillyard.envs.pool import EnvPool, StepResult
from drillyard.errors import InputError
from drillyard.evaluation.eval_env import is_unity
from drillyard.system.files import user_path

log = logging.getLogger(__name__)

_MAX_EPISODES = 3
_MAX_FRAMES = 1000
_FPS = 30


class Video(AbstractContextManager["Video"]):
    """Of the first three episodes, up to a thousand frames. It sets the environment's `render_mode` where it can."""

    def __init__(self, path: str | os.PathLike[str], run_settings: RunSettings) -> None:
        if run_settings.envs:
            raise InputError("A video shows one environment, and this run has several. Name it with --env.")
        settings = run_settings.env_settings
        self._path = user_path(path)
        if self._path.suffix.lower() not in (".gif", ".webp", ".mp4"):
            raise InputError(f"The video {self._path} must end in .gif, .webp or .mp4.")
        if is_unity(settings.env_path):
            raise InputError(
                "A video needs a Gymnasium or PettingZoo environment. Unity sends no picture of its window."
            )
        if self._path.suffix.lower() == ".mp4":
            try:
                import imageio_ffmpeg  # noqa: F401
            except ImportError as error:
                raise InputError("An .mp4 needs Drillyard's `video` extra. A .gif or .webp does not.") from error
        if (settings.env_path or "").startswith(("gym:", "pettingzoo:")):
            settings.env_kwargs = {**settings.env_kwargs, "render_mode": "rgb_array"}
        self._frames: list[bytes] = []  # Compressed, since a thousand plain ones take a gigabyte.
        self._size = 0, 0
        self._episodes = 0

    def __exit__(self, *_: object) -> None:
        if self._frames:
            try:
                self._path.parent.mkdir(parents=True, exist_ok=True)
                self._write()
            except OSError as error:
                raise InputError(f"Cannot write the video {self._path}: {error}.") from error
            log.info(f"Recorded {len(self._frames)} frames in {self._path}.")

    def add(self, pool: EnvPool, result: StepResult) -> None:
        self._episodes += any(steps.ended for steps in result.steps.values())
        if self._episodes < _MAX_EPISODES and len(self._frames) < _MAX_FRAMES:
            frame = pool.render()
            if not (isinstance(frame, np.ndarray) and frame.ndim == 3):
                raise InputError(
                    "A video needs a Gymnasium or PettingZoo environment made with render_mode='rgb_array'."
                )
            image = Image.fromarray(frame.astype(np.uint8)).convert("RGB")
            self._size = self._size if self._frames else image.size
            self._frames.append(zlib.compress(image.resize(self._size).tobytes(), 1))

    def _write(self) -> None:
        frames = map(zlib.decompress, self._frames)
        if self._path.suffix.lower() != ".mp4":
            images = (Image.frombytes("RGB", self._size, frame) for frame in frames)
            next(images).save(self._path, save_all=True, append_images=images, duration=1000 // _FPS, loop=0)
            return
        import imageio_ffmpeg

        # Absolute, so that ffmpeg cannot take the name for an option or an address.
        writer: Any = imageio_ffmpeg.write_frames(str(self._path.absolute()), self._size, fps=_FPS, macro_block_size=2)
        writer.send(None)
        for frame in frames:
            writer.send(frame)
        writer.close()
