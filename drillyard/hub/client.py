"""`huggingface_hub`, and its failures in plain words."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from drillyard.errors import DrillyardError, InputError, RunError


@contextmanager
def hub_client(repo_id: str) -> Iterator[Any]:
    """An `HfApi`. It takes its token and address as the `hf` command does."""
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
