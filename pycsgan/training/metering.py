"""Example images as a decoder sees them when the light is unknown, and a meter divides it out."""

import math

import numpy as np
import torch

from pycsgan.operators import Operator
from pycsgan.operators.storage import Sensor
from pycsgan.runtime.readout import Readout
from pycsgan.training.windows import reframe

_VALUES_AT_ONCE = 2**21
_METERED_VALUES = 2**24
_DIMMEST_LEVEL = 1e-3  # An image that the sensor all but misses is not brightened without end.


def metering_frames(examples: np.ndarray, sensor: Sensor) -> np.ndarray:
    """The frames that set up the meter."""
    return _as_frames(examples, sensor, max(_METERED_VALUES // sensor.shape[1], 1))


def as_metered(examples: np.ndarray, sensor: Sensor, readout: Readout) -> np.ndarray:
    """Each image at the brightness that its readings will have once the light is divided out.

    For an image that holds several frames, that is their mean: one of them may be all but black.
    """
    assert readout.meter is not None
    count = math.ceil(max(len(examples) * sensor.shape[1], examples.size) / _VALUES_AT_ONCE)
    levels = []
    for part in np.array_split(examples, min(count, len(examples))):
        frames = _as_frames(part, sensor).reshape(-1, sensor.shape[1])
        level = readout.meter(frames.astype(np.float64) @ sensor.T)
        levels.append(level.reshape(-1, len(part), 1).mean(0))
    divisors = np.maximum(np.concatenate(levels), _DIMMEST_LEVEL).astype(np.float32)
    scaled: np.ndarray = examples.reshape(len(examples), -1) / divisors
    return scaled.reshape(examples.shape)


def _as_frames(examples: np.ndarray, sensor: Sensor, most: int | None = None) -> np.ndarray:
    """The examples; or if the sensor's frames have another size, up to `most` made from them."""
    if not isinstance(sensor, Operator) or examples.shape[1:] == sensor.image_shape:
        return examples
    return reframe(torch.tensor(examples[:most]), sensor.image_shape, most).numpy()
