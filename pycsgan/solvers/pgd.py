"""The solvers that search a generator's latent: PGD, direct descent, and NPGD followed by PGD."""

import math
from typing import Any

import numpy as np
from torch import nn

from pycsgan.lowering import graph
from pycsgan.lowering.backward import differentiable
from pycsgan.lowering.builder import ProgramBuilder
from pycsgan.lowering.emit import emit
from pycsgan.lowering.graph import Node
from pycsgan.lowering.network import Network, lower
from pycsgan.operators.grid import checked_shape
from pycsgan.operators.storage import Sensor
from pycsgan.runtime.arrays import as_real_array
from pycsgan.runtime.program import NONE, Op, Program, Status
from pycsgan.solvers.arguments import count
from pycsgan.solvers.descent import Descent
from pycsgan.solvers.divergence import blank_image, drifting_blanks, finish_checked, is_unstable
from pycsgan.solvers.iteration import (
    Projection,
    iterate,
    lower_to_images,
    network_projection,
    readings,
)
from pycsgan.solvers.npgd import Projector
from pycsgan.solvers.unusual import Usual, flag_unusual_readings

_NO_LOSS_YET = float(np.finfo(np.float32).max)


def starting_latents(latent: Any, restarts: int, seed: int, z0: Any) -> np.ndarray:
    """(restarts, *latent): `z0` if it is given, and otherwise standard normal from `seed`."""
    shape = (count("restarts", restarts), *checked_shape(latent, "latent"))
    if z0 is None:
        return np.random.default_rng(seed).standard_normal(shape)
    given = as_real_array(z0, "z0").astype(np.float64)
    if given.shape != shape and (1, *given.shape) != shape:
        raise ValueError(f"z0 must have shape {shape[restarts == 1 :]}; got {given.shape}")
    if not np.isfinite(given).all():
        raise ValueError("z0 must be finite; it holds NaN or infinity")
    return given.reshape(shape)


def build_pgd(
    generator: nn.Module,
    matrix: Sensor,
    shape: tuple[int, ...],
    z0: np.ndarray,
    descent: Descent,
    *,
    iterations: int,
    step: float,
    start: str,
    metadata: dict[str, Any],
) -> Program:
    builder = ProgramBuilder(matrix, shape)
    network = lower_to_images(builder, generator, z0.shape, "generator")
    flag_unusual_readings(builder, network)
    z = graph.leaf(z0.size, builder.write(Op.MAP, builder.buffer(z0.size), bias=z0))
    builder.recall(z.buffer)
    projections = [_latent_projection(builder, network, z, descent)] * iterations
    image, earlier = iterate(builder, projections, step, start)
    blanks, unstable = [blank_image(network, z0)], is_unstable(step, matrix, network)
    return finish_checked(builder, image, earlier, blanks, metadata, unstable=unstable)


def build_hybrid(
    generator: nn.Module,
    inverse: nn.Module,
    matrix: Sensor,
    shape: tuple[int, ...],
    descent: Descent,
    *,
    iterations: int,
    refinements: int,
    step: float,
    start: str,
    metadata: dict[str, Any],
    usual: Usual | None = None,
) -> Program:
    builder = ProgramBuilder(matrix, shape)
    projector = lower_to_images(builder, Projector(generator, inverse), shape, "projector")
    encoder = lower(inverse, shape, len(builder.matrix), "inverse")
    network = lower_to_images(builder, generator, encoder.output_shape, "generator")
    flag_unusual_readings(builder, network, usual)
    z = graph.leaf(network.input.size, builder.buffer(network.input.size))
    search = _latent_projection(builder, network, z, descent)

    def first_search(w: Node) -> Node:
        builder.write(Op.MAP, z.buffer, network_projection(builder, encoder)(w).buffer)
        return search(w)

    projections = [network_projection(builder, projector)] * iterations
    projections += [first_search] + [search] * (refinements - 1)
    image, earlier = iterate(builder, projections, step, start)
    blanks = drifting_blanks(projector, len(projections))
    unstable = is_unstable(step, matrix, network)
    return finish_checked(builder, image, earlier, blanks, metadata, unstable=unstable)


def build_latent_descent(
    generator: nn.Module,
    matrix: Sensor,
    shape: tuple[int, ...],
    starts: np.ndarray,
    descent: Descent,
    metadata: dict[str, Any],
) -> Program:
    builder = ProgramBuilder(matrix, shape)
    network = lower_to_images(builder, generator, starts.shape[1:], "generator")
    flag_unusual_readings(builder, network)
    size, y = math.prod(starts.shape[1:]), readings(builder)
    z = graph.leaf(size, builder.buffer(size))
    image = differentiable(network(z, y))
    prediction = graph.dense(image, builder.matrix, shared=True)
    penalty = graph.affine(graph.sum_squares(z), descent.penalty) if descent.penalty else None
    loss = graph.add(graph.sum_squares(graph.subtract(y, prediction)), penalty)

    # Loops have no counter to index by, so the starts wait in a queue that turns once a restart.
    # In a warm frame the first of them is the previous frame's best latent.
    best_z = builder.recall(builder.write(Op.MAP, builder.buffer(size), bias=starts[0]))
    places = np.arange(starts.size)
    head = {"table": np.where(places < size, places, -1), "bias": starts.ravel() * (places >= size)}
    queue = builder.write(Op.GATHER, builder.buffer(starts.size), best_z, **head)
    best = builder.zeros(image.size)
    least = builder.write(Op.MAP, builder.buffer(1), bias=[_NO_LOSS_YET])
    with builder.repeat(len(starts)):
        builder.write(Op.GATHER, z.buffer, queue, table=np.arange(size))
        turn = np.roll(places, -size)
        builder.write(Op.MAP, queue, builder.compute(Op.GATHER, starts.size, queue, table=turn))
        descent.write(builder, z, descent.gradient(prediction, y, z), snapshot=image)
        found, score = (node.buffer for node in emit(builder, image, loss))
        builder.write(Op.SNAPSHOT, src=found)
        builder.write(Op.SELECT, best, found, aux=(score, least))
        builder.write(Op.SELECT, best_z, z.buffer, aux=(score, least))
        builder.write(Op.SELECT, least, score, aux=(score, least))
    # A loss that is NaN or infinite is never kept, so `best` is still empty if they all were.
    ceiling = builder.compute(Op.MAP, 1, bias=[_NO_LOSS_YET / 2])
    builder.write(Op.FLAG, src=least, aux=[ceiling], count=Status.DIVERGED)
    return finish_checked(builder, best, NONE, [blank_image(network, starts[0])], metadata)


def _latent_projection(
    builder: ProgramBuilder, generator: Network, z: Node, descent: Descent
) -> Projection:
    """Moves z, from where it stands, so that G(z) nears the image to be projected."""
    image = differentiable(generator(z, readings(builder)))

    def project(w: Node) -> Node:
        descent.write(builder, z, descent.gradient(image, w, z))
        return emit(builder, image)[0]

    return project
