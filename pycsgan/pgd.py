"""Solvers that optimise a generator's latent in the engine, with no autograd.

Each reads its modules in eval mode and leaves them as they were, and gives y, as (B, m), to one
whose forward takes a second argument. Every loss is a sum, not a mean. Importing this module does
not import torch.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from pycsgan.runtime.decoder import Decoder

if TYPE_CHECKING:
    from torch import nn

__all__ = ["compile", "compile_hybrid", "compile_latent"]


def compile(
    generator: "nn.Module",
    A: Any,
    shape: Sequence[int],
    *,
    latent: int | Sequence[int],
    iterations: int = 30,
    inner: int = 100,
    step: float = 0.5,
    lr: float = 0.01,
    optimizer: str = "adam",
    penalty: float = 0.0,
    start: str = "zero",
    seed: int = 0,
    z0: Any = None,
    order: str = "C",
    device: str = "cpu",
    threads: int | None = None,
    precision: str = "fp32",
    kernels: str | None = None,
) -> Decoder:
    """A decoder that runs projected gradient descent (PGD).

    Each iteration takes `w = x + step * A.T @ (y - A @ x)`, lowers `|w - G(z)|^2 + penalty |z|^2`
    by `inner` optimiser steps, and sets `x = G(z)`. z is carried from one iteration to the next,
    and Adam's moments are reset.

    Args:
        generator: G, from latents (B, *latent) to images (B, *shape).
        latent: The latent's length, or its shape, such as (100, 1, 1).
        lr: The optimiser's learning rate.
        optimizer: "adam", with torch's default betas and epsilon, or plain "sgd".
        seed: Every frame starts from `np.random.default_rng(seed).standard_normal(latent)`.
        z0: A latent to start from instead.

    The other arguments, and the errors, are those of `npgd.compile`.
    """
    from pycsgan.solvers import arguments
    from pycsgan.solvers.descent import Descent
    from pycsgan.solvers.pgd import build_pgd, starting_latents

    matrix, shape = arguments.sensor(A, shape, order)
    settings = arguments.outer_loop(matrix, iterations, step, start)
    descent = Descent.checked("inner", inner, lr, optimizer, penalty)
    program = build_pgd(
        generator,
        matrix,
        shape,
        starting_latents(latent, 1, seed, z0)[0],
        descent,
        **settings,
        metadata={"solver": "pgd", "order": order, **settings, "descent": vars(descent)},
    )
    return Decoder.from_program(
        program, device=device, threads=threads, precision=precision, kernels=kernels
    )


def compile_latent(
    generator: "nn.Module",
    A: Any,
    shape: Sequence[int],
    *,
    latent: int | Sequence[int],
    iterations: int = 1000,
    lr: float = 0.01,
    restarts: int = 1,
    optimizer: str = "adam",
    penalty: float = 0.0,
    seed: int = 0,
    z0: Any = None,
    order: str = "C",
    device: str = "cpu",
    threads: int | None = None,
    precision: str = "fp32",
    kernels: str | None = None,
) -> Decoder:
    """A decoder that lowers `|y - A G(z)|^2 + penalty |z|^2` directly, and returns G(z).

    Args:
        iterations: The optimiser's steps from each start.
        restarts: How many starts to try. The one that ends with the least loss is kept.
        seed: The starts are `np.random.default_rng(seed).standard_normal((restarts, *latent))`.
        z0: Latents of that shape to start from instead.

    The other arguments are those of `compile`.
    """
    from pycsgan.solvers import arguments
    from pycsgan.solvers.descent import Descent
    from pycsgan.solvers.pgd import build_latent_descent, starting_latents

    descent = Descent.checked("iterations", iterations, lr, optimizer, penalty)
    starts = starting_latents(latent, restarts, seed, z0)
    metadata = {
        "solver": "latent",
        "order": order,
        "restarts": len(starts),
        "descent": vars(descent),
    }
    program = build_latent_descent(
        generator, *arguments.sensor(A, shape, order), starts, descent, metadata
    )
    return Decoder.from_program(
        program, device=device, threads=threads, precision=precision, kernels=kernels
    )


def compile_hybrid(
    generator: "nn.Module",
    inverse: "nn.Module",
    A: Any,
    shape: Sequence[int],
    *,
    iterations: int = 5,
    refinements: int = 3,
    inner: int = 100,
    step: float = 0.5,
    lr: float = 0.01,
    optimizer: str = "adam",
    penalty: float = 0.0,
    start: str = "zero",
    order: str = "C",
    device: str = "cpu",
    threads: int | None = None,
    precision: str = "fp32",
    kernels: str | None = None,
) -> Decoder:
    """A decoder that makes `iterations` of NPGD, and then `refinements` iterations of PGD.

    PGD's search starts from `z = inverse(w)`, which must be one tensor. The other arguments are
    those of `compile` and of `npgd.compile`.
    """
    from pycsgan.solvers import arguments
    from pycsgan.solvers.descent import Descent
    from pycsgan.solvers.pgd import build_hybrid

    matrix, shape = arguments.sensor(A, shape, order)
    settings = arguments.outer_loop(matrix, iterations, step, start)
    settings["refinements"] = arguments.count("refinements", refinements)
    descent = Descent.checked("inner", inner, lr, optimizer, penalty)
    program = build_hybrid(
        generator,
        inverse,
        matrix,
        shape,
        descent,
        **settings,
        metadata={"solver": "hybrid", "order": order, **settings, "descent": vars(descent)},
    )
    return Decoder.from_program(
        program, device=device, threads=threads, precision=precision, kernels=kernels
    )
