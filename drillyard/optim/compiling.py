"""Turns a pure function of tensors into a shared library, and keeps it for later runs.

Ahead of time and not by `torch.compile`, so that a run which finds the library imports none of the compiler. The
compiler's entry points are private, and are named nowhere else.
"""

import hashlib
import os
import platform
import shutil
import sys
import tempfile
import warnings
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path

import torch
from torch import Tensor

from drillyard.optim import kernels

Step = Callable[[list[Tensor]], list[Tensor]]


def has_compiler() -> bool:
    return (
        shutil.which(os.environ.get("CXX") or {"win32": "cl", "darwin": "clang++"}.get(sys.platform, "g++")) is not None
    )


def library_path(description: str) -> Path:
    """`description` must tell apart any two functions that this version of the source can build."""
    base = os.environ.get("LOCALAPPDATA") or os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    folder = Path(os.environ.get("DRILLYARD_CACHE") or Path(base, "drillyard"))
    name = hashlib.sha256(_fingerprint() + description.encode()).hexdigest()[:32]
    return folder / f"{name}{'.pyd' if sys.platform == 'win32' else '.so'}"


def build(step: Step, examples: Sequence[Tensor], path: Path) -> None:
    from torch import _inductor
    from torch.fx.experimental.proxy_tensor import make_fx

    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch, warnings.catch_warnings(), torch.random.fork_rng([]):
        warnings.simplefilter("ignore")
        arguments = tuple(example.clone() for example in examples)
        graph = make_fx(lambda *tensors: step(list(tensors)), tracing_mode="fake")(*arguments)
        options = {"aot_inductor.output_path": str(Path(scratch, path.name)), "cpp.threads": 1}
        options["cpp.use_decompose_tanh"] = True  # Through exp, which is twice as fast and as exact as weights need.
        Path(str(_inductor.aot_compile(graph, arguments, options=options))).replace(path)


def load(path: Path) -> Step:
    runner: Step = torch._C._aoti.AOTIModelContainerRunnerCpu(str(path), 1).run
    return runner


def capture(step: Step, examples: Sequence[Tensor], fixed: int) -> Step:
    """As a CUDA graph. The first `fixed` tensors are always the same objects; the others are copied in."""
    static = [*examples[:fixed], *(example.clone() for example in examples[fixed:])]
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream(static[0].device)
    stream.wait_stream(torch.cuda.current_stream(static[0].device))
    with torch.cuda.stream(stream):
        for _ in range(3):  # Libraries set themselves up on first use, which cannot be captured.
            step([tensor.clone() for tensor in static])
    torch.cuda.current_stream(static[0].device).wait_stream(stream)
    with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
        outputs = step(static)

    def replay(tensors: list[Tensor]) -> list[Tensor]:
        kernels.copy_all(static[fixed:], tensors[fixed:])
        graph.replay()
        return [output.clone() for output in outputs]

    return replay


@cache
def _fingerprint() -> bytes:
    """Of all that a library depends on beside its description."""
    package = Path(__file__).parent.parent
    sources = b"".join(file.read_bytes() for file in sorted(package.rglob("*.py")))
    machine = torch.__version__, torch.backends.cpu.get_cpu_capability(), platform.node(), platform.machine()
    return hashlib.sha256(sources + repr(machine).encode()).digest()
