"""NPGD for a network that opens with a dense layer W, which takes the data step into itself.

With C = step W Aᵀ, W (x + step Aᵀ (y - A x)) = (W - C A) x + C y. So an iteration never applies A,
and the first one, from x = 0, needs neither A nor W.
"""

from dataclasses import replace

import numpy as np

from pycsgan.lowering.builder import ProgramBuilder
from pycsgan.lowering.emit import emit
from pycsgan.lowering.graph import Node, add, leaf, substitute, topological
from pycsgan.lowering.network import Network
from pycsgan.runtime.program import FULL_PRECISION, NONE, Op
from pycsgan.solvers.iteration import readings


def opening_dense_layer(network: Network) -> Node | None:
    """The dense layer that reads the network's input, if nothing else reads it."""
    order = topological([network.output])
    readers = [node for node in order for source in node.inputs if source is network.input]
    if len(readers) != 1 or readers[0].op != Op.DENSE or readers[0].src is not network.input:
        return None
    return readers[0]


def iterate_folded(
    builder: ProgramBuilder, network: Network, layer: Node, iterations: int, step: float
) -> tuple[int, int]:
    """As `iteration.iterate` from zero, for a dense A and the network's `opening_dense_layer`."""
    assert layer.weight is not None
    A, weight = builder.matrix, layer.scale * layer.weight
    back = step * weight @ A.T
    weight = weight - back @ A
    # The readings keep the user's units, which half precision may not hold.
    pull = builder.compute(
        Op.DENSE, layer.size, builder.readings, weight=back, count=FULL_PRECISION
    )
    addend = add(layer.addend, leaf(layer.size, pull, varies=False))

    def project(op: Op, src: int, weight: np.ndarray | None) -> int:
        source = leaf(builder.program.buffers[src], src)
        opening = replace(layer, op=op, src=source, weight=weight, scale=1.0, addend=addend)
        (output,) = substitute([network.output], {layer: opening})
        return emit(builder, replace(network, output=output)(source, readings(builder)))[0].buffer

    def times_weight(image: int, _: int) -> int:
        return builder.compute(Op.DENSE, layer.size, image, weight=weight)

    # A frame hands on the product as well as its image, so only a warm start pays for it.
    x = builder.recall(builder.zeros(A.shape[1]), lambda result, _: result)
    product = builder.recall(builder.zeros(layer.size), times_weight)
    builder.write(Op.SNAPSHOT, src=x)
    image = builder.write(Op.MAP, builder.buffer(A.shape[1]), project(Op.MAP, product, None))
    with builder.repeat(iterations - 1):
        builder.write(Op.MAP, x, image)
        builder.write(Op.SNAPSHOT, src=x)
        builder.write(Op.MAP, image, project(Op.DENSE, x, weight))
    return image, builder.misfit(x) if iterations > 1 else NONE
