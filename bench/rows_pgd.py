"""PGD against torch autograd with Adam, and the paper's comparison of NPGD with PGD."""

import dataclasses
import functools
from collections.abc import Iterator

import numpy as np
import peers
import torch
from networks import LATENT, Iteration, Network, generate, network, own_copy
from race import OURS, Contender, Race, Row, Setup
from rows_npgd import LAYOUTS, exact_images
from torch import Tensor

from pycsgan import pgd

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
    for name in ("28x28-c16-32", "28x28-c32-64", "28x28-mlp"):
        for frames in (1, 64):
            yield Row("pgd", name, frames, functools.partial(_pgd, setup, name, frames, 1), laps=3)
    for name in ("28x28-c32-64", "28x28-mlp"):
        long_pgd = functools.partial(_pgd, setup, name, 1, PAPER_ITERATIONS)
        yield Row("paper", f"{name}/NPGD", 1, functools.partial(_long_npgd, setup, name))
        yield Row("paper", f"{name}/PGD", 1, long_pgd, laps=3)


def _with_iterations(name: str, iterations: int) -> Network:
    return dataclasses.replace(network(name), iterations=iterations)


def _field(setup: Setup, subject: Network, frames: int, module, decoder) -> dict[str, Contender]:
    y = torch.tensor(subject.readings(frames), device=setup.device)

    def eager(layout: torch.memory_format) -> peers.Run:
        return peers.eager(peers.fold_batch_norm(module()).to(setup.device), y, layout)

    def ours() -> peers.Run:
        with torch.inference_mode(False):
            decode = decoder().decode
        return lambda: decode(y).image

    return {OURS: Contender(ours)} | {
        f"torch-eager:{name}": Contender(functools.partial(eager, layout))
        for name, layout in LAYOUTS.items()
    }


def _long_npgd(setup: Setup, name: str) -> Race:
    subject = _with_iterations(name, PAPER_ITERATIONS)
    field = _field(setup, subject, 1, subject.module, lambda: subject.decoder(**vars(setup)))
    return Race(field, lambda: exact_images(subject, 1, setup.device), setup.tolerance)


def _pgd(setup: Setup, name: str, frames: int, iterations: int) -> Race:
    subject = _with_iterations(name, iterations)
    y = subject.readings(frames)

    def module() -> Pgd:
        return own_copy(Pgd(subject))

    def decoder() -> pgd.Decoder:
        settings = {"iterations": iterations, "inner": INNER, "lr": LEARNING_RATE, "z0": _START}
        problem = (subject.generator, subject.sensor.matrix.numpy(), subject.sensor.shape)
        return pgd.compile(
            *problem, latent=LATENT, step=subject.sensor.step, **settings, **vars(setup)
        )

    def loss(images: np.ndarray) -> np.ndarray:
        """What one projection lowers, or what many do."""
        images = images.reshape(frames, -1)
        if iterations == 1:
            return np.square(subject.sensor.step * y @ subject.sensor.matrix.numpy() - images).sum(
                1
            )
        return np.square(y - images @ subject.sensor.matrix.numpy().T).sum(1)

    def progress(images: np.ndarray) -> np.ndarray:
        """The fall in the loss. Most of the loss itself is what no latent can remove."""
        z = torch.tensor(_START).repeat(frames, 1)
        return loss(generate(subject.generator, z, torch.tensor(y)).numpy()) - loss(images)

    return Race(
        _field(setup, subject, frames, module, decoder),
        lambda: module().to(setup.device)(torch.tensor(y, device=setup.device)),
        _LOSS_TOLERANCE,
        progress,
        autograd=True,
    )
