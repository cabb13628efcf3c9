"""A connection to Ray: to a cluster, or to a local one that talks to no other host."""

import logging
import os
import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

from drillyard.errors import InputError, RunError

_LOCAL_ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # On any system, 0 makes Ray's processes bind to loopback.
}


def import_ray() -> Any:
    try:
        import ray
    except ImportError as error:
        raise InputError(f"This needs Ray ({error}). Install Drillyard with its `ray` extra.") from error
    return ray


@contextmanager
def staying_local() -> Iterator[None]:
    """Around the start of a node on this machine.

    Even with the dashboard and usage reports off, Ray's API server asks the clouds' metadata addresses where it is
    running. No option prevents that, and tasks and actors do not need the server, so it is not started.
    """
    import_ray()
    with (
        mock.patch.dict(os.environ, _LOCAL_ENVIRONMENT),
        mock.patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
        mock.patch("ray._private.node.Node.start_api_server", lambda node, **_: setattr(node, "_webui_url", "")),
    ):
        yield


@contextmanager
def connected(address: str | None, local_cpus: int) -> Iterator[Any]:
    """Gives the `ray` module. A connection that the caller's program has made is used, and left open."""
    ray = import_ray()
    if ray.is_initialized():
        yield ray
        return
    with ExitStack() as stack:
        stack.callback(ray.shutdown)
        options = {"logging_level": logging.ERROR, "log_to_driver": True}
        address = None if address == "local" else address  # Ray's own word for starting one.
        on_termination = signal.getsignal(signal.SIGTERM)
        try:
            if address:
                ray.init(address, **options)
            else:
                with staying_local():
                    ray.init("local", num_cpus=local_cpus, num_gpus=0, include_dashboard=False, **options)
        except (ConnectionError, ValueError, RuntimeError) as error:
            if address:
                raise InputError(
                    f"Cannot join the Ray cluster at '{address}': {error}\nRun this on a node of the cluster, with "
                    "the same versions of Python and Ray. Without an address, a local Ray is started."
                ) from error
            raise RunError(f"Cannot start a local Ray: {error}") from error
        if on_termination is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, on_termination)  # Ray's own handler exits at once, even within a save.
        yield ray
