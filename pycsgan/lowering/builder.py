"""Writes a `Program` one instruction at a time."""

import dataclasses
import hashlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from pycsgan.lowering.replay import choose_test_frame
from pycsgan.operators.maps import LinearMap, as_map, entries
from pycsgan.operators.storage import Sensor, describe
from pycsgan.runtime.program import (
    FULL_PRECISION,
    LAYERS,
    NONE,
    Activation,
    Instruction,
    Op,
    Program,
)

# An array this large is known again by where it lies, to save converting and hashing it each time.
_LEAST_REMEMBERED = 2**16


class ProgramBuilder:
    """A program under construction, for images of `shape` and an (m, n) `matrix` or operator.

    A buffer from `buffer` is a variable, which instructions write with `write`. A buffer from
    `compute` is written by that one instruction. Where it depends on the readings alone, it is
    computed once: ahead of any loop, and not again when the same thing is asked for twice.
    """

    def __init__(self, matrix: Sensor, shape: Sequence[int], dtype: type = np.float32) -> None:
        self.program = Program(shape=tuple(shape))
        self.matrix = matrix
        self._dtype = dtype
        self._constants: dict[tuple[str, bytes], int] = {}
        self._remembered: dict[tuple[Any, ...], tuple[int, np.ndarray]] = {}
        self._blocks = [self.program.instructions]
        self.readings = self.program.readings = self.buffer(len(matrix))
        if isinstance(matrix, np.ndarray):
            self.program.matrix = self.constant(matrix)
        self._invariant = {NONE, self.readings}
        self._computed: dict[tuple[int, Instruction], int] = {}
        self._state_size = 0
        self._kept: list[Callable[[int, int], int]] = []

    def buffer(self, size: int) -> int:
        self.program.buffers.append(int(size))
        return len(self.program.buffers) - 1

    def zeros(self, size: int) -> int:
        """A variable that is set to zero here."""
        return self.write(Op.MAP, self.buffer(size))

    def constant(self, values: Any) -> int:
        """Stores `values` flat, once however often they come. None gives `NONE`.

        The caller must not change the array while the program is being written.
        """
        if values is None:
            return NONE
        array = np.asarray(values)
        if array.size < _LEAST_REMEMBERED:
            return self._store(array)
        place = array.ctypes.data, array.shape, array.strides, array.dtype
        if place not in self._remembered:
            self._remembered[place] = self._store(array), array  # Held, so that its place is too.
        return self._remembered[place][0]

    def write(self, op: Op, dst: int = NONE, src: int = NONE, **fields: Any) -> int:
        """Appends an instruction, and returns `dst`. `fields` are as for `Instruction.of`."""
        self._blocks[-1].append(Instruction.of(op, dst, src, self.constant, **fields))
        return dst

    def compute(self, op: Op, size: int, src: int = NONE, **fields: Any) -> int:
        """As `write`, into a buffer of `size` that nothing else may write."""
        return self.place(size, Instruction.of(op, NONE, src, self.constant, **fields))

    def place(self, size: int, instruction: Instruction) -> int:
        """As `compute`, for an instruction that lacks only its `dst`."""
        invariant = self._invariant.issuperset(instruction.inputs)
        if (size, instruction) in self._computed:
            return self._computed[size, instruction]
        dst = self.buffer(size)
        self._blocks[0 if invariant else -1].append(dataclasses.replace(instruction, dst=dst))
        if invariant:
            self._invariant.add(dst)
            self._computed[size, instruction] = dst
        return dst

    @contextmanager
    def repeat(self, count: int, unsettled: int = NONE) -> Iterator[None]:
        """What is written inside the block runs `count` times. `unsettled` is `REPEAT`'s src."""
        self._blocks.append([])
        yield
        body = self._blocks.pop()
        if count > 1 and body:
            self._blocks[-1].append(
                Instruction(Op.REPEAT, src=unsettled, count=count, length=len(body))
            )
        if count > 0:
            self._blocks[-1].extend(body)

    def apply(self, linear: LinearMap, src: int, dst: int = NONE, **epilogue: Any) -> int:
        """A buffer that holds `linear @ src`, with any `scale` and `addend`: `dst`, if given.

        It is kept out of half precision, since such maps work in the sensor's units.
        """

        def compute(op: Op, *arguments: Any, **fields: Any) -> int:
            return self.compute(op, *arguments, count=FULL_PRECISION * (op in LAYERS), **fields)

        if dst == NONE:
            return int(linear.lower(compute, src, **epilogue))
        result, block = self.apply(linear, src, **epilogue), self._blocks[-1]
        last = block[-1] if block else None
        if last and last.dst == result and result not in self._invariant and dst not in last.inputs:
            block[-1] = dataclasses.replace(last, dst=dst)
            self.program.buffers.pop()
            return dst
        return self.write(Op.MAP, dst, result)

    def data_step(
        self,
        dst: int,
        x: int,
        forward: LinearMap,
        back: LinearMap,
        y: int,
        scale: float = 1.0,
        *,
        misfit: int = NONE,
    ) -> int:
        """Writes `x + scale * back @ (y - forward @ x)` to `dst`.

        `misfit` is the buffer of `y - forward @ x`, if there is one already.
        """
        if forward.selects and back is forward.T:
            kept = 1 - scale * (back @ (forward @ np.ones(len(back))))
            pull = self.apply(back, y, scale=scale)
            return self.write(Op.MAP, dst, x, weight=kept, addend=pull)
        if misfit == NONE:
            weight, table = entries(forward), entries(back.T)
            if weight is not None and table is not None:
                fused = {"aux": [y], "weight": weight, "table": table, "scale": scale}
                return self.write(Op.DATA_STEP, dst, x, **fused)
            misfit = self.apply(forward, x, scale=-1, addend=y)
        return self.apply(back, misfit, dst, scale=scale, addend=x)

    def misfit(self, image: int) -> int:
        """A buffer that holds y - A x."""
        return self.apply(as_map(self.matrix), image, scale=-1, addend=self.readings)

    def norm(self, src: int, **epilogue: Any) -> int:
        """A buffer that holds the Euclidean norm of `src`."""
        return self.compute(Op.SUM_SQUARES, 1, src, activation=Activation.SQRT, **epilogue)

    def warm_start(self, image: np.ndarray) -> tuple[int, int]:
        """Buffers of a starting point x, and of y - A x, at the cost of no product with A.

        x is the flat `image` in a cold frame, and the previous frame's result in a warm one.
        """

        def variable(values: np.ndarray) -> int:
            return self.write(
                Op.MAP, self.buffer(len(values)), bias=values if values.any() else None
            )

        def explained(_: int, misfit: int) -> int:
            return self.compute(Op.MAP, len(self.matrix), misfit, scale=-1, addend=self.readings)

        cold = np.asarray(image, np.float64).reshape(-1)
        x = self.recall(variable(cold), lambda result, _: result)
        expected = self.recall(variable(self.matrix @ cold), explained)
        return x, self.write(Op.MAP, expected, expected, scale=-1, addend=self.readings)

    def recall(self, variable: int, kept: Callable[[int, int], int] | None = None) -> int:
        """In a warm frame, sets `variable` to what it held at the end of the previous one.

        To hand on another buffer, `kept` gives it from those of the result and of its y - A x.
        """
        self.write(Op.RECALL, variable, count=self._state_size)
        self._state_size += self.program.buffers[variable]
        self._kept.append(kept or (lambda *_: variable))
        return variable

    def finish(
        self,
        image: int,
        residual: int = NONE,
        metadata: dict[str, Any] | None = None,
        *,
        misfit: int = NONE,
    ) -> Program:
        """The program that returns `image`, with its test frame, and by default its residual.

        `misfit` is the buffer of y - A image, if there is one already.
        """
        program = self.program
        if misfit == NONE and (residual == NONE or self._kept):
            misfit = self.misfit(image)
        program.image = image
        program.residual = self.norm(misfit) if residual == NONE else residual
        start = 0
        for part in [kept(image, misfit) for kept in self._kept]:
            self.write(Op.KEEP, src=part, count=start)
            start += program.buffers[part]
        program.metadata = dict(metadata or {})
        if not isinstance(self.matrix, np.ndarray):
            program.metadata["operator"] = describe(self.matrix, self.constant)
        readings, expected, program.test_tolerance = choose_test_frame(program, self.matrix)
        program.test_readings, program.test_image = self.constant(readings), self.constant(expected)
        return program

    def _store(self, array: np.ndarray) -> int:
        dtype = np.int32 if array.dtype.kind in "iu" else self._dtype
        with np.errstate(over="ignore"):
            flat: np.ndarray = array.astype(dtype, order="C").reshape(-1)
        key = (flat.dtype.kind, hashlib.sha256(flat.data).digest())
        if key not in self._constants:
            if not np.isfinite(flat).all():
                culprit = array.flat[np.isfinite(flat).argmin()]
                raise ValueError(f"weights must be finite in float32; got {culprit}")
            self._constants[key] = len(self.program.constants)
            self.program.constants.append(flat)
        return self._constants[key]
