"""A run as a repository on the Hub: the client, the model card, and pulling one."""

import json
import logging
import os
import re
import shlex
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from drillyard.checkpoints.store import CONFIG
from drillyard.config.run import UNRECORDED
from drillyard.config.yaml_file import dump_yaml, read_yaml
from drillyard.errors import DrillyardError, InputError, RunError
from drillyard.hub.portable import portable_config
from drillyard.system.files import file_name, user_path, write_atomically
from drillyard.system.plugins import PULLED

log = logging.getLogger(__name__)

_WITHOUT_MODULE = re.compile(r"(gym|builtin):[\w/.-]+")
# No code, since a module in the working directory can be imported by a config that names it.
_RUN_FILES = [
    *(f"*.{kind}" for kind in ("onnx", "nn", "pt", "npz", "yaml", "json", "jsonl", "png", "md")),
    "*events.out.tfevents.*",
]


@contextmanager
def hub_client(repo_id: str) -> Iterator[Any]:
    """An `HfApi`. It takes its token and address as the `hf` command does. Its failures become plain messages."""
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    try:
        from huggingface_hub import HfApi, errors
        from huggingface_hub.utils import validate_repo_id
    except ImportError as error:
        raise InputError(f"This needs huggingface_hub ({error}). Install Drillyard with its `hub` extra.") from error
    try:
        validate_repo_id(repo_id)
    except errors.HFValidationError as error:
        raise InputError(f"--repo-id takes USER/NAME. {error}") from error
    try:
        yield HfApi()
    except DrillyardError:
        raise
    except Exception as error:  # Its HTTP library and its storage client each have errors of their own.
        status = getattr(getattr(error, "response", None), "status_code", None)
        if status in (401, 403, 404):
            raise InputError(
                f"The Hub refuses {repo_id} (status {status}). Check the name. To write, or to read a private "
                "repository, set HF_TOKEN to a token with that right, or run `hf auth login`."
            ) from error
        raise RunError(f"The transfer of {repo_id} failed: {error}\nCheck the connection, and try again.") from error


def model_card(repo_id: str, trainers: Mapping[str, str], results: Mapping[str, str]) -> str:
    """`trainers` and `results` are by behavior. The Hub's Unity demos find a model by its library and tags."""
    first, *others = trainers
    tags = [first, "deep-reinforcement-learning", "reinforcement-learning", f"ML-Agents-{first}"]
    tags += [*(tag for name in others for tag in (name, f"ML-Agents-{name}")), "drillyard"]
    name = repo_id.rpartition("/")[2]
    rows = "\n".join(f"| {_text(each)} | {_text(kind)} | {_text(results[each])} |" for each, kind in trainers.items())
    return f"""---
{dump_yaml({"library_name": "ml-agents", "tags": tags})}---

# {_text(", ".join(trainers))}

| Behavior | Trainer | Result |
|---|---|---|
{rows}

Each `.onnx` file at the top is a model for Unity's ML-Agents package. To go on training with Drillyard:

```sh
drillyard hub pull --repo-id {repo_id} --local-dir results
drillyard train results/{name}/configuration.yaml --run-id {name} --resume
```
"""


def _text(words: str) -> str:
    return "".join(f"&#{ord(each)};" if each in "\\`*[]<>|&\n" else each for each in words)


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
            for path in folder.rglob("*"):
                if path.name.casefold() == CONFIG and path.is_file():  # Windows and macOS find it in any case.
                    _disarm(path)
            write_atomically(folder / PULLED, f"Pulled from {repo_id}. Delete this to trust its checkpoints.\n")
            if target.exists():
                target.rmdir()
            folder.rename(target)
    return target


def _disarm(path: Path) -> None:
    """`eval` starts the environment that a run's config names, which a stranger must not be able to choose freely."""
    try:
        config = portable_config(read_yaml(path))
        for entry in (config["env_settings"], *config.get("envs", ())):
            # A registered environment may itself import what an argument names, as Shimmy's do.
            named, arguments = entry.get("env_path"), (entry.get("env_kwargs") or {}).values()
            is_plain = not named or (_WITHOUT_MODULE.fullmatch(named) and ":" not in str(list(arguments)))
            if not (is_plain or named.endswith(UNRECORDED)):
                entry["env_path"] = f"{named}.{UNRECORDED}"
                log.info(f"The run's environment imports code. If you trust its {CONFIG}, add: --env {named}")
            if entry.get("wrappers"):
                entry["wrappers"] = [f"{UNRECORDED} {(wrappers := json.dumps(entry['wrappers'], default=str))}"]
                log.info(f"The run's wrappers are code. If you trust them, add: --wrappers {shlex.quote(wrappers)}")
    except (InputError, AttributeError, TypeError):
        log.warning(f"The run's {CONFIG} cannot be read, so it is left out.")
        path.unlink()
    else:
        path.write_text(dump_yaml(config), encoding="utf-8")
