"""The description of an experiment: models, the curves measured on them, and figures."""

import math
from dataclasses import dataclass
from enum import StrEnum

from pycsgan.models.layers import PixelRange
from pycsgan.training.paper import Inverse, Prior

# The paper's settings for both data sets.
ITERATIONS = 30
STEP = 0.5
INNER_LR = 0.01


def snr_label(snr_db: float) -> str:
    return "no noise" if snr_db == math.inf else f"{snr_db:g} dB"


@dataclass(frozen=True)
class Model:
    """A generator with its pseudo-inverse. `name` must be unique, as it names their files."""

    name: str
    prior: Prior
    steps: int
    inverse: Inverse
    inverse_steps: int


class Solver(StrEnum):
    PGD = "PGD"
    NPGD = "NPGD"
    CONDITIONAL_NPGD = "NPGD, conditional inverse"
    HYBRID = "NPGD then PGD"


@dataclass(frozen=True)
class Curve:
    """One model and solver at one sampling ratio, to be scored at each SNR."""

    model: Model
    percent: int
    solver: Solver

    @property
    def label(self) -> str:
        return f"{self.model.name}, {self.solver}"


@dataclass(frozen=True)
class Figure:
    """Scores against SNR, or, if `shown_snrs_db` is given, recovered images at those SNRs."""

    name: str
    title: str
    curves: tuple[Curve, ...]
    shown_snrs_db: tuple[float, ...] = ()


@dataclass(frozen=True)
class LatentDescent:
    """The MNIST experiment of Bora et al., with their settings as defaults."""

    model: Model
    images: int = 300
    steps: int = 1000
    restarts: int = 10
    lr: float = 0.01
    penalty: float = 0.1
    noise_norm: float = 0.1


@dataclass(frozen=True, kw_only=True)
class Study:
    """All that is run on one data set."""

    name: str
    pixels: PixelRange
    figures: tuple[Figure, ...]
    snrs_db: tuple[float, ...]
    """In rising order. The last must be infinity, which stands for no noise."""
    test_images: int
    inner: int = 100
    latent_descent: LatentDescent | None = None

    @property
    def curves(self) -> list[Curve]:
        """Each figure's curves, without repeats."""
        return list(dict.fromkeys(curve for figure in self.figures for curve in figure.curves))
