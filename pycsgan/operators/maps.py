"""Linear maps made of the engine's own products.

Each is written once and serves three ways: on NumPy arrays, on torch tensors (with autograd), and
as instructions. `@` and `.T` mean what they do for a matrix.
"""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np

from pycsgan.runtime.arrays import as_real_array, is_tensor
from pycsgan.runtime.program import Geometry, Op

Band = tuple[np.ndarray, np.ndarray]
"""One axis of a `RESAMPLE`: src positions and their weights, both (dst length, taps)."""

Step = Callable[..., Any]
"""`step(op, size, src, **fields)` makes one instruction, and gives what stands for its result."""


class LinearMap(ABC):
    """An (m, n) matrix that need not be stored."""

    __array_ufunc__ = None  # So that NumPy leaves `array @ map` to `__rmatmul__`.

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

    def _transposed(self) -> LinearMap:
        readers = np.full(self.shape[1] + 1, -1)
        readers[self.table] = np.arange(len(self))
        return Gather(readers[:-1], len(self))


class Diagonal(LinearMap):
    """Multiplies each element by its own gain."""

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
            outputs, inputs = self.weight.shape
            geometry = Geometry((1, self.copies, inputs), (1, self.copies, outputs))
            filters = self.weight[:, None, None]
            return step(Op.CONV, len(self), src, weight=filters, geometry=geometry, **epilogue)
        # Following the order in memory lets a matrix and its transpose share one constant.
        if self.weight.flags.c_contiguous:
            return step(Op.DENSE, len(self), src, weight=self.weight, **epilogue)
        return step(Op.DENSE_TRANSPOSED, len(self), src, weight=self.weight.T, **epilogue)

    def _transposed(self) -> LinearMap:
        return Matrix(self.weight.T, self.copies)


class Banded(LinearMap):
    """Maps the middle axis of `grid`, (before, length, after), by a few taps for each output."""

    def __init__(self, grid: tuple[int, int, int], band: Band) -> None:
        before, length, after = self.grid = grid
        self.positions, self.weights = band[0], band[1].astype(np.float64)
        super().__init__(before * len(self.positions) * after, before * length * after)

    def apply(self, rows: Any) -> Any:
        lines = rows.reshape(-1, *self.grid[1:])
        positions, weights = self._like(rows, "positions"), self._like(rows, "weights")
        taps = range(self.positions.shape[1])
        total: Any = sum(lines[:, positions[:, tap]] * weights[:, tap, None] for tap in taps)
        return total.reshape(len(rows), len(self))

    def lower(self, step: Step, src: Any, **epilogue: Any) -> Any:
        before, _, after = self.grid
        length, taps = self.positions.shape
        return step(
            Op.RESAMPLE,
            len(self),
            src,
            table=np.concatenate([np.arange(before), self.positions.ravel()]),
            weight=np.concatenate([np.ones(before), self.weights.ravel()]),
            geometry=Geometry(self.grid, (before, length, after), (1, taps)),
            **epilogue,
        )

    def _transposed(self) -> LinearMap:
        before, length, after = self.grid
        band = transposed_band((self.positions, self.weights), length)
        return Banded((before, len(self.positions), after), band)


class Chain(LinearMap):
    """`stages`, first to last. `chain` makes them."""

    def __init__(self, stages: list[LinearMap]) -> None:
        super().__init__(len(stages[-1]), stages[0].shape[1])
        self.stages = stages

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


def transposed_band(band: Band, length: int) -> Band:
    """The band that maps back onto `length` positions."""
    positions, weights = band
    readers, taps = np.nonzero(weights)
    order = np.argsort(positions[readers, taps], kind="stable")
    readers, taps = readers[order], taps[order]
    sources = positions[readers, taps]
    slots = np.arange(len(sources)) - np.searchsorted(sources, sources)
    shape = (length, slots.max(initial=0) + 1)
    new_positions, new_weights = np.zeros(shape, int), np.zeros(shape)
    new_positions[sources, slots], new_weights[sources, slots] = readers, weights[readers, taps]
    return new_positions, new_weights


def _merged(first: LinearMap, second: LinearMap) -> LinearMap | None:
    if isinstance(first, Gather) and isinstance(second, Gather):
        return Gather(np.append(first.table, -1)[second.table], first.shape[1])
    if isinstance(first, Diagonal) and isinstance(second, Diagonal):
        return Diagonal(first.gains * second.gains)
    if (weight := entries(first)) is not None and isinstance(second, Diagonal):
        return Matrix(weight * second.gains[:, None])
    return None


def _is_identity(stage: LinearMap) -> bool:
    if isinstance(stage, Gather):
        return np.array_equal(stage.table, np.arange(stage.shape[1]))
    return isinstance(stage, Diagonal) and stage.is_uniform and stage.gains[0] == 1
