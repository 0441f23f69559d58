"""Small modules that between them use every supported layer, in each of its forms."""

import warnings

import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils import parametrizations, spectral_norm

from pycsgan.models import ChannelwiseDense

READINGS = 6


class Function(nn.Module):
    """Its forward is `body(x, y, *layers)`."""

    def __init__(self, body, *layers):
        super().__init__()
        self.body, self.layers = body, nn.ModuleList(layers)

    def forward(self, x, y):
        return self.body(x, y, *self.layers)


def randomise(module, seed):
    """Seeded weights that keep values near 1, and batch statistics that are far from trivial."""
    generator = torch.Generator().manual_seed(seed)
    for name, value in module.state_dict().items():
        if value.is_floating_point() and not name.endswith(("_u", "_v")):
            draw = torch.randn(value.shape, generator=generator)
            if name.endswith("running_var"):
                draw = 0.5 + draw.abs()
            value.copy_(draw / value[0].numel() ** 0.5 if value.ndim > 1 else draw / 2 + 0.2)
    return module


def seeded(make, seed=0):
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        return randomise(make(), seed)


def ramp(*shape):
    return torch.linspace(-1, 2, torch.Size(shape).numel()).reshape(shape)


def in_place(x, y, first, second):
    h = first(x)
    skip = h.clone()
    h.mul_(0.5).add_(0.1)
    F.leaky_relu(h, 0.1, inplace=True)
    h = h + 1
    h += second(skip.tanh_())
    h -= 1
    h /= 3
    return torch.relu_(h)


def shape_logic(x, y, layer):
    if x.dim() == 2:
        x = x.view(len(x), 2, -1, 3)
    batch, channels, height, width = x.shape
    assert channels == 2
    ones = torch.ones(batch, 1, height, width, device=x.device, dtype=x.dtype)
    return layer(torch.cat([x, ones], dim=1)).view(x.size(0), -1)


def u_net(x, y, down, middle, up, merge):
    skip = F.relu(down(x))
    deep = F.elu(middle(F.avg_pool2d(skip, 2)))
    return x + merge(torch.cat([torch.tanh(up(deep)), skip, x], 1))


def tiled(x, y, layer):
    grid = y[:, :, None, None].expand(-1, -1, *x.shape[2:])
    return layer(torch.cat((x, grid), 1))


def repeated(x, y, layer):
    grid = x.view(-1, 4, 1, 1).repeat(1, 1, 5, 4)
    return layer(torch.cat([y.unsqueeze(-1).unsqueeze(-1).repeat(1, 1, 5, 4), grid], dim=1))


def joined_then_normalised(x, y, first, norm, second):
    return second(F.relu(norm(torch.cat([first(x), y, x], -1))))


def even_same():
    with warnings.catch_warnings(action="ignore"):  # torch warns, once, of a padded copy
        layer = nn.Conv2d(2, 3, (4, 2), padding="same")
        layer(torch.zeros(1, 2, 5, 4))
    return layer


def chain(*makers):
    return lambda: nn.Sequential(*(make() for make in makers))


def function(body, *makers):
    return lambda: Function(body, *(make() for make in makers))


def linear(*args, **kwargs):
    return lambda: nn.Linear(*args, **kwargs)


def conv(*args, **kwargs):
    return lambda: nn.Conv2d(*args, **kwargs)


def up(*args, **kwargs):
    return lambda: nn.ConvTranspose2d(*args, **kwargs)


def between_dense(make):
    return (5,), chain(linear(5, 9), make, linear(9, 4))


def calling(body):
    return (5,), function(lambda x, y, a, b: b(body(a(x))), linear(5, 9), linear(9, 4))


def on_image(body):
    return (2, 5, 6), function(lambda x, y, a: body(torch.tanh(a(x))), conv(2, 3, 3, padding=1))


ZOO = {
    "linear": ((7,), linear(7, 5)),
    "linear-no-bias": ((7,), linear(7, 5, bias=False)),
    "linear-on-last-axis": ((3, 4), chain(linear(4, 5), nn.Tanh)),
    "linear-bottleneck": ((9,), chain(linear(9, 2), linear(2, 9))),
    "linear-composed": ((3,), chain(linear(3, 9), linear(9, 4))),
    "linear-function": ((4,), function(lambda x, y: F.linear(x, ramp(3, 4), bias=ramp(3)))),
    "matmul": ((4,), function(lambda x, y: (x @ ramp(4, 6) - y).matmul(ramp(6, 2)))),
    "identity": ((2, 3), nn.Identity),
    "conv": ((3, 7, 6), conv(3, 4, 3, padding=1)),
    "conv-strided-odd": ((2, 7, 9), conv(2, 5, (3, 4), (2, 3), (0, 2), bias=False)),
    "conv-dilated": ((2, 8, 7), conv(2, 3, (3, 2), padding=(2, 1), dilation=(2, 3))),
    "conv-same-even": ((2, 5, 4), even_same),
    "conv-valid": ((1, 5, 4), conv(1, 2, 2, padding="valid")),
    "conv-reflect": ((2, 5, 4), conv(2, 2, 3, padding=1, padding_mode="reflect")),
    "conv-circular": ((2, 5, 4), conv(2, 2, 3, padding=1, padding_mode="circular")),
    "conv-whole-input": ((3, 3, 4), conv(3, 5, (3, 4))),
    "conv-then-pointwise": ((2, 4, 5), chain(conv(2, 6, 3, 1, 1), conv(6, 2, 1), nn.Tanh)),
    "conv-then-linear": ((2, 4, 4), chain(conv(2, 3, 3, 1, 1), nn.Flatten, linear(48, 3))),
    "conv-function": ((2, 5, 5), function(lambda x, y: F.conv2d(x, ramp(3, 2, 2, 2), stride=2))),
    "conv1d": ((2, 13), lambda: nn.Conv1d(2, 3, 4, 2, 3, 2)),
    "conv1d-same": ((2, 9), lambda: nn.Conv1d(2, 3, 3, padding="same", dilation=2)),
    "transposed": ((3, 3, 4), up(3, 2, 4, 2, 1)),
    "transposed-output-padding": ((2, 3, 2), up(2, 3, (5, 3), (2, 3), (2, 0), (1, 2))),
    "transposed-dilated": ((2, 3, 3), up(2, 1, 3, 1, 1, dilation=2)),
    "transposed-from-1x1": ((5, 1, 1), chain(up(5, 3, (3, 4)), nn.ReLU, up(3, 2, 3, 2))),
    "transposed-then-pointwise": ((2, 3, 3), chain(up(2, 5, 4, 2, 1), conv(5, 1, 1))),
    "transposed1d": ((3, 5), lambda: nn.ConvTranspose1d(3, 2, 5, 3, 1, 2)),
    "batch-norm-dense": between_dense(lambda: nn.Sequential(nn.BatchNorm1d(9), nn.ReLU())),
    "batch-norm-after": ((2, 4, 5), chain(conv(2, 3, 3, 1, 1), lambda: nn.BatchNorm2d(3))),
    "batch-norm-before-padding": ((2, 4, 5), chain(lambda: nn.BatchNorm2d(2), conv(2, 3, 3, 1, 1))),
    "batch-norm-between": (
        (2, 5, 5),
        chain(up(2, 3, 2), nn.ReLU, lambda: nn.BatchNorm2d(3, affine=False), conv(3, 2, 3)),
    ),
    "batch-norm-signal": ((3, 5), lambda: nn.BatchNorm1d(3)),
    "batch-norm-joined": (
        (3,),
        function(joined_then_normalised, linear(3, 4), lambda: nn.BatchNorm1d(13), linear(13, 2)),
    ),
    "spectral-norm-hook": between_dense(lambda: spectral_norm(nn.Linear(9, 9))),
    "spectral-norm-transposed": ((2, 3, 3), lambda: spectral_norm(nn.ConvTranspose2d(2, 3, 3))),
    "spectral-norm": ((2, 4, 4), lambda: parametrizations.spectral_norm(nn.Conv2d(2, 3, 3))),
    "weight-norm": between_dense(lambda: parametrizations.weight_norm(nn.Linear(9, 9))),
    "dropout": between_dense(nn.Dropout),
    "dropout2d": ((2, 4, 4), chain(conv(2, 3, 3), nn.Dropout2d)),
    "dropout-function": calling(lambda h: F.dropout(h, 0.3, training=False)),
    "relu": between_dense(nn.ReLU),
    "relu-method": calling(lambda h: 0.3 * h.relu()),
    "relu6": calling(lambda h: F.relu6(5 * h)),
    "leaky-relu": between_dense(lambda: nn.LeakyReLU(0.2, inplace=True)),
    "leaky-relu-function": calling(F.leaky_relu),
    "elu": between_dense(lambda: nn.ELU(0.6)),
    "elu-function": calling(F.elu_),
    "softplus": between_dense(lambda: nn.Softplus(2.5)),
    "softplus-function": calling(F.softplus),
    "tanh": between_dense(nn.Tanh),
    "tanh-to-unit": ((5,), function(lambda x, y, a: (a(x).tanh() + 1) / 2, linear(5, 7))),
    "sigmoid": between_dense(nn.Sigmoid),
    "sigmoid-function": calling(lambda h: torch.sigmoid(input=h)),
    "hardtanh": between_dense(nn.Hardtanh),
    "clamp": calling(lambda h: h.clamp(-0.5, 0.7)),
    "clamp-one-side": calling(lambda h: torch.clamp(h, min=-0.3).clamp_max(0.4)),
    "clamp-wide": calling(lambda h: torch.clip(40 * h, -20, 1e9) / 40),
    "clamp-from-zero": calling(lambda h: h.clamp(0, torch.finfo(torch.float32).max)),
    "arithmetic": calling(lambda h: 2 - torch.div(-h, 3).tanh() * ramp(9) + ramp(1, 9)),
    "arithmetic-alpha": calling(lambda h: torch.sub(ramp(9), h.add(h.tanh(), alpha=2), alpha=3)),
    "constant-image": on_image(lambda h: ramp(5, 6) * h + ramp(3, 1, 6)),
    "position-bias": ((1, 4, 4), function(lambda x, y, a: a(x) + ramp(2, 2), conv(1, 3, 3))),
    "in-place": ((4,), function(in_place, linear(4, 8), linear(8, 8))),
    "casts": calling(lambda h: h.to(h.device).type_as(h).contiguous().tanh()),
    "residual": ((6,), function(lambda x, y, a: x + torch.tanh(a(x)) - y, linear(6, 6))),
    "residual-block": (
        (3, 4, 5),
        function(
            lambda x, y, a, b: F.relu(x + 0.5 * b(F.relu(a(x)))),
            conv(3, 4, 3, 1, 1),
            conv(4, 3, 3, 1, 1),
        ),
    ),
    "broadcast-add": (
        (2, 3, 4),
        function(
            lambda x, y, a, b: torch.tanh(a(x) + b(y)[..., None, None] + x.mean((2, 3), True)),
            conv(2, 2, 1),
            linear(READINGS, 2),
        ),
    ),
    "dense-to-grid": (
        (4,),
        chain(linear(4, 18), lambda: nn.Unflatten(1, (3, 2, 3)), nn.ReLU, up(3, 2, 4, 2, 1)),
    ),
    "dense-then-conv": (
        (2,),
        chain(linear(2, 80), lambda: nn.Unflatten(1, (4, 4, 5)), conv(4, 4, 3, 1, 1), nn.ELU),
    ),
    "grid-to-dense": ((3, 4, 5), chain(conv(3, 4, 3), nn.ELU, nn.Flatten, linear(24, 3))),
    "permute": on_image(lambda h: h.permute(0, 2, 3, 1).transpose(1, 2).reshape(-1, 90)),
    "squeeze": on_image(lambda h: torch.flatten(h[:, 1:2].squeeze(1).unsqueeze(3), 1)),
    "slices": on_image(lambda h: torch.stack(h.chunk(3, 1), -1)[:, 0, 1:, ::2].flip(2)),
    "reordered": on_image(
        lambda h: torch.hstack(h.roll(1, 2).index_select(1, torch.tensor([2, 0])).unbind(3))
    ),
    "pixel-shuffle": ((1, 3, 2), chain(conv(1, 8, 1), nn.Tanh, lambda: nn.PixelShuffle(2))),
    "shape-logic": ((12,), function(shape_logic, conv(3, 2, 3, 1, 1))),
    "joined-with-y": ((3,), function(lambda x, y, a: a(torch.cat([x, y], 1)), linear(9, 5))),
    "joined-output": ((3,), function(lambda x, y: torch.cat([y, x.tanh(), x, x], 1))),
    "joined-one-hot": (
        (3,),
        function(lambda x, y: torch.cat([x, F.one_hot(torch.full([len(x)], 2), 4)], 1).tanh()),
    ),
    "joined-rows": on_image(lambda h: F.avg_pool2d(torch.cat([h, -h], 2), 3)),
    "tiled-y": ((2, 4, 5), function(tiled, conv(8, 3, 3, 1, 1))),
    "tiled-y-pointwise": ((2, 4, 5), function(tiled, conv(8, 3, 1))),
    "tiled-y-transposed": ((2, 3, 4), function(tiled, up(8, 2, 4, 2, 1))),
    "tiled-latent": ((4,), function(repeated, conv(10, 2, 4, 2, 1))),
    "skip-connections": (
        (2, 6, 4),
        function(u_net, conv(2, 3, 3, 1, 1), conv(3, 4, 1), up(4, 2, 2, 2), conv(7, 2, 3, 1, 1)),
    ),
    "upsample": ((2, 3, 4), lambda: nn.Upsample(scale_factor=2)),
    "upsample-uneven": on_image(lambda h: F.interpolate(h, size=(7, 4))),
    "upsample-exact": on_image(lambda h: F.interpolate(h, scale_factor=1.5, mode="nearest-exact")),
    "upsample1d": ((2, 5), chain(lambda: nn.Upsample(15), lambda: nn.Conv1d(2, 2, 3))),
    "upsample-conv": (
        (2, 3, 4),
        chain(lambda: nn.UpsamplingNearest2d(None, 2), conv(2, 3, 3, 1, 1)),
    ),
    "upsample-pad-conv": (
        (2, 3, 3),
        chain(lambda: nn.Upsample((6, 9)), lambda: nn.ZeroPad2d((1, 2, 2, 0)), conv(2, 3, (4, 3))),
    ),
    "upsample-dilated": (
        (2, 3, 3),
        chain(lambda: nn.Upsample((6, 6)), conv(2, 3, 3, padding=2, dilation=2)),
    ),
    "upsample-strided": ((2, 3, 3), chain(lambda: nn.Upsample((6, 6)), conv(2, 3, 3, 2, 1))),
    "channelwise": (
        (2, 4, 3),
        chain(conv(2, 5, 3, 1, 1), nn.ELU, lambda: ChannelwiseDense(5, 12), conv(5, 2, 2)),
    ),
    "channelwise-norm": (
        (3, 2, 2),
        chain(lambda: ChannelwiseDense(3, 4), lambda: nn.BatchNorm2d(3)),
    ),
    "channelwise-oblong": (
        (3, 4),
        function(lambda x, y: torch.einsum("nkp, pqk -> nkq", x, ramp(4, 6, 3)).tanh()),
    ),
    "pool": ((3, 6, 7), lambda: nn.AvgPool2d(2)),
    "pool-padded": on_image(lambda h: F.avg_pool2d(h, (3, 2), (2, 1), 1)),
    "pool-ceil": on_image(lambda h: F.avg_pool2d(h, 3, 2, 1, True, count_include_pad=False)),
    "pool-divisor": on_image(lambda h: F.avg_pool2d(h, 4, ceil_mode=True, divisor_override=3)),
    "pool-adaptive": on_image(lambda h: F.adaptive_avg_pool2d(h, (3, 4))),
    "pool-then-linear": ((3, 4, 4), chain(lambda: nn.AvgPool2d(2), nn.Flatten, linear(12, 1))),
    "pool1d": ((2, 11), chain(lambda: nn.AvgPool1d(3, 2, 1), lambda: nn.AdaptiveAvgPool1d(4))),
    "pad": on_image(lambda h: F.pad(h, (1, 0, -1, 2))),
    "pad-crop-conv": ((2, 5, 5), chain(lambda: nn.ZeroPad2d((1, -1, 0, -2)), conv(2, 2, 3, 1, 1))),
    "pad-permute-conv": (
        (1, 3, 3),
        function(lambda x, y, a: a(F.pad(x, (1, 1)).permute(0, 3, 1, 2)), conv(5, 2, (1, 2))),
    ),
    "pad-channels": on_image(lambda h: F.pad(h, (0, 1, 0, 0, 1, 0), value=0.5)),
    "pad-vector": calling(lambda h: F.pad(h[:, 2:], (0, 2)).sigmoid()),
    "pad-replicate": on_image(lambda h: F.pad(h, (2, 1, 0, 3), mode="replicate")),
}
"""Name: (the input's shape, a function that makes the module)."""
