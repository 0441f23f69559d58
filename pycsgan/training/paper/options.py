"""The paper's methods, and all that can be chosen about them."""

import math
from dataclasses import dataclass, replace
from typing import Literal

from pycsgan.training.arguments import require, require_count

# For each method, the latent size and the width when they are not given.
_SIZES = {
    "mlpgan": (20, 200),
    "dcgan": (100, 64),
    "mcdcgan": (100, 64),
    "mcdcbegan": (100, 64),
    "vae": (20, 500),
}
PAPER_METHODS = tuple(_SIZES)


@dataclass(frozen=True, kw_only=True)
class Optimizer:
    """Adam's settings for one stage of training."""

    lr: float
    beta1: float
    batch_size: int
    decay: bool = False
    """Let the rate fall linearly to zero over the second half of the run."""

    def __post_init__(self) -> None:
        require("lr", self.lr, 0 < self.lr < math.inf, "positive")
        require("beta1", self.beta1, 0 <= self.beta1 < 1, "in [0, 1)")
        require_count("batch_size", self.batch_size, 2)


@dataclass(frozen=True, kw_only=True)
class Prior:
    """A generator and its training. The defaults are the published settings where there are any."""

    method: str
    latent: int = 0
    """The size of z; 0 stands for 100 in the DCGANs and 20 in the dense models."""
    width: int = 0
    """Channels next to the image, or hidden units; 0 stands for 64, 200 (MLPGAN) or 500 (VAE)."""
    optimizer: Optimizer = Optimizer(lr=1e-4, beta1=0.5, batch_size=128)
    condition_snr_db: tuple[float, float] | None = None
    """Add noise to the condition, at an SNR drawn for each image from this range."""
    mismatch: bool = False
    """mcDCGAN: also show D real images with another image's measurements, as fakes."""
    gamma: float = 0.5
    """BEGAN: the ratio of generated to real auto-encoding loss to be held."""
    gain: float = 1e-3
    """BEGAN: how fast beta follows the departure from that ratio."""
    norm: Literal["l1", "l2"] = "l1"
    """BEGAN: mean absolute error, or root mean square (the paper's eq. 5, per pixel)."""
    code: int = 64
    """BEGAN: the width of the auto-encoder's bottleneck."""

    def __post_init__(self) -> None:
        require("method", self.method, self.method in _SIZES, f"one of {', '.join(_SIZES)}")
        for name, default in zip(("latent", "width"), _SIZES[self.method], strict=True):
            require_count(name, getattr(self, name), 0)
            object.__setattr__(self, name, getattr(self, name) or default)
        if (snr := self.condition_snr_db) is not None:
            ordered = len(snr) == 2 and -math.inf < snr[0] <= snr[1] < math.inf
            require("condition_snr_db", snr, ordered, "a finite (lowest, highest)")
            require("method", self.method, self.conditional, "conditional for condition_snr_db")
        if self.mismatch:
            require("method", self.method, self.method == "mcdcgan", "mcdcgan for mismatch")
        require("gamma", self.gamma, 0 <= self.gamma <= 1, "in [0, 1]")
        require("gain", self.gain, 0 <= self.gain < math.inf, "at least 0")
        require("norm", self.norm, self.norm in ("l1", "l2"), "'l1' or 'l2'")
        require_count("code", self.code, 1)

    @property
    def conditional(self) -> bool:
        """Whether the generator takes the measurements, and so belongs to one matrix."""
        return self.method in ("mcdcgan", "mcdcbegan")


@dataclass(frozen=True, kw_only=True)
class Inverse:
    """A pseudo-inverse G+ and its training by eq. 13. The defaults are the published settings."""

    conditional: bool = False
    """Give G+ the measurements too, which the paper proposes but does not run."""
    noise: float = 1.0
    """The standard deviation of the perturbation, with pixels scaled to [-1, 1]."""
    latent_weight: float = 0.1
    """Lambda. Both terms are means, over pixels scaled to [-1, 1] and over the latent."""
    optimizer: Optimizer = Optimizer(lr=1e-4, beta1=0.9, batch_size=128)

    def __post_init__(self) -> None:
        for name in ("noise", "latent_weight"):
            require(name, getattr(self, name), 0 <= getattr(self, name) < math.inf, "at least 0")

    def check_suits(self, prior: Prior) -> None:
        """Refuse a conditional inverse for a generator that belongs to no matrix."""
        suits = prior.conditional or not self.conditional
        require("method", prior.method, suits, "mcdcgan or mcdcbegan for a conditional inverse")


@dataclass(frozen=True, kw_only=True)
class PaperMethod:
    """What ``pycsgan.fit(..., method=...)`` trains, and how the decoder iterates."""

    prior: Prior
    inverse: Inverse = Inverse()
    iterations: int = 5
    step: float | None = None
    """NPGD's step size. By default, the one that does best on some of the training images."""
    refinements: int = 0
    """PGD iterations to run after NPGD's, which makes the hybrid that the paper proposes."""

    def __post_init__(self) -> None:
        require_count("iterations", self.iterations, 1)
        require_count("refinements", self.refinements, 0)
        require("step", self.step, self.step is None or 0 < self.step < math.inf, "positive")
        self.inverse.check_suits(self.prior)

    @classmethod
    def quick(cls, method: str) -> "PaperMethod":
        """Settings that converge in minutes: narrow networks, small batches, high falling rates."""
        small = Optimizer(lr=2e-3, beta1=0.5, batch_size=32, decay=True)
        dense = replace(small, lr=1e-3, batch_size=128)
        if method == "mlpgan":
            prior = Prior(method=method, optimizer=dense)
        elif method == "vae":
            prior = Prior(method=method, optimizer=replace(dense, beta1=0.9, batch_size=100))
        elif method == "mcdcbegan":
            # At the published gain beta hardly leaves 0 in a short run, and G ignores z.
            prior = Prior(method=method, width=16, optimizer=small, code=16, gamma=0.8, gain=0.05)
        else:
            prior = Prior(method=method, width=16, optimizer=small, mismatch=method == "mcdcgan")
        return cls(prior=prior, inverse=Inverse(optimizer=replace(small, beta1=0.9)))
