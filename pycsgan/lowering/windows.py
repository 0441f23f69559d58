"""The handlers, as in `layers`, of functions that slide a window: convolutions and resampling.

A 1-D signal is treated as an image of one row.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch.nn.functional as F

from pycsgan.lowering.calls import Call, Unsupported, rearrange
from pycsgan.lowering.graph import add
from pycsgan.lowering.spatial import convolution, convolution_of_tiled, resample
from pycsgan.lowering.views import View
from pycsgan.operators.bands import Band
from pycsgan.runtime.program import Geometry, Op

Sizes = int | Sequence[int]


def convolve(
    call: Call,
    input: View,
    weight: np.ndarray,
    bias: np.ndarray | None = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> View:
    if isinstance(padding, str):
        same = (np.array(weight.shape[2:]) - 1) * dilation // 2
        padding = same.tolist() if padding == "same" else 0
    return _convolve(call, Op.CONV, input, weight, bias, stride, padding, dilation, groups)


def convolve_transposed(
    call: Call,
    input: View,
    weight: np.ndarray,
    bias: np.ndarray | None = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
) -> View:
    op, weight = Op.CONV_TRANSPOSED, weight.swapaxes(0, 1)
    return _convolve(call, op, input, weight, bias, stride, padding, dilation, groups)


def average_pool(
    call: Call,
    input: View,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> View:
    kernels, strides = _pair(input, kernel_size), _pair(input, stride or kernel_size)
    paddings, lengths = _pair(input, padding, 0), _grid(call.shape)
    starts = [np.arange(lengths[axis]) * strides[axis] - paddings[axis] for axis in (0, 1)]
    return _pool(call, input, [(starts[axis], starts[axis] + kernels[axis]) for axis in (0, 1)])


def adaptive_average_pool(call: Call, input: View, output_size: Any) -> View:
    sides = zip(_grid(input.shape), _grid(call.shape), strict=True)
    edges = [np.arange(count + 1) * length / count for length, count in sides]
    return _pool(call, input, [(np.floor(edge[:-1]), np.ceil(edge[1:])) for edge in edges])


def mean(call: Call, input: View, dim: Sizes | None = None, keepdim: bool = False) -> View:
    rank = len(input.shape) + 1
    if dim is None or rank < 3 or sorted(np.ravel(dim) % rank) != list(range(2, rank)):
        raise Unsupported("it is supported only as average pooling, over all the spatial axes")
    axes = [(np.arange(side)[None], np.full((1, side), 1 / side)) for side in _grid(input.shape)]
    return _resample(call, input, axes)


def interpolate(
    call: Call,
    input: View,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    **_: Any,
) -> View:
    if mode not in ("nearest", "nearest-exact"):
        raise Unsupported(f"mode must be 'nearest' or 'nearest-exact'; got {mode!r}")
    return _copy(call, input)


def pad(
    call: Call, input: View, pad: Sequence[int], mode: str = "constant", value: float | None = None
) -> View:
    if len(input.shape) in (2, 3) and len(pad) < 2 * len(input.shape) and not value:
        return _copy(call, input)
    (padded,) = rearrange(F.pad, (input, pad, mode), {})
    return padded.affine(shift=(value or 0.0) * (padded.codes == 0))


def _grid(shape: tuple[int, ...]) -> tuple[int, int]:
    if len(shape) not in (2, 3):
        raise Unsupported(f"it needs (B, channels, [height,] width); got (B, *{shape})")
    return (1, shape[1]) if len(shape) == 2 else (shape[1], shape[2])


def _pair(view: View, sizes: Sizes, missing: int = 1) -> tuple[int, int]:
    *height, width = np.broadcast_to(sizes, len(view.shape) - 1).tolist()
    return (height[0] if height else missing, width)


def _convolve(
    call: Call,
    op: Op,
    input: View,
    weight: np.ndarray,
    bias: np.ndarray | None,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    groups: int,
) -> View:
    """`weight` is (dst channels, src channels, *kernel). Each joined part is convolved apart."""
    if groups != 1:
        raise Unsupported(f"groups must be 1; got {groups}")
    if len(input.shape) != weight.ndim - 1:
        raise Unsupported(f"its input needs a batch and a channel axis; got (B, *{input.shape})")
    kernel = _pair(input, weight.shape[2:])
    window = kernel, _pair(input, stride), _pair(input, padding, 0), _pair(input, dilation)
    weight = np.moveaxis(weight.reshape(*weight.shape[:2], *kernel), 1, -1)
    terms = []
    for channels, group in input.channel_groups():
        shapes = (*_grid(input.shape), len(channels)), (*_grid(call.shape), len(weight))
        operands = weight[..., channels], Geometry(*shapes, *window)
        codes = group.codes.reshape(len(channels), -1)
        if codes.shape[1] > 1 and (codes == codes[:, :1]).all():
            terms.append(convolution_of_tiled(op, group.arranged(codes[:, 0]).flat(), *operands))
        else:
            terms.append(convolution(op, group.channels_last(), *operands))
    result = View.of_channels_last(add(*terms), call.shape)
    if bias is None:
        return result
    return result.affine(shift=bias.reshape(-1, *[1] * (len(call.shape) - 1)))


def _pool(call: Call, input: View, spans: list[tuple[np.ndarray, np.ndarray]]) -> View:
    """Sums from each start to each end, on both axes, divided as the call divides them."""
    axes = []
    for (starts, ends), length in zip(spans, _grid(input.shape), strict=True):
        starts, ends = starts.clip(0).astype(int), ends.clip(0, length).astype(int)
        taps = starts[:, None] + np.arange((ends - starts).max())
        axes.append((taps.clip(0, length - 1), (taps < ends[:, None]) / (ends - starts)[:, None]))
    # Padding that counts, or another divisor, makes the average of ones differ from 1.
    gains = call.on(np.ones(input.shape[1:])).reshape(_grid(call.shape))
    (rows, row_weights), (columns, column_weights) = axes
    row_weights, column_weights = row_weights * gains[:, :1], column_weights * gains[:1].T
    return _resample(call, input, [(rows, row_weights), (columns, column_weights / gains[0, 0])])


def _copy(call: Call, input: View) -> View:
    """A call that copies rows and columns, or adds zeros: it is shown where each one goes."""
    height, width = _grid(input.shape)
    numbers = np.arange(1.0, height * width + 1).reshape(input.shape[1:])
    sources = call.on(numbers).reshape(_grid(call.shape)).astype(int) - 1
    rows, columns = sources.max(1)[:, None], sources.max(0)[:, None]
    axes = [(rows.clip(0) // width, rows >= 0), (columns.clip(0) % width, columns >= 0)]
    return _resample(call, input, axes)


def _resample(call: Call, input: View, axes: list[Band]) -> View:
    """Joined parts stay apart, so that a convolution can still take them one by one."""
    parts: list[Any] = []
    codes = np.empty(call.shape, np.int64)
    for channels, group in input.channel_groups():
        node = resample(group.channels_last(), (*_grid(input.shape), len(channels)), axes)
        view = View.of_channels_last(node, (len(channels), *call.shape[1:]))
        codes[channels] = view.codes_among(parts)
    return View(tuple(parts), codes)
