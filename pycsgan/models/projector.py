"""OneNet's projector as users hold it: a module in their layout and units, and its file."""

import os
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from pycsgan.models.layers import SIGNED, UNIT, PixelRange, Rescale
from pycsgan.models.layout import Layout
from pycsgan.models.onenet import CompactNetwork, PublishedNetwork
from pycsgan.models.tensor_file import TensorFormat

NETWORKS: dict[str, type[CompactNetwork | PublishedNetwork]] = {
    "compact": CompactNetwork,
    "published": PublishedNetwork,
}

_FORMAT = TensorFormat("projector file", b"CSGANPRJ", version=1, record_key="design")


class Projector(nn.Module):
    """Maps spoiled images (B, *shape), whose clean values span `pixels`, to natural ones.

    Hand it to `admm.compile` with any operator. Larger images are run on overlapping tiles.
    """

    def __init__(
        self, shape: Sequence[int], network: str, width: int, pixels: PixelRange = UNIT
    ) -> None:
        super().__init__()
        if network not in NETWORKS:
            raise ValueError(f"network must be one of {', '.join(NETWORKS)}, not {network!r}")
        self.shape = tuple(map(int, shape))
        self.layout = Layout(self.shape)
        self.pixels = float(pixels[0]), float(pixels[1])
        self.design = {
            "shape": self.shape,
            "network": network,
            "width": int(width),
            "pixels": self.pixels,
        }
        self.inward, self.outward = Rescale(pixels, SIGNED), Rescale(SIGNED, pixels)
        self.network = NETWORKS[network](self.layout.planes, width)

    def forward(self, v: Tensor) -> Tensor:
        if v.shape[1:] != self.shape:
            raise ValueError(
                f"this projector takes a batch of images of shape {self.shape}, "
                f"but got shape {tuple(v.shape)}"
            )
        image, _ = self.network(self.inward(self.layout.to_planes(v)))
        return self.layout.from_planes(self.outward(image))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the design and weights, with a checksum. A failed save leaves the old file."""
        _FORMAT.write(path, self.design, self.state_dict())

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Projector":
        """Read a saved projector, on the CPU in eval mode. No code in the file is run."""
        design, tensors = _FORMAT.read(path)
        # Nothing is allocated for the design, so memory is bounded by the file's size.
        with torch.device("meta"):
            projector = cls(**design)
        projector.load_state_dict(tensors, assign=True)
        return projector.eval()
