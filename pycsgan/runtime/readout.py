"""A detector and a sensor together: the layout of a raw frame, and the way from it to A x and back.

This is the float64 definition. `front_end` writes the same steps as instructions.
"""

import functools
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pycsgan.operators.bands import Banded
from pycsgan.operators.magnitudes import magnitudes
from pycsgan.operators.maps import LinearMap, Matrix, Sum, as_map, chain
from pycsgan.operators.storage import Sensor
from pycsgan.runtime.detector import Detector
from pycsgan.runtime.light import TINY, LightMeter
from pycsgan.runtime.sensor import as_images, check_formable
from pycsgan.runtime.shapes import frames_of_images

DIMMEST_SHARE = 0.1
"""Drift is not followed below this share of a frame's light, where noise would be divided by."""
_PATTERNS_AT_ONCE = 256


@dataclass(frozen=True)
class Readout:
    """`uniform` and `all_on_row` are those of the sensor's `Magnitudes`, and `rows` is m."""

    detector: Detector
    rows: int
    uniform: bool
    all_on_row: int | None
    meter: LightMeter | None = None

    def __post_init__(self) -> None:
        if isinstance(dark := self.detector.dark, tuple) and len(dark) != self.size:
            raise ValueError(
                f"dark must be one count, or one for each of the {self.size} readings "
                f"({self.layout}); got {len(dark)}"
            )

    @classmethod
    def of(cls, detector: Detector, sensor: Sensor) -> "Readout":
        """Without a meter, which `metered` adds."""
        if not isinstance(detector, Detector):
            raise TypeError(f"detector must be a pycsgan.Detector; got {type(detector).__name__}")
        facts = magnitudes(sensor)
        return cls(detector, len(sensor), facts.uniform, facts.all_on_row)

    def metered(self, sensor: Sensor, shape: tuple[int, ...], images: Any) -> "Readout":
        """With a meter fitted to an even sample of the example `images`."""
        examples = as_images(images)
        frames_of_images(examples.shape, shape)
        flat = examples.reshape(-1, sensor.shape[1])
        stride = max(1, -(-len(flat) // LightMeter.examples_wanted(self.rows)))
        return replace(self, meter=LightMeter.fit(flat[::stride].astype(np.float64) @ sensor.T))

    @property
    def size(self) -> int:
        """The number of readings in a raw frame."""
        return self._leading + self.rows * (1 + self._paired) + self.bracketed

    @property
    def layout(self) -> str:
        """A raw frame in words."""
        middle = {
            "interleaved": f"{self.rows} pairs of a positive and a negative reading",
            "runs": f"{self.rows} positive readings and then {self.rows} negative ones",
        }.get(self.detector.scheme, f"one reading for each of the {self.rows} rows of A")
        parts = ["an all-on reading"] * self._leading + [middle]
        return ", then ".join(parts + ["another all-on reading"] * self.bracketed)

    @property
    def scale(self) -> float:
        """What multiplies differences of counts. A meter makes all but the gain's sign needless."""
        gain = self.detector.gain
        return 1 / gain if self.detector.light == "known" else float(np.sign(gain))

    @functools.cached_property
    def differences(self) -> Banded:
        """From counts above the dark level to `gain * light * A x`."""
        first, second = self._positions
        if self._paired:
            return self._taps([first, second], [1, -1])
        if self.detector.scheme == "shifted":
            all_on = 0 if self.all_on_row is None else first[self.all_on_row]
            return self._taps([first, all_on], [2, -1])
        return self._taps([first], [1])

    @functools.cached_property
    def drift(self) -> Banded | None:
        """From counts above the dark level to the light during each one, up to a factor."""
        time = np.arange(self.size)
        if self.bracketed:
            return self._taps([0 * time, self.size - 1], [time[::-1] / time[-1], time / time[-1]])
        return self._taps([time, time ^ 1], [1, 1]) if self.detector.light == "drifting" else None

    def calibrate(self, raw: np.ndarray) -> np.ndarray:
        """The readings that a decoder without a detector takes, for float64 frames (N, size)."""
        with np.errstate(invalid="ignore", over="ignore"):
            counts = raw - self.detector.dark
            if self.drift is not None:
                light = self.scale * self.drift.apply(counts)
                dimmest = DIMMEST_SHARE * np.sqrt(np.square(light).mean(1, keepdims=True)) + TINY
                counts = counts / np.maximum(light, dimmest)
            y: np.ndarray = self.scale * self.differences.apply(counts)
            return y if self.meter is None else y / self.meter(y)

    def shown(self, signed: LinearMap, absolute: LinearMap, all_on: LinearMap) -> LinearMap:
        """The patterns as a map, given those of A, of |A| and of the one all-on pattern."""
        first, second = self._positions
        row = np.zeros((self.size, 1), int)
        row[first, 0] = row[second, 0] = np.arange(self.rows)
        # Each pattern's share of its row of A, of that row of |A|, and of the all-on pattern.
        shares = np.tile([0.0, 0.0, 1.0], (self.size, 1))
        if self._paired:
            shares[first], shares[second] = (0.5, 0.5, 0), (-0.5, 0.5, 0)
        else:
            shares[first] = (0.5, 0, 0.5) if self.detector.scheme == "shifted" else (1, 0, 0)
        sources = zip((signed, absolute, all_on), (row, row, 0 * row), shares.T, strict=True)
        return Sum(
            [
                chain(source, Banded((1, len(source), 1), (positions, share[:, None])))
                for source, positions, share in sources
                if share.any()
            ]
        )

    def optics(self, sensor: Sensor) -> tuple[LinearMap, LinearMap]:
        """The patterns and their magnitudes, which differ if signed ones are shown directly."""
        facts = magnitudes(sensor)
        all_on = Matrix(np.full((1, sensor.shape[1]), facts.peak))
        patterns = self.shown(as_map(sensor), facts.absolute, all_on)
        if self.detector.scheme == "direct":
            return patterns, self.shown(facts.absolute, facts.absolute, all_on)
        return patterns, patterns

    def patterns(self, sensor: Sensor) -> np.ndarray:
        """The patterns as float32 rows, (size, n)."""
        if not isinstance(sensor, np.ndarray):
            check_formable((self.size, sensor.shape[1]))
        shown, rows = self.optics(sensor)[0], np.empty((self.size, sensor.shape[1]), np.float32)
        for start in range(0, self.size, _PATTERNS_AT_ONCE):
            part = rows[start : start + _PATTERNS_AT_ONCE]
            part[:] = np.eye(len(part), self.size, start) @ shown
        # A fast transform leaves rounding errors where a mirror is off.
        rows[np.abs(rows) < 1e-12 * np.abs(rows).max()] = 0
        return rows

    def simulate(self, sensor: Sensor, images: np.ndarray, light: Any, seed: Any) -> np.ndarray:
        """The counts for flat float64 `images`, with noise unless `seed` is None."""
        detector, (patterns, absolute) = self.detector, self.optics(sensor)
        signal = light * patterns.apply(images)
        counts = detector.dark + detector.gain * signal
        if seed is not None:
            random = np.random.default_rng(seed)
            counts += detector.read_noise * random.standard_normal(counts.shape)
            if detector.photon:
                # A signed pattern is a balanced pair of detectors, each with its own photons.
                total, unit = light * absolute.apply(images), detector.gain / detector.photon
                for sign in (1, -1):
                    mean = np.maximum(abs(unit) * (total + sign * signal) / 2, 0)
                    excess = random.poisson(mean) - mean
                    counts += sign * np.sign(unit) * detector.photon * excess
        return np.clip(counts, *detector.limits)

    @property
    def _paired(self) -> bool:
        return self.detector.scheme in ("interleaved", "runs")

    @property
    def bracketed(self) -> bool:
        """Whether drift is read from all-on patterns at both ends, since no pair's sum shows it."""
        own_reference = self.detector.scheme == "interleaved" and self.uniform
        return self.detector.light == "drifting" and not own_reference

    @property
    def _leading(self) -> bool:
        return self.bracketed or (self.detector.scheme == "shifted" and self.all_on_row is None)

    @property
    def _positions(self) -> tuple[np.ndarray, np.ndarray]:
        """Where each row's positive and negative readings lie, or twice where its only one does."""
        rows = np.arange(self.rows)
        first, second = {
            "interleaved": (2 * rows, 2 * rows + 1),
            "runs": (rows, rows + self.rows),
        }.get(self.detector.scheme, (rows, rows))
        return first + self._leading, second + self._leading

    def _taps(self, positions: list[Any], weights: list[Any]) -> Banded:
        table = np.stack(np.broadcast_arrays(*positions), 1)
        factors = np.stack([np.broadcast_to(weight, len(table)) for weight in weights], 1)
        return Banded((1, self.size, 1), (table, factors))
