"""Runs a projector of one size on an image of another, as overlapping tiles that are blended."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from pycsgan.lowering.builder import ProgramBuilder
from pycsgan.operators.bands import Band, transposed_band
from pycsgan.operators.grid import Grid
from pycsgan.operators.maps import Gather

MAX_TILES = 1024
# Neighbours share at least this much of a tile's side, and fade into each other across it.
_OVERLAP = 1 / 4


def project_tiles(
    builder: ProgramBuilder, project: Callable[[int], int], tile: Grid, image: int
) -> int:
    """The buffer of `image` projected, where `project` maps the buffer of one tile to another."""
    grid = Grid.of(builder.program.shape)
    if grid == tile:
        return project(image)
    if (grid.leading, grid.trailing) != (tile.leading, tile.trailing):
        raise ValueError(
            f"the projector takes images with {_channels(tile)}, but shape "
            f"{builder.program.shape} has {_channels(grid)}"
        )
    (rows, row_band), (columns, column_band) = (
        _cover(grid.height, tile.height),
        _cover(grid.width, tile.width),
    )
    if len(rows) * len(columns) > MAX_TILES:
        raise ValueError(
            f"{grid.height}x{grid.width} images take {len(rows) * len(columns):,} tiles of "
            f"{tile.height}x{tile.width}; the limit is {MAX_TILES:,}"
        )
    positions = grid.positions()
    cuts = (Gather(positions[:, r[:, None], c], grid.size) for r in rows for c in columns)
    tiles = [project(builder.apply(cut, image)) for cut in cuts]

    mosaic = replace(tile, height=rows.size, width=columns.size)
    joined = np.arange(mosaic.size).reshape(len(rows), len(columns), *tile.axes)
    side_by_side = Gather(joined.transpose(2, 0, 3, 1, 4, 5), mosaic.size)
    blend = mosaic.separable(row_band, column_band) @ side_by_side
    return builder.apply(blend, _concatenate(builder, tiles))


def _channels(grid: Grid) -> str:
    if grid.channels == 1:
        return "one channel"
    return f"{grid.channels} channels {'last' if grid.trailing > 1 else 'first'}"


def _cover(length: int, side: int) -> tuple[np.ndarray, Band]:
    """The positions that each tile reads on one axis, and the band that blends them back."""
    if length <= side:
        # The image is mirrored out to the tile's size, and the extension thrown away.
        own = np.arange(length)
        extended = np.pad(own, ((side - length) // 2, (side - length + 1) // 2), "symmetric")
        return extended[None], (own[:, None] + (side - length) // 2, np.ones((length, 1)))
    overlap = int(side * _OVERLAP)
    count = -(-(length - overlap) // (side - overlap))
    reads = np.linspace(0, length - side, count).round().astype(int)[:, None] + np.arange(side)
    # A network is least right at its border, where this window and its slope both vanish.
    inset = np.minimum(np.arange(side), np.arange(side)[::-1]) + 0.5
    window = np.sin(np.pi / 2 * np.minimum(inset / max(overlap, 1), 1)) ** 2
    taps, weights = transposed_band((reads.reshape(-1, 1), np.tile(window, count)[:, None]), length)
    return reads, (taps, weights / weights.sum(1, keepdims=True))


def _concatenate(builder: ProgramBuilder, parts: list[int]) -> int:
    """Joins by halves: an instruction writes a whole buffer, so one by one would be quadratic."""
    if len(parts) == 1:
        return parts[0]
    middle = len(parts) // 2
    first, second = _concatenate(builder, parts[:middle]), _concatenate(builder, parts[middle:])
    split = builder.program.buffers[first]
    size = split + builder.program.buffers[second]
    head = builder.apply(Gather(np.arange(split), size).T, first)
    return builder.apply(Gather(np.arange(split, size), size).T, second, addend=head)
