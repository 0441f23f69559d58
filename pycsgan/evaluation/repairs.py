"""For each fault of a set-up, the repair that makes frames most like the training readings.

A repair's cost is the mean negative log-likelihood of the recorded frames, if it is the true one.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from pycsgan.evaluation.usual import UsualReadings
from pycsgan.runtime.decoder import Decoder
from pycsgan.runtime.detector import Detector

_MOST_LOST, _MOST_SHIFTS, _PLACES_AT_ONCE = 3, 128, 24
_SECTIONS = 24
_GOLDEN = (math.sqrt(5) - 1) / 2


@dataclass(frozen=True)
class Repair:
    """Recorded counts are `dark + offset + gain * (right counts - dark)`, or have slipped."""

    faults: tuple[str, ...]
    frames: np.ndarray
    """The repaired raw frames."""
    costs: np.ndarray
    gain: float = 1.0
    offset: float = 0.0
    slip: int = 0
    """How many samples late the readings come, from `place` on. It is negative if early."""
    place: int = 0

    @property
    def cost(self) -> float:
        return float(self.costs.mean())


class Repairer:
    """Tries repairs on raw `frames`, which are (N, readings) float64 and follow one another."""

    def __init__(self, decoder: Decoder, usual: UsualReadings, frames: np.ndarray) -> None:
        self.decoder, self.usual, self.frames = decoder, usual, frames
        self.detector = decoder.detector or Detector()
        self.dark = np.asarray(self.detector.dark)
        self.m = len(usual.bias)
        self.spread = float(frames.std(axis=1).mean() or np.abs(frames).mean() or 1.0)
        self.probe = 1e-4 * self.spread * np.random.default_rng(0).standard_normal(frames.shape[1])

    def whitened(self, frames: np.ndarray) -> np.ndarray:
        return self.usual.whiten(self.decoder.calibrate(frames))

    def unrepaired(self) -> Repair:
        return self._repair((), self.frames)

    def candidates(self) -> Iterator[Repair]:
        """The best repair for each fault, and for each mix of sign, gain and offset."""
        metered, paired = self.detector.light != "known", self._swapped_pairs()
        # A difference cancels an offset, and a light meter a gain.
        offsets = (False, True) if paired is None else (False,)
        if paired is not None:
            yield self._repair(("sign",), paired, gain=-1.0)
        for sign in (1.0, -1.0):
            for gain in (False,) if metered else (False, True):
                for offset in offsets:
                    if sign < 0 or gain or offset:
                        yield self._affine(sign, gain, offset)
        yield min(self._slips(), key=lambda repair: repair.cost)

    def structureless_cost(self) -> float:
        """The cost if the frames are only noisier than usual, or are not from these patterns."""
        white = self.whitened(self.frames)
        variances = (
            max(float(np.square(white + self.usual.bias).mean()), 1.0),
            float(np.square(white).mean()),
        )
        volume = float(self._volumes(self.frames).mean())
        return self.m / 2 * (1 + math.log(min(variances) + 1e-300)) - volume

    def brightness(self, frames: np.ndarray) -> float:
        """How far the frames lie along the mean training frame, in its standard deviations."""
        bias = self.usual.bias
        return float(-(self.whitened(frames) + bias).mean(0) @ bias / (np.linalg.norm(bias) or 1.0))

    def _repair(self, faults: tuple[str, ...], frames: np.ndarray, **sizes: float) -> Repair:
        distances = np.square(self.whitened(frames) + self.usual.bias).sum(1)
        stretch = self.m * math.log(abs(sizes.get("gain", 1.0)))
        costs = np.nan_to_num(distances / 2 + stretch - self._volumes(frames), nan=np.inf)
        return replace(Repair(faults, frames, costs), **sizes)  # type: ignore[arg-type]

    def _volumes(self, frames: np.ndarray) -> np.ndarray:
        """The log of the volume by which a light meter stretches each frame's readings."""
        if self.detector.light == "known":
            return np.zeros(len(frames))
        change = self.decoder.calibrate(frames + self.probe) - self.decoder.calibrate(frames)
        return self.m / 2 * np.log(np.square(change).sum(1) + 1e-300)

    def _swapped_pairs(self) -> np.ndarray | None:
        if self.detector.scheme not in ("interleaved", "runs"):
            return None
        order = np.arange(self.frames.shape[1])
        pairs = order[(len(order) - 2 * self.m) // 2 :][: 2 * self.m]
        step = 1 if self.detector.scheme == "interleaved" else self.m
        pairs[:] = pairs.reshape(-1, 2, step)[:, ::-1].ravel().copy()
        return self.frames[:, order]

    def _affine(self, sign: float, free_gain: bool, free_offset: bool) -> Repair:
        faults = ("sign",) * (sign < 0) + ("gain",) * free_gain + ("offset",) * free_offset

        def at(offset: float) -> Repair:
            signal = sign * (self.frames - self.dark - offset)
            gain = self._likeliest_gain(signal) if free_gain else 1.0
            return self._repair(faults, self.dark + signal / gain, gain=sign * gain, offset=offset)

        if not free_offset:
            return at(0.0)
        # The offset is near zero, or is the mean count less some multiple of the spread.
        steps = self.spread * 2.0 ** np.arange(-2, 11)
        mean = float((self.frames - self.dark).mean())
        return _least(at, np.unique([0.0, mean, *(mean - steps), *(mean + steps)]))

    def _likeliest_gain(self, signal: np.ndarray) -> float:
        """The positive root of m g² - (w·b) g - |w|² = 0, where the cost's derivative vanishes."""
        white = self.whitened(self.dark + signal)
        power, along = (
            float(np.square(white).sum(1).mean()),
            float((white @ self.usual.bias).mean()),
        )
        return max((along + math.sqrt(along**2 + 4 * self.m * power)) / (2 * self.m), 1e-100)

    def _slips(self) -> Iterator[Repair]:
        count, size = self.frames.shape
        reach = min(size // 2, _MOST_SHIFTS)
        for slip in (slip for slip in range(-reach, reach + 1) if slip):
            yield self._repair(("slip",), np.roll(self.frames, -slip, 1), slip=slip)
            if count > 1:  # A stream that was cut into frames at the wrong places.
                recut = self.frames.ravel()[slip % size :][: (count - 1) * size].reshape(-1, size)
                yield self._repair(("slip",), recut, slip=slip)
            if abs(slip) <= _MOST_LOST:
                yield self._slipped_from(0, slip)
        for slip in (-1, 1):
            low, high = 1, size - 2
            while low <= high:
                places = np.unique(np.linspace(low, high, _PLACES_AT_ONCE).round().astype(int))
                best = min((self._slipped_from(int(p), slip) for p in places), key=lambda r: r.cost)
                yield best
                if len(places) > high - low:
                    break
                gap = -(-(high - low) // (_PLACES_AT_ONCE - 1))
                low, high = max(low, best.place - gap), min(high, best.place + gap)

    def _slipped_from(self, place: int, slip: int) -> Repair:
        """Samples were gained or lost at `place`, so some readings must be filled in."""
        frames, size = self.frames.copy(), self.frames.shape[1]
        frames[:, place:] = np.roll(frames[:, place:], -slip, 1)
        lost = np.arange(size - slip, size) if slip > 0 else np.arange(place, place - slip)
        frames[:, lost] = np.median(frames, 1, keepdims=True)
        white, step = self.whitened(frames), 0.01 * self.spread
        nudged = (self.whitened(frames + step * (np.arange(size) == k)) for k in lost)
        slopes = np.stack([(moved - white) / step for moved in nudged], 2)
        frames[:, lost] -= (np.linalg.pinv(slopes) @ (white + self.usual.bias)[..., None])[..., 0]
        repair = self._repair(("slip",), frames, slip=slip, place=place)
        # A reading that is free to fit costs nothing; a real one costs a half on average.
        return replace(repair, costs=repair.costs + len(lost))


def _least(at: Callable[[float], Repair], grid: np.ndarray) -> Repair:
    """The cheapest repair on `grid`, refined between its neighbours by golden sections."""
    best = int(np.argmin([at(float(value)).cost for value in grid]))
    low, high = float(grid[max(best - 1, 0)]), float(grid[min(best + 1, len(grid) - 1)])
    kept = at(low + _GOLDEN * (high - low))
    for _ in range(_SECTIONS):
        other = at(low + high - kept.offset)
        kept, other = (other, kept) if other.cost < kept.cost else (kept, other)
        low, high = (other.offset, high) if other.offset < kept.offset else (low, other.offset)
    return min(kept, at(float(grid[best])), key=lambda repair: repair.cost)
