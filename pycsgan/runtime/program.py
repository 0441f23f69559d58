"""A solver as data: the instructions that every back end runs on one frame.

`csrc/core/program.h` mirrors these records, and the numbers in the enums are stored in files.

A *buffer* is a flat float32 array that each frame has to itself. It has a size and no shape:
spatial instructions read and write it as (height, width, channels), so reshaping is free. A
*constant* is a float32 or int32 array that all frames share. Both are named by position.

Every instruction writes the whole of `dst`, and a buffer is written before it is read. `dst` may
also be an input only in the element-wise instructions `MAP`, `ADAM`, `SELECT` and `RECALL`.

A frame is *warm* if the caller gives it the state that an earlier frame left, and that frame was
OK. Otherwise it is cold, and its result depends on its readings alone.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

import numpy as np

NONE = -1
"""Stands where an instruction has no buffer or constant."""

TEST_LOOP_LIMIT = 2
"""Loops run at most this often on the test frame, which keeps its replay short and unchaotic."""

MAX_READING = 1e18
"""A frame with a reading beyond this is invalid."""

FULL_PRECISION = 1
"""As the `count` of one of the `LAYERS`, keeps it out of half precision."""


class Op(IntEnum):
    """What an instruction computes. Up to `SUM_SQUARES`, a product goes through the `Epilogue`."""

    DENSE = 0
    """`weight @ src`, with `weight` (len(dst), len(src))."""
    DENSE_TRANSPOSED = 1
    """`weight.T @ src`, with `weight` (len(src), len(dst))."""
    CONV = 2
    """Cross-correlation, with `weight` (dst channels, kernel height, kernel width, src channels).

    On each axis, tap `k` of dst position `o` reads src position `o*stride - padding + k*dilation`,
    and zero outside `src`. The dst shape is free, so padding on the far side is implied.
    """
    CONV_TRANSPOSED = 3
    """The adjoint of `CONV`, with `weight` (src channels, kernel height, width, dst channels).

    Tap `k` of src position `i` adds to dst position `i*stride - padding + k*dilation`, if any.
    """
    MAP = 4
    """`src * weight` element by element, `weight` repeating. No `weight` is 1; no `src` is 0."""
    GATHER = 5
    """`src[table]`, with an int32 `table` as long as `dst`, in which -1 reads zero."""
    RESAMPLE = 6
    """A separable banded map on each channel: pooling, upsampling, padding and their adjoints.

    `table` (int32 src positions) and `weight` both hold (dst height, kernel height) entries for
    the rows and then (dst width, kernel width) for the columns. Unused taps have weight zero.
    """
    SUM_SQUARES = 7
    """The sum of `src**2`, into a `dst` of size 1."""
    DATA_STEP = 8
    """`dst = src + epilogue.scale * table.T @ (aux[0] - weight @ src)`.

    `weight` is A and `table` is P transposed, both (m, n). They are one constant in the gradient
    step. No other part of the epilogue may be set.
    """
    ADAM = 9
    """One step of Adam on `dst` in place, with gradient `src` and learning rate `epilogue.scale`.

    `aux` is the first moment, the second moment (both updated) and the step number (size 1, from
    1, only read). `parameters` is (beta1, beta2, epsilon), with torch's meaning.
    """
    SELECT = 10
    """`dst = src` if `aux[0] < aux[1]` (both of size 1); otherwise `dst` keeps its value."""
    FLAG = 11
    """Unless `src <= aux[0]` (both of size 1), a frame that is still OK gets status `count`."""
    SNAPSHOT = 12
    """Appends `src`, an image, to the history if the caller asked for one."""
    REPEAT = 13
    """Runs the next `length` instructions `count` times. Loops may nest.

    `src`, if given, has size 1 and is written before the loop and in it. The program promises that
    once `src <= 0` at the end of a pass, more passes would change nothing that is read after the
    loop. So a back end may leave then, unless it is keeping a history, or may carry on.
    """
    CHANNELWISE = 14
    """A dense layer over the positions of each channel, then the `Epilogue`.

    `weight` is (dst positions, src positions, channels); only the shapes of the geometry count.
    """
    RECALL = 15
    """In a warm frame, `dst` = the earlier frame's state from `count` on; else it keeps its value.

    The parts that a program recalls lie end to end from 0, in the order of their instructions.
    """
    KEEP = 16
    """Stores `src` in this frame's state from `count` on, if the caller asked for the state.

    The parts that it keeps do too, and have the same total size.
    """
    REMAINDERS = 17
    """What rounding to float32 took from each reading, and then a 1; all 0 if they came as float32.

    `dst` is one longer than the readings.
    """


LAYERS = frozenset((Op.DENSE, Op.DENSE_TRANSPOSED, Op.CONV, Op.CONV_TRANSPOSED))
"""The operations that a back end may run in half precision."""


class Activation(IntEnum):
    """Element-wise functions. Each one's derivative can be had from its output."""

    IDENTITY = 0
    RELU = 1
    LEAKY_RELU = 2
    """`alpha` is the slope below zero."""
    ELU = 3
    """`alpha * (exp(v) - 1)` below zero."""
    SOFTPLUS = 4
    """`log(1 + exp(alpha * v)) / alpha`."""
    TANH = 5
    SIGMOID = 6
    UNIT_CLAMP = 7
    """Clips to [0, 1]."""
    SQRT = 8


class Status(IntEnum):
    """What became of one frame."""

    OK = 0
    INVALID_INPUT = 1
    """A reading is NaN, infinite or beyond 1e18. The image and the residual are NaN."""
    DIVERGED = 2
    """The iteration did not settle on an image that explains the readings."""
    UNUSUAL = 3
    """The readings are unlike those that the decoder was trained on."""
    OVERFLOW = 4
    """A value left the range of half precision. Decode the frame in float32."""
    SATURATED = 5
    """A raw count reached the detector's limit."""
    IMPRECISE = 6
    """Raw counts came as float32, and are too large for it to have kept their differences."""


@dataclass(frozen=True)
class Epilogue:
    """What happens to a product `p` on its way to `dst`, with `f` the activation::

        v = scale * p + bias + addend
        dst = (f(v) if gate is NONE else v * f'(at the point where f gave gate)) + residual

    `bias` is a constant with an entry for each channel of a spatial instruction or each output of
    a dense one; elsewhere it repeats, and its length divides that of `dst`. `addend`, `gate` and
    `residual` are buffers as long as `dst`. A gate makes the instruction a backward pass.
    """

    scale: float = 1.0
    bias: int = NONE
    addend: int = NONE
    activation: Activation = Activation.IDENTITY
    alpha: float = 0.0
    gate: int = NONE
    residual: int = NONE


@dataclass(frozen=True)
class Geometry:
    """The shapes (height, width, channels) and window (height, width) of a spatial instruction."""

    src_shape: tuple[int, int, int] = (1, 1, 1)
    dst_shape: tuple[int, int, int] = (1, 1, 1)
    kernel: tuple[int, int] = (1, 1)
    stride: tuple[int, int] = (1, 1)
    padding: tuple[int, int] = (0, 0)
    dilation: tuple[int, int] = (1, 1)


@dataclass(frozen=True)
class Instruction:
    """One step of a program. `Op` says which fields count; the rest keep their defaults."""

    op: Op
    dst: int = NONE
    src: int = NONE
    aux: tuple[int, int, int] = (NONE, NONE, NONE)
    weight: int = NONE
    table: int = NONE
    epilogue: Epilogue = Epilogue()
    geometry: Geometry = Geometry()
    count: int = 0
    length: int = 0
    parameters: tuple[float, float, float] = (0.0, 0.0, 0.0)

    @classmethod
    def of(
        cls, op: Op, dst: int, src: int, store: Callable[[Any], int], **fields: Any
    ) -> "Instruction":
        """From the fields of both `Instruction` and `Epilogue`, with `aux` as short as need be.

        `weight`, `table` and `bias` are arrays, which `store` turns into constants.
        """
        for name in ("bias", "table", "weight"):
            if name in fields:
                fields[name] = store(fields[name])
        fields["aux"] = (*fields.get("aux", ()), NONE, NONE, NONE)[:3]
        epilogue = {name: fields.pop(name) for name in vars(cls.epilogue) if name in fields}
        return cls(op, dst, src, epilogue=Epilogue(**epilogue), **fields)

    @property
    def inputs(self) -> tuple[int, ...]:
        """The buffers that it names other than as `dst`, among which may be `NONE`."""
        return self.src, *self.aux, self.epilogue.addend, self.epilogue.gate, self.epilogue.residual


@dataclass
class Program:
    """All that decoding needs. The engine fills buffer `readings` and runs `instructions`."""

    shape: tuple[int, ...]
    """The image's shape as the user has it. Buffer `image` holds it in C order."""
    buffers: list[int] = field(default_factory=list)
    """Each buffer's size."""
    constants: list[np.ndarray] = field(default_factory=list)
    """Stored flat, as float32 or int32."""
    instructions: list[Instruction] = field(default_factory=list)
    readings: int = NONE
    image: int = NONE
    residual: int = NONE
    """A buffer of size 1 that ends up holding the Euclidean norm of `y - A x`."""
    matrix: int = NONE
    """The constant that holds A, (m, n), acting on the image's pixels in C order."""
    test_readings: int = NONE
    test_image: int = NONE
    """Constants: a frame, and what it decodes to with loops cut to `TEST_LOOP_LIMIT`."""
    test_tolerance: float = 1e-3
    """The largest error of the replayed frame, relative to the norm of `test_image`."""
    metadata: dict[str, Any] = field(default_factory=dict)
    """JSON data that describes the decoder. The engine does not read it."""
