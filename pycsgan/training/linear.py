"""What the images' first two moments give: the linear estimate, at any level of noise."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from pycsgan.operators.maps import LinearMap, as_map
from pycsgan.training.examples import in_parts, mean_image
from pycsgan.training.noise import NoiseLevels, SnrDb

_SHRINKAGES = (1e-3, 1e-2, 0.03, 0.1, 0.3, 0.6, 1.0)
_PROBES = 8
# The share of a typical variance that is added to each, so that float32's rounding is not inverted.
_LEAST_VARIANCE = 1e-8


@dataclass(frozen=True)
class Spectrum:
    """Axes along which readings are taken to be uncorrelated: their principal axes, or stand-ins.

    For white noise of variance s, the Wiener gain is then
    `gain @ diag(variances / (variances + s)) @ axes`.
    """

    axes: LinearMap
    """(k, m), with orthonormal rows."""
    variances: np.ndarray
    gain: LinearMap


@dataclass(frozen=True)
class LinearModel[Map: (Tensor, LinearMap)]:
    """A Gaussian model of images and readings. All tensors are float64."""

    matrix: Map
    mean: Tensor
    """The mean image, flat."""
    deviation: float
    """The root mean square of a pixel's distance from the mean image."""
    gain: Map
    """The (n, m) Wiener gain."""
    whitening: Tensor
    """The (m, m) matrix that gives noisy readings unit covariance, or m gains for unit variance."""
    noise: NoiseLevels
    spectrum: Spectrum

    @cached_property
    def mean_readings(self) -> Tensor:
        return self.matrix @ self.mean

    @property
    def start(self) -> tuple[Map, Tensor]:
        """The weight and bias that map readings to the linear estimate."""
        return self.gain, self.mean - self.gain @ self.mean_readings

    @property
    def standardiser(self) -> tuple[Tensor, Tensor]:
        """The weight and bias that map readings to zero mean and unit covariance."""
        weight, mean = self.whitening, self.mean_readings
        return weight, -(mean * weight if weight.ndim == 1 else mean @ weight.T)

    @property
    def noise_gain(self) -> float:
        """The root mean square of the estimate's pixels for readings of unit white noise."""
        if isinstance(self.gain, Tensor):
            return self.gain.square().sum(1).mean().sqrt().item()
        noise = torch.randn(_PROBES, len(self.matrix), generator=torch.Generator().manual_seed(0))
        return float(self.gain.apply(noise.double()).square().mean().sqrt())


def fit_linear(
    images: Tensor, held_out: Tensor, matrix: Tensor, snr_db: SnrDb
) -> LinearModel[Tensor]:
    """Estimate the moments from `images`, and choose on `held_out` how far to trust them.

    The sample covariance of few images has low rank, so it is blended with a stationary one that
    has the same power spectrum. No n x n matrix is ever formed.
    """
    parts = in_parts(images)
    mean = mean_image(parts)
    sampled, power = _second_moments(parts, mean, matrix)
    if not power.any():
        raise ValueError("the training images are all the same; there is nothing to learn")
    stationary = _stationary_covariance_times(matrix, power)
    covariances = torch.stack([matrix @ sampled, matrix @ stationary])
    mean = mean.flatten()
    typical = _typical_variance(covariances[1])
    mean_square = ((matrix @ mean).square() + covariances[0].diagonal()).mean().item()
    noise = NoiseLevels.of(snr_db, mean_square, typical, parts[0].flatten(1).double() @ matrix.T)
    identity = torch.eye(len(matrix), dtype=torch.float64)
    centred = held_out.flatten(1).double() - mean
    readings = centred @ matrix.T

    def blend(shrinkage: float, level: float) -> tuple[Tensor, Tensor]:
        covariance = torch.lerp(covariances[0], covariances[1], shrinkage) + level**2 * identity
        return torch.lerp(sampled, stationary, shrinkage), covariance

    def held_out_error(shrinkage: float) -> float:
        cross, covariance = blend(shrinkage, noise.usual)
        return (torch.linalg.solve(covariance, readings.T).T @ cross.T - centred).norm().item()

    shrinkage = min(_SHRINKAGES, key=held_out_error)
    cross, covariance = blend(shrinkage, noise.usual)
    variances, axes = torch.linalg.eigh(blend(shrinkage, noise.rms)[1])
    clean = (variances - noise.rms**2).clamp(min=0) + _LEAST_VARIANCE * typical
    spectrum = Spectrum(
        as_map(axes.T.numpy()), clean.numpy(), as_map((cross @ axes / clean).numpy())
    )
    return LinearModel(
        matrix=matrix,
        mean=mean,
        deviation=power.mean().sqrt().item(),
        gain=torch.linalg.solve(covariance, cross.T).T.contiguous(),
        # The symmetric root does not depend on the signs that a LAPACK gives the eigenvectors.
        whitening=axes * variances.rsqrt() @ axes.T,
        noise=noise,
        spectrum=spectrum,
    )


def _second_moments(parts: Sequence[Tensor], mean: Tensor, matrix: Tensor) -> tuple[Tensor, Tensor]:
    """Return the (n, m) covariance of pixels with readings, and the images' power spectrum."""
    cross, power = matrix.new_zeros(matrix.T.shape), torch.zeros_like(mean)
    for part in parts:
        centred = part.double() - mean
        flat = centred.flatten(1)
        cross.addmm_(flat.T, flat @ matrix.T)
        spectrum = torch.fft.fftn(centred, dim=tuple(range(1, centred.ndim)), norm="ortho")
        power += (spectrum.real.square() + spectrum.imag.square()).sum(0)
    count = sum(map(len, parts))
    return cross / count, power / count


def _stationary_covariance_times(matrix: Tensor, power: Tensor) -> Tensor:
    """Return ΣAᵀ for the circulant Σ whose eigenvalues are `power`."""
    axes = tuple(range(1, power.ndim + 1))
    # The floor keeps Σ invertible, so that every reading has some variance.
    power = power + 1e-6 * power.mean()
    filtered = [
        torch.fft.ifftn(
            torch.fft.fftn(rows.view(-1, *power.shape), dim=axes) * power, dim=axes
        ).real
        for rows in in_parts(matrix)
    ]
    return torch.cat(filtered).flatten(1).T


def _typical_variance(covariance: Tensor) -> float:
    """The variance in the median direction, leaving out the null ones of repeated rows."""
    variances = torch.linalg.eigvalsh(covariance)
    return variances[variances > 1e-12 * variances[-1]].median().item()
