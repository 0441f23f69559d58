"""Where the colour is in a user's images."""

from dataclasses import dataclass

from torch import Tensor

from pycsgan.operators.grid import Grid


@dataclass(frozen=True)
class Layout:
    """How images of a user's shape are seen as (channels, height, width)."""

    shape: tuple[int, ...]

    @property
    def channels_last(self) -> bool:
        """Whether the last axis is short enough, and the shortest, to be taken for colour."""
        return Grid.of(self.shape).trailing > 1

    @property
    def planes(self) -> tuple[int, int, int]:
        """Channels, height and width. A signal is one row; further axes count as channels."""
        grid = Grid.of(self.shape)
        return grid.channels, grid.height, grid.width

    def to_planes(self, images: Tensor) -> Tensor:
        """Turn a batch of images, flat or not, into (B, channels, height, width)."""
        channels, height, width = self.planes
        if self.channels_last:
            return images.reshape(-1, height, width, channels).permute(0, 3, 1, 2)
        return images.reshape(-1, channels, height, width)

    def from_planes(self, planes: Tensor) -> Tensor:
        """Undo `to_planes`, giving (B, *shape)."""
        images = planes.permute(0, 2, 3, 1) if self.channels_last else planes
        return images.reshape(-1, *self.shape)
