"""The optional blocks for what a run is spread over and reports to: `ray`, `hogwild`, `wandb` and `mlflow`."""

from typing import Literal

from drillyard.config.base import Float, Int, Settings, setting
from drillyard.config.behavior import BehaviorSettings


class RaySettings(Settings):
    workers: Int = setting(..., "Processes that play. Each runs `num_envs` environments.", gt=0)
    address: str | None = setting(None, "The cluster to join, as HOST:PORT or `auto`. Null: start a local Ray.")
    cpus_per_worker: Float = setting(1.0, "What Ray reserves for each, which sets how many a node takes.", gt=0)
    max_lag: Int = setting(1, "The most updates between acting and learning from it. 0: nobody plays during one.", ge=0)


class HogwildSettings(Settings):
    learners: Int = setting(..., "Processes that play and learn. Each runs `num_envs` environments.", gt=0)
    mode: Literal["shared", "synced"] = setting(
        "shared", "One set of weights, or local copies that push gradients and pull weights at every step."
    )


def check_sharing(name: str, behavior: BehaviorSettings, hogwild: HogwildSettings | None) -> None:
    """Refuses what cannot work when several behaviors or processes have the same weights."""
    if behavior.shared_body and (behavior.threaded or hogwild):
        raise ValueError(f"{name}: behaviors with a shared_body take turns in one thread. Remove threaded and hogwild")
    if hogwild and (own := behavior.replay) and (own.save_replay_buffer or own.dataset_interval):
        key = "save_replay_buffer" if own.save_replay_buffer else "dataset_interval"
        raise ValueError(f"{name}: each hogwild learner has a buffer of its own, which is not saved. Turn off {key}")


class WandbSettings(Settings):
    project: str | None = setting(None, "Null: `WANDB_PROJECT`, or else `drillyard`.")
    entity: str | None = setting(None, "The user or team that owns the project. Null: your default one.")
    group: str | None = setting(None, "Joins runs, such as the seeds of one config.")
    tags: list[str] = setting(list, "Labels for the run.")
    mode: Literal["online", "offline"] | None = setting(
        None, "`offline` only writes to `run_logs/wandb`, for `wandb sync`. Null: `WANDB_MODE`, or else online."
    )


class MlflowSettings(Settings):
    tracking_uri: str | None = setting(
        None, "A server or a database. Null: `MLFLOW_TRACKING_URI`, or else `mlflow.db` in the working directory."
    )
    experiment: str | None = setting(None, "Null: `MLFLOW_EXPERIMENT_NAME`, or else `drillyard`.")
    tags: dict[str, str] = setting(dict, "Labels for the run.")
