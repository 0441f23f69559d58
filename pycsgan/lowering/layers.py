"""What each supported torch function does to views, by the function's name.

A module is lowered through the functions that it calls, so `nn.ReLU`, `F.relu`, `torch.relu` and
`Tensor.relu_` all arrive as "relu". Handlers have torch's signatures, after a `Call`. They get a
`View` for each tensor that depends on the module's inputs, and an array for any other.
"""

import inspect
import math
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from pycsgan.lowering import graph, windows
from pycsgan.lowering.calls import Call, Unsupported, rearrange
from pycsgan.lowering.spatial import convolution
from pycsgan.lowering.views import View
from pycsgan.runtime.program import Activation, Geometry, Op

Operand = View | np.ndarray | float
# Above its threshold torch's softplus is the identity, which from here on is within 1e-7.
_LEAST_SOFTPLUS_THRESHOLD = 15


def linear(call: Call, input: View, weight: np.ndarray, bias: np.ndarray | None = None) -> View:
    if weight.ndim != 2:
        raise Unsupported(f"its weight must be a matrix; got shape {weight.shape}")
    rows = math.prod(input.shape[:-1])
    if rows == 1:
        terms = [
            graph.dense(graph.gather(part, positions), weight[:, mask.ravel()])
            for part, mask, positions in input.pieces()
        ]
        node = graph.add(*terms)
    else:
        geometry = Geometry((1, rows, weight.shape[1]), (1, rows, len(weight)))
        node = convolution(Op.CONV, input.flat(), weight[:, None, None], geometry)
    return View.of(node, call.shape).affine(shift=0.0 if bias is None else bias)


def matmul(call: Call, input: View, other: np.ndarray) -> View:
    return linear(call, input, other.T)


def einsum(call: Call, equation: str, input: Any, weight: Any = None, *others: Any) -> View:
    """Only the channel-wise dense layer, with any letters and any order of the weight's axes."""
    terms = re.fullmatch(r"(\w)(\w)(\w),(\w{3})->\1\2(\w)", equation.replace(" ", ""))
    _, channel, source, stored, target = terms.groups() if terms else [""] * 5
    wanted = target + source + channel
    plain = terms and isinstance(input, View) and isinstance(weight, np.ndarray)
    if not plain or len(set(wanted)) < 3 or set(stored) != set(wanted):
        raise Unsupported("it is supported only as a channel-wise dense layer, 'bcp,cqp->bcq'")
    (channels, inputs), outputs = input.shape, call.shape[1]
    matrices = np.broadcast_to(
        np.einsum(f"{stored}->{wanted}", weight), (outputs, inputs, channels)
    )
    geometry = Geometry((1, inputs, channels), (1, outputs, channels))
    src, size = input.channels_last(), outputs * channels
    node = graph.Node(Op.CHANNELWISE, size, src, matrices.copy(), geometry=geometry)
    return View.of_channels_last(node, call.shape)


def batch_norm(
    call: Call,
    input: View,
    running_mean: np.ndarray | None,
    running_var: np.ndarray | None,
    weight: np.ndarray | None = None,
    bias: np.ndarray | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> View:
    if training or running_mean is None or running_var is None:
        raise Unsupported(
            "it normalises by the batch even in eval mode, so one frame would change another; "
            "keep running statistics, and pass training=self.training"
        )
    gain = (1 if weight is None else weight) / np.sqrt(running_var + eps)
    shift = (0 if bias is None else bias) - gain * running_mean
    column = (-1, *[1] * (len(input.shape) - 1))
    return input.affine(gain.reshape(column), shift.reshape(column))


def dropout(
    call: Call, input: View, p: float = 0.5, training: bool = True, inplace: bool = False
) -> View:
    if training and p > 0:
        raise Unsupported(
            "it stays random in eval mode, since training=True; pass training=self.training"
        )
    return input


def _activate(input: View, activation: Activation, alpha: float = 0.0) -> View:
    if alpha < 0:
        raise Unsupported(f"its parameter must not be negative; got {alpha}")
    return input.map(lambda part: graph.activate(part, activation, float(alpha)))


def leaky_relu(
    call: Call, input: View, negative_slope: float = 0.01, inplace: bool = False
) -> View:
    return _activate(input, Activation.LEAKY_RELU, negative_slope)


def elu(call: Call, input: View, alpha: float = 1.0, inplace: bool = False) -> View:
    return _activate(input, Activation.ELU, alpha)


def softplus(call: Call, input: View, beta: float = 1.0, threshold: float = 20.0) -> View:
    if threshold < _LEAST_SOFTPLUS_THRESHOLD:
        raise Unsupported(f"threshold must be {_LEAST_SOFTPLUS_THRESHOLD} or more; got {threshold}")
    return _activate(input, Activation.SOFTPLUS, beta)


def clamp(call: Call, input: View, min: Any = None, max: Any = None) -> View:
    if np.size(min) > 1 or np.size(max) > 1:
        raise Unsupported("its bounds must be single numbers")
    low = -math.inf if min is None else float(np.ravel(min)[0])
    high = math.inf if max is None else float(np.ravel(max)[0])
    return input.map(lambda part: graph.clamp(part, low, high))


def hardtanh(
    call: Call, input: View, min_val: float = -1, max_val: float = 1, inplace: bool = False
) -> View:
    return clamp(call, input, min_val, max_val)


def add(call: Call, input: Operand, other: Operand, *, alpha: float = 1) -> View:
    if not isinstance(other, View):
        assert isinstance(input, View)
        return call.broadcast(input).affine(shift=alpha * call.per_frame(other))
    other = call.broadcast(other).affine(alpha)
    return other.plus(call.broadcast(input)) if isinstance(input, View) else add(call, other, input)


def subtract(call: Call, input: Operand, other: Operand, *, alpha: float = 1) -> View:
    return add(call, input, other, alpha=-alpha)


def subtract_from(call: Call, input: Operand, other: Operand, *, alpha: float = 1) -> View:
    return subtract(call, other, input, alpha=alpha)


def multiply(call: Call, input: Operand, other: Operand) -> View:
    if not isinstance(input, View):
        input, other = other, input
    if isinstance(other, View) or not isinstance(input, View):
        raise Unsupported("both factors depend on the module's inputs; one must be a constant")
    return call.broadcast(input).affine(call.per_frame(other))


def divide(call: Call, input: Operand, other: Operand, *, rounding_mode: str | None = None) -> View:
    if isinstance(other, View) or rounding_mode:
        raise Unsupported("the divisor must be a constant, with no rounding")
    if not np.all(other):
        raise Unsupported("it divides by zero")
    return multiply(call, input, 1 / other)


def _plain(activation: Activation) -> Callable[..., View]:
    return lambda call, input, inplace=False: _activate(input, activation)


JOINS = ("cat", "concat", "concatenate", "stack", "hstack")
REARRANGEMENTS = """
    view view_as reshape reshape_as flatten unflatten squeeze unsqueeze permute transpose swapaxes
    swapdims movedim moveaxis mT expand expand_as broadcast_to repeat tile repeat_interleave
    getitem select index_select narrow chunk split unbind flip roll pixel_shuffle pixel_unshuffle
    contiguous clone detach
"""
ARITHMETIC: dict[str, Callable[..., View]] = {
    "sub": subtract,
    "mul": multiply,
    "div": divide,
    "add": add,
    "rsub": subtract_from,
    "einsum": einsum,
}
"""The functions in which any operand may depend on the inputs. In `LAYERS`, only the first may."""
LAYERS: dict[str, Callable[..., View]] = {
    "matmul": matmul,
    "conv2d": windows.convolve,
    "conv_transpose2d": windows.convolve_transposed,
    "avg_pool2d": windows.average_pool,
    "adaptive_avg_pool2d": windows.adaptive_average_pool,
    "dropout": dropout,
    "clamp": clamp,
    "linear": linear,
    "batch_norm": batch_norm,
    "interpolate": windows.interpolate,
    "pad": windows.pad,
    "mean": windows.mean,
    "relu": _plain(Activation.RELU),
    "tanh": _plain(Activation.TANH),
    "sigmoid": _plain(Activation.SIGMOID),
    "leaky_relu": leaky_relu,
    "elu": elu,
    "softplus": softplus,
    "hardtanh": hardtanh,
    "relu6": lambda call, input, inplace=False: clamp(call, input, 0, 6),
    "clamp_max": lambda call, input, max: clamp(call, input, None, max),
    "neg": lambda call, input: input.affine(-1),
}
_SYNONYMS = {
    "subtract": "sub",
    "multiply": "mul",
    "mm": "matmul",
    **dict.fromkeys(("divide", "truediv", "true_divide"), "div"),
    **dict.fromkeys(("clip", "clamp_min"), "clamp"),
    **dict.fromkeys(("dropout1d", "dropout2d", "alpha_dropout"), "dropout"),
    **{name.replace("2d", "1d"): name for name in LAYERS if name.endswith("2d")},
}


def lower_call(name: str, call: Call, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[View]:
    """A view for each tensor that the call returned."""
    if name in (*JOINS, *REARRANGEMENTS.split()):
        return rearrange(call.function, args, kwargs, joins=name in JOINS)
    name = _SYNONYMS.get(name, name)
    handler = ARITHMETIC.get(name) or LAYERS.get(name)
    if handler is None:
        raise Unsupported("it is not a supported layer; docs/solvers.md lists those that are")
    if name in LAYERS and any(isinstance(value, View) for value in (*args[1:], *kwargs.values())):
        raise Unsupported("only its first argument may depend on the module's inputs")
    try:
        bound = inspect.signature(handler).bind(call, *args, **kwargs)
    except TypeError as error:
        raise Unsupported(f"this form of it is not supported ({error})") from None
    return [handler(*bound.args, **bound.kwargs)]
