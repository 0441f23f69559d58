"""Layers wired together at random, so that the rewrites meet in ways that nobody planned."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from layer_zoo import READINGS, Function

from pycsgan.lowering.backward import differentiable, pull_back
from pycsgan.lowering.bounds import magnitude_bound
from pycsgan.lowering.emit import program_of
from pycsgan.lowering.graph import leaf
from pycsgan.lowering.interpreter import interpret
from pycsgan.lowering.network import lower
from pycsgan.lowering.simplify import simplify


def random_forward(seed, x, y):
    """Each step reads the last tensor, and perhaps an earlier one, all (B, C, H, W)."""
    random = np.random.default_rng(seed)

    def size(most=3):
        return int(random.integers(1, most + 1))

    def draw(*shape):
        return torch.from_numpy(random.standard_normal(shape) / np.prod(shape[1:]) ** 0.5)

    def other(h):
        return F.interpolate(tensors[random.integers(len(tensors))], h.shape[2:])

    def convolve(h, channels):
        kernel = size(), size()
        return F.conv2d(h, draw(channels, h.shape[1], *kernel), draw(channels), size(2), 1)

    def pointwise(h, channels):
        return F.conv2d(h, draw(channels, h.shape[1], 1, 1))

    def dense(h):
        shape = size(), size(), size()
        return (
            F.linear(h.flatten(1), draw(np.prod(shape), h.shape[1:].numel())).view(-1, *shape) + 0.3
        )

    steps = [
        lambda h: convolve(h, size()),
        lambda h: pointwise(h, size(6)),
        lambda h: F.conv_transpose2d(h, draw(h.shape[1], size(), size(), size()), stride=size(2)),
        dense,
        dense,
        F.relu,
        F.elu,
        lambda h: F.leaky_relu(h, 0.3) * 0.7,
        lambda h: h.tanh() / 2 + 0.5,
        lambda h: h.clamp(-0.37, 0.81),
        lambda h: h * draw(h.shape[1], 1, 1) + draw(h.shape[1], 1, 1),
        lambda h: draw(*h.shape[2:]) - h * draw(h.shape[3]),
        lambda h: h + pointwise(other(h), h.shape[1]),
        lambda h: h + other(h)[:, :1],
        lambda h: h - pointwise(h, h.shape[1]).sigmoid(),
        lambda h: torch.cat([h, other(h)], 1),
        lambda h: torch.cat([y[:, :2, None, None].expand(-1, -1, *h.shape[2:]), h], 1),
        lambda h: h + F.linear(y, draw(h.shape[1:].numel(), READINGS)).view(h.shape),
        lambda h: h.permute(0, *(1 + random.permutation(3)).tolist()),
        lambda h: h.repeat(1, size(2), 1, size(2))[:, :, -3:],
        lambda h: F.interpolate(h, scale_factor=(size(2), size(2))),
        lambda h: F.pad(h, (size() - 1, 1, 0, size() - 1)),
        lambda h: F.avg_pool2d(h, 2, size(2), 1),
    ]
    tensors = [x]
    for _ in range(random.integers(3, 14)):
        tensors.append(steps[random.integers(len(steps))](tensors[-1][:, :8, :9, :9]))
    return tensors[-1]


@pytest.mark.parametrize("seed", range(60))
def test_values_and_gradients_match_torch(seed):
    random = np.random.default_rng(seed)
    shape = random.integers(1, 5, 3).tolist()
    x, y = (torch.from_numpy(random.standard_normal((3, *size))) for size in (shape, [READINGS]))
    output = random_forward(seed, x.requires_grad_(), y).flatten(1)
    weights = torch.from_numpy(random.standard_normal(output.shape))
    (gradient,) = torch.autograd.grad((output * weights).sum(), x)

    network = lower(Function(lambda x, y: random_forward(seed, x, y)), shape, READINGS)
    assert (output.detach().abs().numpy() <= magnitude_bound(network.output) + 1e-9).all()
    image, cotangent = differentiable(network.output), leaf(network.output.size)
    nodes = simplify([image, pull_back(image, cotangent, network.input)])
    frames = torch.cat([x.detach().flatten(1), y, weights], 1)
    for node, expected in zip(nodes, (output.detach(), gradient.flatten(1)), strict=True):
        actual = interpret(
            program_of(node, [network.input, network.readings, cotangent]), frames
        ).images
        torch.testing.assert_close(actual, expected, rtol=1e-9, atol=1e-9)
