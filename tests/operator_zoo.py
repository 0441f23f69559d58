"""Small operators of every kind, each beside a matrix that is built without the product's code."""

import functools

import numpy as np
from scipy.linalg import hadamard

from pycsgan import operators


def matrix_of(function, shape):
    """The matrix of a linear function of one image."""
    size = int(np.prod(shape))
    return np.stack([np.ravel(function(unit.reshape(shape))) for unit in np.eye(size)], 1)


def sign_changes(rows):
    return (np.diff(rows, axis=-1) != 0).sum(-1)


def walsh(size):
    natural = hadamard(size)
    return natural[np.argsort(sign_changes(natural))]


def dense(rows, shape, spoil=lambda A: A):
    A = spoil(np.random.default_rng(0).standard_normal((rows, int(np.prod(shape)))))
    return operators.dense(A, shape), A


def repeat_and_zero_rows(A):
    return np.vstack([A, A[:2], 0 * A[:1]])


def gaussian():
    A = np.random.default_rng(4).standard_normal((20, 96)) / np.sqrt(20)
    return operators.gaussian(20, (2, 6, 8), seed=4), A


def masked(operator, keep):
    return operator, np.eye(keep.size)[keep.ravel()]


def own_mask():
    keep = np.random.default_rng(0).random((7, 5)) < 0.6
    return masked(operators.mask(keep, (7, 5, 3)), np.dstack([keep] * 3))


def pixel_mask():
    keep = np.random.default_rng(1).random((3, 6, 5)) >= 0.3
    return masked(operators.pixel_mask((3, 6, 5), 0.3, seed=1), keep)


def block_mask():
    keep = np.ones((2, 9, 8), bool)
    keep[:, 3:6, 2:5] = False
    return masked(operators.block_mask((2, 9, 8), 3), keep)


def scattered_mask():
    keep = np.ones((10, 9), bool)
    for row, column in np.random.default_rng(2).integers(0, (9, 8), (4, 2)):
        keep[row : row + 2, column : column + 2] = False
    return masked(operators.scattered_mask((10, 9), 4, 2, seed=2), keep)


def downsample(shape, factor, channels_last=False):
    def shrink(image):
        planes = np.moveaxis(image, -1, 0) if channels_last else image
        rows, columns = (range(0, size, factor) for size in planes.shape[1:])
        small = [
            [[plane[r : r + factor, c : c + factor].mean() for c in columns] for r in rows]
            for plane in planes
        ]
        return np.moveaxis(small, 0, -1) if channels_last else small

    return operators.downsample(shape, factor), matrix_of(shrink, shape)


def signal_downsample():
    return operators.downsample((12,), 3), np.kron(np.eye(4), np.full((1, 3), 1 / 3))


def listed_hadamard():
    rows = [5, 0, 31, 18, 7]
    operator = operators.hadamard((4, 8, 3), ordering=rows)
    return operator, np.kron(hadamard(32)[rows], np.eye(3))


def pruned_hadamard():
    rows = [2, 0, 66, 64, 6]
    return operators.hadamard((2, 8, 16), ordering=rows), np.kron(np.eye(2), hadamard(128)[rows])


def matlab_hadamard():
    patterns = walsh(32)[:11].reshape(11, 8, 4, order="F")
    return operators.hadamard((8, 4), 11, order="F"), patterns.reshape(11, 32) * 1.0


def blockwise(shape, side, readings, joint=False):
    A = np.random.default_rng(3).standard_normal((readings, side * side * shape[0] ** joint))

    def measure(image):
        padded = np.pad(image, [(0, 0), (0, side), (0, side)])
        return [
            A @ part[..., row : row + side, column : column + side].ravel()
            for part in ([padded] if joint else padded)
            for row in range(0, shape[1], side)
            for column in range(0, shape[2], side)
        ]

    return operators.blockwise(A, shape, side), matrix_of(measure, shape)


def scaled():
    operator, matrix = downsample((1, 6, 7), 2)
    return 2000 * operator, 2000 * matrix


_MAKERS = {
    "dense": lambda: dense(12, (5, 7)),
    "dense-tall": lambda: dense(30, (4, 5)),
    "dense-one-row": lambda: dense(1, (3, 3)),
    "dense-repeated-rows": lambda: dense(9, (5, 5), repeat_and_zero_rows),
    "dense-binary": lambda: dense(20, (8, 8), lambda A: (A > 0) * 1.0),
    "gaussian": gaussian,
    "mask": own_mask,
    "mask-full": lambda: masked(operators.mask(np.ones((4, 4))), np.ones(16, bool)),
    "pixel-mask": pixel_mask,
    "block-mask": block_mask,
    "scattered-mask": scattered_mask,
    "downsample": lambda: downsample((3, 8, 8), 4),
    "downsample-ragged": lambda: downsample((7, 8, 3), 3, channels_last=True),
    "downsample-colour": lambda: downsample((5, 8, 3), 2, channels_last=True),
    "downsample-signal": signal_downsample,
    "hadamard": lambda: (operators.hadamard((2, 8, 8), 20), np.kron(np.eye(2), walsh(64)[:20])),
    "hadamard-three-stages": lambda: (operators.hadamard((32, 16), 99), walsh(512)[:99] * 1.0),
    "hadamard-pruned": pruned_hadamard,
    "hadamard-listed": listed_hadamard,
    "hadamard-matlab": matlab_hadamard,
    "blockwise": lambda: blockwise((2, 8, 8), 4, 5),
    "blockwise-ragged": lambda: blockwise((1, 10, 9), 4, 6),
    "blockwise-joint": lambda: blockwise((3, 5, 6), 3, 7, joint=True),
    "blockwise-one-block": lambda: blockwise((1, 4, 5), 6, 8),
    "scaled": scaled,
}
NAMES = list(_MAKERS)
STRUCTURED = [name for name in NAMES if not name.startswith(("dense", "gaussian"))]


@functools.cache
def example(name):
    """An operator, and the matrix that it should equal."""
    return _MAKERS[name]()
