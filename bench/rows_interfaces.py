"""Decoders through each way in which a program can call them."""

import functools
import subprocess
import weakref
from collections.abc import Iterator

import lineup
import machine
import numpy as np
import peers
import torch
from bundled import NAME
from networks import Design
from race import OURS, Contender, Race, Row, Setup
from scratch import Scratch
from sensors import Shape
from subject import GPU_BATCH, Subject
from torch import nn

import pycsgan.torch_ops  # noqa: F401
from pycsgan import paths
from pycsgan.runtime.engine import DEVICES, PRECISIONS

# A name and a batch, with enough decodes in a row from C to dwarf the cost of its pipes.
_ON_CPU = (
    ("16x16-c8-16", 1, 1000),
    (NAME, 1, 100),
    (NAME, 64, 4),
    ("128x128-c24-96-hadamard", 1, 8),
)
_ON_GPU = ((NAME, 1, 1024), (NAME, GPU_BATCH, 4))
_GPU_BURST, _OVERHEAD_BURST = 100, 5000


def _next_to_nothing(shape: Shape, m: int) -> tuple[nn.Module, nn.Module]:
    pixels = int(np.prod(shape))
    return nn.Linear(4, pixels), nn.Sequential(nn.Flatten(), nn.Linear(pixels, 4))


def rows(setup: Setup) -> Iterator[Row]:
    for name, frames, repeats in _ON_CPU if setup.device == "cpu" else _ON_GPU:
        race = functools.partial(_interfaces, setup, name, frames, repeats)
        yield Row("interfaces", name, frames, race)
    if setup.device == "cpu":
        yield Row("overhead", "4x4-linear", 1, functools.partial(_overhead, setup))


def _from_python(subject: Subject) -> lineup.Lineup:
    def tensor() -> torch.Tensor:
        return torch.tensor(subject.readings, device=subject.setup.device)

    def call() -> peers.Run:
        return functools.partial(subject.decoder, subject.readings)

    def call_with_out() -> peers.Run:
        decoder, y, out = subject.decoder, subject.readings, call()()
        return lambda: decoder(y, out=out)

    def decode_with_out() -> peers.Run:
        decoder, y, out = subject.decoder, subject.readings, call()()
        return lambda: decoder.decode(y, out=out).image

    def operator() -> peers.Run:
        decoder, y, handle = subject.decoder, tensor(), subject.decoder.handle
        return lambda owner=decoder: torch.ops.pycsgan.decode(y, handle)[0]

    return {
        f"{OURS}-numpy": call,
        f"{OURS}-out": call_with_out,
        f"{OURS}-decode-out": decode_with_out,
        f"{OURS}-tensor": lambda: functools.partial(subject.decoder, tensor()),
        f"{OURS}-torch-op": operator,
    }


def _from_c(subject: Subject, repeats: int) -> dict[str, Contender]:
    return {f"{OURS}-c": Contender(lambda: CProgram(subject, repeats), repeats)}


def _interfaces(setup: Setup, name: str, frames: int, repeats: int) -> Race:
    subject = Subject.named(setup, name, frames)
    calls = _from_python(subject)
    field = _from_c(subject, repeats) | lineup.contenders(calls)
    if setup.device == "cpu":
        graph = functools.cache(subject.graph)
        others = lineup.onnx_peers(setup, graph, subject.tensor, **subject.openvino)
        return subject.race(field | lineup.contenders(others))
    tensor = calls[f"{OURS}-tensor"]
    field[f"{OURS}-graph"] = Contender(lambda: peers.replayed(tensor()))
    field[f"{OURS}-graph-back-to-back"] = Contender(
        lambda: peers.replayed(_burst(tensor, _GPU_BURST)), _GPU_BURST
    )
    return subject.race(field)


def _overhead(setup: Setup) -> Race:
    """The decode is shorter than Python's part of the call, so the difference from C is sharp."""
    subject = Subject(setup, Design((1, 4, 4), 1, _next_to_nothing, {}, sensor="mask"), 1)
    field = {
        name: Contender(functools.partial(_burst, prepare, _OVERHEAD_BURST), _OVERHEAD_BURST)
        for name, prepare in _from_python(subject).items()
    }
    return subject.race(_from_c(subject, 10 * _OVERHEAD_BURST) | field)


def _burst(prepare: peers.Run, calls: int) -> peers.Run:
    run = prepare()

    def burst() -> object:
        for _ in range(calls - 1):
            run()
        return run()

    return burst


class CProgram:
    """`decode_loop.c`, built against the installed library. It ends when its input closes."""

    def __init__(self, subject: Subject, repeats: int) -> None:
        setup, y = subject.setup, subject.readings
        self._scratch = Scratch.holding(subject.decoder, y)
        program, file = (self._scratch.path / name for name in ("decode_loop", "decoder.csgan"))
        machine.build_c("decode_loop.c", program, *paths.compiler_flags())
        self._request, self._images = y.tobytes(), np.empty((len(y), *subject.decoder.shape), "f4")
        placement = [DEVICES.index(setup.device), PRECISIONS.index(setup.precision), setup.threads]
        arguments = map(str, [file, *placement, len(y), repeats])
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self._process = subprocess.Popen([program, *arguments], **pipes)
        weakref.finalize(self, self._process.communicate)

    def __call__(self) -> np.ndarray:
        self._process.stdin.write(self._request)
        self._process.stdin.flush()
        if self._process.stdout.readinto(self._images) != self._images.nbytes:
            raise RuntimeError(f"decode_loop stopped with status {self._process.wait()}")
        return self._images
