"""The linear estimate for any operator, from the full covariance of the pixels.

`training.linear` avoids that matrix, but factors several of side m in float64, which is too slow
for masks that keep nearly every pixel.
"""

import numpy as np
import scipy.linalg
from torch import Tensor

from pycsgan.operators import Operator

_MOST_IMAGES = 20_000
_TAPER = 0.375  # As a share of the image's side.
_RIDGE = 1e-4  # Times the operator's scale. It keeps the float32 factorisation sound.


class LinearEstimate:
    """x = μ + ΣAᵀ(AΣAᵀ + σ²I)⁻¹(y − Aμ), with the moments of uint8 (N, C, H, W) images.

    There are no more images than pixels, so covariances between distant pixels are mostly chance.
    They are damped by a Gaussian of the distance, which keeps Σ positive semi-definite.
    """

    def __init__(self, images: Tensor) -> None:
        shape = tuple(images.shape[1:])
        rows = images[:_MOST_IMAGES].flatten(1).numpy() / np.float32(255)
        self.mean = rows.mean(0, dtype=np.float64).astype(np.float32)
        rows -= self.mean
        self.covariance = rows.T @ rows
        down, across = (_taper(side) for side in shape[1:])
        by_position = self.covariance.reshape(shape[0], -1, shape[0], len(down) * len(across))
        by_position *= np.kron(down / len(rows), across)[:, None]

    def __call__(self, operator: Operator, y: np.ndarray, noise: float) -> np.ndarray:
        """The estimated images for (B, m) readings."""
        flat = self.mean + self.correction(operator, y - self.mean @ operator.T, noise)
        images = flat.reshape(-1, *operator.image_shape)
        # Without noise, take back what the ridge gave away.
        return images if noise else operator.least_squares(y, near=images)

    def correction(self, operator: Operator, misfit: np.ndarray, noise: float) -> np.ndarray:
        """What is added to the mean image, flat, for (B, m) departures from its readings."""
        gram = (self.covariance @ operator.T).T @ operator.T
        gram[np.diag_indices_from(gram)] += noise**2 + _RIDGE * operator.scale
        factor = scipy.linalg.cho_factor(gram, overwrite_a=True, check_finite=False)
        weights = scipy.linalg.cho_solve(factor, misfit.T, check_finite=False)
        return (weights.T @ operator) @ self.covariance


def _taper(side: int) -> np.ndarray:
    distance = np.subtract.outer(np.arange(side), np.arange(side)) / (_TAPER * side)
    return np.exp(-(distance**2) / 2).astype(np.float32)
