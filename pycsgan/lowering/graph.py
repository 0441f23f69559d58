"""Instructions as immutable expressions, with float64 weights, before they are given buffers."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial, reduce

import numpy as np
import torch

from pycsgan.lowering.operations import product
from pycsgan.operators.maps import LinearMap
from pycsgan.runtime.program import NONE, Activation, Geometry, Op

LINKS = ("addend", "residual", "gate", "src")
"""The fields of a `Node` that hold other nodes."""

# Clipping by way of [0, 1] rounds to the spacing of floats at the bounds, so wider bounds, which
# may be far from the values, are met by subtracting the excess instead.
_WIDEST_RESCALED_CLAMP = 16
# From zero nothing is lost in rounding, until dividing by the other bound makes values denormal.
_WIDEST_CLAMP_FROM_ZERO = 2**16


@dataclass(frozen=True, eq=False, repr=False)
class Node:
    """A flat array for each frame: the result of one instruction, or with no `op`, a buffer.

    The fields mean what they do in `runtime.program`. Weights have the shapes given there, and
    `bias` and the weight of a `MAP` have an entry for every element.
    """

    op: Op | None
    size: int
    src: "Node | None" = None
    weight: np.ndarray | None = None
    table: np.ndarray | None = None
    geometry: Geometry = field(default_factory=Geometry)
    scale: float = 1.0
    bias: np.ndarray | None = None
    addend: "Node | None" = None
    activation: Activation = Activation.IDENTITY
    alpha: float = 0.0
    gate: "Node | None" = None
    residual: "Node | None" = None
    buffer: int = NONE
    varies: bool = False
    """Whether the value changes between iterations. If not, it is computed ahead of the loop."""
    shared: bool = False
    """Whether the program holds `weight` in any case, so that an altered copy would be waste."""

    def __post_init__(self) -> None:
        if self.op is not None:
            object.__setattr__(self, "varies", any(node.varies for node in self.inputs))

    @property
    def inputs(self) -> list["Node"]:
        return [node for link in LINKS if (node := getattr(self, link)) is not None]

    @property
    def is_linear(self) -> bool:
        """Whether the epilogue stops after `scale`, `bias` and `addend`."""
        plain = self.activation == Activation.IDENTITY and self.gate is self.residual is None
        return self.op is not None and plain

    def multiply(self, rows: np.ndarray) -> np.ndarray:
        """The scaled product, with no other part of the epilogue, for each row of `rows`."""
        assert self.op is not None
        weight, table = (
            None if values is None else torch.from_numpy(values.ravel())
            for values in (self.weight, self.table)
        )
        src = torch.from_numpy(np.ascontiguousarray(rows))
        return self.scale * product(self.op, src, weight, table, self.geometry).numpy()


def leaf(size: int, buffer: int = NONE, *, varies: bool = True) -> Node:
    return Node(None, size, buffer=buffer, varies=varies)


def constant(values: np.ndarray) -> Node:
    return Node(Op.MAP, values.size, bias=values.ravel())


def dense(src: Node, weight: np.ndarray | LinearMap, *, shared: bool = False) -> Node:
    """`weight @ src`. A map keeps its own stages, which no rewrite may make dense."""
    if isinstance(weight, LinearMap):
        node: Node = weight.lower(partial(Node, shared=True), src)
        return node
    return Node(Op.DENSE, len(weight), src, weight, shared=shared)


def gather(src: Node, table: np.ndarray) -> Node:
    if np.array_equal(table.ravel(), np.arange(src.size)):
        return src
    return Node(Op.GATHER, table.size, src, table=table.ravel())


def sum_squares(src: Node) -> Node:
    return Node(Op.SUM_SQUARES, 1, src)


def affine(src: Node, gain: np.ndarray | float = 1.0, shift: np.ndarray | float = 0.0) -> Node:
    """`gain * src + shift`, element by element."""
    gains, shifts = (np.full(src.size, values, np.float64) for values in (gain, shift))
    bias = shifts if shifts.any() else None
    if (gains != gains[0]).any():
        return Node(Op.MAP, src.size, src, gains, bias=bias)
    if gains[0] == 1 and bias is None:
        return src
    return Node(Op.MAP, src.size, src, scale=float(gains[0]), bias=bias)


def add(*terms: Node | None) -> Node:
    """The sum of the terms that are not None. Those that do not vary are summed first."""
    nodes = sorted((term for term in terms if term is not None), key=lambda term: term.varies)
    return reduce(lambda total, term: Node(Op.MAP, term.size, term, addend=total), nodes)


def subtract(first: Node, second: Node) -> Node:
    return add(first, affine(second, -1))


def activate(src: Node, activation: Activation, alpha: float = 0.0) -> Node:
    return Node(Op.MAP, src.size, src, activation=activation, alpha=alpha)


def clamp(src: Node, low: float, high: float) -> Node:
    """`src` clipped to [low, high]. Either bound may be infinite."""
    if low >= high:
        return affine(src, 0, high)
    if max(-low, high) <= (_WIDEST_CLAMP_FROM_ZERO if low == 0 else _WIDEST_RESCALED_CLAMP):
        unit = affine(src, 1 / (high - low), -low / (high - low))
        return affine(activate(unit, Activation.UNIT_CLAMP), high - low, low)
    for sign, bound in ((1, low), (-1, high)):
        if abs(bound) <= _WIDEST_RESCALED_CLAMP:
            src = affine(activate(affine(src, sign, -sign * bound), Activation.RELU), sign, bound)
        elif np.isfinite(bound):
            excess = activate(affine(src, -sign, sign * bound), Activation.RELU)
            src = add(src, affine(excess, sign))
    return src


def topological(outputs: Iterable[Node]) -> list[Node]:
    """Every node that `outputs` need, each after its inputs."""
    order: list[Node] = []
    seen: set[Node] = set()
    stack = [(node, False) for node in outputs][::-1]
    while stack:
        node, ready = stack.pop()
        if ready:
            order.append(node)
        elif node not in seen:
            seen.add(node)
            stack += [(node, True), *((source, False) for source in node.inputs)]
    return order


def substitute(outputs: Sequence[Node], replacements: Mapping[Node, Node]) -> list[Node]:
    """`outputs` with nodes replaced. What does not depend on those is kept as it is."""
    new = dict(replacements)
    for node in topological(outputs):
        changes = {link: new[old] for link in LINKS if (old := getattr(node, link)) in new}
        if changes and node not in new:
            new[node] = replace(node, **changes)  # type: ignore[arg-type]
    return [new.get(node, node) for node in outputs]


def repeating_part(values: np.ndarray, period: int) -> np.ndarray | None:
    """The first `period` values, if the rest repeat them to within float64 rounding."""
    rows = values.reshape(-1, period)
    return rows[0] if (np.abs(rows - rows[0]) <= 1e-12 * np.abs(rows[0])).all() else None
