"""Images as 8-bit pictures: their layout, their scale, and a sheet of several."""

import math

import numpy as np

from pycsgan.operators.grid import Grid

Levels = tuple[float, float]
"""The values that are shown as black and as white."""

_GAP, _GAP_GREY = 2, 128


def channels_last(images: np.ndarray) -> np.ndarray:
    """(N, *shape) as (N, H, W, channels). A signal is one row."""
    grid = Grid.of(images.shape[1:])
    planes = np.moveaxis(images.reshape(len(images), *grid.axes), 1, 3)
    return planes.reshape(len(images), grid.height, grid.width, grid.channels)


def natural_levels(least: float, greatest: float) -> Levels:
    """[0, 1] for pixels that seem to be in those units, overshoot included; else their own span."""
    if least >= -0.5 and 0.25 <= greatest <= 1.5:
        return 0.0, 1.0
    return (min(least, 0.0), greatest) if least < greatest else (min(least, 0.0), max(least, 0) + 1)


def to_bytes(images: np.ndarray, levels: Levels) -> np.ndarray:
    """(N, H, W) or (N, H, W, 3) of uint8. NaN is black."""
    scaled = np.subtract(channels_last(images), levels[0], dtype=np.float64)
    scaled /= levels[1] - levels[0]
    np.fmax(scaled, 0, out=scaled).clip(max=1, out=scaled)
    scaled *= 255
    pixels = np.rint(scaled, out=scaled).astype(np.uint8)
    return pixels if pixels.shape[-1] == 3 else pixels[..., 0]


def sheet(pictures: np.ndarray, columns: int) -> np.ndarray:
    """What `to_bytes` gave, side by side, with grey lines between."""
    rows, (height, width, *colour) = math.ceil(len(pictures) / columns), pictures.shape[1:]
    cells = np.full((rows * columns, height + _GAP, width + _GAP, *colour), _GAP_GREY, np.uint8)
    cells[: len(pictures), :height, :width] = pictures
    lines = cells.reshape(rows, columns, *cells.shape[1:]).swapaxes(1, 2)
    return lines.reshape(rows * (height + _GAP), -1, *colour)[:-_GAP, :-_GAP]
