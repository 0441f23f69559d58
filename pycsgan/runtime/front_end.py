"""Puts a `Readout` ahead of any program, as instructions, and takes it off again.

Its buffers and constants are appended and its instructions come first, so the solver's own keep
their numbers. The metadata's "detector" entry says where the solver's end.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from pycsgan.operators.maps import Matrix, chain, identity
from pycsgan.runtime.detector import Detector
from pycsgan.runtime.light import TINY, LightMeter
from pycsgan.runtime.program import (
    FULL_PRECISION,
    LAYERS,
    MAX_READING,
    NONE,
    TEST_LOOP_LIMIT,
    Activation,
    Instruction,
    Op,
    Program,
    Status,
)
from pycsgan.runtime.readout import DIMMEST_SHARE, Readout

Replay = Callable[[Program, np.ndarray], np.ndarray]
"""Decodes frames with a program, on the CPU."""

# From about the first size, float32 no longer holds every integer. The second is how many times
# its differences a frame's counts may be before that rounding comes within 60 dB of them.
_EXACT_COUNTS, _MOST_CANCELLATION = 2.0**23, 2.0**14
_NO_LIMIT = 1e38  # Counts that did not come as float32 were never rounded.
# The test frame's tolerance is this margin times what that much relative noise does to its image.
_TEST_NOISE, _TEST_MARGIN, _MOST_TOLERANCE = 1e-5, 10, 0.99


def attach(solver: Program, readout: Readout, replay: Replay) -> Program:
    """The program that takes raw counts, for one that takes A x."""
    program = replace(
        solver, buffers=[*solver.buffers], constants=[*solver.constants], instructions=[]
    )
    writer = _Writer(program)
    program.readings = writer.buffer(readout.size)
    y = _calibrate(writer, readout, program.readings)
    program.instructions.append(Instruction(Op.MAP, solver.readings, y))
    note: dict[str, Any] = {
        "settings": vars(readout.detector),
        "uniform": readout.uniform,
        "all_on_row": readout.all_on_row,
        "solver": {
            "first_instruction": len(program.instructions),
            "buffers": len(solver.buffers),
            "constants": len(solver.constants),
            "ports": [solver.readings, solver.test_readings, solver.test_image],
            "test_tolerance": solver.test_tolerance,
        },
    }
    if (meter := readout.meter) is not None:
        note["meter"] = {**vars(meter), "weights": writer.constant(meter.weights)}
    program.metadata = {**solver.metadata, "detector": note}
    # Back ends keep the readings out of half precision, but no longer know that buffer for them.
    program.instructions += [
        replace(step, count=FULL_PRECISION)
        if step.op in LAYERS and step.src == solver.readings
        else step
        for step in solver.instructions
    ]
    raw, image, program.test_tolerance = _test_frame(solver, readout, replay)
    program.test_readings, program.test_image = writer.constant(raw), writer.constant(image)
    return program


def detach(program: Program) -> Program:
    """The solver's program that `attach` was given."""
    metadata = dict(program.metadata)
    with _reading_metadata():
        note = metadata.pop("detector")["solver"]
        readings, test_readings, test_image = note["ports"]
        return replace(
            program,
            buffers=program.buffers[: note["buffers"]],
            constants=program.constants[: note["constants"]],
            instructions=program.instructions[note["first_instruction"] :],
            readings=range(note["buffers"]).index(readings),
            test_readings=int(test_readings),
            test_image=int(test_image),
            test_tolerance=float(note["test_tolerance"]),
            metadata=metadata,
        )


def stored_readout(program: Program) -> Readout:
    solver, note = detach(program), program.metadata["detector"]
    with _reading_metadata():
        detector, rows, meter = Detector(**note["settings"]), solver.buffers[solver.readings], None
        if detector.light != "known":
            weights = program.constants[note["meter"]["weights"]].reshape(rows)
            meter = LightMeter(
                weights, float(note["meter"]["slope"]), float(note["meter"]["floor"])
            )
        all_on_row = None if note["all_on_row"] is None else range(rows).index(note["all_on_row"])
        readout = Readout(detector, rows, bool(note["uniform"]), all_on_row, meter)
        if readout.size != program.buffers[program.readings]:
            raise ValueError(f"it has {readout.size} readings")
    return readout


@contextmanager
def _reading_metadata() -> Iterator[None]:
    """The engine does not check metadata, so anything may be in it."""
    try:
        yield
    except (LookupError, TypeError, ValueError, OverflowError) as error:
        raise ValueError(
            f"the decoder's description of its detector is damaged ({error!r})"
        ) from None


class _Writer:
    """Appends to a program. `ProgramBuilder` does much more, and needs torch."""

    def __init__(self, program: Program) -> None:
        self.program = program

    def buffer(self, size: int) -> int:
        self.program.buffers.append(int(size))
        return len(self.program.buffers) - 1

    def constant(self, values: Any) -> int:
        array = np.ravel(values)
        self.program.constants.append(array.astype("i4" if array.dtype.kind in "iu" else "f4"))
        return len(self.program.constants) - 1

    def compute(self, op: Op, size: int, src: int = NONE, **operands: Any) -> int:
        dst = self.buffer(size)
        self.program.instructions.append(Instruction.of(op, dst, src, self.constant, **operands))
        return dst

    def map(self, src: int, **operands: Any) -> int:
        return self.compute(Op.MAP, self.program.buffers[src], src, **operands)

    def spread(self, number: int, size: int, **epilogue: Any) -> int:
        return self.compute(Op.GATHER, size, number, table=np.zeros(size, int), **epilogue)

    def larger(self, first: int, second: int) -> int:
        """`second + relu(first - second)`."""
        below = self.map(second, scale=-1, addend=first, activation=Activation.RELU)
        return self.map(below, addend=second)

    def divide(self, values: int, divisors: int) -> int:
        """The square root's gate multiplies by `0.5 / gate`."""
        return self.map(values, scale=2, gate=divisors, activation=Activation.SQRT)

    def flag(self, status: Status, value: int, limit: int) -> None:
        flag = Instruction(Op.FLAG, src=value, aux=(limit, NONE, NONE), count=status)
        self.program.instructions.append(flag)


def _calibrate(writer: _Writer, readout: Readout, raw: int) -> int:
    """Writes `Readout.calibrate`, and the checks on raw counts."""
    detector, size = readout.detector, readout.size
    for limit, sign in zip(detector.limits, (-1, 1), strict=True):
        if math.isfinite(limit):
            _flag_saturation(writer, raw, limit, sign)
    exact = detector.scheme != "direct" or np.any(detector.dark)
    large = max(map(abs, detector.limits)) > _EXACT_COUNTS
    if exact:
        remainders = writer.compute(Op.REMAINDERS, size + 1)
        counts, rest = _above_dark(writer, raw, remainders, np.asarray(detector.dark))
        # Counts that are close subtract exactly, and only then is the rest added.
        close = readout.differences.lower(writer.compute, counts)
        kept = readout.differences.lower(writer.compute, rest, addend=close)
        y = writer.map(kept, scale=readout.scale)
        if large:
            floor = writer.compute(
                Op.GATHER, 1, remainders, table=[size], scale=_NO_LIMIT, bias=_EXACT_COUNTS**2
            )
            _flag_cancellation(writer, raw, kept, floor)
    else:
        counts = raw
        y = readout.differences.lower(writer.compute, raw, scale=readout.scale)
    if readout.drift is not None:
        counts = writer.map(counts, addend=rest) if exact else counts
        light = readout.drift.lower(writer.compute, counts, scale=readout.scale)
        rms = writer.compute(Op.SUM_SQUARES, 1, light, scale=1 / size, activation=Activation.SQRT)
        dimmest = writer.spread(rms, size, scale=DIMMEST_SHARE, bias=TINY)
        light = writer.larger(light, dimmest)
        if readout.bracketed:
            # Each count has a divisor of its own, so here float32 rounds before it subtracts.
            steady = writer.divide(counts, light)
            y = readout.differences.lower(writer.compute, steady, scale=readout.scale)
            if large and detector.scheme != "direct":
                least = writer.divide(writer.compute(Op.MAP, 1, bias=_EXACT_COUNTS), rms)
                _flag_cancellation(writer, steady, y, writer.compute(Op.SUM_SQUARES, 1, least))
        else:
            pairs = writer.compute(Op.GATHER, readout.rows, light, table=np.arange(0, size, 2))
            y = writer.divide(y, pairs)
    if (meter := readout.meter) is not None:
        norm = writer.compute(Op.SUM_SQUARES, 1, y, activation=Activation.SQRT)
        term = writer.map(norm, scale=meter.slope)
        estimate = writer.compute(
            Op.DENSE, 1, y, weight=meter.weights, addend=term, count=FULL_PRECISION
        )
        level = writer.larger(estimate, writer.map(norm, scale=meter.floor, bias=TINY))
        y = writer.divide(y, writer.spread(level, readout.rows))
    return y


def _above_dark(writer: _Writer, raw: int, remainders: int, dark: np.ndarray) -> tuple[int, int]:
    """Two buffers, the second far smaller, whose sum is `counts - dark` to about 48 bits."""
    size = writer.program.buffers[raw]
    if not dark.any():
        return raw, writer.compute(Op.GATHER, size, remainders, table=np.arange(size))
    coarse = dark.astype(np.float32)
    fine = dark - coarse.astype(np.float64)
    rest = writer.compute(Op.GATHER, size, remainders, table=np.arange(size), bias=-fine)
    # Knuth's two-sum finds what rounding took from this subtraction, on the side of each term.
    counts = writer.map(raw, bias=-coarse)
    dark_share = writer.map(raw, scale=-1, addend=counts)
    raw_share = writer.map(dark_share, scale=-1, addend=counts)
    rest = writer.map(raw_share, scale=-1, addend=raw, residual=rest)
    return counts, writer.map(dark_share, scale=-1, bias=-coarse, residual=rest)


def _flag_cancellation(writer: _Writer, values: int, differences: int, floor: int) -> None:
    """Flags a frame whose `values` have a mean square above `floor` and swamp their differences."""
    sizes = writer.program.buffers
    power = writer.compute(Op.SUM_SQUARES, 1, values, scale=1 / sizes[values])
    allowed = writer.map(differences, scale=_MOST_CANCELLATION / sizes[differences] ** 0.5)
    writer.flag(Status.IMPRECISE, power, writer.compute(Op.SUM_SQUARES, 1, allowed, addend=floor))


def _flag_saturation(writer: _Writer, raw: int, limit: float, sign: int) -> None:
    """Flags a frame with any `sign * raw >= sign * limit`."""
    # A power of two scales exactly, and keeps the least excess from vanishing when it is squared.
    unit = 2.0 ** -math.frexp(max(abs(limit), 1 / MAX_READING))[1]
    last_good = np.float32(sign * limit * unit) - np.float32(2**-24)
    excess = writer.map(raw, scale=sign * unit, bias=-last_good, activation=Activation.RELU)
    total = writer.compute(Op.SUM_SQUARES, 1, excess)
    writer.flag(Status.SATURATED, total, writer.compute(Op.MAP, 1))


def _test_frame(
    solver: Program, readout: Readout, replay: Replay
) -> tuple[np.ndarray, np.ndarray, float]:
    """Raw counts for the solver's test readings, their image, and its tolerance.

    Calibration may rescale those readings, so the image is found anew: from `Readout.calibrate`
    in float64, by an engine that has just passed the solver's own test.
    """
    detector, rows = readout.detector, readout.rows
    y = solver.constants[solver.test_readings].astype(np.float64).reshape(1, rows)
    # Any total light will do that is the same for every pattern, and leaves none negative.
    total = Matrix(2 * np.abs(y).max() * y / np.square(y).sum())
    signal = readout.shown(identity(rows), chain(total, Matrix(np.ones((rows, 1)))), total).apply(y)
    raw = (detector.dark + detector.gain * signal).astype(np.float32)
    frame = readout.calibrate(raw.astype(np.float64))
    noise = np.random.default_rng(0).normal(0, _TEST_NOISE * np.sqrt(np.mean(frame**2)), (2, rows))
    short = [
        replace(step, count=min(step.count, TEST_LOOP_LIMIT)) if step.op == Op.REPEAT else step
        for step in solver.instructions
    ]
    frames = np.vstack([frame, frame + noise, frame - noise])
    images = replay(replace(solver, instructions=short), frames).reshape(len(frames), -1)
    change = np.linalg.norm((images - images[0]).astype(np.float64), axis=1).max()
    tolerance = _TEST_MARGIN * change / (np.linalg.norm(images[0].astype(np.float64)) + TINY)
    return raw, images[0], float(np.clip(tolerance, solver.test_tolerance, _MOST_TOLERANCE))
