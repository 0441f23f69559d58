"""The linear estimate for an operator that is too large to be made dense."""

from dataclasses import dataclass, field
from typing import cast

import numpy as np
import torch
from torch import Tensor

from pycsgan.operators import Operator
from pycsgan.operators.grid import Grid
from pycsgan.operators.maps import Diagonal, Gather, LinearMap, Matrix, Sum, chain, entries
from pycsgan.operators.matrices import BlockGroup, block_groups
from pycsgan.training.examples import Examples, in_parts, mean_image
from pycsgan.training.linear import LinearModel, Spectrum, fit_linear
from pycsgan.training.noise import NoiseLevels, SnrDb

_MOST_LAG = 4  # A pixel's neighbour in the same channel is this near, even with colour last.
_LEAST_CORRELATION = 0.5


@dataclass(frozen=True)
class Windows:
    """Images that stand for every place in a frame, and their own block sensor."""

    examples: Examples
    sensor: Operator
    fitted: dict[tuple[int, ...], LinearModel[Tensor] | None] = field(default_factory=dict)
    """By a block's shape, so that a window and a frame share the work for whole blocks."""


def fit_structured(
    examples: Examples, operator: Operator, snr_db: SnrDb, windows: Windows | None = None
) -> LinearModel[LinearMap]:
    """As `fit_linear`, in time and memory that grow only as the images do.

    A block matrix gets the full Wiener gain within each block. Any other operator gets it along
    each of its singular vectors, and the mean image wherever it measures nothing. Any `windows`
    give the mean and the gains.
    """
    images = examples.training
    parts = in_parts(images)
    if windows is None:
        mean = mean_image(parts).flatten()
    else:
        window = mean_image(in_parts(windows.examples.training))
        colour = window.view(Grid.of(windows.sensor.image_shape).axes).mean((1, 2), keepdim=True)
        mean = colour.expand(Grid.of(operator.image_shape).axes).flatten()

    def variances(linear: LinearMap | None) -> Tensor:
        centred = (part.flatten(1).double() - mean for part in parts)
        mapped = centred if linear is None else map(linear.apply, centred)
        return sum((rows.square().sum(0) for rows in mapped), torch.tensor(0.0)) / len(images)

    def believed(linear: LinearMap) -> np.ndarray:
        """A direction in which the few training images happen to agree may still vary."""
        power = variances(linear).numpy()
        return power + power.mean() / len(images)

    spread = variances(operator)
    if not spread.any():
        raise ValueError("the images all give the same readings, so there is nothing to learn")
    mean_square = ((operator @ mean).square() + spread).mean().item()
    typical, sample = spread[spread > 0].median().item(), parts[0].flatten(1).double()
    noise = NoiseLevels.of(snr_db, mean_square, typical, operator.apply(sample))

    if operator.description["kind"] == "blockwise":
        gain, spectrum = _by_blocks(examples, operator, snr_db, windows)
    else:
        factors = operator.factors
        left, values, right = factors.left, factors.values, factors.right
        power = believed(right)
        gain = chain(left, Diagonal(power * values / (power * values**2 + noise.usual**2)), right.T)
        back = chain(Diagonal(1 / values), right.T)
        turn = _sums_and_differences(left.apply(operator.apply(sample - mean)))
        if turn is None:
            spectrum = Spectrum(left, power * values**2, back)
        else:
            along = believed(chain(right, Diagonal(values), turn))
            spectrum = Spectrum(chain(left, turn), along, chain(turn, back))
    whitening = (spread + spread.mean() / len(images) + noise.rms**2).rsqrt()
    deviation = variances(None).mean().sqrt().item()
    return LinearModel(operator, mean, deviation, gain, whitening, noise, spectrum)


def _sums_and_differences(departures: Tensor) -> LinearMap | None:
    """Turns pairs of neighbouring readings into their sum and difference, if they are alike.

    Noise is judged in the directions in which readings vary least. Pixels all vary as much as one
    another, so without their differences a bright frame could not be told from a noisy one. The map
    is orthogonal, and its own inverse.
    """
    count = departures.shape[1]

    def covariance(lag: int) -> float:
        return (departures[:, lag:] * departures[:, : count - lag]).mean().item()

    lag = max(range(1, min(_MOST_LAG, count // 2) + 1), key=covariance, default=None)
    if lag is None or covariance(lag) <= _LEAST_CORRELATION * covariance(0):
        return None
    places = np.arange(count)
    sign = np.where(places // lag % 2, -1, 1)
    partner = places + lag * sign
    paired = partner < count
    own = Diagonal(np.where(paired, sign * 0.5**0.5, 1))
    other = Gather(np.where(paired, partner, -1), count)
    return Sum([own, chain(other, Diagonal(np.full(count, 0.5**0.5)))])


def _blocks(images: Tensor, group: BlockGroup) -> Tensor:
    blocks: Tensor = group.pixels.apply(images.flatten(1)).reshape(-1, *group.shape)
    return blocks


def _fit_blocks(
    source: Examples, cut: BlockGroup, group: BlockGroup, gain: float, snr_db: SnrDb
) -> LinearModel[Tensor] | None:
    """The model of `group`'s blocks, from as much of each block in `cut`."""
    training, validation = (
        _blocks(images, cut)[:, :, : group.shape[1], : group.shape[2]]
        for images in (source.training, source.held_out)
    )
    # Blocks that never vary, or that the matrix does not reach, keep the mean image.
    if not np.any(group.matrix) or (training == training[0]).all():
        return None
    return fit_linear(training, validation, torch.tensor(group.matrix) * gain, snr_db)


def _by_blocks(
    examples: Examples, operator: Operator, snr_db: SnrDb, windows: Windows | None
) -> tuple[LinearMap, Spectrum]:
    scale = operator.description.get("gain", 1)

    def model_of(group: BlockGroup) -> LinearModel[Tensor] | None:
        if windows is None:
            return _fit_blocks(examples, group, group, scale, snr_db)
        if group.shape not in windows.fitted:
            (cut,) = block_groups(windows.sensor.image_shape, operator.description)
            windows.fitted[group.shape] = _fit_blocks(windows.examples, cut, group, scale, snr_db)
        return windows.fitted[group.shape]

    groups = block_groups(operator.image_shape, operator.description)
    fitted = [(group, model) for group in groups if (model := model_of(group)) is not None]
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
