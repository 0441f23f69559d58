"""The periodic Daubechies wavelet transform with four vanishing moments (db4, 8 taps)."""

import math
from dataclasses import replace

import numpy as np

from pycsgan.operators.bands import Band
from pycsgan.operators.grid import Grid
from pycsgan.operators.maps import Diagonal, Gather, LinearMap, Sum, chain

_MOMENTS = 4


def usual_depth(grid: Grid) -> int:
    """As many halvings as leave the shorter side about a filter long, as in PyWavelets."""
    side = min(grid.height, grid.width) if grid.height > 1 else grid.width
    return max(1, (side // (2 * _MOMENTS - 1)).bit_length() - 1)


def full_depth(grid: Grid) -> int:
    """As many halvings as leave one coarse coefficient in each channel, and at least one."""
    return max(1, (max(grid.height, grid.width) - 1).bit_length())


def wavelet_transform(grid: Grid, levels: int) -> LinearMap:
    """The orthonormal transform of each channel, with the coarsest band at the top left."""
    level = grid.separable(_halving(grid.height), _halving(grid.width))
    if levels == 1:
        return level
    coarse = replace(grid, height=-(-grid.height // 2), width=-(-grid.width // 2))
    corner = Gather(grid.positions()[:, : coarse.height, : coarse.width], grid.size)
    details = np.ones(grid.size)
    details[corner.table] = 0
    deeper = chain(corner, wavelet_transform(coarse, levels - 1), corner.T)
    return chain(level, Sum([Diagonal(details), deeper]))


def _low_pass() -> np.ndarray:
    """Daubechies's construction: the minimum-phase factor of the maximally flat half-band."""
    flat = [math.comb(_MOMENTS - 1 + power, power) for power in reversed(range(_MOMENTS))]
    zeros = [min(np.roots([1, 4 * root - 2, 1]), key=abs) for root in np.roots(flat)]
    taps = np.poly([-1] * _MOMENTS + zeros).real
    return np.asarray(taps * math.sqrt(2) / taps.sum())


def _halving(length: int) -> Band:
    """Averages, then details. An odd last sample joins the averages, which keeps it orthonormal."""
    low, half = _low_pass(), length // 2
    taps = np.arange(len(low))
    windows = (2 * np.arange(half)[:, None] + taps - (_MOMENTS - 1)) % max(2 * half, 1)
    odd = np.ones((length % 2, 1), int)
    positions = np.concatenate([windows, odd * np.full(len(low), length - 1), windows])
    high = low[::-1] * (-1.0) ** taps
    weights = np.concatenate([np.tile(low, (half, 1)), odd * (taps == 0), np.tile(high, (half, 1))])
    return positions, weights
