"""`Detector`: how a rig turns `A @ image` into the numbers that it records."""

import math
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from pycsgan.runtime.arrays import as_real_array
from pycsgan.runtime.program import MAX_READING

SCHEMES = ("direct", "interleaved", "runs", "shifted")
LIGHTS = ("known", "unknown", "drifting")


@dataclass(frozen=True)
class Detector:
    """A rig that records `dark + gain * light * (pattern @ image)`, with noise, for each pattern.

    Give it to `pycsgan.fit` or `Decoder.with_detector`, and the decoder takes raw counts.

    Args:
        scheme: How the rows of A are shown. "direct": as they are, which suits a 0/1 matrix.
            "interleaved": each row's positive part, then its negative part. "runs": all the
            positive parts, then all the negative ones. "shifted": `(max|A| + A) / 2`, after an
            all-on pattern unless A has such a row.
        dark: The count without light: one number, or one for each pattern.
        gain: Counts for each unit of `A @ image`. Decoding needs only its sign unless the light
            is "known".
        saturation: The count at which the detector clips, or the two counts (low, high).
        light: "known" if it is always 1. "unknown" if each frame has a level of its own, which is
            then estimated. "drifting" if it also changes during a frame: interleaved pairs of ±1
            patterns reveal that, and any other frame starts and ends with an all-on pattern.
        read_noise: The standard deviation of the Gaussian noise, in counts.
        photon: The counts that one detected photon gives, which sets the Poisson noise.
    """

    scheme: str = "direct"
    dark: Any = 0.0
    gain: float = 1.0
    saturation: Any = None
    light: str = "known"
    read_noise: float = 0.0
    photon: float = 0.0

    def __post_init__(self) -> None:
        for name, choices in (("scheme", SCHEMES), ("light", LIGHTS)):
            if not isinstance(value := getattr(self, name), str) or value not in choices:
                raise ValueError(f"{name} must be one of {', '.join(choices)}; got {value!r}")
        for name in ("gain", "read_noise", "photon"):
            if not isinstance(value := getattr(self, name), Real):
                raise TypeError(f"{name} must be a number; got {type(value).__name__}")
            object.__setattr__(self, name, float(value))
        if not 1 / MAX_READING <= abs(self.gain) <= MAX_READING:
            raise ValueError(f"gain must be from 1e-18 to 1e18, of either sign; got {self.gain}")
        for name in ("read_noise", "photon"):
            if not 0 <= (value := getattr(self, name)) <= MAX_READING:
                raise ValueError(f"{name} must be from 0 to 1e18; got {value}")
        object.__setattr__(self, "dark", _counts(self.dark, "dark"))
        if self.saturation is not None:
            object.__setattr__(self, "saturation", _counts(self.saturation, "saturation"))
            self._check_saturation()

    @property
    def limits(self) -> tuple[float, float]:
        """The counts, low and high, at which the detector clips. Either may be infinite."""
        if self.saturation is None:
            return -math.inf, math.inf
        if isinstance(self.saturation, tuple):
            return self.saturation[0], self.saturation[1]
        return (-math.inf, self.saturation) if self.gain > 0 else (self.saturation, math.inf)

    @property
    def states_noise(self) -> bool:
        return self.read_noise > 0 or self.photon > 0

    def _check_saturation(self) -> None:
        if np.size(self.saturation) > 2:
            raise ValueError(
                f"saturation must be a count or (low, high); got {len(self.saturation)} counts"
            )
        low, high = self.limits
        if not low < np.min(self.dark) <= np.max(self.dark) < high:
            raise ValueError(
                f"with saturation={self.saturation} and a dark level of {np.mean(self.dark):g}, "
                "even a dark frame would be saturated"
            )


def _counts(value: Any, name: str) -> float | tuple[float, ...]:
    """A number, or a row or column of them, as plain values that compare and hash."""
    array = as_real_array(value, name).astype(np.float64).squeeze()
    if array.ndim > 1 or array.size == 0:
        raise ValueError(f"{name} must be a number or a list of them; got shape {array.shape}")
    if not (valid := np.abs(array) <= MAX_READING).all():
        raise ValueError(f"{name} must be finite and within 1e18; got {array[~valid].flat[0]}")
    return tuple(array.tolist()) if array.ndim else float(array)
