"""Network-based projected gradient descent (NPGD), and the `Decoder` that every solver returns.

Only `compile` imports torch.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from pycsgan.runtime.decoder import Decoder, load

if TYPE_CHECKING:
    from torch import nn

__all__ = ["Decoder", "compile", "load"]


def compile(
    generator: "nn.Module",
    inverse: "nn.Module",
    A: Any,
    shape: Sequence[int],
    *,
    iterations: int = 5,
    step: float = 0.5,
    start: str = "zero",
    order: str = "C",
    device: str = "cpu",
    threads: int | None = None,
    precision: str = "fp32",
    kernels: str | None = None,
) -> Decoder:
    """A decoder that repeats `x = generator(inverse(x + step * A.T @ (y - A @ x)))`.

    The modules are read in eval mode, and are left as they were. One whose forward takes a second
    argument is given y, as (B, m).

    Args:
        generator: G, from what `inverse` returns to images (B, *shape).
        inverse: G+, from images (B, *shape) to latents.
        A: The (m, n) sensing matrix, a stack of patterns, or one of `pycsgan.operators`.
        shape: One image's shape.
        iterations: How many data steps and projections to make.
        step: The size of each data step. Frames on which it diverges get `Status.DIVERGED`.
        start: "zero" for x0 = 0, or "adjoint" for x0 = A.T @ y.
        order: "F" if `A` was built for MATLAB's `x(:)`.
        device, threads, precision, kernels: As for `load`.

    Raises:
        ValueError: An argument does not fit, or a module holds a layer that is not supported.
    """
    from pycsgan.solvers import arguments
    from pycsgan.solvers.npgd import Projector, build_npgd

    matrix, shape = arguments.sensor(A, shape, order)
    settings = arguments.outer_loop(matrix, iterations, step, start)
    program = build_npgd(
        Projector(generator, inverse),
        matrix,
        shape,
        **settings,
        metadata={"solver": "npgd", "order": order, **settings},
    )
    return Decoder.from_program(
        program, device=device, threads=threads, precision=precision, kernels=kernels
    )
