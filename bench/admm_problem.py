"""An ADMM problem, and its solver in plain torch with the z-update factored ahead, as ours is.

Runtimes pack each product's weights apart, so a graph of every pass would hold the matrix once for
each. Peers therefore get `Start` and `Pass`, over a state of z, u and what the readings give.
"""

import functools
import math
from dataclasses import dataclass

import numpy as np
import torch
from sensors import Mask, Shape, gradient_step
from torch import Tensor, nn

from pycsgan import Decoder, admm, operators
from pycsgan.models.projector import Projector

RHO = 0.3


@dataclass(frozen=True)
class Problem:
    shape: Shape
    sensor: str
    """Either "gaussian" or "pixel_mask", which read a tenth as many values as the image has."""
    passes: int

    @property
    def name(self) -> str:
        channels, height, width = self.shape
        return f"{height}x{width}{f'x{channels}' * (channels > 1)}-{self.sensor}"

    @property
    def pixels(self) -> int:
        return math.prod(self.shape)

    @functools.cached_property
    def operator(self) -> operators.Operator:
        if self.sensor == "gaussian":
            return operators.gaussian(round(self.pixels / 10), self.shape)
        return operators.pixel_mask(self.shape, 0.9)

    @functools.cached_property
    def factors(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """W, B = W'A and g: the z-update is `w + (y W - w B') B`, and A⁺y is `(y W / g) B`."""
        matrix = self.operator.toarray()
        powers, vectors = np.linalg.eigh(matrix @ matrix.T)
        whitening = vectors / np.sqrt(powers + RHO)
        return whitening, whitening.T @ matrix, powers / (powers + RHO)

    @torch.inference_mode(False)
    def projector(self) -> nn.Module:
        """The default network. Layers that start at zero get small weights, so that each counts."""
        with torch.random.fork_rng(devices=[]), torch.no_grad():
            torch.default_generator.manual_seed(0)
            projector = Projector(self.shape, "compact", 32)
            for parameter in projector.parameters():
                if not parameter.any():
                    parameter.normal_(0, 1e-3)
        return projector.eval().requires_grad_(False)

    def readings(self, frames: int) -> np.ndarray:
        images = np.random.default_rng(1).random((frames, *self.shape))
        return np.ascontiguousarray(self.operator.measure(images), np.float32)

    @torch.inference_mode(False)
    def decoder(self, **placement: object) -> Decoder:
        settings = {"rho": RHO, "iterations": self.passes, "tolerance": 0}
        return admm.compile(self.projector(), self.operator, **settings, **placement)

    def exact(self, y: np.ndarray) -> np.ndarray:
        """In float64, and with the operator's own factors in place of those above."""
        projector, y, A = self.projector().double(), y.astype(np.float64), self.operator
        z, correction = A.least_squares(y), A.inverse(RHO).T
        u = np.zeros_like(z)
        for _ in range(self.passes):
            w = projector(torch.tensor(z - u)).numpy() + u
            z = w + ((y - A.measure(w)) @ correction).reshape(w.shape)
            u = w - z
        return z


class DenseUpdate(nn.Module):
    def __init__(self, problem: Problem) -> None:
        super().__init__()
        for name, array in zip(("whitening", "basis", "gains"), problem.factors, strict=True):
            self.register_buffer(name, torch.tensor(array, dtype=torch.float32))

    def start(self, y: Tensor) -> tuple[Tensor, Tensor]:
        target = y @ self.whitening
        return (target / self.gains) @ self.basis, target

    def forward(self, w: Tensor, target: Tensor) -> Tensor:
        return gradient_step(w, target, self.basis, 1)


class MaskUpdate(nn.Module):
    def __init__(self, problem: Problem) -> None:
        super().__init__()
        self.mask = Mask(problem.operator)
        self.register_buffer("kept", 1 - self.mask.seen / (1 + RHO))

    def start(self, y: Tensor) -> tuple[Tensor, Tensor]:
        known, _ = self.mask(y)
        return known, known / (1 + RHO)

    def forward(self, w: Tensor, target: Tensor) -> Tensor:
        return torch.addcmul(target, w, self.kept)


_UPDATES = {"gaussian": DenseUpdate, "pixel_mask": MaskUpdate}


class Start(nn.Module):
    def __init__(self, problem: Problem) -> None:
        super().__init__()
        self.update = _UPDATES[problem.sensor](problem)

    def forward(self, y: Tensor) -> Tensor:
        z, target = self.update.start(y)
        return torch.cat([z, torch.zeros_like(z), target], 1)


class Pass(nn.Module):
    def __init__(self, problem: Problem) -> None:
        super().__init__()
        self.update, self.projector = _UPDATES[problem.sensor](problem), problem.projector()
        self.shape, self.pixels = problem.shape, problem.pixels

    def forward(self, state: Tensor) -> Tensor:
        n = self.pixels
        z, u, target = state[:, :n], state[:, n : 2 * n], state[:, 2 * n :]
        w = self.projector((z - u).view(-1, *self.shape)).flatten(1) + u
        z = self.update(w, target)
        return torch.cat([z, w - z, target], 1)
