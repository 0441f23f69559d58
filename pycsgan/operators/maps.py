"""Linear maps made of the engine's own products.

Each is written once and serves three ways: on NumPy arrays, on torch tensors (with autograd), and
as instructions. `@` and `.T` mean what they do for a matrix.
"""

import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np

from pycsgan.runtime.arrays import as_real_array, is_tensor
from pycsgan.runtime.program import Geometry, Op

Step = Callable[..., Any]
"""`step(op, size, src, **fields)` makes one instruction, and gives what stands for its result."""


class LinearMap(ABC):
    """An (m, n) matrix that need not be stored."""

    __array_ufunc__ = None  # So that NumPy leaves `array @ map` to `__rmatmul__`.
    selects = False
    """Whether it only picks and scales elements, so that its Gram matrix is diagonal."""

    def __init__(self, rows: int, columns: int) -> None:
        self.shape = (int(rows), int(columns))
        self._copies: dict[Any, Any] = {}

    @abstractmethod
    def apply(self, rows: Any) -> Any:
        """The map of each row of a floating-point array or tensor, (B, n), in its own dtype."""

    @abstractmethod
    def lower(self, step: Step, src: Any, **epilogue: Any) -> Any:
        """The map of `src` as instructions. `epilogue` may hold a `scale` and an `addend`."""

    @abstractmethod
    def _transposed(self) -> "LinearMap": ...

    @functools.cached_property
    def T(self) -> "LinearMap":
        """The exact adjoint."""
        transposed = self._transposed()
        transposed.T = self
        return transposed

    def __len__(self) -> int:
        return self.shape[0]

    def __matmul__(self, other: Any) -> Any:
        if isinstance(other, LinearMap):
            return chain(other, self)
        other = as_floats(other, "the operand")
        if other.ndim < 2:
            return other @ self.T
        return (other.swapaxes(-1, -2) @ self.T).swapaxes(-1, -2)

    def __rmatmul__(self, other: Any) -> Any:
        other = as_floats(other, "the operand")
        if other.shape[-1:] != self.shape[:1]:
            raise ValueError(f"expected vectors of length {len(self)}; got {tuple(other.shape)}")
        return self.T.apply(other.reshape(-1, len(self))).reshape(*other.shape[:-1], self.shape[1])

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_copies": {}}

    def _like(self, rows: Any, name: str) -> Any:
        """The array in attribute `name`, in the library, dtype and device of `rows`."""
        values = getattr(self, name)
        if not is_tensor(rows):
            key: Any = (name, rows.dtype)
            if key not in self._copies:
                floating = values.dtype.kind == "f"
                self._copies[key] = values.astype(rows.dtype, copy=False) if floating else values
            return self._copies[key]
        import torch

        key = (name, rows.dtype, rows.device)
        if key not in self._copies:
            dtype = rows.dtype if values.dtype.kind == "f" else torch.int64
            with torch.inference_mode(False):
                self._copies[key] = torch.tensor(values, dtype=dtype, device=rows.device)
        return self._copies[key]


class Gather(LinearMap):
    """Reads `table`'s positions among `size`, each at most once. -1 reads zero."""

    selects = True

    def __init__(self, table: np.ndarray, size: int) -> None:
        super().__init__(table.size, size)
        self.table = table.ravel().astype(np.int64)
        self._places, self._blanks = self.table.clip(min=0), np.flatnonzero(self.table < 0)

    def apply(self, rows: Any) -> Any:
        places = self._like(rows, "_places")
        # Indexing a tensor has a backward pass that is several times slower.
        result = rows.index_select(1, places) if is_tensor(rows) else rows[:, places]
        if self._blanks.size:
            result[:, self._like(rows, "_blanks")] = 0
        return result

    def lower(self, step: Step, src: Any, **epilogue: Any) -> Any:
        return step(Op.GATHER, len(self), src, table=self.table, **epilogue)

    def _transposed(self) -> "Gather":
        readers = np.full(self.shape[1] + 1, -1)
        readers[self.table] = np.arange(len(self))
        return Gather(readers[:-1], len(self))


class Diagonal(LinearMap):
    """Multiplies each element by its own gain."""

    selects = True

    def __init__(self, gains: np.ndarray) -> None:
        super().__init__(gains.size, gains.size)
        self.gains = gains.ravel().astype(np.float64)
        self.is_uniform = bool((self.gains == self.gains[0]).all())

    def apply(self, rows: Any) -> Any:
        return rows * self._like(rows, "gains")

    def lower(self, step: Step, src: Any, **epilogue: Any) -> Any:
        return step(Op.MAP, len(self), src, weight=self.gains, **epilogue)

    def _transposed(self) -> LinearMap:
        return self


class Matrix(LinearMap):
    """A float `weight`, applied to each of `copies` consecutive runs of elements."""

    def __init__(self, weight: np.ndarray, copies: int = 1) -> None:
        super().__init__(copies * weight.shape[0], copies * weight.shape[1])
        self.weight, self.copies = weight, copies

    def apply(self, rows: Any) -> Any:
        runs = rows.reshape(-1, self.weight.shape[1])
        return (runs @ self._like(rows, "weight").T).reshape(len(rows), len(self))

    def lower(self, step: Step, src: Any, **epilogue: Any) -> Any:
        if self.copies > 1:
            runs = Blocks(self.weight, (1, 1, self.copies, self.weight.shape[1]))
            return runs.lower(step, src, **epilogue)
        # Following the order in memory lets a matrix and its transpose share one constant.
        if self.weight.flags.c_contiguous:
            return step(Op.DENSE, len(self), src, weight=self.weight, **epilogue)
        return step(Op.DENSE_TRANSPOSED, len(self), src, weight=self.weight.T, **epilogue)

    def _transposed(self) -> "Matrix":
        return Matrix(self.weight.T, self.copies)


class Blocks(LinearMap):
    """`weight` applied to each block of `grid`: (rows of blocks, height, blocks in a row, width).

    With `adjoint` it is the transpose of that. Either way it is one strided convolution, whose
    channels are a row of a block.
    """

    def __init__(self, weight: np.ndarray, grid: tuple[int, ...], adjoint: bool = False) -> None:
        shape = grid[0] * grid[2] * len(weight), math.prod(grid)
        super().__init__(*(shape[::-1] if adjoint else shape))
        self.weight, self.grid, self.adjoint = weight, grid, adjoint

    def apply(self, rows: Any) -> Any:
        weight, (_, height, across, width) = self._like(rows, "weight"), self.grid
        if self.adjoint:
            blocks = rows.reshape(-1, len(weight)) @ weight
            result = blocks.reshape(-1, across, height, width).swapaxes(1, 2)
        else:
            blocks = rows.reshape(-1, height, across, width).swapaxes(1, 2)
            result = blocks.reshape(-1, height * width) @ weight.T
        return result.reshape(len(rows), len(self))

    def lower(self, step: Step, src: Any, **epilogue: Any) -> Any:
        down, height, across, width = self.grid
        shapes = (down * height, across, width), (down, across, len(self.weight))
        op, (source, result) = (
            (Op.CONV_TRANSPOSED, shapes[::-1]) if self.adjoint else (Op.CONV, shapes)
        )
        geometry = Geometry(source, result, (height, 1), (height, 1))
        filters = self.weight.reshape(-1, height, 1, width)
        return step(op, len(self), src, weight=filters, geometry=geometry, **epilogue)

    def _transposed(self) -> LinearMap:
        return Blocks(self.weight, self.grid, not self.adjoint)


class Chain(LinearMap):
    """`stages`, first to last. `chain` makes them."""

    def __init__(self, stages: list[LinearMap]) -> None:
        super().__init__(len(stages[-1]), stages[0].shape[1])
        self.stages, self.selects = stages, all(stage.selects for stage in stages)

    def apply(self, rows: Any) -> Any:
        for stage in self.stages:
            rows = stage.apply(rows)
        return rows

    def lower(self, step: Step, src: Any, **epilogue: Any) -> Any:
        scale, stages = epilogue.pop("scale", 1.0), []
        for stage in self.stages:
            if isinstance(stage, Diagonal) and stage.is_uniform:
                scale *= float(stage.gains[0])
            else:
                stages.append(stage)
        for stage in stages[:-1]:
            src = stage.lower(step, src)
        return stages[-1].lower(step, src, scale=scale, **epilogue)

    def _transposed(self) -> LinearMap:
        return Chain([stage.T for stage in reversed(self.stages)])


class Sum(LinearMap):
    """The sum of `terms`, which have one shape."""

    def __init__(self, terms: list[LinearMap]) -> None:
        super().__init__(*terms[0].shape)
        self.terms = terms

    def apply(self, rows: Any) -> Any:
        return sum(term.apply(rows) for term in self.terms)

    def lower(self, step: Step, src: Any, **epilogue: Any) -> Any:
        for term in self.terms:
            epilogue["addend"] = term.lower(step, src, **epilogue)
        return epilogue["addend"]

    def _transposed(self) -> LinearMap:
        return Sum([term.T for term in self.terms])


def chain(*maps: LinearMap) -> LinearMap:
    """The map that applies `maps` in turn, with neighbours merged where that is free."""
    stages: list[LinearMap] = []
    for part in maps:
        for stage in part.stages if isinstance(part, Chain) else [part]:
            if stages and len(stages[-1]) != stage.shape[1]:
                raise ValueError(f"a map of shape {stage.shape} cannot follow {stages[-1].shape}")
            if stages and (merged := _merged(stages[-1], stage)) is not None:
                stages[-1] = merged
            else:
                stages.append(stage)
    stages = [stage for stage in stages if not _is_identity(stage)] or stages[:1]
    return stages[0] if len(stages) == 1 else Chain(stages)


def identity(size: int) -> LinearMap:
    return Diagonal(np.ones(size))


def as_map(matrix: "np.ndarray | LinearMap") -> LinearMap:
    if isinstance(matrix, LinearMap):
        return matrix
    return Matrix(np.ascontiguousarray(matrix, np.float64))


def entries(linear: LinearMap) -> np.ndarray | None:
    """The matrix that `linear` holds, if it is simply that."""
    return linear.weight if isinstance(linear, Matrix) and linear.copies == 1 else None


def as_floats(values: Any, name: str) -> Any:
    """A float tensor or array as it is, and any other real one as floats."""
    if is_tensor(values):
        if values.is_complex():
            raise TypeError(f"{name} must be real; got {values.dtype}")
        return values if values.is_floating_point() else values.float()
    array = as_real_array(values, name)
    return array if array.dtype in (np.float32, np.float64) else array.astype(np.float64)


def _merged(first: LinearMap, second: LinearMap) -> LinearMap | None:
    if isinstance(first, Gather) and isinstance(second, Gather):
        return Gather(np.append(first.table, -1)[second.table], first.shape[1])
    if isinstance(first, Diagonal) and isinstance(second, Diagonal):
        return Diagonal(first.gains * second.gains)
    if (weight := entries(first)) is not None and isinstance(second, Diagonal):
        return Matrix(weight * second.gains[:, None])
    if isinstance(first, Gather) and isinstance(second, Matrix):
        return _as_blocks(first, second)
    if isinstance(first, Matrix) and isinstance(second, Gather):
        blocks = _as_blocks(second._transposed(), first._transposed())
        return None if blocks is None else blocks.T
    return None


def _as_blocks(cut: Gather, matrix: Matrix) -> Blocks | None:
    """`matrix` after `cut`, if all that `cut` does is to list the image block by block."""
    size, table = matrix.weight.shape[1], cut.table
    jumps = np.flatnonzero(table[:size] != np.arange(size))
    if matrix.copies == 1 or not jumps.size or not jumps[0] or len(cut) != cut.shape[1]:
        return None
    width = int(jumps[0])
    height, across = size // width, int(table[width]) // width
    if size % width or across < 1 or matrix.copies % across:
        return None
    grid = matrix.copies // across, height, across, width
    listed = np.arange(len(cut)).reshape(grid).swapaxes(1, 2).ravel()
    return Blocks(matrix.weight, grid) if np.array_equal(table, listed) else None


def _is_identity(stage: LinearMap) -> bool:
    if isinstance(stage, Gather):
        return np.array_equal(stage.table, np.arange(stage.shape[1]))
    return isinstance(stage, Diagonal) and stage.is_uniform and stage.gains[0] == 1
