"""Which axis of a stored array counts its images."""

from collections.abc import Sequence

import numpy as np

from pycsgan.files.messages import setting
from pycsgan.files.stored import Stored, check_size

USUAL_NAMES = ("images", "image", "x", "signals", "scenes")
_MOST_CHANNELS = 4


def images_in(
    stored: Stored, frame_axis: str | None, shape: Sequence[int] | None, limit: int | None
) -> np.ndarray:
    """(N, *image). `shape` is one image's, if that is known."""
    found = stored.shape
    if shape is not None and same_axes(found, shape):
        return stored.whole()[None]
    if len(found) < 2 or 0 in found:
        raise ValueError(f"{stored.name}: expected images or signals (N, ...), got shape {found}")
    if shape is not None and frame_axis is None:
        first, last = same_axes(found[1:], shape), same_axes(found[:-1], shape)
        frame_axis = None if first == last else "first" if first else "last"
    axis = 0 if (frame_axis or _frame_axis(stored)) == "first" else len(found) - 1
    count = min(found[axis], limit or found[axis])
    check_size(stored.name, (*found[:axis], count, *found[axis + 1 :]), stored.itemsize)
    index = tuple(slice(count if k == axis else None) for k in range(len(found)))
    return np.moveaxis(stored.read(index), axis, 0)


def same_axes(axes: Sequence[int], shape: Sequence[int]) -> bool:
    """Whether they differ only by axes of length 1."""
    return [size for size in axes if size != 1] == [size for size in shape if size != 1]


def _frame_axis(stored: Stored) -> str:
    """NumPy counts images along the first axis and MATLAB along the last, but data travels."""
    shape = stored.shape
    sides = [size for size in shape if size > _MOST_CHANNELS]
    square_first = len(sides) == 3 and shape[0] == shape[1] != sides[2] == shape[-1]
    square_last = len(sides) == 3 and shape[0] == sides[0] != sides[1] == sides[2]
    if stored.matlab and square_first:
        return "last"
    if square_last or not (stored.matlab or square_first):
        return "first"
    raise ValueError(
        f"{stored.name} has shape {shape}, so it may hold {shape[0]} or {shape[-1]} images; say "
        f"which axis counts them with {setting('frame_axis', 'first or last')}"
    )
