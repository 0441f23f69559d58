"""How our own time grows: with more threads, and with ten times the frames."""

import functools
import os
from collections.abc import Iterator
from pathlib import Path

import machine
import numpy as np
import peers
from race import Contender, Race, Row, Setup
from scratch import Scratch
from subject import Subject

import pycsgan

GROWTH = 10
_THREADED = {
    "16x16-c8-16": 4096,
    "28x28-mlp": 1024,
    "28x28-c32-64": 512,
    "mnist-5": 1024,
    "128x128-c24-96-hadamard": 64,
}
_GROWN = {"16x16-c8-16": 4096, "28x28-mlp": 256, "32x32-residual": 64, "hadamard": 128}


def rows(setup: Setup) -> Iterator[Row]:
    if setup.device != "cpu":
        return
    if len(os.sched_getaffinity(0)) > 1:
        for name, frames in _THREADED.items():
            yield Row("threads", name, frames, functools.partial(_threads, setup, name, frames))
    for name, frames in _GROWN.items():
        yield Row("growth", name, frames, functools.partial(_growth, setup, name, frames))


def _threads(setup: Setup, name: str, frames: int) -> Race:
    """The machine's own loop takes turns with the decoder, so that both meet the same machine."""
    subject = Subject.named(setup, name, frames)

    def decode(threads: int) -> peers.Run:
        decoder = pycsgan.Decoder.from_program(subject.decoder.program, threads=threads)
        return _into_one_array(decoder, subject.readings)

    field = {}
    for label, threads in (("one", 1), ("two", 2)):
        field[label] = Contender(functools.partial(decode, threads))
        loop = functools.partial(machine.fixed_work, threads)
        field[f"loop-{label}"] = Contender(loop, checked=False)
    return subject.race(field)


def _growth(setup: Setup, name: str, frames: int) -> Race:
    subject = Subject.named(setup, name, frames)

    def contender(copies: int) -> Contender:
        def readings() -> np.ndarray:
            return np.tile(subject.readings, (copies, 1))

        def memory() -> int:
            script = Path(__file__).with_name("working_memory.py")
            scratch = Scratch.holding(subject.decoder, readings())
            return int(scratch.python(script, "decoder.csgan", "readings.npy", setup.threads))

        return Contender(lambda: _into_one_array(subject.decoder, readings()), copies, True, memory)

    return subject.race({"batch": contender(1), "grown": contender(GROWTH)})


def _into_one_array(decoder: pycsgan.Decoder, y: np.ndarray) -> peers.Run:
    images = np.empty((len(y), *decoder.shape), np.float32)
    return lambda: decoder.decode(y, out=images).image
