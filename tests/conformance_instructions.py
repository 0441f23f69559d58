"""Conformance cases written instruction by instruction. Each `random` is a NumPy generator."""

import itertools
import math
from functools import partial

import numpy as np

from pycsgan.lowering.builder import ProgramBuilder
from pycsgan.runtime.program import NONE, Activation, Geometry, Op, Status

READINGS = 11
ALPHAS = {Activation.LEAKY_RELU: 0.2, Activation.ELU: 0.7, Activation.SOFTPLUS: 1.5}
PARTS = ("scale", "bias", "addend", "residual")

# Fine shape (height, width, channels), coarse channels, kernel, stride, padding, dilation, and the
# rows and columns by which the coarse grid exceeds torch's. CONV goes from fine to coarse.
TINY_WINDOWS = {
    "3x3": ((5, 6, 4), 8, (3, 3), (1, 1), (1, 1)),
    "3x3-unpadded": ((6, 5, 5), 3, (3, 3), (1, 1), (0, 0)),
    "3x3-stride2-odd": ((7, 5, 3), 5, (3, 3), (2, 2), (1, 1)),
    "3x3-stride2-leftover": ((6, 8, 2), 17, (3, 3), (2, 2), (0, 0)),
    "4x4-stride2": ((6, 6, 8), 16, (4, 4), (2, 2), (1, 1)),
    "4x4-stride2-grey": ((10, 8, 1), 16, (4, 4), (2, 2), (1, 1)),
    "4x4-stride2-colour": ((8, 6, 3), 17, (4, 4), (2, 2), (1, 1)),
    "4x4-stride2-odd": ((7, 7, 5), 2, (4, 4), (2, 2), (2, 2)),
    "4x4-same": ((4, 5, 3), 4, (4, 4), (1, 1), (1, 1), (1, 1), (1, 1)),
    "5x5-stride2": ((8, 7, 2), 5, (5, 5), (2, 2), (2, 2)),
    "1x1": ((3, 4, 33), 5, (1, 1), (1, 1), (0, 0)),
    "1x1-stride2": ((5, 6, 5), 17, (1, 1), (2, 2), (0, 0)),
    "2x2-stride3": ((8, 9, 3), 2, (2, 2), (3, 3), (0, 0)),
    "2x5-mixed": ((7, 9, 3), 5, (2, 5), (1, 3), (0, 2)),
    "3x1-mixed": ((9, 4, 17), 1, (3, 1), (2, 1), (1, 0)),
    "dilated": ((7, 8, 3), 4, (3, 3), (1, 1), (2, 2), (2, 2)),
    "dilated-strided": ((9, 11, 2), 3, (3, 2), (2, 3), (1, 0), (2, 4)),
    "padding-beyond-kernel": ((3, 3, 2), 3, (2, 2), (1, 2), (3, 4)),
    "kernel-beyond-image": ((2, 3, 5), 2, (5, 5), (1, 1), (2, 2)),
    "cropped": ((8, 8, 2), 3, (3, 3), (2, 1), (1, 0), (1, 1), (-1, -2)),
    "whole-input": ((3, 4, 5), 17, (3, 4), (1, 1), (0, 0)),
    "one-channel": ((9, 9, 1), 1, (3, 3), (1, 1), (1, 1)),
    "70-channels": ((3, 2, 70), 2, (3, 3), (1, 1), (1, 1)),
    "1d": ((1, 37, 1), 5, (1, 7), (1, 1), (0, 3)),
    "1d-strided": ((1, 30, 3), 17, (1, 4), (1, 2), (0, 1)),
    "1d-dilated": ((1, 21, 5), 2, (1, 3), (1, 1), (0, 4), (1, 4)),
}
LARGE_WINDOWS = {
    "4x4-stride2-32to64": ((14, 14, 32), 64, (4, 4), (2, 2), (1, 1)),
    "4x4-stride2-64to128": ((16, 16, 64), 128, (4, 4), (2, 2), (1, 1)),
    "4x4-stride2-ragged": ((18, 10, 33), 70, (4, 4), (2, 2), (1, 1)),
    "4x4-stride2-odd-wide": ((13, 17, 48), 32, (4, 4), (2, 2), (1, 1)),
    "4x4-stride2-28-grey": ((28, 28, 1), 32, (4, 4), (2, 2), (1, 1)),
    "4x4-stride2-32-colour": ((32, 32, 3), 64, (4, 4), (2, 2), (1, 1)),
    "4x4-same-32": ((9, 10, 32), 32, (4, 4), (1, 1), (1, 1), (1, 1), (1, 1)),
    "3x3-32": ((18, 18, 32), 32, (3, 3), (1, 1), (1, 1)),
    "3x3-128": ((8, 8, 128), 128, (3, 3), (1, 1), (1, 1)),
    "3x3-ragged": ((11, 13, 70), 33, (3, 3), (1, 1), (0, 0)),
    "3x3-thin": ((17, 18, 32), 1, (3, 3), (1, 1), (1, 1)),
    "3x3-stride2-64": ((15, 15, 64), 64, (3, 3), (2, 2), (1, 1)),
    "3x3-dilated-32": ((12, 12, 32), 32, (3, 3), (1, 1), (2, 2), (2, 2)),
    "5x5-32": ((10, 12, 32), 48, (5, 5), (1, 1), (2, 2)),
    "5x5-stride2-64to128": ((16, 16, 64), 128, (5, 5), (2, 2), (2, 2)),
    "1x1-128": ((9, 8, 128), 70, (1, 1), (1, 1), (0, 0)),
    "1d-long": ((1, 300, 32), 33, (1, 5), (1, 2), (0, 2)),
}


def start(random, pixels):
    matrix = random.standard_normal((READINGS, pixels)) / math.sqrt(pixels)
    return ProgramBuilder(matrix, (pixels,))


def mixture(builder, random, size, **epilogue):
    """A buffer of values of order 1 that differ from frame to frame."""
    weight = random.standard_normal((size, READINGS)) / math.sqrt(READINGS)
    return builder.compute(Op.DENSE, size, builder.readings, weight=weight, **epilogue)


def window(op, fine, channels, kernel, stride, padding, dilation=(1, 1), extra=(0, 0)):
    """The operands, as `product` takes them, of a convolution or a transposed one."""
    sides = [
        (fine[i] + 2 * padding[i] - dilation[i] * (kernel[i] - 1) - 1) // stride[i] + 1 + extra[i]
        for i in (0, 1)
    ]
    shapes = [fine, (*sides, channels)][:: 1 if op == Op.CONV else -1]

    def operands(random):
        weight = random.standard_normal((channels, *kernel, fine[2]))
        return {
            "weight": weight / math.sqrt(math.prod(kernel) * shapes[0][2]),
            "geometry": Geometry(*shapes, kernel, stride, padding, dilation),
        }

    return op, *map(math.prod, shapes), shapes[1][2], operands


def dense(op, inputs, outputs):
    def operands(random):
        return {"weight": random.standard_normal(inputs * outputs) / math.sqrt(inputs)}

    return op, inputs, outputs, outputs, operands


def scaling(size, period, bias):
    def operands(random):
        return {"weight": random.standard_normal(period) if period else None}

    return Op.MAP, size, size, bias, operands


def gather(inputs, outputs, bias):
    def operands(random):
        return {"table": np.append(random.integers(-1, inputs, outputs - 2), [-1, inputs - 1])}

    return Op.GATHER, inputs, outputs, bias, operands


def resample(src, dst, kernel):
    def operands(random):
        table = np.concatenate([random.integers(src[i], size=dst[i] * kernel[i]) for i in (0, 1)])
        weight = random.standard_normal(table.size) * (random.random(table.size) < 0.8)
        return {"table": table, "weight": weight, "geometry": Geometry(src, dst, kernel)}

    return Op.RESAMPLE, math.prod(src), math.prod(dst), dst[2], operands


def channelwise(src, dst):
    def operands(random):
        weight = random.standard_normal(dst[0] * dst[1] * math.prod(src))
        return {"weight": weight / math.sqrt(src[0] * src[1]), "geometry": Geometry(src, dst)}

    return Op.CHANNELWISE, math.prod(src), math.prod(dst), dst[2], operands


def sum_squares(size):
    return Op.SUM_SQUARES, size, 1, 1, lambda random: {}


def product(kind, random, parts=(), activation=Activation.IDENTITY, gated=False, sparse=False):
    """One instruction of `kind`, with the named `parts` of its epilogue set.

    A `sparse` one comes after a ReLU.
    """
    op, inputs, outputs, bias, operands = kind
    builder = start(random, outputs)
    function = {"activation": activation, "alpha": ALPHAS.get(activation, 0.0)}
    fields = operands(random) | function
    if "scale" in parts:
        fields["scale"] = -0.75 if op != Op.SUM_SQUARES else 1 / inputs
    if "bias" in parts:
        fields["bias"] = random.standard_normal(bias)
    if activation == Activation.SQRT:
        fields["bias"] = 30 + random.random(bias)
    for name in ("addend", "residual"):
        if name in parts:
            fields[name] = mixture(builder, random, outputs)
    if gated:
        # Copies of readings are exact, so rounding cannot put one on the wrong side of a kink.
        shift = {"bias": [6.0]} if activation == Activation.SQRT else {}
        table = random.integers(READINGS, size=outputs)
        fields["gate"] = builder.compute(
            Op.GATHER, outputs, builder.readings, table=table, **function, **shift
        )
    before = Activation.RELU if sparse else Activation.IDENTITY
    src = mixture(builder, random, inputs, activation=before)
    return builder.finish(builder.write(op, builder.buffer(outputs), src, **fields))


def saturated(activation, random):
    """Arguments from -1000 to 1000, where a careless exponential overflows."""
    builder = start(random, 64)
    fields = {"activation": activation, "alpha": ALPHAS.get(activation, 0.0)}
    table = random.integers(READINGS, size=64)
    values = builder.compute(Op.GATHER, 64, builder.readings, table=table)
    weight = np.geomspace(0.1, 1000, 64)
    return builder.finish(builder.compute(Op.MAP, 64, values, weight=weight, **fields))


def maps_in_place(random):
    builder = start(random, 21)
    x, other = builder.buffer(21), mixture(builder, random, 21)
    builder.write(Op.MAP, x, NONE)
    builder.write(Op.MAP, x, NONE, bias=random.standard_normal(7), addend=x)
    builder.write(Op.MAP, x, other, scale=0.5, addend=x)
    builder.write(Op.MAP, x, x, weight=random.standard_normal(3), activation=Activation.TANH)
    builder.write(Op.MAP, x, other, activation=Activation.TANH, gate=x)
    builder.write(Op.MAP, x, x, activation=Activation.SIGMOID, addend=x, residual=x)
    return builder.finish(x)


def data_step(readings, pixels, preconditioned, random):
    matrix = random.standard_normal((readings, pixels)) / math.sqrt(pixels)
    builder = ProgramBuilder(matrix, (pixels,))
    other = random.standard_normal(matrix.shape) / math.sqrt(readings)
    x = builder.compute(Op.DENSE_TRANSPOSED, pixels, builder.readings, weight=other)
    table = other[::-1] if preconditioned else matrix
    fields = {"aux": [builder.readings], "weight": matrix, "table": table, "scale": 0.6}
    return builder.finish(builder.compute(Op.DATA_STEP, pixels, x, **fields))


def halved_step(readings, pixels, random, looped=False, overwritten=False):
    """A data step as its two halves, which the CPU joins, with a use for the misfit afterwards.

    It must not join them if the first ends a loop, or if the second overwrites the first's y.
    """
    matrix = random.standard_normal((readings, pixels)) / math.sqrt(pixels)
    builder = ProgramBuilder(matrix, (pixels,))
    back = {"weight": random.standard_normal(matrix.shape) / math.sqrt(readings)}
    x = builder.compute(Op.DENSE_TRANSPOSED, pixels, builder.readings, **back)
    y = builder.write(Op.MAP, builder.buffer(readings), builder.readings, scale=2)
    misfit, moved = builder.buffer(readings), y if overwritten else builder.buffer(pixels)
    if looped:
        builder.write(Op.MAP, moved, x)
    with builder.repeat(1 + looped):
        if looped:
            builder.write(Op.MAP, moved, moved, scale=0.5)
            x = builder.write(Op.MAP, builder.buffer(pixels), moved)
        builder.write(Op.DENSE, misfit, x, weight=matrix, scale=-1, addend=y)
    builder.write(Op.DENSE_TRANSPOSED, moved, misfit, weight=matrix, scale=0.6, addend=x)
    image = builder.compute(Op.DENSE_TRANSPOSED, pixels, misfit, **back, addend=moved)
    return builder.finish(image, builder.norm(y if not overwritten else misfit))


def last_words(op, random):
    """The last instruction that counts is `op`, in a loop after the residual is known."""
    builder = start(random, 6)
    image, other, gradient, second = (
        builder.write(Op.MAP, builder.buffer(6), mixture(builder, random, 6), activation=activation)
        for activation in [Activation.IDENTITY] * 3 + [Activation.SIGMOID]
    )
    residual, limit = builder.norm(builder.readings), reading(builder, 0)
    step = builder.write(Op.MAP, builder.buffer(1), bias=[1.0])
    fields = {
        Op.MAP: {"dst": image, "src": image, "addend": other},
        Op.ADAM: {"dst": other, "src": gradient, "aux": (image, second, step)},
        Op.FLAG: {"src": step, "aux": [limit], "count": Status.UNUSUAL},
        Op.SNAPSHOT: {"src": other},
    }[op] | ({"parameters": (0.5, 0.9, 0.1)} if op == Op.ADAM else {})
    with builder.repeat(3):
        builder.write(op, **fields)
        builder.write(Op.MAP, other, other, scale=0.5)
    builder.write(Op.MAP, other, other, scale=0.5)
    return builder.finish(image, residual)


def adam(size, parameters, random):
    """Minimises |z - target|^2 twice, with the moments reset in between."""
    builder = start(random, size)
    target = mixture(builder, random, size)
    z, first, second, step = map(builder.buffer, (size, size, size, 1))
    builder.write(Op.MAP, z, bias=random.standard_normal(size))
    with builder.repeat(2):
        for state in (first, second, step):
            builder.write(Op.MAP, state)
        with builder.repeat(4):
            builder.write(Op.MAP, step, step, bias=[1.0])
            gradient = builder.compute(Op.MAP, size, z, scale=2, addend=target)
            aux = (first, second, step)
            builder.write(Op.ADAM, z, gradient, aux=aux, scale=0.1, parameters=parameters)
            builder.write(Op.SNAPSHOT, src=z)
    return builder.finish(z)


def reading(builder, index):
    return builder.compute(Op.GATHER, 1, builder.readings, table=[index])


def select(random):
    """Keeps the candidate with the least score. A tie keeps the earlier one."""
    builder = start(random, 19)
    best = builder.write(Op.MAP, builder.buffer(19), mixture(builder, random, 19))
    least = builder.write(Op.MAP, builder.buffer(1), reading(builder, 0))
    for index in (1, 2, 2, 3):
        score = reading(builder, index)
        builder.write(Op.SELECT, best, mixture(builder, random, 19), aux=(score, least))
        builder.write(Op.SELECT, least, score, aux=(score, least))
    return builder.finish(best)


def flags(random):
    """The first status sticks, equality passes, and NaN fails."""
    builder = start(random, 5)
    values = [reading(builder, index) for index in range(5)]
    root = builder.compute(Op.MAP, 1, values[4], bias=[1.0], activation=Activation.SQRT)
    limit = builder.compute(Op.MAP, 1, bias=[100.0])
    builder.write(Op.FLAG, src=values[0], aux=[values[1]], count=Status.UNUSUAL)
    builder.write(Op.FLAG, src=values[2], aux=[values[3]], count=Status.DIVERGED)
    builder.write(Op.FLAG, src=root, aux=[limit], count=Status.UNUSUAL)
    firsts = [(1, 0, 1, 0, 0), (1, 1, 2, 2, 0), (0, 1, 1, 0, 0), (0, 1, 0, 1, -5)]
    frames = [np.pad(first, (0, READINGS - 5)) for first in firsts]
    return builder.finish(mixture(builder, random, 5)), frames


def nested_loops(random):
    """State that is carried round loops, read after them, and set up before them."""
    builder = start(random, 12)
    drive = mixture(builder, random, 12)
    x = builder.write(Op.MAP, builder.buffer(12), drive)
    weights = random.standard_normal((2, 12, 12)) / 5
    builder.write(Op.SNAPSHOT, src=x)
    with builder.repeat(3):
        outer = builder.compute(Op.DENSE, 12, x, weight=weights[0], addend=drive)
        with builder.repeat(2), builder.repeat(3):
            inner = builder.compute(Op.DENSE, 12, x, weight=weights[1], addend=outer)
            builder.write(Op.MAP, x, inner, activation=Activation.TANH)
        with builder.repeat(2):
            builder.write(Op.SNAPSHOT, src=x)
            builder.write(Op.MAP, x, x, scale=0.5)
    return builder.finish(builder.compute(Op.MAP, 12, x, addend=inner, residual=outer))


def early_exit(random):
    """Each frame stops changing after its own number of passes, from none to all of them."""
    builder = start(random, 12)
    x, left = (
        builder.write(Op.MAP, builder.buffer(12), mixture(builder, random, 12)),
        builder.buffer(1),
    )
    zero, weight = builder.compute(Op.MAP, 1), random.standard_normal((12, 12)) / 3
    with builder.repeat(2):
        builder.write(Op.MAP, left, reading(builder, 0), scale=2, bias=[2.0])
        with builder.repeat(6, unsettled=left):
            moved = builder.compute(Op.DENSE, 12, x, weight=weight, activation=Activation.TANH)
            builder.write(Op.SELECT, x, moved, aux=(zero, left))
            builder.write(Op.MAP, left, left, bias=[-1.0])
            builder.write(Op.SNAPSHOT, src=x)
        builder.write(Op.MAP, x, x, bias=[0.25])
    return builder.finish(x), [np.full(READINGS, value) for value in (0, 9, -3)]


def bad_frames(random):
    program = nested_loops(random)
    frames = random.standard_normal((8, READINGS))
    frames[1, 3], frames[3, 0], frames[4, -1], frames[6] = np.nan, -np.inf, 1e30, 0
    return program, frames


def not_finite(random):
    """A frame whose first reading is below -4 gives NaN, from valid input."""
    builder = start(random, 6)
    first = builder.compute(Op.GATHER, 6, builder.readings, table=[0] * 6)
    root = builder.compute(Op.MAP, 6, first, scale=0.25, bias=[1.0], activation=Activation.SQRT)
    return builder.finish(root), [np.full(READINGS, value) for value in (1, -8, 2)]


def cases():
    """Rows of (name, build, large)."""
    every = {"parts": PARTS, "activation": Activation.LEAKY_RELU}
    for op, large in itertools.product((Op.CONV, Op.CONV_TRANSPOSED), (False, True)):
        for index, (name, row) in enumerate((LARGE_WINDOWS if large else TINY_WINDOWS).items()):
            build = partial(product, window(op, *row), **every, gated=index % 3 == 2)
            yield f"{op.name.lower()}-{name}", build, large
    sizes = [(1, 1), (1, 33), (70, 1), (16, 64), (17, 70), (100, 784), (1500, 130), (513, 515)]
    for op, (inputs, outputs) in itertools.product((Op.DENSE, Op.DENSE_TRANSPOSED), sizes):
        build = partial(product, dense(op, inputs, outputs), parts=PARTS)
        yield f"{op.name.lower()}-{inputs}to{outputs}", build, inputs * outputs > 2000
    after_relu = {
        "dense": dense(Op.DENSE, 403, 515),
        "dense_transposed": dense(Op.DENSE_TRANSPOSED, 330, 777),
        "1x1": window(Op.CONV, (4, 6, 399), 570, (1, 1), (1, 1), (0, 0)),
        "small-grid": window(Op.CONV_TRANSPOSED, (12, 18, 35), 399, (4, 4), (3, 3), (1, 1)),
    }
    for name, kind in after_relu.items():
        yield f"after_relu-{name}", partial(product, kind, **every, sparse=True), True
    backward = dense(Op.DENSE_TRANSPOSED, 275, 131)
    build = partial(product, backward, parts=PARTS, activation=Activation.RELU, gated=True)
    yield "relu_gate-wide", build, True
    others = {
        "map-plain": scaling(37, 0, 37),
        "map-scalar": scaling(70, 1, 1),
        "map-periods": scaling(105, 3, 35),
        "map-long": scaling(5100, 17, 5100),
        "gather-shrink": gather(70, 9, 3),
        "gather-long": gather(1000, 4099, 1),
        "resample-down": resample((7, 9, 3), (3, 4, 3), (3, 2)),
        "resample-up": resample((2, 3, 17), (4, 5, 17), (1, 1)),
        "resample-1d": resample((1, 20, 1), (1, 9, 1), (1, 4)),
        "resample-long": resample((16, 14, 33), (8, 9, 33), (2, 3)),
        "channelwise-one": channelwise((3, 2, 1), (1, 5, 1)),
        "channelwise-ragged": channelwise((2, 3, 17), (3, 3, 17)),
        "channelwise-long": channelwise((8, 8, 70), (8, 8, 70)),
        "sum_squares-one": sum_squares(1),
        "sum_squares-long": sum_squares(12289),
    }
    for name, kind in others.items():
        yield (
            name,
            partial(product, kind, parts=PARTS[:1] if kind[2] == 1 else PARTS),
            "long" in name,
        )

    kinds = [
        dense(Op.DENSE, 9, 21),
        dense(Op.DENSE_TRANSPOSED, 7, 35),
        window(Op.CONV, (3, 3, 2), 17, (3, 3), (2, 1), (1, 1)),
        window(Op.CONV_TRANSPOSED, (4, 4, 3), 5, (4, 4), (2, 2), (1, 1)),
        scaling(42, 6, 7),
        gather(9, 34, 17),
        resample((3, 2, 5), (2, 4, 5), (2, 2)),
        channelwise((2, 2, 5), (3, 1, 5)),
    ]
    subsets = [parts for size in range(5) for parts in itertools.combinations(PARTS, size)]
    # Each kind meets every activation, plain and gated, and in passing every subset of the parts.
    for offset, kind in enumerate(kinds):
        for index, (activation, gated) in enumerate(itertools.product(Activation, (False, True))):
            parts = subsets[(index + 5 * offset) % len(subsets)]
            words = [kind[0].name, activation.name, *["gate"] * gated, *parts]
            build = partial(product, kind, parts=parts, activation=activation, gated=gated)
            yield "-".join(["epilogue", *words]).lower(), build, False
    yield "norm", partial(product, sum_squares(70), activation=Activation.SQRT), False
    build = partial(product, sum_squares(37), parts=PARTS, activation=Activation.SOFTPLUS)
    yield "sum_squares-epilogue", build, False
    for activation in (Activation.ELU, Activation.SOFTPLUS, Activation.TANH, Activation.SIGMOID):
        yield f"saturated-{activation.name.lower()}", partial(saturated, activation), False

    sizes = [(1, 5), (7, 35), (17, 9), (39, 784), (130, 1089)]
    for (readings, pixels), preconditioned in itertools.product(sizes, (False, True)):
        name = f"data_step-{readings}x{pixels}" + "-preconditioned" * preconditioned
        yield name, partial(data_step, readings, pixels, preconditioned), pixels > 100
    yield "halved_step", partial(halved_step, 7, 35), False
    yield "halved_step-streamed", partial(halved_step, 101, 701), True
    yield "halved_step-looped", partial(halved_step, 7, 35, looped=True), False
    yield "halved_step-overwritten", partial(halved_step, 259, 259, overwritten=True), True
    for op in (Op.MAP, Op.ADAM, Op.FLAG, Op.SNAPSHOT):
        yield f"last-{op.name.lower()}", partial(last_words, op), False
    yield "adam", partial(adam, 20, (0.9, 0.999, 1e-8)), False
    yield "adam-other-betas", partial(adam, 3, (0.5, 0.9, 0.1)), False
    for build in (maps_in_place, select, flags, nested_loops, early_exit, bad_frames, not_finite):
        yield build.__name__, build, False
