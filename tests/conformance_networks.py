"""Conformance cases that come through lowering: latent gradients, and whole solvers."""

import math
from functools import partial

import numpy as np
import torch
from layer_zoo import READINGS, ZOO, Function, seeded
from torch import nn

from pycsgan.lowering.backward import differentiable
from pycsgan.lowering.builder import ProgramBuilder
from pycsgan.lowering.emit import emit
from pycsgan.lowering.graph import clamp, constant, gather, leaf
from pycsgan.lowering.network import lower
from pycsgan.operators.maps import as_map
from pycsgan.runtime.program import Op
from pycsgan.solvers.descent import Descent
from pycsgan.solvers.iteration import lower_to_images, network_projection
from pycsgan.solvers.npgd import Projector, build_npgd
from pycsgan.solvers.pgd import build_hybrid, build_latent_descent, build_pgd
from pycsgan.solvers.unusual import flag_unusual_readings

ACTIVATIONS = (nn.ReLU, partial(nn.LeakyReLU, 0.2), nn.ELU, nn.Softplus, nn.Tanh, nn.Sigmoid)
SMOOTH_ACTIVATIONS = ACTIVATIONS[2:]
LATENT = 5


def gradient_target(size):
    return np.cos(np.arange(size))


def gradient_program(name, random=None):
    """A frame is y and then z. Its image is the gradient in z of |target - G(z, y)|^2."""
    shape, make = ZOO[name]
    size = math.prod(shape)
    network = lower(seeded(make), shape, READINGS)
    builder = ProgramBuilder(np.eye(READINGS + size, size), (size,))
    frame = leaf(READINGS + size, builder.readings)
    y, z = emit(builder, *(gather(frame, t) for t in np.split(np.arange(frame.size), [READINGS])))
    image = differentiable(network(z, y))
    gradient = Descent(1, 1, "sgd", 0).gradient(image, constant(gradient_target(image.size)), z)
    return builder.finish(emit(builder, gradient)[0].buffer)


def random_pair(random, widths=(2, 3, 5, 17), activations=ACTIVATIONS, sides=(5, 13)):
    """A generator, its inverse and the image's shape, with a random architecture."""

    def pick(options):
        return options[random.integers(len(options))]

    def finish(channels):
        norm = [nn.BatchNorm2d(channels)] if random.random() < 0.5 else []
        return [*norm, pick(activations)()]

    def make():
        grid, down, up = shape, [], [pick((nn.Tanh, nn.Sigmoid, nn.Identity))()]
        for stage in range(random.integers(1, 3)):
            kernel = [min(pick((2, 3, 4, 4, 5)), side + 2) for side in grid[1:]]
            window = (
                kernel,
                [pick((1, 2, 2))] * 2,
                [pick((0, 1)) if k <= min(grid[1:]) else 1 for k in kernel],
            )
            down += [nn.Conv2d(grid[0], channels := pick(widths), *window), *finish(channels)]
            spare = [(n + 2 * p - k) % s for n, k, s, p in zip(grid[1:], *window, strict=True)]
            layer = nn.ConvTranspose2d(channels, grid[0], *window, output_padding=spare)
            up = [layer, *(finish(grid[0]) if stage else []), *up]
            grid = nn.Sequential(*down).eval()(torch.zeros(1, *shape)).shape[1:]
        conditional = random.random() < 0.5
        head = nn.Linear(LATENT + READINGS * conditional, math.prod(grid))
        generator = nn.Sequential(head, nn.Unflatten(1, grid), *finish(grid[0]), *up)
        if conditional:
            generator = Function(lambda z, y, rest: rest(torch.cat([z, y], 1)), generator)
        inverse = nn.Sequential(*down, nn.Flatten(), nn.Linear(math.prod(grid), LATENT))
        return nn.ModuleList([generator, inverse])

    shape = (pick((1, 1, 2, 3)), *random.integers(*sides, size=2).tolist())
    return *seeded(make, int(random.integers(1 << 30))), shape


def sensor(random, shape):
    return random.standard_normal((READINGS, math.prod(shape))) / math.sqrt(math.prod(shape))


def npgd(random, **sizes):
    generator, inverse, shape = random_pair(random, **sizes)
    outer = {"iterations": random.integers(1, 5), "start": ("zero", "adjoint")[random.integers(2)]}
    projector = Projector(generator, inverse)
    return build_npgd(projector, sensor(random, shape), shape, step=0.4, **outer)


def npgd_preconditioned(random):
    """Shaped like a trained decoder: a linear start, steps by A's pseudo-inverse, and a clamp."""
    generator, inverse, shape = random_pair(random)
    matrix = sensor(random, shape)
    inverted, builder = np.linalg.pinv(matrix), ProgramBuilder(matrix, shape)
    network = lower_to_images(builder, Projector(generator, inverse), shape, "projector")
    flag_unusual_readings(builder, network, (np.eye(READINGS), np.ones(READINGS), 15))
    pixels, y = len(inverted), builder.readings
    w = leaf(pixels, builder.buffer(pixels))
    builder.write(Op.DENSE, w.buffer, y, weight=inverted, bias=random.random(pixels))
    with builder.repeat(5):
        x = network_projection(builder, network)(w).buffer
        builder.write(Op.SNAPSHOT, src=x)
        builder.data_step(w.buffer, x, as_map(matrix), as_map(inverted.T).T, y, 0.4)
    return builder.finish(emit(builder, clamp(w, -0.5, 0.8))[0].buffer)


def latent_search(solver, optimizer, random, **sizes):
    """The activations are smooth: a gate that rounding flipped would send z another way."""
    generator, inverse, shape = random_pair(random, activations=SMOOTH_ACTIVATIONS, **sizes)
    problem = sensor(random, shape), shape
    descent = Descent(3, 0.02 if optimizer == "adam" else 0.002, optimizer, 0.1)
    starts = random.standard_normal((3, LATENT))
    outer = {"iterations": 3, "step": 0.4, "start": "zero", "metadata": {}}
    if solver == "pgd":
        return build_pgd(generator, *problem, starts[0], descent, **outer)
    if solver == "hybrid":
        return build_hybrid(generator, inverse, *problem, descent, refinements=2, **outer)
    return build_latent_descent(generator, *problem, starts, descent, {})


def cases():
    """Rows of (name, build, large)."""
    for name in ZOO:
        yield f"gradient-{name}", partial(gradient_program, name), False
    wide = {"widths": (32, 33, 48), "sides": (10, 19)}
    for index in range(12):
        yield f"npgd-{index}", npgd, index >= 4
    for index in range(3):
        yield f"npgd-wide-{index}", partial(npgd, **wide), True
    yield "npgd-preconditioned", npgd_preconditioned, False
    for solver in ("pgd", "latent", "hybrid"):
        for optimizer in ("adam", "sgd"):
            small = {"widths": (2, 3), "sides": (4, 7)}
            yield f"{solver}-{optimizer}", partial(latent_search, solver, optimizer, **small), False
    yield "pgd-wide", partial(latent_search, "pgd", "adam", **wide), True
