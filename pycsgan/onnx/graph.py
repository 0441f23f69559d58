"""An ONNX graph under construction, and a program's buffers as its tensors."""

import hashlib
import itertools
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper

Grid = tuple[int, int, int]
"""Height, width and channels."""

Operand = str | float | np.ndarray
"""A tensor's name, or values to store in the file."""


@dataclass
class Value:
    """What a buffer holds. It stays in ONNX's channels-first layout until another is asked for."""

    name: str
    size: int
    grid: Grid | None
    """The tensor is (batch, channels, height, width), or with None (batch, size)."""
    scope: list[NodeProto]
    """The nodes of the graph or loop body that made it."""
    views: dict[Grid | None, str] = field(default_factory=dict)


def planes(grid: Grid | None) -> int:
    """Layouts with equal counts of planes keep their elements in the same order."""
    return 1 if grid is None or grid[0] * grid[1] == 1 else grid[2]


def integers(*values: int) -> np.ndarray:
    return np.array(values, np.int64)


class Graph:
    """Nodes go to the current scope. Constants belong to the outermost, and are stored once."""

    def __init__(self) -> None:
        self.scope: list[NodeProto] = []
        self.initializers: dict[tuple[Any, ...], TensorProto] = {}
        self._seen: dict[tuple[Any, ...], tuple[str, np.ndarray]] = {}
        self._serials = itertools.count()

    def new_name(self) -> str:
        return f"t{next(self._serials)}"

    def op(self, kind: str, *operands: Operand, **attributes: Any) -> str:
        """Appends a node, and gives the name of its output."""
        return self.node(kind, operands, [self.new_name()], **attributes)[0]

    def node(self, kind: str, operands: Any, outputs: list[str], **attributes: Any) -> list[str]:
        inputs = [item if isinstance(item, str) else self.constant(item) for item in operands]
        self.scope.append(helper.make_node(kind, inputs, outputs, **attributes))
        return outputs

    def constant(self, values: float | np.ndarray) -> str:
        """A plain number is float32."""
        array = values if isinstance(values, np.ndarray) else np.array(values, np.float32)
        # Tiles and unrolled passes ask for the same weights many times, and need not read them.
        place = (array.ctypes.data, array.dtype.str, array.shape, array.strides)
        if place not in self._seen:
            key = (array.dtype.str, array.shape, hashlib.sha256(array.tobytes()).digest())
            if key not in self.initializers:
                self.initializers[key] = numpy_helper.from_array(array, self.new_name())
            self._seen[place] = self.initializers[key].name, array  # It keeps its address.
        return self._seen[place][0]

    @contextmanager
    def within(self, scope: list[NodeProto]) -> Iterator[list[NodeProto]]:
        outer, self.scope = self.scope, scope
        yield scope
        self.scope = outer

    def value(self, name: str, size: int, grid: Grid | None = None) -> Value:
        return Value(name, size, grid, self.scope)

    def view(self, value: Value, grid: Grid | None = None) -> str:
        """`value` in another layout, made once and where it was made, so not again in a loop."""
        if grid == value.grid:
            return value.name
        if grid not in value.views:
            with self.within(value.scope):
                value.views[grid] = self._rearranged(value, grid)
        return value.views[grid]

    def _rearranged(self, value: Value, grid: Grid | None) -> str:
        if planes(grid) == planes(value.grid):
            return self.reshape(value.name, *([grid[2], *grid[:2]] if grid else [value.size]))
        if grid is None:
            return self.reshape(self.op("Transpose", value.name, perm=[0, 2, 3, 1]), value.size)
        return self.op("Transpose", self.reshape(self.view(value), *grid), perm=[0, 3, 1, 2])

    def reshape(self, name: str, *shape: int) -> str:
        """Gives each frame `shape`."""
        return self.op("Reshape", name, integers(0, *shape))

    def window(self, name: str, first_axis: int, *spans: tuple[int, int, int]) -> str:
        """Part of a tensor that is zero outside. Each last axis has a (length, start, end)."""
        before = [max(0, -start) for _, start, _ in spans]
        after = [max(0, end - length) for length, _, end in spans]
        if any(before + after):
            untouched = [0] * first_axis
            name = self.op("Pad", name, integers(*untouched, *before, *untouched, *after))
        if any(start > 0 or end < length for length, start, end in spans):
            bounds = np.array(spans, np.int64)[:, 1:].T + before
            name = self.op("Slice", name, *bounds, first_axis + integers(*range(len(spans))))
        return name

    def repeating(self, values: np.ndarray, size: int, grid: Grid | None) -> str:
        """A constant that repeats along a buffer, ready to be broadcast against it."""
        if values.size == 1:
            return self.constant(values.reshape(1))
        if grid is not None and grid[2] % values.size == 0:
            return self.constant(np.resize(values, (grid[2], 1, 1)))
        # A runtime folds these nodes when it loads the graph, and the file stays small.
        name = self.constant(values.reshape(1, -1))
        if values.size < size:
            name = self.op("Tile", name, integers(1, size // values.size))
        return self.view(self.value(name, size), grid)

    def scaled(self, name: str, factor: float) -> str:
        return name if factor == 1 else self.op("Mul", name, factor)

    def indicator(self, comparison: str, first: Operand, second: Operand) -> str:
        """1 where the comparison holds and 0 elsewhere, as float32."""
        return self.op("Cast", self.op(comparison, first, second), to=TensorProto.FLOAT)

    def spatial(self, name: str, grid: Grid) -> Value:
        return self.value(name, math.prod(grid), grid)
