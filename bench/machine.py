"""What the machine is, and the most arithmetic that it can do."""

import ctypes
import functools
import os
import platform
import subprocess
import tempfile
import timeit
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata
from pathlib import Path

import cpuinfo
import torch
from race import Setup

from pycsgan.runtime.engine import instruction_sets

_PACKAGES = ("pycsgan", "numpy", "torch", "onnxruntime", "openvino", "tensorrt", "deepinv")
_MULTIPLY_ADDS = 2**31


def describe(setup: Setup) -> str:
    processor = cpuinfo.get_cpu_info().get("brand_raw", platform.machine())
    card = f"{torch.cuda.get_device_name()}, with " if setup.device == "cuda" else ""
    versions = [f"{d.name} {d.version}" for n in _PACKAGES for d in metadata.distributions(name=n)]
    return (
        f"{card}{processor} ({instruction_sets()[0]}), {setup.threads} thread(s), "
        f"{setup.precision}.\nPython {platform.python_version()}, "
        f"{', '.join(dict.fromkeys(versions))}."
    )


def peak(threads: int) -> float:
    """Multiply-adds a second, from `threads` threads at once."""
    return _MULTIPLY_ADDS / timeit.timeit(fixed_work(threads), number=1)


def fixed_work(threads: int) -> Callable[[], object]:
    """The same count of multiply-adds, shared among `threads`."""
    loop, pool = _loop(), ThreadPoolExecutor(threads)
    share = ctypes.c_int64(_MULTIPLY_ADDS // threads)
    return lambda: list(pool.map(loop, [share] * threads, [ctypes.c_float(0)] * threads))


def build_c(source: str, target: Path, *flags: str) -> None:
    compiler = [os.environ.get("CC", "cc"), "-O2", Path(__file__).with_name(source)]
    subprocess.run([*compiler, *flags, "-o", target], check=True)


@functools.cache
def _loop() -> Callable[..., int]:
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder, "multiply_add.so")
        flags = ("-march=native", "-ffp-contract=fast", "-shared", "-fPIC")
        build_c("multiply_add.c", library, *flags)
        return ctypes.CDLL(library).multiply_add
