"""`drillyard hub push`."""

import glob
import json
import logging
import tempfile
from pathlib import Path
from typing import Any

from drillyard.checkpoints.checkpoint import is_mlagents_content, read_content
from drillyard.checkpoints.manifest import EXPERIENCE, Manifest
from drillyard.checkpoints.store import CONFIG, RECORD, TIMERS, Store, continuation_of
from drillyard.config.yaml_file import dump_yaml, read_yaml
from drillyard.errors import InputError
from drillyard.hub.portable import copy_without_paths, portable_config, without_paths
from drillyard.hub.repository import hub_client, model_card
from drillyard.system.files import user_path

log = logging.getLogger(__name__)


def push(
    repo_id: str,
    run_id: str | None = None,
    local_dir: str | None = None,
    commit_message: str = "Push to Hub",
    configfile_name: str = CONFIG,
    private: bool = False,
) -> str:
    """Uploads a copy of the run's own files, and returns the repository's address. The run is not changed."""
    store = Store(user_path(local_dir or "."))
    if run_id and not store.has_checkpoints:  # The folder may be the one that holds the runs.
        store = Store(user_path(local_dir or "results") / user_path(run_id))
    if not store.has_checkpoints:
        raise InputError(f"{store.folder} holds no run. Give its folder, such as --local-dir results/ppo.")
    if store.is_from_mlagents and (later := Store(continuation_of(store.folder.resolve()))).has_checkpoints:
        log.info(f"The training of {store.folder} went on in {later.folder}, so that is pushed.")
        store = later
    with hub_client(repo_id) as hub, tempfile.TemporaryDirectory() as staged:
        _stage(store, configfile_name, repo_id, Path(staged))
        repository = hub.create_repo(repo_id, private=private or None, exist_ok=True)
        if private and not hub.repo_info(repository.repo_id).private:
            raise InputError(
                f"{repository.repo_id} exists and is public. Make it private first, or choose another name."
            )
        outdated = _pushed_before(hub, repository.repo_id)
        hub.upload_folder(
            repo_id=repository.repo_id,
            folder_path=staged,
            commit_message=commit_message,
            delete_patterns=outdated or None,
        )
    return str(repository)


def _pushed_before(hub: Any, repo_id: str) -> list[str]:
    """Patterns for the files of the run that the repository holds. What else its owner has put there stays."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        name = Manifest(Path(folder)).path.relative_to(folder).as_posix()
        if name in hub.list_repo_files(repo_id):
            hub.hf_hub_download(repo_id, name, local_dir=folder)
        return [glob.escape(path.relative_to(folder).as_posix()) for path in Manifest(Path(folder)).all_files()]


def _stage(store: Store, config_name: str, repo_id: str, staged: Path) -> None:
    manifest = store.manifest
    if not (path := store.folder / config_name).is_file() or not isinstance(saved := read_yaml(path), dict):
        raise InputError(f"{path} is missing or empty. Name the run's config with --configfile-name.")
    config = portable_config(saved)
    (staged / CONFIG).write_text(dump_yaml(config), encoding="utf-8")
    (staged / "config.json").write_text(json.dumps(config), encoding="utf-8")
    files = [*manifest.all_files(), manifest.path, store.folder / RECORD, store.folder / TIMERS]
    files = [file for file in files if file.name not in EXPERIENCE]  # Hundreds of megabytes that serve only a resume.
    for index, file in enumerate(filter(Path.is_file, files)):
        target = staged / file.relative_to(store.folder)
        if store.is_from_mlagents and file.name.startswith("events.out.tfevents."):  # The rest names the machine.
            target = target.with_name(".".join([*file.name.split(".")[:4], str(index)]))
        copy_without_paths(file, target)
    trainers, results = {}, {}
    for behavior, (latest, *_) in manifest.checkpoints().items():
        content, entry = read_content(latest), manifest.entries.get(behavior, {})
        written = (config.get("behaviors") or {}).get(behavior) or config.get("default_settings") or {}
        trainers[behavior] = (written if is_mlagents_content(content) else content["settings"]).get(
            "trainer_type", "ppo"
        )
        steps = entry.get("final_checkpoint", {}).get("steps")
        sentence = without_paths(entry.get("outcome", {}).get("sentence", ""))
        results[behavior] = f"{f'{steps:,} steps. ' if steps else ''}{sentence}".strip()
    (staged / "README.md").write_text(model_card(repo_id, trainers, results), encoding="utf-8")
