"""What comes before decoding: loading a file, compiling torch modules, and training."""

import dataclasses
import functools
from collections.abc import Iterator

import lineup
import numpy as np
import peers
from bundled import NAME
from numpy.lib.stride_tricks import sliding_window_view
from race import OURS, Contender, Race, Row, Setup
from scratch import Scratch
from subject import Subject

import pycsgan
from pycsgan import operators

_LOADED = (NAME, "28x28-mlp", "64x64x3-c64-512")
_COMPILED = ("28x28-c32-64", "32x32-residual", "128x128-c24-96-hadamard")
_TRAINING_IMAGES, _TRAINING_STEPS, _TRAINING_BATCH = 2000, 60, 64


def rows(setup: Setup) -> Iterator[Row]:
    if setup.device != "cpu":
        return
    for table, names, race in (("load", _LOADED, _load), ("compile", _COMPILED, _compile)):
        for name in names:
            yield Row(table, name, 1, functools.partial(race, setup, name))
    images = _TRAINING_STEPS * _TRAINING_BATCH
    yield Row("training", "28x28-gaussian", images, functools.partial(_training, setup), laps=1)


def _load(setup: Setup, name: str) -> Race:
    """From a file, or for a peer from its graph in memory, to the first image."""
    subject = Subject.named(setup, name, 1)
    scratch = functools.cache(lambda: Scratch.holding(subject.decoder, subject.readings))

    def load() -> peers.Run:
        return subject.ours(pycsgan.load(scratch().path / "decoder.csgan", **vars(setup)))

    graph = functools.cache(subject.graph)
    others = lineup.onnx_peers(setup, graph, subject.tensor, **subject.openvino)
    return _to_first_image(subject, {OURS: load} | others)


def _compile(setup: Setup, name: str) -> Race:
    """From torch modules to the first image."""
    subject = Subject.named(setup, name, 1)
    field = {OURS: lambda: subject.ours(subject.network.decoder(**vars(setup)))}
    return _to_first_image(subject, field | lineup.onnx_peers(setup, subject.graph, subject.tensor))


def _to_first_image(subject: Subject, field: lineup.Lineup) -> Race:
    def whole(prepare: peers.Run) -> Contender:
        def run() -> np.ndarray:
            decode = prepare()
            return np.array(decode())  # A peer's result may be a view that dies with it.

        return Contender(lambda: run)

    race = subject.race({name: whole(prepare) for name, prepare in field.items()})
    return dataclasses.replace(race, work=None)


def _training(setup: Setup) -> Race:
    """A whole `fit` on blobs, with its linear estimate, validation and compilation."""

    def prepare() -> peers.Run:
        noise = np.random.default_rng(0).standard_normal((_TRAINING_IMAGES, 32, 32), np.float32)
        images = (sliding_window_view(noise, (5, 5), (1, 2)).sum((3, 4)) / 5).clip(0, 1)
        plan = {"steps": _TRAINING_STEPS, "batch_size": _TRAINING_BATCH, "progress": False}
        place = {"device": "cpu", "threads": setup.threads}
        return lambda: pycsgan.fit(images, operators.gaussian(39, (28, 28)), **plan, **place)

    return Race({OURS: Contender(prepare)}, autograd=True)
