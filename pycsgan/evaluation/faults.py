"""Names the likely fault of a set-up, from a few of its frames."""

import math
from dataclasses import dataclass
from itertools import chain, takewhile
from typing import Any

import numpy as np

from pycsgan.evaluation.repairs import Repair, Repairer
from pycsgan.evaluation.usual import UsualReadings
from pycsgan.runtime.arrays import as_real_array
from pycsgan.runtime.decoder import Decoder
from pycsgan.runtime.detector import Detector
from pycsgan.runtime.program import Status
from pycsgan.runtime.result import RARE_SHARE
from pycsgan.runtime.shapes import frames_of_readings

MAX_FRAMES = 1000
_STUDIED_FRAMES = 32
# A repair may leave this share of frames flagged, such as the one in which a slip began.
_MOST_STILL_FLAGGED = 0.25
# In nats for each reading: what a repair must save to be worth a word, or one more fault; what
# a gain must save if it may be one scene's contrast; and what needs no flag to back it.
_WORTHWHILE, _WORTHWHILE_IN_ONE_SCENE, _OVERWHELMING = 0.1, 0.3, 0.5
# A Gaussian frame favours the wrong sign by this much less than once in 3,000 times.
_SIGN_NATS = 6.0
_SIGMAS, _GLARING_SIGMAS, _FEWEST_SCENES = 3.0, 5.0, 3


@dataclass(frozen=True)
class Diagnosis:
    """Prints as a few sentences that say what is wrong and what to do."""

    faults: tuple[str, ...]
    """Empty if all is well. Otherwise some of "sign", "gain" and "offset"; or one of "slip",
    "saturation", "invalid", "blank" and "unexplained"."""
    advice: str
    frames: int
    flagged: int
    gain: float = 1.0
    """The signal over what the decoder expects; negative with a swapped sign."""
    offset: float = 0.0
    """The dark level less what the decoder expects, in counts."""
    slip: int = 0
    """How many samples late the readings come; negative if they come early."""
    repaired: np.ndarray | None = None
    """Some of the frames with the fault undone, if one was named."""

    @property
    def ok(self) -> bool:
        return not self.faults

    def __str__(self) -> str:
        return f"{self.flagged} of {self.frames} frame(s) flagged. {self.advice}"


def diagnose(decoder: Decoder, frames: Any) -> Diagnosis:
    """Compare real frames with the training readings, and try undoing each usual fault.

    A fault is named only if undoing it makes the frames likelier than noise or other patterns
    would, and makes the decoder trust them.

    Args:
        decoder: One from `fit`.
        frames: Raw readings in the order recorded, of which the first 1,000 are used. About eight
            different scenes show more than many frames of one.
    """
    raw = as_real_array(frames, "frames")
    frames_of_readings(raw.shape, decoder.readings)
    raw = raw.reshape(-1, decoder.readings)[:MAX_FRAMES].astype(np.float64)
    if not len(raw):
        raise ValueError("there are no frames to diagnose")
    usual = UsualReadings.of(decoder)
    # Frame by frame, so that a thousand large images are never in memory at once.
    statuses = np.array([decoder.decode(frame).status for frame in raw])
    flagged = statuses != Status.OK

    def verdict(faults: tuple[str, ...], advice: str, *sizes: Any) -> Diagnosis:
        return Diagnosis(faults, advice, len(raw), int(flagged.sum()), *sizes)

    if (invalid := statuses == Status.INVALID_INPUT).any():
        return verdict(("invalid",), _INVALID.format(invalid.sum(), invalid.argmax()))
    if _beyond_chance(saturated := statuses == Status.SATURATED):
        return verdict(("saturation",), _SATURATED)
    if decoder.readings > 1 and not np.ptp(raw, axis=1).any():
        return verdict(("blank",), _BLANK)

    start = _onset(flagged)
    studied = slice(start, start + _STUDIED_FRAMES)
    with np.errstate(all="ignore"):
        repairer = Repairer(decoder, usual, raw[studied])
        glaring = abs(repairer.brightness(repairer.frames)) > _GLARING_SIGMAS
        repair = _best_repair(repairer, glaring or _beyond_chance(flagged[studied]))
    since = f" It starts at frame {start}, counting from 0." if start else ""
    if repair is not None:
        advice = _advice(repair, decoder.detector or Detector()) + since
        return verdict(
            repair.faults, advice, repair.gain, repair.offset, repair.slip, repair.frames
        )
    if glaring or _beyond_chance(flagged):
        return verdict(("unexplained",), _UNEXPLAINED + since)
    if saturated.any():
        return verdict(("saturation",), _SATURATED)
    return verdict((), "All is well: the frames look like the readings of the training images.")


def _beyond_chance(flagged: np.ndarray) -> bool:
    expected = RARE_SHARE * len(flagged)
    return bool(flagged.sum() > expected + _SIGMAS * math.sqrt(expected))


def _onset(flagged: np.ndarray) -> int:
    """Where good frames give way to a run of flagged ones, as after a slip; or 0."""
    # The split that leaves the fewest frames on the wrong side of it.
    before = np.concatenate([[0], np.cumsum(np.where(flagged, 1, -1))])
    start = int(before.argmin())
    return start if start > 1 and flagged[start:].sum() > 1 else 0


def _best_repair(repairer: Repairer, suspect: bool) -> Repair | None:
    unrepaired, m = repairer.unrepaired(), repairer.m
    # Frames of one scene repeat its quirks, such as its contrast, and add no evidence.
    white = repairer.whitened(repairer.frames - repairer.frames.mean() + repairer.dark)
    varied = len(white) >= _FEWEST_SCENES and white.var(0).mean() > 0.1 * np.square(white).mean()
    margin = m * (_WORTHWHILE if varied else _WORTHWHILE_IN_ONE_SCENE)

    def price(repair: Repair) -> float:
        others = ("offset" in repair.faults) + ("slip" in repair.faults) + (repair.place > 0)
        return repair.cost + margin * ("gain" in repair.faults) + m * _WORTHWHILE * others

    def is_evident(repair: Repair) -> bool:
        saving = unrepaired.cost - repair.cost
        if saving > m * (_WORTHWHILE if suspect else _OVERWHELMING):
            return True
        # Dim or slightly shifted frames pass the decoder's check, but not in scene after scene.
        if not varied or len(repair.costs) != len(white):
            return False
        error = np.std(unrepaired.costs - repair.costs, ddof=1) / math.sqrt(len(white))
        return bool(saving > margin + _SIGMAS * error)

    def is_plausible(repair: Repair) -> bool:
        # A scene of low contrast gives weak readings too, but is as bright as usual.
        bright = abs(repairer.brightness(repair.frames)) < _SIGMAS
        return bright and np.mean(~repairer.decoder.decode(repair.frames).ok) <= _MOST_STILL_FLAGGED

    rival = repairer.structureless_cost() + margin
    repairs = sorted(repairer.candidates(), key=price)
    likely = takewhile(lambda repair: price(repair) <= rival and is_evident(repair), repairs)
    # A negative differs from its scene only in the mean, which is a few nats however large m is.
    signs = (r for r in repairs if r.faults == ("sign",) and unrepaired.cost - r.cost > _SIGN_NATS)
    return next(filter(is_plausible, chain(likely, signs)), None)


def _advice(repair: Repair, detector: Detector) -> str:
    if "slip" in repair.faults:
        samples = f"{abs(repair.slip)} sample{'s' * (abs(repair.slip) > 1)}"
        where = f"From about reading {repair.place} on, the" if repair.place else "The"
        return (
            f"Likely fault: a slipped sample. {where} readings come {samples} "
            f"{'late' if repair.slip > 0 else 'early'}. Check the trigger, any header in the file, "
            "and that the mirrors show every pattern once."
        )
    paired = detector.scheme in ("interleaved", "runs")
    causes = {
        "sign": "a swapped sign (the positive and negative patterns have changed places)"
        if paired
        else "a swapped sign (an inverting amplifier, or swapped leads)",
        "gain": f"a gain or light level about {abs(repair.gain):.3g} times the expected one",
        "offset": f"an offset of about {repair.offset:.4g} on every reading",
    }
    settings = []
    if repair.gain != 1:
        settings.append(f"--gain={detector.gain * repair.gain:.4g}")
    if repair.offset and np.ndim(detector.dark) == 0:
        settings.append(f"--dark={detector.dark + repair.offset:.6g}")
    # With the gain's sign, a drift that is read from the pairs' sums would change its own, and a
    # single saturation level would become the other end.
    signed = (paired and detector.light == "drifting") or isinstance(detector.saturation, float)
    partial = repair.offset and np.ndim(detector.dark) > 0
    settable = settings and not partial and not (repair.gain < 0 and signed)
    remedy = (
        f", or give the decoder {' '.join(settings)} with pycsgan calibrate" if settable else ""
    )
    return (
        f"Likely fault: {', and '.join(causes[fault] for fault in repair.faults)}. "
        f"Mend the set-up{remedy}."
    )


_INVALID = (
    "{} frame(s) hold missing, infinite or huge readings, starting with frame {}. Check the "
    "file's type and byte order, or leave those frames out."
)
_SATURATED = "Likely fault: the detector saturates. Lower the light or the gain."
_BLANK = "No frame varies from one reading to the next. Check the light, the mirrors and the input."
_UNEXPLAINED = (
    "The frames do not fit the decoder, and no swapped sign, offset, gain or slipped sample "
    "explains that. Check the patterns and their order, the pixel order (C or F) and the noise, "
    "and whether the scenes are like the training images."
)
