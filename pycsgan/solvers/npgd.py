"""Network-based projected gradient descent: the projection is one pass through networks."""

import math
from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn

from pycsgan.lowering import graph
from pycsgan.lowering.builder import ProgramBuilder
from pycsgan.lowering.emit import emit
from pycsgan.lowering.network import call_module, check_module
from pycsgan.operators.storage import Sensor
from pycsgan.runtime.program import Op, Program
from pycsgan.solvers.divergence import checked_residual, drifting_blanks, is_unstable
from pycsgan.solvers.iteration import (
    Linear,
    Start,
    data_step,
    iterate,
    lower_to_images,
    network_projection,
)
from pycsgan.solvers.unusual import Usual, flag_above, flag_unusual_readings


class Projector(nn.Module):
    """G(G+(w)). Lowered as one module, the latent needs no layout, and may be several tensors."""

    def __init__(self, generator: nn.Module, inverse: nn.Module) -> None:
        super().__init__()
        self.generator = check_module(generator, "generator")
        self.inverse = check_module(inverse, "inverse")

    def forward(self, w: Tensor, y: Tensor) -> Any:
        return call_module(self.generator, call_module(self.inverse, w, y), y)


def build_npgd(
    projector: nn.Module | Sequence[nn.Module],
    matrix: Sensor,
    shape: Sequence[int],
    *,
    steps: Sequence[float],
    start: Start = "zero",
    preconditioner: Linear | None = None,
    last_step: float = 0.0,
    clamp: tuple[float | None, float | None] = (None, None),
    unusual: Usual | None = None,
    residual_limit: float | None = None,
    metadata: dict[str, Any] | None = None,
) -> Program:
    """The program for `x = projector(x + step * P (y - A x), y)`, for each of `steps` in turn.

    Args:
        projector: One module, or a list with one for each step.
        matrix: A as `as_sensor` gives it.
        preconditioner: P, (n, m), in place of A^T.
        last_step: The size of a data step after the last projection.
        clamp: Bounds on the pixels that are returned.
        unusual: (W, b, limit). A frame is `Status.UNUSUAL` if |W y + b|^2 is above the limit.
        residual_limit: It is also unusual if the result's |y - A x|^2 is above this.
    """
    builder = ProgramBuilder(matrix, shape)
    pixels = matrix.shape[1]
    modules = [projector] * len(steps) if isinstance(projector, nn.Module) else list(projector)
    networks = {
        module: lower_to_images(builder, module, shape, "projector")
        for module in dict.fromkeys(modules)
    }
    projections = {module: network_projection(builder, networks[module]) for module in networks}
    flag_unusual_readings(builder, networks[modules[-1]], unusual)

    stages = [
        (float(step), projections[module]) for step, module in zip(steps, modules, strict=True)
    ]
    image, earlier = iterate(builder, stages, start, preconditioner)
    if last_step:
        image = data_step(builder, builder.buffer(pixels), image, float(last_step), preconditioner)
    if clamp != (None, None):
        low, high = (-math.inf if clamp[0] is None else clamp[0]), clamp[1]
        clamped = graph.clamp(graph.leaf(pixels, image), low, math.inf if high is None else high)
        image = emit(builder, clamped)[0].buffer
    builder.write(Op.SNAPSHOT, src=image)
    blanks = drifting_blanks(networks[modules[-1]], len(steps))
    unstable = preconditioner is None and is_unstable(steps[-1], matrix, networks[modules[-1]])
    usual = float(residual_limit or 0)
    residual = checked_residual(builder, image, earlier, blanks, usual, unstable=unstable)
    if residual_limit is not None:
        flag_above(builder, residual, math.sqrt(residual_limit))
    return builder.finish(image, residual, metadata)
