"""Measures of reconstruction quality, and noise at a stated signal-to-noise ratio.

Every measure takes batches, with images along the first axis, and returns one float64 per image.
Arguments are NumPy arrays or torch tensors. Integer images are scaled to [0, 1] by their dtype.
"""

import math
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from pycsgan.operators.storage import as_sensor
from pycsgan.runtime.arrays import as_real_array, is_tensor
from pycsgan.runtime.sensor import as_images

__all__ = ["add_noise", "mse", "psnr", "residual", "squared_error", "ssim"]

_PIXELS_AT_ONCE = 2**18  # Bounds the float64 temporaries, however many images there are.
SSIM_WINDOW, _SSIM_SIGMA = 11, 1.5  # Wang, Bovik, Sheikh and Simoncelli's Gaussian window.
_MOST_CHANNELS = 4


def mse(truth: Any, estimate: Any) -> np.ndarray:
    """Each image's mean squared error per pixel."""
    return _per_image(lambda a, b: _image_means((a - b) ** 2), *_pair(truth, estimate))


def squared_error(truth: Any, estimate: Any) -> np.ndarray:
    """Each image's squared error summed over its pixels: the NPGD paper's "MSE" (eq. 18)."""
    truth, estimate = _pair(truth, estimate)
    return mse(truth, estimate) * math.prod(truth.shape[1:])


def psnr(truth: Any, estimate: Any, *, peak: float) -> np.ndarray:
    """Each image's PSNR in dB. `peak` is the range of the scaled pixels: 1 for integer images."""
    truth, estimate = _pair(truth, estimate)
    _check_peak(peak, truth, estimate)
    with np.errstate(divide="ignore"):
        return 10 * np.log10(peak**2 / mse(truth, estimate))


def ssim(truth: Any, estimate: Any, *, peak: float, channel_axis: int | None = None) -> np.ndarray:
    """Each image's mean structural similarity, in [-1, 1], averaged over its channels.

    The window is Gaussian, 11 wide with standard deviation 1.5, and stays inside the image.
    `channel_axis` counts the batch axis. By default, any axis of at most 4 holds channels.
    """
    truth, estimate = _pair(truth, estimate)
    _check_peak(peak, truth, estimate)
    axes = [axis for axis in range(1, truth.ndim) if truth.shape[axis] > _MOST_CHANNELS]
    if channel_axis is not None:
        if not 0 < abs(channel_axis) < truth.ndim:
            raise ValueError(
                f"channel_axis counts the batch as axis 0, so for shape {truth.shape} it must be "
                f"from 1 to {truth.ndim - 1}; got {channel_axis}"
            )
        axes = [axis for axis in axes if axis != channel_axis % truth.ndim]
    if not axes or min(truth.shape[axis] for axis in axes) < SSIM_WINDOW:
        raise ValueError(
            f"SSIM needs images at least {SSIM_WINDOW} pixels on each side; got {truth.shape[1:]}"
        )
    window = np.exp(-0.5 * ((np.arange(SSIM_WINDOW) - SSIM_WINDOW // 2) / _SSIM_SIGMA) ** 2)
    window /= window.sum()
    c1, c2 = (0.01 * peak) ** 2, (0.03 * peak) ** 2

    def local_mean(x: np.ndarray) -> np.ndarray:
        for axis in axes:
            x = sliding_window_view(x, SSIM_WINDOW, axis=axis) @ window
        return x

    def similarity(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        mean_a, mean_b = local_mean(a), local_mean(b)
        product, squares = mean_a * mean_b, mean_a**2 + mean_b**2
        covariance, variances = local_mean(a * b) - product, local_mean(a * a + b * b) - squares
        above = (2 * product + c1) * (2 * covariance + c2)
        return _image_means(above / ((squares + c1) * (variances + c2)))

    return _per_image(similarity, truth, estimate)


def residual(A: Any, estimate: Any, y: Any, *, order: str = "C") -> np.ndarray:
    """Each frame's squared distance from its readings, ‖Ax − y‖² (the NPGD paper's eq. 19)."""
    estimate, y = _batch(estimate, "estimate"), as_real_array(y, "y")
    matrix = as_sensor(A, estimate.shape[1:], order)
    if y.shape != (len(estimate), len(matrix)):
        raise ValueError(f"y must have shape {(len(estimate), len(matrix))}; got {y.shape}")
    flat = as_images(estimate, np.float64).reshape(len(estimate), matrix.shape[1])
    return ((flat @ matrix.T - y) ** 2).sum(axis=1)


def add_noise(y: Any, snr_db: float, *, seed: int | np.random.Generator | None = None) -> Any:
    """Add white Gaussian noise to each frame, so that ‖y‖² / E‖noise‖² is `snr_db` decibels.

    Frames lie along the last axis, except that a column (m, 1) is one frame, as for a decoder.
    A tensor gives a tensor on its device; integers give floats.
    """
    clean = as_real_array(y, "y")
    if clean.ndim == 0 or not snr_db > -math.inf:
        raise ValueError(f"need frames of readings and an SNR in dB; got {clean.shape}, {snr_db}")
    axis = 0 if clean.shape[1:] == (1,) else -1
    power = np.square(clean, dtype=np.float64).mean(axis=axis, keepdims=True)
    noise = np.random.default_rng(seed).standard_normal(clean.shape)
    noisy = clean + noise * np.sqrt(power) * 10 ** (-snr_db / 20)
    noisy = noisy.astype(np.result_type(clean.dtype, np.float32))
    return sys.modules["torch"].as_tensor(noisy, device=y.device) if is_tensor(y) else noisy


def _batch(images: Any, name: str) -> np.ndarray:
    array = as_real_array(images, name)
    if array.ndim < 2 or 0 in array.shape[1:]:
        raise ValueError(
            f"{name} must be a batch of shape (N, *image); got {array.shape}. "
            "For one image, pass image[None]"
        )
    return array


def _pair(truth: Any, estimate: Any) -> tuple[np.ndarray, np.ndarray]:
    truth, estimate = _batch(truth, "truth"), _batch(estimate, "estimate")
    if truth.shape != estimate.shape:
        raise ValueError(f"truth has shape {truth.shape}, but estimate has {estimate.shape}")
    return truth, estimate


def _check_peak(peak: float, *batches: np.ndarray) -> None:
    if not 0 < peak < math.inf:
        raise ValueError(f"peak must be positive and finite; got {peak}")
    for dtype in (batch.dtype for batch in batches):
        if dtype.kind in "iu" and peak > 2:
            raise ValueError(f"{dtype} images are scaled to [0, 1], so pass peak=1, not {peak}")


def _image_means(values: np.ndarray) -> np.ndarray:
    return values.mean(axis=tuple(range(1, values.ndim)))


def _per_image(
    measure: Callable[[np.ndarray, np.ndarray], np.ndarray], truth: np.ndarray, estimate: np.ndarray
) -> np.ndarray:
    scores = np.empty(len(truth))
    count = max(1, _PIXELS_AT_ONCE // math.prod(truth.shape[1:]))
    for start in range(0, len(truth), count):
        part = slice(start, start + count)
        scores[part] = measure(*(as_images(x[part], np.float64) for x in (truth, estimate)))
    return scores
