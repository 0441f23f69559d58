"""The CUDA kernels that can be pinned, for tests that must reach those that tuning passes over."""

import numpy as np
import torch
from conformance import Case
from conformance_instructions import mixture, start

from pycsgan.lowering.interpreter import interpret
from pycsgan.runtime.program import Activation, Op

DIRECT, TILED, FUSED, SPLIT, HALF = "xyz", "abcde", "f", "ghijklm", "ABCDEFG"
FLOAT_FAMILIES = (
    ("block", "cluster2", "cluster4", "cluster8", "cluster16"),
    (*(f"layers:{letter}" for letter in DIRECT + FUSED), "overlap:x"),
    (*(f"layers:{letter}" for letter in TILED), "overlap:b"),
    (*(f"layers:{letter}" for letter in SPLIT), "overlap:g"),
)
HALF_FAMILY = tuple(f"layers:{letter}" for letter in HALF)


def gpu_can_run(kernels):
    path, _, letter = kernels.partition(":")
    needed = 9 if path.startswith(("cluster", "overlap")) else 8 if letter in set(SPLIT) else 7
    return torch.cuda.get_device_capability()[0] >= needed


def _long_sum(random):
    """Terms of one sign, in which a bias towards zero adds up, far outside half precision."""
    builder = start(random, 24)
    terms = mixture(builder, random, 8192, scale=1e12, activation=Activation.RELU)
    weight = random.uniform(0, 1e-17, (24, 8192))
    return builder.finish(builder.compute(Op.DENSE, 24, terms, weight=weight))


LONG_SUM = Case("long_sum", _long_sum)
# Eight roundings of float32. Leaving the whole sum to the tensor cores gives many times as much.
FLOAT32_ERROR = 8 * 2.0**-23


def long_sum_error(images):
    exact = interpret(LONG_SUM.program, LONG_SUM.frames(len(images))).images.numpy()
    return np.linalg.norm(images.ravel() - exact.ravel()) / np.linalg.norm(exact)
