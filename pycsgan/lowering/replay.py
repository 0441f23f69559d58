"""Chooses the frame that an engine replays before it starts, and how far off it may be."""

import numpy as np
import torch
from torch import Tensor

from pycsgan.lowering.interpreter import Interpreter
from pycsgan.runtime.program import TEST_LOOP_LIMIT, Program

# Noise on every product, relative to its RMS. It is some thirty times the rounding of float32
# sums, so a ReLU gate or a first step of Adam that rounding could flip is seen to flip here.
_NOISE = 1e-5
_NOISY_COPIES = 3
_MARGIN = 10
_LEAST_TOLERANCE = 1e-3
# Made-up images are uniform on these ranges, so the file holds nothing of its author's data.
_PIXEL_RANGES = ((0, 1), (0, 0.25), (-1, 1), (0, 1), (0, 0.01), (0, 255))


def choose_test_frame(program: Program, matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """Readings, the image that they decode to, and the tolerance that float32 engines need.

    The tolerance is measured: the program runs in float32 with noise added at every step. Frames
    are tried until one is insensitive to that, and failing that the least sensitive is taken.
    """
    generator = torch.Generator().manual_seed(0)

    def disturb(value: Tensor) -> Tensor:
        level = value.double().square().mean(1, keepdim=True).sqrt().float()
        noise = torch.randn(value.shape, generator=generator, dtype=value.dtype, device="cpu")
        return value + _NOISE * level * noise

    exact, noisy = Interpreter(program), Interpreter(program, torch.float32, disturb=disturb)
    random = np.random.default_rng(0)
    trials = []
    for low, high in _PIXEL_RANGES:
        readings = (matrix @ random.uniform(low, high, matrix.shape[1])).astype(np.float32)
        frames = np.tile(readings, (_NOISY_COPIES, 1))
        image = exact(frames[:1], loop_limit=TEST_LOOP_LIMIT).images.flatten()
        with torch.autocast("cpu", enabled=False):
            copies = noisy(frames, loop_limit=TEST_LOOP_LIMIT).images.flatten(1)
        error = float((copies - image).norm(dim=1).max())
        size = float(image.norm())
        # A blank image tests little, and has no relative error: it is the last resort.
        tolerance = max(_LEAST_TOLERANCE, _MARGIN * error / size) if size else _LEAST_TOLERANCE
        if _MARGIN * error < size or error == 0:
            trials.append((not size, tolerance, readings, image.numpy()))
        if _MARGIN * error < _LEAST_TOLERANCE * size:
            break
    if not trials:
        raise ValueError(
            "the solver diverges: on every trial frame its first iterations overflow float32, or "
            "are swamped by its rounding. Use a smaller step or learning rate"
        )
    _, tolerance, readings, expected = min(trials, key=lambda trial: trial[:2])
    return readings, expected, tolerance
