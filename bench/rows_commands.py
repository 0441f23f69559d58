"""New processes: `pycsgan decode` on a file, and the least that starting one costs."""

import functools
from collections.abc import Iterator

import lineup
import numpy as np
import peers
from bundled import NAME
from race import OURS, Race, Row, Setup
from scratch import Scratch
from subject import Subject

_BATCHES = {"16x16-c8-16": (8, 16384), NAME: (2048,), "128x128-c24-96-hadamard": (1, 64)}
_ONNX_SCRIPT = """
import os, sys
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import numpy as np, onnxruntime as ort
options = ort.SessionOptions()
options.intra_op_num_threads = int(sys.argv[1])
session = ort.InferenceSession("decoder.onnx", options, providers=["CPUExecutionProvider"])
chunks = np.load("readings.npy").reshape(-1, *session.get_inputs()[0].shape)
np.save("images.npy", np.concatenate([session.run(None, {"y": y})[0] for y in chunks]))
"""


def rows(setup: Setup) -> Iterator[Row]:
    if setup.device != "cpu":
        return
    for name, sizes in _BATCHES.items():
        for frames in sizes:
            yield Row("command", name, frames, functools.partial(_command, setup, name, frames))
    yield Row("cold", NAME, 1, _cold_start)


def _command(setup: Setup, name: str, frames: int) -> Race:
    """The peer is the shortest script that does the same with ONNX Runtime, and checks nothing."""
    subject = Subject.named(setup, name, frames)
    scratch = functools.cache(lambda: Scratch.holding(subject.decoder, subject.readings))

    def decode(*arguments: object) -> np.ndarray:
        images = scratch().path / "images.npy"
        images.unlink(missing_ok=True)
        scratch().python(*arguments)
        return np.load(images, mmap_mode="r")

    def ours() -> peers.Run:
        files = ("decoder.csgan", "readings.npy", "-o", "images.npy")
        return lambda: decode("-m", "pycsgan", "decode", *files, "--threads", setup.threads)

    def script() -> peers.Run:
        graph = lineup.export(setup, subject.module, subject.tensor()[: lineup.CHUNK])
        (scratch().path / "decoder.onnx").write_bytes(graph)
        return lambda: decode("-c", _ONNX_SCRIPT, setup.threads)

    return subject.race(lineup.contenders({OURS: ours, "onnxruntime": script}))


def _cold_start() -> Race:
    decode = f"import pycsgan; d = pycsgan.load('{NAME}'); d.decode([0.0] * d.readings)"
    commands = {
        "import-numpy": ("-c", "import numpy"),
        "load-and-decode": ("-c", decode),
        "demo": ("-m", "pycsgan", "demo"),
    }
    field = {
        name: lambda arguments=arguments: lambda: Scratch().python(*arguments)
        for name, arguments in commands.items()
    }
    return Race(lineup.contenders(field))
