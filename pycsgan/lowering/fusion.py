"""Rewrites that move element-wise work into the instruction before it or after it.

Each takes a node and every node's count of users, and gives an equal, cheaper node or None.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from pycsgan.lowering.graph import Node, activate, add, affine, repeating_part
from pycsgan.lowering.spatial import filters, with_filters
from pycsgan.runtime.program import Activation, Op

Users = Mapping[Node, int]
CONVOLUTIONS = (Op.CONV, Op.CONV_TRANSPOSED)
WEIGHTED = (Op.DENSE, Op.DENSE_TRANSPOSED, *CONVOLUTIONS)


def drop_copy(node: Node, users: Users) -> Node | None:
    return node.src if _is_affine(node) and not _has_gain(node) and node.bias is None else None


def fuse_into_producer(node: Node, users: Users) -> Node | None:
    """A `MAP` becomes the epilogue of the instruction that it reads."""
    if node.op != Op.MAP or node.src is None:
        return None
    forms = [node]
    if node.addend is not None and not _has_gain(node):
        forms.append(replace(node, src=node.addend, addend=node.src))
    return next(filter(None, (_fused(form, users) for form in forms)), None)


def move_gain_before_activation(node: Node, users: Users) -> Node | None:
    """Uses c relu(v) = relu(c v) for c > 0, and (tanh(v) + 1) / 2 = sigmoid(2 v)."""
    inner = node.src
    if inner is None or not _is_affine(node) or users[inner] > 1:
        return None
    if inner.gate is not None or inner.residual is not None or node.weight is not None:
        return None
    before = replace(inner, activation=Activation.IDENTITY, alpha=0.0)
    if node.bias is None:
        if inner.activation in (Activation.RELU, Activation.LEAKY_RELU) and node.scale > 0:
            return activate(affine(before, node.scale), inner.activation, inner.alpha)
    elif inner.activation == Activation.TANH and node.scale == 0.5 and (node.bias == 0.5).all():
        return activate(affine(before, 2), Activation.SIGMOID)
    return None


def fold_into_consumer(node: Node, users: Users) -> Node | None:
    """A gain and a shift go into the weight and bias of the layer that reads them.

    The shift is pushed through the layer itself, so it is right at a padded border. There it
    differs from position to position, which is only worth having where an addend can carry it.
    """
    inner = node.src
    if node.op not in (*WEIGHTED, Op.MAP) or inner is None or not _is_affine(inner):
        return None
    bias = node.bias
    if inner.bias is not None:
        bias = total(bias, node.multiply(inner.bias[None])[0])
        carried = node.addend is not None and not node.addend.varies
        if not carried and _factors(node, bias, node.geometry.dst_shape) is None:
            return None
    folded = _reweighted(node, inner.weight, on_dst=False)
    return folded and replace(folded, src=inner.src, scale=node.scale * inner.scale, bias=bias)


def absorbs(addend: Node | None, users: Users, ops: tuple[Op, ...] = WEIGHTED) -> bool:
    """Whether a map can be applied to `addend` without another instruction in the loop."""
    if addend is None or not addend.varies:
        return True
    private = addend.is_linear and addend.op in ops and users[addend] == 1
    return private and absorbs(addend.addend, users, ops)


def total(bias: np.ndarray | None, other: np.ndarray) -> np.ndarray:
    return other if bias is None else bias + other


def _has_gain(node: Node) -> bool:
    return node.scale != 1 or node.weight is not None


def _is_affine(node: Node) -> bool:
    return node.op == Op.MAP and node.is_linear and node.src is not None and node.addend is None


def _fused(node: Node, users: Users) -> Node | None:
    inner = node.src
    assert inner is not None
    if inner.op is None or users[inner] > 1 or inner.varies != node.varies:
        return None
    if not inner.is_linear:
        only_adds = node.is_linear and not _has_gain(node) and node.bias is None
        free = inner.residual is None
        return replace(inner, residual=node.addend) if only_adds and free else None

    fused = _reweighted(inner, node.weight, on_dst=True)
    if fused is None or (_has_gain(node) and not absorbs(inner.addend, users)):
        return None
    gain = node.scale * (1.0 if node.weight is None else node.weight)
    addend, residual = inner.addend and affine(inner.addend, gain), node.residual
    if addend is None or node.addend is None:
        addend = addend or node.addend
    elif inner.varies and not addend.varies and not node.addend.varies:
        addend = add(addend, node.addend)
    elif node.is_linear:
        residual = node.addend
    else:
        return None
    return replace(
        fused,
        scale=inner.scale * node.scale,
        bias=node.bias if inner.bias is None else total(node.bias, gain * inner.bias),
        addend=addend,
        activation=node.activation,
        alpha=node.alpha,
        gate=node.gate,
        residual=residual,
    )


def _factors(node: Node, values: np.ndarray, shape: tuple[int, int, int]) -> np.ndarray | None:
    """`values` as `node` can hold them: for a convolution, one for each channel of `shape`."""
    return repeating_part(values, shape[2]) if node.op in CONVOLUTIONS else values


def _reweighted(node: Node, gains: np.ndarray | None, *, on_dst: bool) -> Node | None:
    """`node` with its product's output, or else its input, multiplied by `gains`."""
    if gains is None:
        return node
    if node.op == Op.MAP:
        return replace(node, weight=gains if node.weight is None else gains * node.weight)
    gains = _factors(node, gains, node.geometry.dst_shape if on_dst else node.geometry.src_shape)
    if gains is None or node.shared or node.weight is None:
        return None
    if node.op in CONVOLUTIONS:
        return with_filters(node, filters(node) * (gains[:, None, None, None] if on_dst else gains))
    if node.op == Op.DENSE:
        return replace(node, weight=node.weight * (gains[:, None] if on_dst else gains))
    return None
