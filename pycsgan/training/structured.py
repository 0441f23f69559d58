"""The linear estimate for an operator that is too large to be made dense."""

from dataclasses import dataclass
from typing import cast

import numpy as np
import torch
from torch import Tensor

from pycsgan.operators import Operator
from pycsgan.operators.grid import Grid
from pycsgan.operators.maps import Diagonal, Gather, LinearMap, Matrix, Sum, chain, entries
from pycsgan.operators.matrices import BlockGroup, block_groups
from pycsgan.training.linear import LinearModel, Spectrum, fit_linear, in_parts, mean_image
from pycsgan.training.noise import NoiseLevels, SnrDb


@dataclass(frozen=True)
class Examples:
    """Images of one shape."""

    training: Tensor
    held_out: Tensor


def fit_structured(
    examples: Examples,
    operator: Operator,
    snr_db: SnrDb,
    windows: tuple[Examples, Operator] | None = None,
) -> LinearModel[LinearMap]:
    """As `fit_linear`, in time and memory that grow only as the images do.

    A block matrix gets the full Wiener gain within each block. Any other operator gets it along
    each of its singular vectors, and the mean image wherever it measures nothing. `windows`, with
    their own block sensor, stand for every place in the frame, and give the mean and the gains.
    """
    images = examples.training
    parts = in_parts(images)
    if windows is None:
        mean = mean_image(parts).flatten()
    else:
        window = mean_image(in_parts(windows[0].training)).view(
            Grid.of(windows[1].image_shape).axes
        )
        mean = (
            window.mean((1, 2), keepdim=True).expand(Grid.of(operator.image_shape).axes).flatten()
        )

    def variances(linear: LinearMap | None) -> Tensor:
        centred = (part.flatten(1).double() - mean for part in parts)
        mapped = centred if linear is None else map(linear.apply, centred)
        return sum((rows.square().sum(0) for rows in mapped), torch.tensor(0.0)) / len(images)

    spread = variances(operator)
    if not spread.any():
        raise ValueError("the images all give the same readings, so there is nothing to learn")
    mean_square = ((operator @ mean).square() + spread).mean().item()
    typical, sample = spread[spread > 0].median().item(), parts[0].flatten(1).double()
    noise = NoiseLevels.of(snr_db, mean_square, typical, operator.apply(sample))

    if operator.description["kind"] == "blockwise":
        gain, spectrum = _by_blocks(examples, operator, snr_db, windows)
    else:
        left, values, right = vars(operator.factors).values()
        # A direction in which the few training images happen to agree is still to be believed.
        power = variances(right).numpy()
        power += power.mean() / len(images)
        gain = chain(left, Diagonal(power * values / (power * values**2 + noise.usual**2)), right.T)
        spectrum = Spectrum(left, power * values**2, chain(Diagonal(1 / values), right.T))
    whitening = (spread + spread.mean() / len(images) + noise.rms**2).rsqrt()
    deviation = variances(None).mean().sqrt().item()
    return LinearModel(operator, mean, deviation, gain, whitening, noise, spectrum)


def _blocks(images: Tensor, group: BlockGroup) -> Tensor:
    blocks: Tensor = group.pixels.apply(images.flatten(1)).reshape(-1, *group.shape)
    return blocks


def _by_blocks(
    examples: Examples, operator: Operator, snr_db: SnrDb, windows: tuple[Examples, Operator] | None
) -> tuple[LinearMap, Spectrum]:
    fitted = []
    for group in block_groups(operator.image_shape, operator.description):
        source, cut = examples, group
        if windows is not None:
            source, cut = (
                windows[0],
                next(block_groups(windows[1].image_shape, operator.description)),
            )
        training, validation = (
            _blocks(images, cut)[:, :, : group.shape[1], : group.shape[2]]
            for images in (source.training, source.held_out)
        )
        # Blocks that never vary, or that the matrix does not reach, keep the mean image.
        if np.any(group.matrix) and (training != training[0]).any():
            matrix = torch.tensor(group.matrix) * operator.description.get("gain", 1)
            fitted.append((group, fit_linear(training, validation, matrix, snr_db)))
    variances = np.concatenate([np.tile(m.spectrum.variances, group.count) for group, m in fitted])
    gains, axes, axis_gains, start = [], [], [], 0
    for group, model in fitted:
        own = Gather(np.arange(start, start + len(group.readings)), len(variances))
        start += len(own)
        gain, turn, axis_gain = (
            Matrix(cast(np.ndarray, part), group.count)
            for part in (
                model.gain.numpy(),
                entries(model.spectrum.axes),
                entries(model.spectrum.gain),
            )
        )
        gains.append(chain(group.readings, gain, group.pixels.T))
        axes.append(chain(group.readings, turn, own.T))
        axis_gains.append(chain(own, axis_gain, group.pixels.T))
    return Sum(gains), Spectrum(Sum(axes), variances, Sum(axis_gains))
