"""`drillyard hub pull`."""

import logging
import re
import shutil
import tempfile
from pathlib import Path

from drillyard.checkpoints.store import CONFIG
from drillyard.config.run import UNRECORDED
from drillyard.config.yaml_file import dump_yaml, read_yaml
from drillyard.errors import InputError
from drillyard.hub.repository import hub_client, portable_config
from drillyard.system.files import file_name, user_path

log = logging.getLogger(__name__)

_WITHOUT_MODULE = re.compile(r"(gym|builtin):[\w/.-]+")
# No code, since a module in the working directory can be imported by a config that names it.
_RUN_FILES = [
    *(f"*.{kind}" for kind in ("onnx", "nn", "pt", "npz", "yaml", "json", "jsonl", "png", "md")),
    "*tfevents*",
]


def pull(repo_id: str, local_dir: str = ".", revision: str | None = None) -> Path:
    """Downloads a run into a new folder of the repository's name inside `local_dir`, and returns that."""
    target = user_path(local_dir) / file_name(repo_id.rpartition("/")[2])
    with hub_client(repo_id) as hub:
        if target.exists() and (target.is_file() or any(target.iterdir())):
            raise InputError(
                f"{target} exists, and may have been trained further. Move it, or choose another --local-dir."
            )
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            scratch = tempfile.TemporaryDirectory(prefix=".pull-", dir=target.parent, ignore_cleanup_errors=True)
        except OSError as error:
            raise InputError(
                f"Cannot write to {target.parent}: {error.strerror}. Choose another --local-dir."
            ) from error
        with scratch:  # So that a broken download leaves no half of a run.
            (folder := Path(scratch.name, "run")).mkdir()
            hub.snapshot_download(repo_id, revision=revision, local_dir=folder, allow_patterns=_RUN_FILES)
            shutil.rmtree(folder / ".cache", ignore_errors=True)
            if not any(path.suffix in (".onnx", ".pt") for path in folder.rglob("*")):
                raise InputError(f"{repo_id} has no .onnx model and no .pt checkpoint, so it is no run.")
            for config in folder.rglob(CONFIG):
                _disarm(config)
            if target.exists():
                target.rmdir()
            folder.rename(target)
    return target


def _disarm(path: Path) -> None:
    """`eval` starts the environment that a run's config names, which a stranger must not be able to choose freely."""
    try:
        config = portable_config(read_yaml(path))
        entries = [config["env_settings"], *config.get("envs", ())]
        for entry in entries:
            named = entry.get("env_path")
            is_plain = not named or (
                _WITHOUT_MODULE.fullmatch(named) and not any(each.get("wrappers") for each in entries)
            )
            if not (is_plain or named.endswith(UNRECORDED)):
                entry["env_path"] = f"{named}.{UNRECORDED}"
                log.info(
                    f"The run's environment imports code. Read its {CONFIG}, and if you trust it add: --env {named}"
                )
    except (InputError, AttributeError, TypeError):
        log.warning(f"The run's {CONFIG} cannot be read, so it is left out.")
        path.unlink()
    else:
        path.write_text(dump_yaml(config), encoding="utf-8")
