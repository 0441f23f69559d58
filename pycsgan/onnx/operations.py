"""The products and activations of `runtime.program`, as ONNX nodes."""

import math

import numpy as np

from pycsgan.onnx.graph import Graph, Value, integers, planes
from pycsgan.runtime.program import Activation, Geometry

# Gathering single elements is so slow that a dense matrix up to this size does better.
_MOST_RESAMPLING_ENTRIES = 1 << 16


def dense(graph: Graph, src: Value, weight: np.ndarray, transposed: bool) -> Value:
    """Both directions read the one stored matrix."""
    matrix = weight.reshape(src.size, -1) if transposed else weight.reshape(-1, src.size)
    name = graph.op("Gemm", graph.view(src), matrix, transB=int(not transposed))
    return graph.value(name, weight.size // src.size)


def convolve(graph: Graph, src: Value, weight: np.ndarray, geometry: Geometry) -> Value:
    image = graph.view(src, geometry.src_shape)
    spans = _spans(geometry, geometry.src_shape, geometry.dst_shape)
    pads = _pads(spans, geometry)
    if pads is None:
        image, pads = graph.window(image, 2, *spans), [0] * 4
    filters = _filters(weight, geometry.dst_shape[2], geometry)
    # A remainder of src that is shorter than the stride is passed over anyway.
    pads = [max(pad, 0) for pad in pads]
    name = graph.op("Conv", image, filters, pads=pads, **_attributes(geometry))
    return graph.spatial(name, geometry.dst_shape)


def convolve_transposed(graph: Graph, src: Value, weight: np.ndarray, geometry: Geometry) -> Value:
    image = graph.view(src, geometry.src_shape)
    filters = _filters(weight, geometry.src_shape[2], geometry)
    spans = _spans(geometry, geometry.dst_shape, geometry.src_shape)
    attributes = _attributes(geometry)
    if (pads := _pads(spans, geometry)) is None:
        whole = graph.op("ConvTranspose", image, filters, **attributes)
        kept = [(end - start, -start, length - start) for length, start, end in spans]
        return graph.spatial(graph.window(whole, 2, *kept), geometry.dst_shape)
    attributes["pads"] = [max(pad, 0) for pad in pads]
    attributes["output_padding"] = [max(-pad, 0) for pad in pads[2:]]
    name = graph.op("ConvTranspose", image, filters, **attributes)
    return graph.spatial(name, geometry.dst_shape)


def _spans(
    geometry: Geometry, fine: tuple[int, ...], coarse: tuple[int, ...]
) -> list[tuple[int, int, int]]:
    """For each axis, the fine grid's length and where the windows start and end on it."""
    windows = geometry.kernel, geometry.stride, geometry.padding, geometry.dilation
    return [
        (length, -padding, (count - 1) * stride + (kernel - 1) * dilation + 1 - padding)
        for length, count, kernel, stride, padding, dilation in zip(
            fine, coarse, *windows, strict=False
        )
    ]


def _pads(spans: list[tuple[int, int, int]], geometry: Geometry) -> list[int] | None:
    """The zeros before and after each axis; or None if windows miss more than a remainder."""
    before = [-start for _, start, _ in spans]
    after = [end - length for length, _, end in spans]
    reach_the_end = all(-pad < stride for pad, stride in zip(after, geometry.stride, strict=True))
    return before + after if min(before) >= 0 and reach_the_end else None


def _filters(weight: np.ndarray, count: int, geometry: Geometry) -> np.ndarray:
    return weight.reshape(count, *geometry.kernel, -1).transpose(0, 3, 1, 2)


def _attributes(geometry: Geometry) -> dict[str, list[int]]:
    return {
        "kernel_shape": list(geometry.kernel),
        "strides": list(geometry.stride),
        "dilations": list(geometry.dilation),
    }


def gather(graph: Graph, src: Value, table: np.ndarray) -> Value:
    """Most tables only slice, pad or move the channels, and those need no look-up."""
    count = planes(src.grid)
    flat = graph.reshape(src.name, src.size) if src.grid else src.name
    table = np.where(table < 0, -1, table % count * (src.size // count) + table // count)

    start = int(table.max() - table.argmax())
    run = start + np.arange(table.size)
    if np.array_equal(table, np.where((run >= 0) & (run < src.size), run, -1)):
        return graph.value(graph.window(flat, 1, (src.size, start, start + table.size)), table.size)
    length = int(table[1]) if table.size == src.size > 1 else 0
    if length > 0 and src.size % length == 0:
        grid = (length, 1, src.size // length)
        if np.array_equal(table, np.arange(src.size).reshape(-1, length).T.ravel()):
            return graph.spatial(graph.reshape(flat, grid[2], length, 1), grid)
    if table.min() < 0:
        flat, table = graph.window(flat, 1, (src.size, -1, src.size)), table + 1
    return graph.value(graph.op("Gather", flat, table.astype(np.int32), axis=1), table.size)


def resample(
    graph: Graph, src: Value, weight: np.ndarray, table: np.ndarray, geometry: Geometry
) -> Value:
    (height, width, channels), (rows, columns, _) = geometry.src_shape, geometry.dst_shape
    planar = planes(src.grid) == channels
    name = src.name if planar else graph.view(src)
    outer, inner = (channels, 1) if planar else (1, channels)
    split = rows * geometry.kernel[0]
    for axes, count, part in (
        ((outer, height, width * inner), rows, slice(split)),
        ((outer * rows, width, inner), columns, slice(split, None)),
    ):
        band = table[part].reshape(count, -1), weight[part].reshape(count, -1)
        name = _resample_axis(graph, name, axes, *band)
    if planar:
        return graph.spatial(graph.reshape(name, channels, rows, columns), geometry.dst_shape)
    size = math.prod(geometry.dst_shape)
    return graph.value(graph.reshape(name, size), size)


def _resample_axis(
    graph: Graph, name: str, axes: tuple[int, int, int], table: np.ndarray, weight: np.ndarray
) -> str:
    """Maps the middle of `axes`. `table` and `weight` are (outputs, taps)."""
    before, length, after = axes
    if np.array_equal(table, np.arange(length)[:, None]) and (weight == 1).all():
        return name
    if after == 1 and length * len(table) <= _MOST_RESAMPLING_ENTRIES:
        matrix = np.zeros((length, len(table)), np.float32)
        np.add.at(matrix, (table, np.arange(len(table))[:, None]), weight)
        return graph.op("MatMul", graph.reshape(name, before, length), matrix)
    taps = graph.op("Gather", graph.reshape(name, *axes), table.T, axis=2)
    terms = graph.op("Mul", taps, weight.T[..., None])
    return graph.op("ReduceSum", terms, integers(2), keepdims=0)


def channelwise(graph: Graph, src: Value, weight: np.ndarray, geometry: Geometry) -> Value:
    rows, columns, channels = geometry.dst_shape
    vectors = graph.reshape(graph.view(src, geometry.src_shape), channels, src.size // channels)
    matrices = weight.reshape(rows * columns, -1, channels).T
    products = graph.op("MatMul", graph.op("Transpose", vectors, perm=[1, 0, 2]), matrices)
    name = graph.reshape(graph.op("Transpose", products, perm=[1, 0, 2]), channels, rows, columns)
    return graph.spatial(name, geometry.dst_shape)


def activate(graph: Graph, activation: Activation, alpha: float, value: str) -> str:
    match activation:
        case Activation.IDENTITY:
            return value
        case Activation.RELU:
            return graph.op("Relu", value)
        case Activation.LEAKY_RELU:
            return graph.op("LeakyRelu", value, alpha=float(alpha))
        case Activation.ELU:
            return graph.op("Elu", value, alpha=float(alpha))
        case Activation.SOFTPLUS:
            return graph.scaled(graph.op("Softplus", graph.scaled(value, alpha)), 1 / alpha)
        case Activation.TANH:
            return graph.op("Tanh", value)
        case Activation.SIGMOID:
            return graph.op("Sigmoid", value)
        case Activation.UNIT_CLAMP:
            return graph.op("Clip", value, 0, 1)
        case Activation.SQRT:
            return graph.op("Sqrt", value)


def gate(graph: Graph, activation: Activation, alpha: float, value: str, output: str) -> str:
    """`value` times the derivative of `activation` at the point where it gave `output`."""
    match activation:
        case Activation.IDENTITY:
            return value
        case Activation.RELU:
            slope = graph.indicator("Greater", output, 0)
        case Activation.LEAKY_RELU:
            above = graph.indicator("Greater", output, 0)
            slope = graph.op("Add", graph.scaled(above, 1 - alpha), alpha)
        case Activation.ELU:
            below = graph.op("Add", output, alpha)
            slope = graph.op("Where", graph.op("Greater", output, 0), 1, below)
        case Activation.SOFTPLUS:
            slope = graph.op("Sub", 1, graph.op("Exp", graph.scaled(output, -alpha)))
        case Activation.TANH:
            slope = graph.op("Sub", 1, graph.op("Mul", output, output))
        case Activation.SIGMOID:
            slope = graph.op("Mul", output, graph.op("Sub", 1, output))
        case Activation.UNIT_CLAMP:
            inside = graph.indicator("Greater", output, 0), graph.indicator("Less", output, 1)
            slope = graph.op("Mul", *inside)
        case Activation.SQRT:
            slope = graph.op("Div", 0.5, output)
    return graph.op("Mul", value, slope)
