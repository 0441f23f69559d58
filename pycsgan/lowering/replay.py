"""Chooses the frame that an engine replays before it starts, and how far off it may be."""

import numpy as np
import torch
from torch import Tensor

from pycsgan.lowering.interpreter import Interpreter
from pycsgan.operators.storage import Sensor, squared_norm
from pycsgan.runtime.program import TEST_LOOP_LIMIT, Program

# Noise on every product, relative to its RMS, and far above the rounding of float32 sums. Copies
# come in pairs with opposite noise, so a ReLU gate or a first step of Adam that is near enough to
# zero for rounding to flip it is flipped in one copy of the pair.
_NOISE = 1e-5
_PAIRS = 2
_MARGIN = 10
_TOLERANCES = (1e-3, 0.99)


def choose_test_frame(program: Program, matrix: Sensor) -> tuple[np.ndarray, np.ndarray, float]:
    """Readings, the image that they decode to, and the tolerance that float32 engines need.

    The tolerance is measured: the program runs in float32 with noise added at every step. Frames
    are tried until one is insensitive to that, and failing that the least sensitive is taken.
    They come from made-up images, so the file holds nothing of its author's data.
    """
    generator = torch.Generator().manual_seed(0)

    def disturb(value: Tensor) -> Tensor:
        level = value.double().square().mean(1, keepdim=True).sqrt().float()
        noise = torch.empty_like(value[:_PAIRS]).normal_(0, _NOISE, generator=generator)
        return value + level * torch.cat([noise, -noise])

    exact, noisy = Interpreter(program), Interpreter(program, torch.float32, disturb=disturb)
    random = np.random.default_rng(0)
    # Pixels up to this bright make A^T y of order 1, whatever the units of A.
    matched = len(matrix) / squared_norm(matrix)
    trials = []
    for low, high in ((0, 1), (0, 0.25), (-1, 1), (0, matched), (0, 0.01), (0, 255)):
        frame = torch.from_numpy(matrix @ random.uniform(low, high, (matrix.shape[1],))).float()
        image = exact(frame[None], loop_limit=TEST_LOOP_LIMIT).images.flatten()
        with torch.autocast("cpu", enabled=False):
            copies = noisy(frame.expand(2 * _PAIRS, -1), loop_limit=TEST_LOOP_LIMIT).images
        error, size = float((copies.flatten(1) - image).norm(dim=1).max()), float(image.norm())
        if error == size == 0:
            # A blank image tests little: it is the last resort.
            trials.append((np.inf, frame, image, 0.0))
        elif 2 * error < size:
            trials.append((error / size, frame, image, _MARGIN * error / size))
            if _MARGIN * error < _TOLERANCES[0] * size:
                break
    if not trials:
        raise ValueError(
            "the solver diverges: on every trial frame its first iterations overflow float32, or "
            "are swamped by its rounding. Use a smaller step or learning rate"
        )
    _, frame, image, tolerance = min(trials, key=lambda trial: trial[0])
    return frame.numpy(), image.numpy(), float(np.clip(tolerance, *_TOLERANCES))
