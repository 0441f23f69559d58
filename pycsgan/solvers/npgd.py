"""Network-based projected gradient descent: the projection is one pass through networks."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import Tensor, nn

from pycsgan.lowering.builder import ProgramBuilder
from pycsgan.lowering.network import call_module, check_module
from pycsgan.operators.storage import Sensor
from pycsgan.runtime.program import Program
from pycsgan.solvers.divergence import drifting_blanks, finish_checked, is_unstable
from pycsgan.solvers.folded import iterate_folded, opening_dense_layer
from pycsgan.solvers.iteration import iterate, lower_to_images, network_projection
from pycsgan.solvers.unusual import Usual, flag_unusual_readings


class Projector(nn.Module):
    """G(G+(w)). Lowered as one module, the latent needs no layout, and may be several tensors."""

    def __init__(self, generator: nn.Module, inverse: nn.Module) -> None:
        super().__init__()
        self.generator = check_module(generator, "generator")
        self.inverse = check_module(inverse, "inverse")

    def forward(self, w: Tensor, y: Tensor) -> Any:
        return call_module(self.generator, call_module(self.inverse, w, y), y)


def build_npgd(
    projector: nn.Module,
    matrix: Sensor,
    shape: Sequence[int],
    *,
    iterations: int,
    step: float,
    start: str = "zero",
    usual: Usual | None = None,
    metadata: dict[str, Any] | None = None,
) -> Program:
    """The program that repeats `x = projector(x + step * A^T (y - A x), y)`."""
    builder = ProgramBuilder(matrix, shape)
    network = lower_to_images(builder, projector, shape, "projector")
    flag_unusual_readings(builder, network, usual)
    layer = opening_dense_layer(network)
    if layer and start == "zero" and isinstance(matrix, np.ndarray):
        image, earlier = iterate_folded(builder, network, layer, iterations, step)
    else:
        projections = [network_projection(builder, network)] * iterations
        image, earlier = iterate(builder, projections, step, start)
    blanks, unstable = drifting_blanks(network, iterations), is_unstable(step, matrix, network)
    return finish_checked(builder, image, earlier, blanks, metadata, unstable=unstable)
