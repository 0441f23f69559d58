"""How training spoils images on [0, 1]. Every random number is drawn for each image on its own."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from pycsgan.training.recipe import Batch

NOISE_FLOOR = 0.06
"""The least noise on any pixel under `broad`. A projector that has met clean pixels learns to keep
or sharpen them, and compressive sensing then drifts away from its best image."""

_MOST_HOLES = 12
_HOLE_SIDES = 0.05, 0.45  # Shares of the image's side.
_MOST_HOLE_AREA = 0.2
_CELL_SIDES = 2, 3, 4, 5


def published(batch: Batch) -> Tensor:
    """The authors' scheme: three images in ten are coarsened, then all get uneven noise."""
    shrunk = batch.rand() < 0.3
    ratio = torch.where(shrunk, _uniform(batch, 0.2, 0.95), 1.0)
    rows, columns = (_nearest(ratio, side) for side in batch.images.shape[2:])
    noise = _each(_uniform(batch, 0.05, 0.5)) * batch.randn(*batch.images.shape[1:])
    return _filter(batch.images, rows, columns) + noise * noise_map(batch)


def broad(batch: Batch) -> Tensor:
    """What ADMM hands a projector: holes or square cells at first, then noise of any strength.

    A fifth of the images get holes and a fifth are averaged over cells. The rest get stronger
    noise, which for a quarter of them is uneven as in the authors' scheme.
    """
    kind = batch.rand()
    holed, coarse = kind < 0.2, kind >= 0.8
    sides = kind.new_tensor(_CELL_SIDES)
    cell = torch.where(coarse, sides[(batch.rand() * len(sides)).long()], 1.0)
    rows, columns = (_cell_means(cell, side) for side in batch.images.shape[2:])
    images = _filter(batch.images, rows, columns)
    # The pseudo-inverse leaves zeros, which are black unless the user's pixels are signed.
    fill = batch.rand(1, 1, 1) * (batch.rand(1, 1, 1) < 0.2)
    images = torch.where(holes(batch) & _each(holed), fill, images)
    excess = (_log_uniform(batch, NOISE_FLOOR, 0.5) - NOISE_FLOOR) * ~(holed | coarse)
    uneven = torch.where(batch.rand(1, 1, 1) < 0.25, noise_map(batch).abs(), 1.0)
    return images + (NOISE_FLOOR + _each(excess) * uneven) * batch.randn(*images.shape[1:])


def noise_map(batch: Batch) -> Tensor:
    """For each channel, a coarse grid of unit variance, enlarged bicubically."""
    channels, *sides = batch.images.shape[1:]
    factors = []
    for side in sides:
        most = max(1, round(0.09 * side))
        table = torch.stack([_bicubic(cells, most, side) for cells in range(1, most + 1)])
        cells = (0.09 * side * batch.rand(channels)).round().clamp(min=1).long()
        factors.append(table.to(cells.device)[cells - 1])
    rows, columns = factors
    grid = 3**0.5 * (2 * batch.rand(channels, rows.shape[-1], columns.shape[-1]) - 1)
    return rows @ grid @ columns.mT


def holes(batch: Batch) -> Tensor:
    """A (B, 1, H, W) mask of one large rectangle or up to twelve small ones."""
    size = _log_uniform(batch, *_HOLE_SIDES)[:, None]
    most = (_MOST_HOLE_AREA / size**2).clamp(1, _MOST_HOLES)
    used = torch.arange(_MOST_HOLES, device=size.device) <= (most * batch.rand(1) - 0.5).clamp(0)
    rows, columns = (
        spans(batch, (side * size * (0.75 + 0.5 * batch.rand(_MOST_HOLES))).ceil(), side)
        for side in batch.images.shape[2:]
    )
    return ((rows * used[..., None]).float().mT @ columns.float() > 0)[:, None]


def spans(batch: Batch, lengths: Tensor, side: int) -> Tensor:
    """For (B, K) `lengths`, a (B, K, side) mask of runs that long, each at a random place."""
    starts = (batch.rand(lengths.shape[1]) * (side - lengths + 1)).floor()
    offsets = torch.arange(side, device=lengths.device) - starts[..., None]
    return (offsets >= 0) & (offsets < lengths[..., None])


def _nearest(ratio: Tensor, side: int) -> Tensor:
    """The (B, side, side) matrices that shrink and enlarge again, by nearest neighbours."""
    small = (ratio * side).round().clamp(min=1).long()[:, None]
    positions = torch.arange(side, device=ratio.device)
    return functional.one_hot(positions * small // side * side // small, side).float()


def _cell_means(cell: Tensor, side: int) -> Tensor:
    """The (B, side, side) matrices that average over runs of `cell` pixels."""
    index = torch.arange(side, device=cell.device) // cell[:, None]
    together = (index[:, :, None] == index[:, None, :]).float()
    return together / together.sum(2, keepdim=True)


def _bicubic(cells: int, most: int, side: int) -> Tensor:
    """The (side, most) matrix that enlarges the first `cells` of `most` values."""
    basis = torch.eye(cells)[None, None]
    enlarged = functional.interpolate(basis, (side, cells), mode="bicubic")[0, 0]
    return functional.pad(enlarged, (0, most - cells))


def _filter(images: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    return rows[:, None] @ images @ columns[:, None].mT


def _each(values: Tensor) -> Tensor:
    return values[:, None, None, None]


def _uniform(batch: Batch, low: float, high: float) -> Tensor:
    return low + (high - low) * batch.rand()


def _log_uniform(batch: Batch, low: float, high: float) -> Tensor:
    return _uniform(batch, math.log(low), math.log(high)).exp()
