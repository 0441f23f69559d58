"""The linear estimate for an operator that is too large to be made dense."""

import numpy as np
import torch
from torch import Tensor

from pycsgan.operators import Operator
from pycsgan.operators.maps import Diagonal, LinearMap, Matrix, Sum, chain
from pycsgan.operators.matrices import block_groups
from pycsgan.training.linear import LinearModel, NoiseLevels, fit_linear, in_parts, mean_image


def fit_structured(
    images: Tensor, held_out: Tensor, operator: Operator, snr_db: float | None
) -> LinearModel[LinearMap]:
    """As `fit_linear`, in time and memory that grow only as the images do.

    A block matrix gets the full Wiener gain within each block. Any other operator gets it along
    each of its singular vectors, and the mean image wherever it measures nothing.
    """
    parts = in_parts(images)
    mean = mean_image(parts).flatten()
    left, values, right = vars(operator.factors).values()

    def variances(linear: LinearMap | None) -> Tensor:
        centred = (part.flatten(1).double() - mean for part in parts)
        mapped = centred if linear is None else map(linear.apply, centred)
        return sum((rows.square().sum(0) for rows in mapped), torch.tensor(0.0)) / len(images)

    spread = variances(operator)
    if not spread.any():
        raise ValueError("the images all give the same readings, so there is nothing to learn")
    if snr_db is None:
        noise = NoiseLevels.unstated(spread[spread > 0].median().item())
    else:
        noise = NoiseLevels.stated(((operator @ mean).square() + spread).mean().item(), snr_db)

    if operator.description["kind"] == "blockwise":
        gain = _block_gain(images, held_out, operator, snr_db)
    else:
        # A direction in which the few training images happen to agree is still to be believed.
        power = variances(right).numpy()
        power += power.mean() / len(images)
        gain = chain(left, Diagonal(power * values / (power * values**2 + noise.usual**2)), right.T)
    whitening = (spread + spread.mean() / len(images) + noise.rms**2).rsqrt()
    return LinearModel(operator, mean, variances(None).mean().sqrt().item(), gain, whitening, noise)


def _block_gain(
    images: Tensor, held_out: Tensor, operator: Operator, snr_db: float | None
) -> LinearMap:
    terms = []
    for group in block_groups(operator.image_shape, operator.description):
        training, validation = (
            group.pixels.apply(examples.flatten(1)).reshape(-1, *group.shape)
            for examples in (images, held_out)
        )
        # Blocks that never vary, or that the matrix does not reach, keep the mean image.
        if np.any(group.matrix) and (training != training[0]).any():
            gain = fit_linear(training, validation, torch.tensor(group.matrix), snr_db).gain
            terms.append(chain(group.readings, Matrix(gain.numpy(), group.count), group.pixels.T))
    return Sum(terms)
