"""`wandb` and `mlflow`."""

from typing import Literal

from drillyard.config.base import Settings, setting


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
