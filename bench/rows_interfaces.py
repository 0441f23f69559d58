"""The bundled decoder through each way in which it can be called, and from a cold start."""

import functools
import os
import subprocess
import sys
import tempfile
import weakref
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import peers
import torch
from bundled import NAME, Bundled
from race import Contender, Race, Row, Setup
from rows_npgd import batches, exact_images

from pycsgan import paths
from pycsgan.runtime.engine import DEVICES, PRECISIONS

_HERE = Path(__file__).parent
_FRAMES_IN_A_BURST = 1024
_GPU_BURST = 100


def rows(setup: Setup) -> Iterator[Row]:
    for frames in batches(setup):
        yield Row("interfaces", NAME, frames, functools.partial(_interfaces, setup, frames))
    if setup.device == "cpu":
        yield Row("cold", NAME, 1, _cold_start)


def _interfaces(setup: Setup, frames: int) -> Race:
    decoder = functools.cache(lambda: Bundled().decoder(**vars(setup)))
    readings = functools.cache(lambda: Bundled().readings(frames))

    def array() -> peers.Run:
        return functools.partial(decoder(), readings())

    def array_with_out() -> peers.Run:
        return functools.partial(decoder(), readings(), out=decoder()(readings()))

    def tensor() -> peers.Run:
        return functools.partial(decoder(), torch.tensor(readings(), device=setup.device))

    def operator() -> peers.Run:
        y, handle = torch.tensor(readings(), device=setup.device), decoder().handle
        return lambda owner=decoder(): torch.ops.pycsgan.decode(y, handle)[0]  # noqa: B008

    def burst() -> peers.Run:
        run = tensor()
        return peers.replayed(lambda: [run() for _ in range(_GPU_BURST)][-1])

    repeats = _FRAMES_IN_A_BURST // frames
    field = {
        "numpy": Contender(array),
        "numpy-out": Contender(array_with_out),
        "tensor": Contender(tensor),
        "torch-op": Contender(operator),
        "c": Contender(lambda: CProgram(setup, readings(), repeats), repeats),
    }
    if setup.device != "cpu":
        field["graph"] = Contender(lambda: peers.replayed(tensor()))
        field["graph-back-to-back"] = Contender(burst, _GPU_BURST)
    return Race(field, lambda: exact_images(Bundled(), frames, setup.device), setup.tolerance)


class CProgram:
    """`decode_loop.c`, built against the installed library. It ends when its input closes."""

    def __init__(self, setup: Setup, y: np.ndarray, repeats: int) -> None:
        self._folder = tempfile.TemporaryDirectory()
        program, file = (Path(self._folder.name, name) for name in ("decode_loop", "decoder"))
        compiler = [os.environ.get("CC", "cc"), "-O2", _HERE / "decode_loop.c"]
        subprocess.run([*compiler, *paths.compiler_flags(), "-o", program], check=True)
        decoder = Bundled().decoder(threads=1)
        decoder.save(file)
        self._request, self._reply_size = y.tobytes(), decoder(y).nbytes
        placement = [DEVICES.index(setup.device), PRECISIONS.index(setup.precision), setup.threads]
        arguments = map(str, [file, *placement, len(y), repeats])
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self._process = subprocess.Popen([program, *arguments], **pipes)
        weakref.finalize(self, self._process.communicate)

    def __call__(self) -> np.ndarray:
        self._process.stdin.write(self._request)
        self._process.stdin.flush()
        reply = self._process.stdout.read(self._reply_size)
        if len(reply) != self._reply_size:
            raise RuntimeError(f"decode_loop stopped with status {self._process.wait()}")
        return np.frombuffer(reply, np.float32)


def _cold_start() -> Race:
    def python(*arguments: str) -> None:
        with tempfile.TemporaryDirectory() as folder:
            subprocess.run(
                [sys.executable, *arguments], cwd=folder, check=True, capture_output=True
            )

    decode = f"import pycsgan; d = pycsgan.load('{NAME}'); d.decode([0.0] * d.readings)"
    commands = {
        "import-numpy": ("-c", "import numpy"),
        "load-and-decode": ("-c", decode),
        "demo": ("-m", "pycsgan", "demo"),
    }
    field = {
        name: Contender(lambda arguments=arguments: functools.partial(python, *arguments))
        for name, arguments in commands.items()
    }
    return Race(field, None)
