"""OneNet's channel-wise dense layer."""

import torch
from torch import Tensor, nn


class ChannelwiseDense(nn.Module):
    """Mixes all the positions of each channel by that channel's own matrix, with no bias.

    Takes and gives (B, channels, *grid), where the grid has `positions` cells. `weight` is
    (channels, output position, input position).
    """

    def __init__(self, channels: int, positions: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(channels, positions, positions) * positions**-0.5)

    def forward(self, x: Tensor) -> Tensor:
        return torch.einsum("bcp,cqp->bcq", x.flatten(2), self.weight).reshape(x.shape)
