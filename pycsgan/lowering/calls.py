"""One call of a torch function, as the layers' handlers see it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from pycsgan.lowering.graph import constant
from pycsgan.lowering.views import View

BATCH = 2
"""The frames that a module is traced on. With one, `squeeze()` would drop the batch axis."""

_MIXES_FRAMES = "it moves the batch axis or mixes frames; the batch must stay the first axis"


class Unsupported(Exception):
    """Says why a call cannot be lowered. The tracer adds which call it is, and where."""


@dataclass(frozen=True)
class Call:
    function: Callable[..., Any]
    options: tuple[tuple[Any, ...], dict[str, Any]]
    """The arguments after the first, as torch got them."""
    result: Any

    @property
    def shape(self) -> tuple[int, ...]:
        """The result's shape, less the batch axis."""
        _check_frames(self.result.shape)
        return tuple(self.result.shape[1:])

    def on(self, image: np.ndarray) -> np.ndarray:
        """What the call makes of one channel of one frame."""
        args, kwargs = self.options
        result = self.function(torch.from_numpy(image)[None, None], *args, **kwargs)
        return np.asarray(result[0, 0].numpy())

    def broadcast(self, view: View) -> View:
        if len(view.shape) != len(self.shape):
            raise Unsupported(_MIXES_FRAMES)
        return view.arranged(np.broadcast_to(view.codes, self.shape))

    def per_frame(self, values: np.ndarray | float) -> np.ndarray:
        """A constant operand, as each frame meets it."""
        return _one_frame(np.broadcast_to(values, (BATCH, *self.shape)).astype(np.float64))


def map_arguments(function: Callable[[Any], Any], value: Any) -> Any:
    """`value`, with `function` applied to all that its plain lists, tuples and dicts hold."""
    if type(value) in (list, tuple):
        return type(value)(map_arguments(function, item) for item in value)
    if type(value) is dict:
        return {key: map_arguments(function, item) for key, item in value.items()}
    return function(value)


def rearrange(
    function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any], joins: bool = False
) -> list[View]:
    """Runs a function that only moves elements about, or adds zeros, on the views' codes.

    Constant integers are indices, unless the function `joins` tensors.
    """
    # Code 0 is the one element of the first part. Each frame's codes get a fraction of their own.
    parts = [constant(np.zeros(1))]
    fractions = np.arange(BATCH) / BATCH

    def encode(value: Any) -> Any:
        if isinstance(value, np.ndarray) and (joins or value.dtype.kind == "f"):
            frame = _one_frame(value).astype(np.float64)
            value = View.of(constant(frame), frame.shape)
        if isinstance(value, View):
            return torch.from_numpy(np.add.outer(fractions, value.codes_among(parts)).copy())
        return torch.from_numpy(value) if isinstance(value, np.ndarray) else value

    def decode(result: torch.Tensor) -> View:
        marked = result.numpy()
        _check_frames(marked.shape)
        codes = np.asarray(marked[0], np.int64)
        if (marked != np.add.outer(fractions, codes) * (codes != 0)).any():
            raise Unsupported(_MIXES_FRAMES)
        return View(tuple(parts), codes)

    results = function(*map_arguments(encode, args), **map_arguments(encode, kwargs))
    return [decode(result) for result in (results if isinstance(results, tuple) else [results])]


def _check_frames(shape: tuple[int, ...]) -> None:
    if shape[:1] != (BATCH,):
        raise Unsupported(_MIXES_FRAMES)
    if 0 in shape:
        raise Unsupported("its result is empty")


def _one_frame(values: np.ndarray) -> np.ndarray:
    if values.shape[:1] != (BATCH,) or not np.array_equal(values[0], values[-1], equal_nan=True):
        raise Unsupported("one of its operands is random, or differs along the batch axis")
    return np.asarray(values[0])
