"""Sensors, each with its exact adjoint and a closed-form least-squares step.

Pass one as `A` to `fit` or to any solver. Only `dense` and `gaussian` hold an (m, n) matrix.
Importing this module imports only NumPy.
"""

from pycsgan.operators.base import Operator
from pycsgan.operators.matrices import blockwise, dense, gaussian
from pycsgan.operators.sampling import block_mask, downsample, mask, pixel_mask, scattered_mask
from pycsgan.operators.walsh import hadamard

__all__ = [
    "Operator",
    "block_mask",
    "blockwise",
    "dense",
    "downsample",
    "gaussian",
    "hadamard",
    "mask",
    "pixel_mask",
    "scattered_mask",
]
