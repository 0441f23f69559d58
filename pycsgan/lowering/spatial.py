"""Nodes that read and write (height, width, channels): convolutions and resampling."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pycsgan.lowering.graph import Node, dense, gather
from pycsgan.operators.bands import Band
from pycsgan.runtime.program import Geometry, Op


def filters(node: Node) -> np.ndarray:
    """A convolution's weight as (dst channels, kernel height, kernel width, src channels)."""
    assert node.weight is not None
    return _stored(node.op, node.weight)


def with_filters(node: Node, weight: np.ndarray) -> Node:
    """The convolution with another weight, laid out as `filters` gives it."""
    return replace(node, weight=_stored(node.op, weight))


def convolution(op: Op, src: Node, weight: np.ndarray, geometry: Geometry) -> Node:
    """`CONV` or `CONV_TRANSPOSED` by `weight`, laid out as `filters` gives it.

    With a single position on either side no weight is used twice, and the result is a `DENSE`.
    """
    size = math.prod(geometry.dst_shape)
    if geometry.src_shape[:2] != (1, 1) and geometry.dst_shape[:2] != (1, 1):
        return Node(op, size, src, _stored(op, weight), geometry=geometry)
    rows, columns = (
        _taps(op, geometry, axis)[..., None] == np.arange(geometry.src_shape[axis])
        for axis in (0, 1)
    )
    matrix = np.einsum("yar,xbc,oabi->yxorci", rows, columns, weight, optimize=True)
    return dense(src, matrix.reshape(size, src.size))


def convolution_of_tiled(op: Op, pixel: Node, weight: np.ndarray, geometry: Geometry) -> Node:
    """`convolution` of an image that holds `pixel` everywhere.

    Results differ only in which taps fall inside the image, so each kind is computed once.
    """
    (rows, row_kind), (columns, column_kind) = (
        np.unique(_taps(op, geometry, axis) >= 0, axis=0, return_inverse=True) for axis in (0, 1)
    )
    matrix = np.einsum("ya,xb,oabi->yxoi", rows * 1.0, columns * 1.0, weight, optimize=True)
    kinds = np.arange(matrix.size // pixel.size).reshape(matrix.shape[:3])
    table = kinds[row_kind.ravel()][:, column_kind.ravel()]
    return gather(dense(pixel, matrix.reshape(-1, pixel.size)), table)


def resample(src: Node, shape: tuple[int, int, int], axes: Sequence[Band]) -> Node:
    """`src`, of `shape`, mapped by a band for its rows and a band for its columns."""
    (height, tall), (width, wide) = (positions.shape for positions, _ in axes)
    table, weight = (np.concatenate([band[part].ravel() for band in axes]) for part in (0, 1))
    geometry = Geometry(shape, (height, width, shape[2]), (tall, wide))
    return Node(Op.RESAMPLE, height * width * shape[2], src, weight * 1.0, table, geometry)


def bands(node: Node) -> list[Band]:
    """The two bands of a `RESAMPLE`."""
    assert node.table is not None
    assert node.weight is not None
    height, width, _ = node.geometry.dst_shape
    split = [height * node.geometry.kernel[0]]
    parts = zip(np.split(node.table, split), np.split(node.weight, split), strict=True)
    return [
        (table.reshape(length, -1), weight.reshape(length, -1))
        for (table, weight), length in zip(parts, (height, width), strict=True)
    ]


def _stored(op: Op | None, weight: np.ndarray) -> np.ndarray:
    return weight if op == Op.CONV else weight.swapaxes(0, 3)


def _taps(op: Op, geometry: Geometry, axis: int) -> np.ndarray:
    """The src position that each tap of each dst position reads, or -1: (dst length, kernel)."""
    position = np.arange(geometry.dst_shape[axis])[:, None]
    offset = np.arange(geometry.kernel[axis]) * geometry.dilation[axis] - geometry.padding[axis]
    if op == Op.CONV:
        source = position * geometry.stride[axis] + offset
    else:
        source, between = np.divmod(position - offset, geometry.stride[axis])
        source[between != 0] = -1
    return np.where((source >= 0) & (source < geometry.src_shape[axis]), source, -1)
