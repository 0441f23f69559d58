"""Convolutions of random geometry, with any padding and any size of output."""

import math

from conformance_instructions import PARTS, product

from pycsgan.runtime.program import Activation, Geometry, Op


def random_axis(random, transposed):
    """The sides of src and dst, then the kernel, stride, padding and dilation."""
    src = random.choice([1, 2, 3, random.integers(4, 14), random.integers(4, 40)])
    stride = random.choice([1, 1, 1, 2, 2, 2, 3, 4, 5])
    kernel = random.integers(1, random.choice([3, 3, 5]) * stride + 1)
    dilation = random.choice([1] * 12 + [2, 7])
    padding = random.choice([kernel // 2, random.integers(-4, 9), 0] * 6 + [-50, 50])
    span = dilation * (kernel - 1) + 1 - 2 * padding
    dst = (src - 1) * stride + span if transposed else (src - span) // stride + 1
    dst = min(max(1, dst + random.choice([0, 0, random.integers(-6, 7)])), 60)
    return tuple(map(int, (src, dst, kernel, stride, padding, dilation)))


def random_convolution(random):
    op = (Op.CONV, Op.CONV_TRANSPOSED)[random.integers(2)]
    axes = [random_axis(random, op == Op.CONV_TRANSPOSED) for _ in "yx"]
    if random.random() < 0.1:
        axes = [(side, side, 1, 1, 0, 1) for side in random.integers(1, 5, 2).tolist()]
    src, dst, kernel, *rest = zip(*axes, strict=True)
    inputs, outputs = random.choice([1, 1, 2, 3, 5, 8, 17, 41, 90], 2).tolist()
    geometry = Geometry((*src, inputs), (*dst, outputs), kernel, *rest)

    def operands(random):
        depth = math.prod(kernel) * inputs
        weight = random.standard_normal(depth * outputs) / math.sqrt(depth)
        return {"weight": weight, "geometry": geometry}

    kind = op, math.prod(geometry.src_shape), math.prod(geometry.dst_shape), outputs, operands
    # An output that sees only padding is zero, against which no error is small, so each has a term.
    parts = [part for part in PARTS if random.random() < 0.4] + [random.choice(PARTS[1:3])]
    activation = Activation(random.choice([0, 0, 1, 2, 5]))
    gated, sparse = random.random(2) < 0.3
    return product(kind, random, parts, activation, gated, sparse)
