"""Copies of a run's files that name no folder of this machine, and no program to start on another."""

import json
import os
import re
import shutil
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path, PureWindowsPath
from typing import Any

import onnx
from tensorboard.summary.writer.record_writer import RecordWriter

from drillyard.checkpoints.checkpoint import is_mlagents_content, read_content, serialize
from drillyard.config.run import is_unity
from drillyard.config.yaml_file import dump_yaml, read_yaml
from drillyard.report.events import read_events

# From where a path may start, to the end of its line.
_PATH = re.compile(r"""(?<![^\s='"(,:\[])(?!(?<=:)//\w)(?:~\w*|[A-Za-z]:|\.\.?)?[\\/]+(?![\s\\/]).*""")
_NAME_KEYS = {"behavior", "shared_body", "statistic", "success_statistic"}  # Their values must match the game's.
_PATH_KEYS = {"demo_path", "file_path", "auxillary_file_paths", "parent"}  # These may also be relative.
_LOCAL_LOG_KEYS = ("command", "command_line_arguments", "working_directory")
_PATH_LINE = re.compile(r"^( *)(demo_path|init_path):.*(?:\n\1 +\S.*)*", re.MULTILINE)  # With what it is folded into.
_SHARED_BLOCKS = {"config_version", "default_settings", "behaviors", "environment_parameters", "env_settings", "envs"}
_SHARED_BLOCKS |= {"pettingzoo_settings", "engine_settings"}
_SHARED_ENV_KEYS = {"env_path", "env_kwargs", "wrappers", "ignored_observations", "observation_layouts", "num_envs"}
_SHARED_ENV_KEYS |= {
    "num_areas",
    "seed",
    "runtime",
    "float_image_order",
    "float_images_as_bytes",
    "behavior",
    "step_ms",
}


def without_paths(value: Any, dropped: Collection[str] = ("init_path",), key: Any = None) -> Any:
    """Of each path, only the file's name is left."""
    if isinstance(value, Mapping):
        # A block under such a key is a behavior or a parameter of that name.
        kept = {name: item for name, item in value.items() if name not in dropped or isinstance(item, Mapping)}
        return {name: without_paths(item, dropped, name) for name, item in kept.items()}
    if isinstance(value, list | tuple):
        return type(value)(without_paths(item, dropped, key) for item in value)
    if not isinstance(value, str) or key in _NAME_KEYS:
        return value
    return PureWindowsPath(value).name if key in _PATH_KEYS and ":" not in value[2:] else _PATH.sub(_cut, value)


def _cut(found: re.Match[str]) -> str:
    """A folder's name may have spaces, so in doubt all up to the last separator goes."""
    word = found[0].split()[0]
    *folders, name = re.split(r"[\\/]", found[0])
    rest = found[0].removeprefix(word)
    if re.fullmatch(r"/[^\\/]*", word) and not os.path.isdir("/".join(folders[:2]) or word):  # noqa: PTH112
        return word + _PATH.sub(_cut, rest)  # Such as "reward /2".
    if os.path.isfile(word.rstrip(".,;:)")):  # noqa: PTH113 - Path's raises on a name that is too long.
        return PureWindowsPath(word).name + _PATH.sub(_cut, rest)
    return name


def portable_config(config: Mapping[str, Any]) -> dict[str, Any]:
    """What the run learned and played. Builds, ports, devices, clusters and loggers belong to one machine."""
    shared = {block: value for block, value in config.items() if block in _SHARED_BLOCKS}
    entries = [shared.get("env_settings") or {}, *(shared.pop("envs", None) or ())]
    kept = [{key: value for key, value in each.items() if key in _SHARED_ENV_KEYS} for each in entries]
    tasks = [each for each in kept[1:] if not is_unity(each.get("env_path"))]
    if is_unity(kept[0].get("env_path")):
        kept[0] |= {"env_path": None} | ({} if tasks else {"num_envs": 1})
    return without_paths(shared | {"env_settings": kept[0]} | ({"envs": tasks} if tasks else {}))


def copy_without_paths(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    if source.name.startswith("events.out.tfevents."):
        _copy_events(source, target)
    elif source.suffix == ".json":
        logged = without_paths(json.loads(source.read_bytes()), _LOCAL_LOG_KEYS)
        target.write_text(json.dumps(logged, indent=4), encoding="utf-8")
    elif source.suffix == ".yaml":
        target.write_text(dump_yaml(without_paths(read_yaml(source))), encoding="utf-8")
    elif source.suffix == ".pt" and not is_mlagents_content(content := read_content(source)):
        plain = {key: without_paths(content[key]) for key in ("settings", "state", "run_state") if key in content}
        target.write_bytes(serialize(content | plain))
    elif source.suffix == ".onnx":
        model = onnx.load(source, load_external_data=False)
        onnx.helper.strip_doc_string(model)  # torch's exporter may leave tracebacks there.
        target.write_bytes(model.SerializeToString())
    else:
        shutil.copyfile(source, target)


def _copy_events(source: Path, target: Path) -> None:
    """Both trainers log a behavior's settings as text."""
    with target.open("wb") as file, suppress(EOFError):  # A kill may have cut the last one short.
        writer = RecordWriter(file)
        for event in read_events(source):
            for value in event.summary.value:
                for index, text in enumerate(value.tensor.string_val):
                    cleaned = _PATH_LINE.sub(r"\1\2: null", text.decode(errors="replace").replace("\t", " "))
                    value.tensor.string_val[index] = _PATH.sub(_cut, cleaned).encode()
            writer.write(event.SerializeToString())
