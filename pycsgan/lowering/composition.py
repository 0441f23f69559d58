"""Rewrites that turn two linear maps in a row into one. They are called as those in `fusion`."""

import math
from dataclasses import replace

import numpy as np

from pycsgan.lowering.backward import adjoint
from pycsgan.lowering.fusion import CONVOLUTIONS, WEIGHTED, Users, absorbs, total
from pycsgan.lowering.graph import Node, add, dense, gather, leaf, topological
from pycsgan.lowering.spatial import bands, convolution, filters
from pycsgan.operators.bands import Band
from pycsgan.runtime.program import Geometry, Op

_LINEAR_MAPS = (*WEIGHTED, Op.GATHER, Op.RESAMPLE)
# A dense layer loads a weight for every multiply, where a convolution reuses it from a register.
# On one frame that makes each of its multiplies about this much dearer.
_DENSE_COST = 8


def share_gather(node: Node, users: Users) -> Node | None:
    """Two layers that need one value in the same order read one copy of it."""

    def is_copy(other: Node) -> bool:
        bare = other.is_linear and other.scale == 1 and other.bias is other.addend is None
        return other.op == Op.GATHER and other.src is node.src and bare

    if node.table is None or not is_copy(node):
        return None
    twins = (other for other in users if other is not node and is_copy(other))
    return next((t for t in twins if t.size == node.size and np.all(t.table == node.table)), None)


def gather_dense_rows(node: Node, users: Users) -> Node | None:
    """Reordering the outputs of a dense layer, activated or not, is reordering its rows."""
    inner, table = node.src, node.table
    if node.op != Op.GATHER or inner is None or table is None or inner.op != Op.DENSE:
        return None
    if users[inner] > 1 or inner.shared or node.size > inner.size or table.min() < 0:
        return None
    if inner.gate or inner.residual or not absorbs(inner.addend, users, (Op.DENSE,)):
        return None
    assert inner.weight is not None
    rows = replace(
        inner,
        size=node.size,
        weight=inner.weight[table],
        bias=None if inner.bias is None else inner.bias[table],
        addend=inner.addend and gather(inner.addend, table),
    )
    return replace(node, op=Op.MAP, src=rows, table=None)


def compose_linear_maps(node: Node, users: Users) -> Node | None:
    """One layer in place of two with no activation between them, where that is no dearer."""
    inner = node.src
    if node.op not in _LINEAR_MAPS or inner is None or inner.op not in _LINEAR_MAPS:
        return None
    if not inner.is_linear or node.shared or inner.shared:
        return None
    if inner.addend is not None and (inner.addend.varies or not inner.varies):
        return None
    budget = _cost(node) + (_cost(inner) if users[inner] == 1 else 0)
    composite = _composite(node, inner, budget)
    if composite is None:
        return None
    bias = node.bias if inner.bias is None else total(node.bias, node.multiply(inner.bias[None])[0])
    if inner.addend is None:
        return _with_epilogue(composite, replace(node, bias=bias))
    passed = _with_epilogue(replace(node, src=inner.addend), leaf(node.size))
    return _with_epilogue(composite, replace(node, bias=bias, addend=add(node.addend, passed)))


def convolve_before_resampling(node: Node, users: Users) -> Node | None:
    """A convolution takes over the zero padding or the nearest upsampling before it.

    After upsampling by u, a kernel of k taps is a transposed one of k + u - 1 taps and stride u.
    """
    inner, old = node.src, node.geometry
    if node.op != Op.CONV or inner is None or inner.src is None or inner.op != Op.RESAMPLE:
        return None
    if not inner.is_linear or inner.bias is not None or inner.addend is not None or node.shared:
        return None
    if inner.geometry.dst_shape != old.src_shape:  # a reshape lies between them
        return None
    shape = inner.geometry.src_shape
    rows, columns = map(_stretch, bands(inner), shape)
    if rows is None or columns is None:
        return None
    factors = (rows[0], columns[0])
    padding = (old.padding[0] + rows[1], old.padding[1] + columns[1])
    weight = filters(node) * (node.scale * inner.scale)
    if factors == (1, 1):
        geometry = replace(old, src_shape=shape, padding=padding)
        return _with_epilogue(convolution(Op.CONV, inner.src, weight, geometry), node)

    reach = [(old.kernel[axis] - 1) * old.dilation[axis] for axis in (0, 1)]
    kernel = (reach[0] + factors[0], reach[1] + factors[1])
    padding = (reach[0] - padding[0], reach[1] - padding[1])
    cheaper = math.prod(kernel) <= math.prod(old.kernel) * math.prod(factors)
    if old.stride != (1, 1) or min(padding) < 0 or not cheaper:
        return None
    spread = np.zeros((len(weight), *kernel, shape[2]))
    for row, column in np.ndindex(factors):
        window = spread[:, row : row + reach[0] + 1, column : column + reach[1] + 1]
        window[:, :: old.dilation[0], :: old.dilation[1]] += weight[:, ::-1, ::-1]
    geometry = Geometry(shape, old.dst_shape, kernel, factors, padding)
    return _with_epilogue(convolution(Op.CONV_TRANSPOSED, inner.src, spread, geometry), node)


def _stretch(band: Band, length: int) -> tuple[int, int] | None:
    """How often `band` repeats each position, and the zeros before them, if it does no more."""
    positions, weights = band
    used = np.flatnonzero(weights)
    factor = len(used) // length
    if positions.shape[1] > 1 or not factor or used[-1] - used[0] >= len(used):
        return None
    repeats = np.array_equal(positions[used, 0], np.arange(length).repeat(factor))
    return (factor, int(used[0])) if repeats and (weights[used] == 1).all() else None


def _cost(node: Node) -> int:
    """The time of a product, in the multiplies of a convolution."""
    if node.op not in WEIGHTED or node.weight is None:
        return node.size * math.prod(node.geometry.kernel)
    if node.op not in CONVOLUTIONS:
        return node.weight.size * _DENSE_COST
    height, width, _ = node.geometry.dst_shape if node.op == Op.CONV else node.geometry.src_shape
    return node.weight.size * height * width


def _composite(outer: Node, inner: Node, budget: int) -> Node | None:
    """The product of both scaled maps, if there is one that costs no more than `budget`."""
    src = inner.src
    assert src is not None
    if inner.op == outer.op == Op.GATHER:
        assert inner.table is not None
        table = np.append(inner.table, -1)[outer.table]
        return Node(Op.GATHER, outer.size, src, table=table, scale=inner.scale * outer.scale)
    if outer.size * src.size * _DENSE_COST <= budget:
        if inner.op == Op.DENSE and inner.weight is not None:
            return dense(src, outer.multiply(inner.scale * inner.weight.T).T)
        if outer.op == Op.DENSE and outer.weight is not None:
            rows = outer.scale * outer.weight
            for step in topological([adjoint(inner, leaf(inner.size))])[1:]:
                rows = step.multiply(rows)
            return dense(src, rows)
    grid = inner.geometry.dst_shape
    pointwise = Geometry(grid, (*grid[:2], outer.geometry.dst_shape[2]))
    if inner.op in CONVOLUTIONS and outer.op in CONVOLUTIONS and outer.geometry == pointwise:
        mixing = filters(outer)[:, 0, 0] * (inner.scale * outer.scale)
        geometry = replace(inner.geometry, dst_shape=pointwise.dst_shape)
        if _cost(inner) * len(mixing) <= budget * grid[2]:
            return convolution(inner.op, src, np.tensordot(mixing, filters(inner), 1), geometry)
    return None


def _with_epilogue(product: Node, model: Node) -> Node:
    """`product`, followed by all that follows the scaled product of `model`."""
    names = ("bias", "addend", "activation", "alpha", "gate", "residual")
    return replace(product, **{name: getattr(model, name) for name in names})
