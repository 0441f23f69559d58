"""The products and activations of `runtime.program`, in torch, on (frames, size) tensors."""

import torch
import torch.nn.functional as F
from torch import Tensor

from pycsgan.runtime.program import Activation, Geometry, Op


def product(
    op: Op, src: Tensor, weight: Tensor | None, table: Tensor | None, geometry: Geometry
) -> Tensor:
    """What an instruction hands to its epilogue. `weight` and `table` are flat."""
    size = src.shape[1]
    match op, weight, table:
        case Op.DENSE, Tensor(), _:
            return F.linear(src, weight.reshape(-1, size))
        case Op.DENSE_TRANSPOSED, Tensor(), _:
            return src @ weight.reshape(size, -1)
        case Op.CONV, Tensor(), _:
            return _convolve(src, weight, geometry)
        case Op.CONV_TRANSPOSED, Tensor(), _:
            return _convolve_transposed(src, weight, geometry)
        case Op.MAP, _, _:
            return src if weight is None else src * weight.repeat(size // len(weight))
        case Op.GATHER, _, Tensor():
            return F.pad(src, (1, 0))[:, table + 1]
        case Op.RESAMPLE, Tensor(), Tensor():
            return _resample(src, weight, table, geometry)
        case Op.CHANNELWISE, Tensor(), _:
            planes = src.unflatten(1, (-1, geometry.src_shape[2]))
            matrices = weight.reshape(-1, *planes.shape[1:])
            return torch.einsum("oic,bic->boc", matrices, planes).flatten(1)
        case Op.SUM_SQUARES, _, _:
            return src.square().sum(1, keepdim=True)
    raise ValueError(f"{op.name} is not a product, or lacks its weight or table")


def activate(activation: Activation, alpha: float, value: Tensor) -> Tensor:
    match activation:
        case Activation.IDENTITY:
            return value
        case Activation.RELU:
            return F.relu(value)
        case Activation.LEAKY_RELU:
            return F.leaky_relu(value, alpha)
        case Activation.ELU:
            return F.elu(value, alpha)
        case Activation.SOFTPLUS:
            return F.softplus(value, alpha, threshold=40)
        case Activation.TANH:
            return torch.tanh(value)
        case Activation.SIGMOID:
            return torch.sigmoid(value)
        case Activation.UNIT_CLAMP:
            return value.clamp(0, 1)
        case Activation.SQRT:
            return value.sqrt()


def slope(activation: Activation, alpha: float, output: Tensor) -> Tensor:
    """The derivative of `activation` at the point where it gave `output`."""
    one = torch.ones_like(output)
    match activation:
        case Activation.IDENTITY:
            return one
        case Activation.RELU:
            return one * (output > 0)
        case Activation.LEAKY_RELU:
            return torch.where(output > 0, one, alpha)
        case Activation.ELU:
            return torch.where(output > 0, one, output + alpha)
        case Activation.SOFTPLUS:
            return -torch.expm1(-alpha * output)
        case Activation.TANH:
            return 1 - output.square()
        case Activation.SIGMOID:
            return output * (1 - output)
        case Activation.UNIT_CLAMP:
            return one * ((output > 0) & (output < 1))
        case Activation.SQRT:
            return 0.5 / output


def _convolve(src: Tensor, weight: Tensor, geometry: Geometry) -> Tensor:
    image = src.unflatten(1, geometry.src_shape).permute(0, 3, 1, 2)
    filters = weight.reshape(geometry.dst_shape[2], *geometry.kernel, -1).permute(0, 3, 1, 2)
    spans = [
        (geometry.dst_shape[axis] - 1) * geometry.stride[axis]
        + (geometry.kernel[axis] - 1) * geometry.dilation[axis]
        + 1
        for axis in (0, 1)
    ]
    padded = _window(image, [-padding for padding in geometry.padding], spans)
    result = F.conv2d(padded, filters, stride=geometry.stride, dilation=geometry.dilation)
    return result.permute(0, 2, 3, 1).flatten(1)


def _convolve_transposed(src: Tensor, weight: Tensor, geometry: Geometry) -> Tensor:
    image = src.unflatten(1, geometry.src_shape).permute(0, 3, 1, 2)
    filters = weight.reshape(geometry.src_shape[2], *geometry.kernel, -1).permute(0, 3, 1, 2)
    whole = F.conv_transpose2d(image, filters, stride=geometry.stride, dilation=geometry.dilation)
    result = _window(whole, list(geometry.padding), list(geometry.dst_shape[:2]))
    return result.permute(0, 2, 3, 1).flatten(1)


def _window(image: Tensor, starts: list[int], sizes: list[int]) -> Tensor:
    """A rectangle of `image`, which is taken to be zero outside."""
    for axis, start, size in zip((2, 3), starts, sizes, strict=True):
        before, after = max(0, -start), max(0, start + size - image.shape[axis])
        if before or after:
            image = F.pad(image, (0, 0, before, after) if axis == 2 else (before, after))
        image = image.narrow(axis, start + before, size)
    return image


def _resample(src: Tensor, weight: Tensor, table: Tensor, geometry: Geometry) -> Tensor:
    rows, columns = zip(geometry.dst_shape[:2], geometry.kernel, strict=True)
    split = rows[0] * rows[1]
    image = src.unflatten(1, geometry.src_shape)
    image = (image[:, table[:split].reshape(rows)] * weight[:split].reshape(*rows, 1, 1)).sum(2)
    taps = image[:, :, table[split:].reshape(columns)]
    return (taps * weight[split:].reshape(*columns, 1)).sum(3).flatten(1)
