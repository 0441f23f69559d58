"""OneNet's encoder-decoders. Each maps (B, C, H, W) on [-1, 1] to an image and its latent."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from pycsgan.models.channelwise import ChannelwiseDense
from pycsgan.models.layers import Shape, Stage, plan_stages

REFERENCE_IMAGES = 25
"""The size of virtual batch norm's reference batch."""

_HALVINGS = 3
_PUBLISHED_DEVIATION = 0.005


def plan_halvings(shape: Shape) -> tuple[list[Stage], tuple[int, int]]:
    """Return up to three stages that halve an image, and the grid that they leave."""
    stages, grid = plan_stages(shape)[0][:_HALVINGS], (shape[1], shape[2])
    for stage in stages:
        grid = -(-grid[0] // stage.stride[0]), -(-grid[1] // stage.stride[1])
    return stages, grid


def same_size(inputs: int, outputs: int, kernel: int) -> nn.Sequential:
    """A convolution that keeps the size. An even kernel has its extra padding at the far end."""
    padding = nn.ZeroPad2d(((kernel - 1) // 2, kernel // 2) * 2)
    return nn.Sequential(padding, nn.Conv2d(inputs, outputs, kernel))


def initialise_as_published(module: nn.Module) -> None:
    """Draw weights from a normal of deviation 0.005, cut at two deviations, and zero the biases."""
    for name, parameter in module.named_parameters():
        if parameter.ndim > 1:
            limit = 2 * _PUBLISHED_DEVIATION
            nn.init.trunc_normal_(parameter, std=_PUBLISHED_DEVIATION, a=-limit, b=limit)
        elif name.endswith("bias"):
            nn.init.zeros_(parameter)


class VirtualBatchNorm(nn.Module):
    """Normalises each image by a fixed reference batch, so that no image affects another.

    In training mode the last `REFERENCE_IMAGES` rows are that batch, and each other image counts
    as one more member of it. Eval mode uses the statistics of the last reference batch seen.
    """

    mean: Tensor
    variance: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(channels))
        self.bias = nn.Parameter(torch.zeros(channels))
        self.register_buffer("mean", torch.zeros(channels))
        self.register_buffer("variance", torch.ones(channels))

    def forward(self, x: Tensor) -> Tensor:
        if not self.training:
            return functional.batch_norm(x, self.mean, self.variance, self.weight, self.bias)
        if len(x) < REFERENCE_IMAGES:
            raise ValueError(
                f"in training mode a batch must end with {REFERENCE_IMAGES} reference images, "
                f"but it has {len(x)} rows; call eval() to project images"
            )
        x = x.to(self.weight.dtype)
        variance, mean = torch.var_mean(x[-REFERENCE_IMAGES:], (0, 2, 3), correction=0)
        self.mean.copy_(mean.detach())
        self.variance.copy_(variance.detach())
        own_variance, own_mean = torch.var_mean(x, (2, 3), correction=0)
        share = x.new_full((len(x), 1), 1 / (REFERENCE_IMAGES + 1))
        share[-REFERENCE_IMAGES:] = 0
        between = share * (1 - share) * (own_mean - mean).square()
        gain = self.weight * (variance.lerp(own_variance, share) + between + 1e-5).rsqrt()
        shift = self.bias - gain * mean.lerp(own_mean, share)
        return x * gain[..., None, None] + shift[..., None, None]


class PublishedNetwork(nn.Module):
    """The paper's network, with virtual batch norm, ELU and no skip connections.

    `width` is the first layer's channels; at the published 64 the latent has 1024.
    """

    reference_images = REFERENCE_IMAGES

    def __init__(self, shape: Shape, width: int = 64) -> None:
        super().__init__()
        stages, grid = plan_halvings(shape)
        widths = [2 * width * 2**level for level in range(len(stages) + 1)]
        steps = list(zip(widths, widths[1:], stages, strict=False))
        self.latent_shape = (widths[-1], *grid)

        def normed(layer: nn.Module, channels: int) -> nn.Module:
            return nn.Sequential(layer, VirtualBatchNorm(channels), nn.ELU())

        self.encoder = nn.Sequential(
            normed(same_size(shape[0], width, 4), width),
            normed(same_size(width, widths[0], 4), widths[0]),
            *(normed(nn.Conv2d(a, b, *_window(stage)), b) for a, b, stage in steps),
            ChannelwiseDense(widths[-1], grid[0] * grid[1]),
            normed(same_size(widths[-1], widths[-1], 2), widths[-1]),
        )
        # A transposed convolution of stride 1 is a convolution with its kernel turned round.
        self.decoder = nn.Sequential(
            *(normed(nn.ConvTranspose2d(b, a, *_window(stage)), a) for a, b, stage in steps[::-1]),
            normed(same_size(widths[0], width, 4), width),
            same_size(width, shape[0], 4),
        )
        initialise_as_published(self)

    def forward(self, v: Tensor) -> tuple[Tensor, Tensor]:
        latent = self.encoder(v)
        return self.decoder(latent), latent


class CompactNetwork(nn.Module):
    """A small network that starts as the identity, and learns a correction through skips.

    It halves the image at once, since layers at full size would take most of the time. `width` is
    the first layer's channels, and each further scale has half that many more.
    """

    reference_images = 0

    def __init__(self, shape: Shape, width: int = 32) -> None:
        super().__init__()
        stages, grid = plan_halvings(shape)
        widths = [shape[0], *(width + level * width // 2 for level in range(len(stages)))]
        steps = list(zip(widths, widths[1:], stages, strict=False))
        self.latent_shape = (widths[-1], *grid)
        self.down = nn.ModuleList(nn.Conv2d(a, b, *_window(stage)) for a, b, stage in steps)
        self.up = nn.ModuleList(nn.ConvTranspose2d(b, a, *_window(stage)) for a, b, stage in steps)
        self.after_down = nn.ModuleList(nn.Conv2d(c, c, 3, padding=1) for c in widths[1:-1])
        self.after_up = nn.ModuleList(nn.Conv2d(c, c, 3, padding=1) for c in widths[1:-1])
        self.channelwise = ChannelwiseDense(widths[-1], grid[0] * grid[1])
        self.mix = nn.Conv2d(widths[-1], widths[-1], 3, padding=1)
        for parameter in (*self.up[0].parameters(), self.channelwise.weight):
            nn.init.zeros_(parameter)

    def forward(self, v: Tensor) -> tuple[Tensor, Tensor]:
        x, skips = self.down[0](v), []
        for refine, down in zip(self.after_down, self.down[1:], strict=True):
            skips.append(x + refine(x.relu()))
            x = down(skips[-1].relu())
        x = x.relu()
        x = latent = (x + self.mix(x + self.channelwise(x))).relu()
        for level in reversed(range(len(skips))):
            x = self.up[level + 1](x) + skips[level]
            x = x + self.after_up[level](x.relu())
            x = x.relu() if level else x
        return v + self.up[0](x), latent


def _window(stage: Stage) -> tuple[tuple[int, int], tuple[int, int], tuple[int, int]]:
    return stage.kernel, stage.stride, stage.padding
