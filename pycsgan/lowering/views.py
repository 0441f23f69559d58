"""A module's tensors as lazy arrangements of nodes' elements.

Reshaping, permuting, tiling and concatenating only rearrange a `View`. The layer that reads it
then takes the arrangement into its weights where it can, and asks for a `GATHER` where it cannot.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from pycsgan.lowering.graph import Node, add, affine, gather

_PART = 2**32


@dataclass(frozen=True, eq=False)
class View:
    """One frame's share of a tensor: the batch axis is left out."""

    parts: tuple[Node, ...]
    codes: np.ndarray
    """For each element, its part's number times 2**32 plus its position in that part."""

    @classmethod
    def of(cls, node: Node, shape: Sequence[int]) -> "View":
        """`node` in C order."""
        return cls((node,), np.arange(node.size).reshape(shape))

    @classmethod
    def of_channels_last(cls, node: Node, shape: Sequence[int]) -> "View":
        """`node` as a tensor of `shape`, whose first axis is the node's last."""
        return cls((node,), _turned(np.arange(node.size).reshape((*shape[1:], *shape[:1])), 1))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.codes.shape

    def arranged(self, codes: np.ndarray) -> "View":
        return View(self.parts, codes)

    def codes_among(self, parts: list[Node]) -> np.ndarray:
        """The codes if the parts were numbered by `parts`, to which missing ones are added."""
        parts += [part for part in dict.fromkeys(self.parts) if part not in parts]
        numbers = np.array([parts.index(part) for part in self.parts])
        return numbers[self.codes // _PART] * _PART + self.codes % _PART

    def pieces(self) -> Iterator[tuple[Node, np.ndarray, np.ndarray]]:
        """For each part in use: the part, a mask of its elements, and their positions in it."""
        for number, part in enumerate(self.parts):
            mask = self.codes // _PART == number
            if mask.any():
                yield part, mask, self.codes[mask] % _PART

    def flat(self) -> Node:
        """The elements in C order."""
        positions = self.codes % _PART
        return add(
            *(gather(part, np.where(mask, positions, -1)) for part, mask, _ in self.pieces())
        )

    def channels_last(self) -> Node:
        return self.arranged(_turned(self.codes, -1)).flat()

    def channel_groups(self) -> Iterator[tuple[np.ndarray, "View"]]:
        """The channels that come from each part, in that part's order, and a view of them."""
        codes = self.codes.reshape(len(self.codes), -1)
        owners = codes // _PART
        if (owners != owners[:, :1]).any():
            yield np.arange(len(codes)), self
            return
        order = np.argsort(codes[:, 0], kind="stable")
        for owner in np.unique(owners[:, 0]):
            channels = order[owners[order, 0] == owner]
            yield channels, self.arranged(self.codes[channels])

    def map(self, function: Callable[[Node], Node]) -> "View":
        """An element-wise `function` of the view."""
        return View(tuple(map(function, self.parts)), self.codes)

    def affine(self, gain: np.ndarray | float = 1.0, shift: np.ndarray | float = 0.0) -> "View":
        """`gain * self + shift`, with broadcasting."""
        codes, *factors = np.broadcast_arrays(self.codes, gain, shift)
        view = self.arranged(codes)
        changed = {}
        for part, mask, positions in view.pieces():
            wanted = np.stack([values[mask] for values in factors])
            placed = wanted[:, :1].repeat(part.size, axis=1)
            placed[:, positions] = wanted
            if not np.array_equal(placed[:, positions], wanted, equal_nan=True):
                # Copies of one element go different ways, so they have to be made first.
                return view.compact().affine(gain, shift)
            changed[part] = affine(part, *placed)
        return view.map(lambda part: changed.get(part, part))

    def plus(self, other: "View") -> "View":
        """The sum, with broadcasting, laid out as an operand that is a whole node already."""
        codes = np.broadcast_arrays(self.codes, other.codes)
        views = [self.arranged(codes[0]), other.arranged(codes[1])]
        whole = [view for view in views if view._is_whole()] or [views[0].compact()]
        layout = max(whole, key=View._merit).codes % _PART
        order = np.argsort(layout, axis=None)
        total = add(*(view.arranged(view.codes.ravel()[order]).flat() for view in views))
        return View((total,), layout)

    def compact(self) -> "View":
        """The same values in one node of their own."""
        return View.of_channels_last(self.channels_last(), self.shape)

    def _merit(self) -> tuple[bool, bool]:
        """Best left as it is: what changes on each iteration, then what convolutions can read."""
        part, _, positions = next(self.arranged(_turned(self.codes, -1)).pieces())
        return part.varies, bool((np.diff(positions) == 1).all())

    def _is_whole(self) -> bool:
        part, mask, positions = next(self.pieces())
        return bool(mask.all()) and np.array_equal(np.sort(positions), np.arange(part.size))


def _turned(codes: np.ndarray, shift: int) -> np.ndarray:
    """`codes` with the last axis moved to the front (1), or the first to the back (-1)."""
    return codes.transpose(np.roll(np.arange(codes.ndim), shift).tolist())
