"""Reverse-mode differentiation of a graph, into a graph of the same operations."""

from dataclasses import replace

import numpy as np

from pycsgan.lowering.graph import Node, add, constant, gather, substitute, topological
from pycsgan.lowering.spatial import bands, resample
from pycsgan.operators.bands import transposed_band
from pycsgan.runtime.program import Activation, Op

_ADJOINTS = {
    Op.DENSE: Op.DENSE_TRANSPOSED,
    Op.DENSE_TRANSPOSED: Op.DENSE,
    Op.CONV: Op.CONV_TRANSPOSED,
    Op.CONV_TRANSPOSED: Op.CONV,
    Op.MAP: Op.MAP,
    Op.CHANNELWISE: Op.CHANNELWISE,
}


def differentiable(output: Node) -> Node:
    """`output` with each activation's own result kept, which is what its gate reads."""
    for node in reversed(topological([output])):
        if node.residual is not None and node.activation != Activation.IDENTITY:
            apart = add(replace(node, residual=None), node.residual)
            (output,) = substitute([output], {node: apart})
    return output


def pull_back(output: Node, cotangent: Node, variable: Node) -> Node:
    """The gradient of `cotangent . output` in `variable`, with `cotangent` held constant.

    `output` has been through `differentiable`. Gates come as instructions of their own, which
    `simplify` fuses into the products before them.
    """
    order = topological([output])
    dependent = {variable}
    for node in order:
        if dependent.intersection(node.inputs):
            dependent.add(node)
    if output not in dependent:
        return constant(np.zeros(variable.size))

    gradients = {output: cotangent}

    def send(node: Node | None, gradient: Node) -> None:
        if node is not None and node in dependent:
            gradients[node] = add(gradients.get(node), gradient)

    for node in reversed(order):
        if node is variable or node not in dependent:
            continue
        gradient = gradients[node]
        send(node.residual, gradient)
        if node.activation != Activation.IDENTITY:
            gradient = Node(
                Op.MAP, node.size, gradient, activation=node.activation, alpha=node.alpha, gate=node
            )
        send(node.addend, gradient)
        if node.src in dependent:
            send(node.src, adjoint(node, gradient))
    return gradients[variable]


def adjoint(node: Node, values: Node) -> Node:
    """The transpose of `node`'s scaled product, applied to `values`."""
    assert node.src is not None
    assert node.op is not None
    geometry = node.geometry
    if node.op == Op.RESAMPLE:
        axes = [
            transposed_band(*axis) for axis in zip(bands(node), geometry.src_shape, strict=False)
        ]
        return replace(resample(values, geometry.dst_shape, axes), scale=node.scale)
    if node.op == Op.GATHER:
        assert node.table is not None
        readers, used = transposed_band(
            (node.table[:, None], node.table[:, None] >= 0), node.src.size
        )
        table = np.where(used, readers, -1).T
        if len(table) == 1:
            return Node(Op.GATHER, node.src.size, values, table=table[0], scale=node.scale)
        # An element that was read many times gets the sum over its readers.
        first = np.zeros((1, 1), int)
        total = [(np.arange(len(table))[None], np.ones((1, len(table)))), (first, first + 1)]
        copies = gather(values, table)
        return replace(resample(copies, (len(table), 1, node.src.size), total), scale=node.scale)
    weight = node.weight
    if node.op == Op.CHANNELWISE and weight is not None:
        weight = weight.swapaxes(0, 1)
    return Node(
        _ADJOINTS[node.op],
        node.src.size,
        values,
        weight,
        geometry=replace(geometry, src_shape=geometry.dst_shape, dst_shape=geometry.src_shape),
        scale=node.scale,
        shared=True,
    )
