"""For tests on a GPU and in the emulation: the kernels that can be pinned, and cases for them."""

import functools

import numpy as np
import torch
from conformance import Case
from conformance_instructions import READINGS, mixture, start

from pycsgan.lowering.interpreter import interpret
from pycsgan.runtime.program import NONE, Activation, Op

DIRECT, TILED, FUSED, SPLIT, HALF = "xyz", "abcde", "f", "ghijklm", "ABCDEFG"
FLOAT_FAMILIES = (
    *(tuple(f"layers:{letter}" for letter in family) for family in (SPLIT, DIRECT + FUSED, TILED)),
    ("block", "cluster2", "cluster4", "cluster8", "cluster16"),
)
HALF_FAMILY = tuple(f"layers:{letter}" for letter in HALF)


def gpu_can_run(kernels):
    path, _, letter = kernels.partition(":")
    needed = 9 if path.startswith(("cluster", "overlap")) else 8 if letter in set(SPLIT) else 7
    return torch.cuda.get_device_capability()[0] >= needed


def _long_sum(random):
    """Terms of one sign, in which a bias towards zero adds up, far outside half precision."""
    builder = start(random, 24)
    terms = mixture(builder, random, 8192, scale=1e12, activation=Activation.RELU)
    weight = random.uniform(0, 1e-17, (24, 8192))
    return builder.finish(builder.compute(Op.DENSE, 24, terms, weight=weight))


LONG_SUM = Case("long_sum", _long_sum)
# Eight roundings of float32. Leaving the whole sum to the tensor cores gives many times as much.
FLOAT32_ERROR = 8 * 2.0**-23


def long_sum_error(images):
    exact = interpret(LONG_SUM.program, LONG_SUM.frames(len(images))).images.numpy()
    return np.linalg.norm(images.ravel() - exact.ravel()) / np.linalg.norm(exact)


def _tangle(random, size, steps):
    """Small steps drawn at random on a few buffers, so that they depend on each other every way."""
    builder = start(random, size)

    def gathered(count):
        table = random.integers(-1, READINGS, count)
        return builder.write(Op.GATHER, builder.buffer(count), builder.readings, table=table)

    vectors, scalars = [gathered(size) for _ in range(4)], [gathered(1) for _ in range(3)]
    mean = builder.write(Op.MAP, builder.buffer(size))
    moments = [builder.write(Op.MAP, builder.buffer(n), bias=[1.0]) for n in (size, 1)]
    bounded = {"activation": Activation.TANH}
    for _ in range(steps):
        (a, b, c, _), scalar = random.permutation(vectors).tolist(), int(random.choice(scalars))
        shuffle = random.permutation(size)
        choices = [
            (Op.MAP, a, a, {"scale": 0.5, "addend": b, **bounded}),
            (Op.GATHER, a, b, {"table": shuffle, "addend": c, "scale": 0.3}),
            (Op.GATHER, a, mean, {"table": shuffle, "addend": b}),
            (Op.GATHER, a, scalar, {"table": 0 * shuffle, "addend": b, **bounded}),
            (Op.SUM_SQUARES, scalar, a, {"scale": 1 / size, "bias": [0.1], **bounded}),
            (
                Op.ADAM,
                a,
                b,
                {"aux": [mean, *moments], "scale": 0.1, "parameters": (0.9, 0.99, 1e-3)},
            ),
            (Op.SNAPSHOT, NONE, a, {}),
        ]
        op, dst, src, fields = choices[random.integers(len(choices))]
        builder.write(op, dst, src, **fields)
    a, b, c, _ = vectors
    return builder.finish(builder.compute(Op.MAP, size, a, addend=b, residual=c, bias=[2.0]))


# Sizes for one warp, several, a sum across the block, and a launch of each step's own.
TANGLES = [
    Case(f"tangle-{size}", functools.partial(_tangle, size=size, steps=steps))
    for size, steps in ((5, 150), (40, 150), (300, 70), (1100, 70), (2100, 20))
]
