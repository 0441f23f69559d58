"""Large frames that are measured block by block are learned from small windows of any photograph.

The networks are convolutions over the whole frame, so they see across the blocks' edges, and the
same weights serve a frame of any size.
"""

import math
from collections.abc import Callable, Iterator
from itertools import islice, product

import numpy as np
import torch
from torch import Tensor

from pycsgan.operators import Operator, blockwise
from pycsgan.operators.grid import Grid

_SIDE, _LENGTH = 64, 1024  # A window is at least this and two blocks, on an image and a signal.
_LEAST_WINDOWS = 2  # A frame that is no longer than this many on any axis is learned whole.


def window_sensor(sensor: object, image_shape: tuple[int, ...]) -> Operator | None:
    """The sensor of one window, unless whole images of `image_shape` are what to train on."""
    if not isinstance(sensor, Operator) or sensor.description["kind"] != "blockwise":
        return None
    frame, image, block = (
        Grid.of(sensor.image_shape),
        Grid.of(image_shape),
        sensor.description["block"],
    )
    least = _LENGTH if frame.height == 1 else _SIDE
    height, width = (side * max(2, math.ceil(least / side)) for side in block)
    height = 1 if frame.height == 1 else height
    small = frame.height <= _LEAST_WINDOWS * height and frame.width <= _LEAST_WINDOWS * width
    if frame == image and small:
        return None
    kinds = [(grid.leading, grid.trailing, grid.height == 1) for grid in (frame, image)]
    if kinds[0] != kinds[1]:
        raise ValueError(
            f"A measures frames of shape {sensor.image_shape}. The images may have another height "
            f"and width, but not other channels or axes; got {image_shape}"
        )
    window = blockwise(sensor.description["matrix"], frame.resized(height, width), block)
    return window * sensor.description["gain"] if "gain" in sensor.description else window


def reframe(images: Tensor, shape: tuple[int, ...], most: int | None = None) -> Tensor:
    """Up to `most` frames of `shape`, taken from each image in turn until they cover them all.

    An image that is too small is mirrored out to size.
    """
    old, new = Grid.of(tuple(images.shape[1:])), Grid.of(shape)
    planes = images.reshape(-1, *old.axes)
    places = list(product(_spans(old.height, new.height), _spans(old.width, new.width)))
    # Each image starts at another place. Too few frames to reach them all must not be only the top.
    if most is not None and most // len(planes) + min(most, len(planes)) <= len(places):
        order = np.random.default_rng(0).permutation(len(places))
        places = [places[index] for index in order]
    frames = (
        plane[:, rows][:, :, columns]
        for turn in range(len(places))
        for number, plane in enumerate(planes)
        for rows, columns in [places[(turn + number) % len(places)]]
    )
    return torch.stack(list(islice(frames, most))).reshape(-1, *shape)


def in_pieces(images: Tensor, window: tuple[int, ...]) -> Tensor:
    """The images at a size that holds a window, and is cheap to copy in every step."""
    image, least = Grid.of(tuple(images.shape[1:])), Grid.of(window)
    sides = (
        max(math.ceil(size / math.ceil(size / (4 * side))), side)
        for size, side in ((image.height, least.height), (image.width, least.width))
    )
    shape = image.resized(*sides)
    return images if Grid.of(shape) == image else reframe(images, shape)


def random_windows(images: Tensor, shape: tuple[int, ...], rand: Callable[[int], Tensor]) -> Tensor:
    """One window of `shape` from each image."""
    image, window = Grid.of(tuple(images.shape[1:])), Grid.of(shape)
    if image == window:
        return images
    room = torch.tensor([image.height - window.height + 1, image.width - window.width + 1])
    corners = (rand(2).cpu() * room).long().minimum(room - 1).tolist()
    crops = [
        plane[:, top : top + window.height, left : left + window.width]
        for plane, (top, left) in zip(images.reshape(-1, *image.axes), corners, strict=True)
    ]
    return torch.stack(crops).reshape(-1, *shape)


def _spans(length: int, side: int) -> Iterator[Tensor | slice]:
    if length < side:
        yield torch.from_numpy(np.pad(np.arange(length), (0, side - length), "symmetric"))
        return
    for start in np.linspace(0, length - side, math.ceil(length / side)).round().astype(int):
        yield slice(start, start + side)
