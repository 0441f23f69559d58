"""Applies the rewrites until none is left to apply."""

from collections import Counter
from collections.abc import Sequence

from pycsgan.lowering import composition, fusion
from pycsgan.lowering.graph import Node, substitute, topological

# Nodes are visited from the inputs on, so a gain folds into the layer before it if it can.
_REWRITES = (
    fusion.drop_copy,
    fusion.fuse_into_producer,
    fusion.move_gain_before_activation,
    fusion.fold_into_consumer,
    composition.share_gather,
    composition.gather_dense_rows,
    composition.convolve_before_resampling,
    composition.compose_linear_maps,
)


def simplify(outputs: Sequence[Node]) -> list[Node]:
    """Nodes with the same values as `outputs`, in fewer instructions and multiplies."""
    outputs = list(outputs)
    while True:
        before = outputs
        # A rewrite can free a node that was tried earlier, so the sweep is run again.
        tried: set[Node] = set()
        while rewrite := _next_rewrite(outputs, tried):
            outputs = substitute(outputs, rewrite)
        if outputs is before:
            return outputs


def _next_rewrite(outputs: list[Node], tried: set[Node]) -> dict[Node, Node]:
    order = topological(outputs)
    users = Counter(outputs) + Counter(source for node in order for source in node.inputs)
    for node in order:
        if node not in tried:
            tried.add(node)
            for rewrite in _REWRITES:
                if better := rewrite(node, users):
                    return {node: better}
    return {}
