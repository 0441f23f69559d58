"""How the shape of an argument splits into frames, or why it does not."""

import math


def frames_of_readings(shape: tuple[int, ...], readings: int) -> tuple[int, ...]:
    """The leading axes of `y`. A MATLAB column, (m, 1), is one frame."""
    if shape and shape[-1] == readings:
        return shape[:-1]
    if shape == (readings, 1):
        return ()
    transposed = len(shape) == 2 and shape[0] == readings
    raise ValueError(
        f"y must have shape ({readings},) or (frames, {readings}); got {shape}"
        + (". If each column is a frame, pass y.T" if transposed else "")
    )


def frames_of_images(given: tuple[int, ...], shape: tuple[int, ...]) -> tuple[int, ...]:
    """The leading axes of images, which may also be flat or lack the axes of length 1."""
    squeezed = tuple(size for size in shape if size != 1) or (1,)
    for image in (shape, squeezed, (math.prod(shape),)):
        if given[-len(image) :] == image:
            return given[: -len(image)]
    raise ValueError(f"images must have shape {shape}, or (count, *{shape}); got {given}")
