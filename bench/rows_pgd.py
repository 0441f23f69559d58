"""PGD against torch autograd and ONNX runtimes, and the paper's comparison of NPGD with PGD."""

import dataclasses
import functools
from collections.abc import Iterator

import lineup
import numpy as np
import torch
from networks import DESIGNS, LATENT, Design, Iteration, generate, own_copy
from race import OURS, Race, Row, Setup, Work, checked_frames
from subject import Subject
from torch import Tensor

from pycsgan import Decoder, pgd

_BATCHES = {"28x28-c16-32": (1, 64), "28x28-c32-64": (1, 8), "28x28-mlp": (1, 64)}
INNER, LEARNING_RATE, PAPER_ITERATIONS = 100, 0.01, 30
_START = np.random.default_rng(0).standard_normal(LATENT).astype(np.float32)
# Adam magnifies rounding errors at ReLU's kinks, so two right runs part company. Their losses
# stay close, and those are what is compared.
_LOSS_TOLERANCE = 0.02


class Pgd(Iteration):
    """z is carried between projections, and Adam starts afresh, as in `pgd.compile`."""

    def forward(self, y: Tensor) -> Tensor:
        self.z = y.new_tensor(_START).repeat(len(y), 1).requires_grad_()
        return super().forward(y)

    def project(self, w: Tensor, y: Tensor) -> Tensor:
        optimizer = torch.optim.Adam([self.z], LEARNING_RATE, fused=True)
        for _ in range(INNER):
            optimizer.zero_grad()
            image = generate(self.generator, self.z, y)
            torch.nn.functional.mse_loss(image, w, reduction="sum").backward()
            optimizer.step()
        return generate(self.generator, self.z.detach(), y)


def rows(setup: Setup) -> Iterator[Row]:
    if setup.precision != "fp32":
        return
    for name, sizes in _BATCHES.items():
        design = dataclasses.replace(DESIGNS[name], iterations=1)
        for frames in sizes:
            yield Row("pgd", name, frames, functools.partial(_pgd, setup, design, frames))
    for name in ("28x28-c32-64", "28x28-mlp"):
        design = dataclasses.replace(DESIGNS[name], iterations=PAPER_ITERATIONS)
        yield Row("paper", f"{name}/NPGD", 1, functools.partial(_long_npgd, setup, design))
        yield Row("paper", f"{name}/PGD", 1, functools.partial(_pgd, setup, design, 1), laps=1)


def _long_npgd(setup: Setup, design: Design) -> Race:
    subject = Subject(setup, design, 1)
    field = {OURS: lambda: subject.ours(subject.decoder)}
    field |= lineup.torch_peers(setup, subject.module, subject.tensor, design.convolves)
    return subject.race(lineup.contenders(field))


def _pgd(setup: Setup, design: Design, frames: int) -> Race:
    subject, single = Subject(setup, design, frames), design.iterations == 1

    def module() -> Pgd:
        return own_copy(Pgd(subject.network))

    @functools.cache
    def decoder() -> Decoder:
        generator, sensor = subject.network.generator, subject.network.sensor
        outer = {"iterations": design.iterations, "step": sensor.step}
        inner = {"latent": LATENT, "inner": INNER, "lr": LEARNING_RATE, "z0": _START}
        problem = (generator, sensor.operator, sensor.shape)
        return pgd.compile(*problem, **outer, **inner, **vars(setup))

    @functools.cache
    def graph() -> bytes:
        from loop_graph import loop_graph  # A machine with a GPU need not have onnx.

        return loop_graph(decoder(), frames)

    def checked() -> Tensor:
        return torch.tensor(subject.readings[checked_frames(frames)])

    def loss(images: np.ndarray) -> np.ndarray:
        """What one projection lowers, or what many do."""
        sensor, y, images = subject.network.sensor, checked(), images.reshape(len(images), -1)
        if single:
            return np.square(sensor(y)[0].numpy() - images).sum(1)
        return np.square(y.numpy() - sensor.operator.measure(images)).sum(1)

    def progress(images: np.ndarray) -> np.ndarray:
        """The fall in the loss. Most of the loss itself is what no latent can remove."""
        z = torch.tensor(_START).repeat(len(images), 1)
        return loss(generate(subject.network.generator, z, checked()).numpy()) - loss(images)

    field = {OURS: lambda: subject.ours(decoder())}
    field |= lineup.torch_peers(setup, module, subject.tensor, design.convolves)
    if single and setup.device == "cpu":
        field |= lineup.onnx_peers(setup, graph, subject.tensor)
    return Race(
        lineup.contenders(field),
        lambda: module().to(setup.device)(checked().to(setup.device)),
        _LOSS_TOLERANCE,
        (lambda: Work.of(lambda: module()(checked()[:1]))) if single else None,
        progress,
        autograd=True,
    )
