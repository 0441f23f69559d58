"""How large a graph's values can get, whatever its inputs are."""

from dataclasses import replace

import numpy as np

from pycsgan.lowering.graph import Node, topological
from pycsgan.runtime.program import Activation

# Stands for infinity, which a zero weight would turn into NaN. Its square still fits float64.
_UNBOUNDED = 1e100


def magnitude_bound(output: Node) -> np.ndarray:
    """For each element, a size that it never exceeds. It is huge unless an activation saturates."""
    bounds: dict[Node, np.ndarray] = {}
    for node in topological([output]):
        if node.op is None:
            bound = np.full(node.size, _UNBOUNDED)
        elif node.activation in (Activation.TANH, Activation.SIGMOID, Activation.UNIT_CLAMP):
            bound = np.ones(node.size)
        else:
            bound = np.zeros(node.size) if node.bias is None else np.abs(node.bias)
            if node.src is not None:
                weight = None if node.weight is None else np.abs(node.weight)
                positive = replace(node, weight=weight, scale=abs(node.scale))
                bound = bound + positive.multiply(bounds[node.src][None])[0]
            if node.addend is not None:
                bound = bound + bounds[node.addend]
            if node.activation == Activation.SOFTPLUS:
                bound = bound + np.log(2) / node.alpha
            else:
                bound = bound * max(1, node.alpha)
        if node.residual is not None:
            bound = bound + bounds[node.residual]
        bounds[node] = np.minimum(bound, _UNBOUNDED)
    return bounds[output]
