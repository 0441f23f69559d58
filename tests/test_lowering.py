"""Modules against their lowered graphs: values, gradients, refusals and instruction counts."""

import copy
import re

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from conformance_networks import gradient_program, gradient_target
from layer_zoo import READINGS, ZOO, Function, seeded
from torch import nn

from pycsgan import Decoder, models
from pycsgan.lowering.backward import differentiable, pull_back
from pycsgan.lowering.bounds import magnitude_bound
from pycsgan.lowering.graph import leaf, topological
from pycsgan.lowering.network import lower
from pycsgan.lowering.simplify import simplify
from pycsgan.lowering.tracing import UnsupportedLayerError

DEVICES = [
    "cpu",
    pytest.param(
        "cuda",
        marks=[pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")],
    ),
]


def run_eagerly(name):
    """Inputs, and what plain torch makes of them."""
    shape, make = ZOO[name]
    generator = torch.Generator().manual_seed(1)
    x, y = (torch.randn(4, *size, generator=generator) for size in (shape, [READINGS]))
    module = seeded(make).eval()
    x.requires_grad_()
    return x, y, module(x, y) if isinstance(module, Function) else module(x)


def assert_close(actual, expected):
    expected = expected.detach().flatten(1).numpy()
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-4 * np.abs(expected).max())


@pytest.mark.parametrize("name", ZOO)
def test_values_match_the_module(name):
    x, y, output = run_eagerly(name)
    network = lower(seeded(ZOO[name][1]), x.shape[1:], READINGS)
    assert network.output_shape == output.shape[1:]
    assert_close(network.evaluate(x.detach().flatten(1).numpy(), y.numpy()), output)


@pytest.mark.parametrize("name", ZOO)
@pytest.mark.parametrize("device", DEVICES)
def test_native_gradients_match_autograd(name, device):
    x, y, output = run_eagerly(name)
    error = output.flatten(1) - torch.from_numpy(gradient_target(output[0].numel()))
    (expected,) = torch.autograd.grad(error.square().sum(), x)
    decoder = Decoder.from_program(gradient_program(name), device=device, threads=1)
    assert_close(decoder(torch.cat([y, x.detach().flatten(1)], 1).numpy()), expected)


def test_the_bound_on_a_saturating_network_is_tight():
    gains, shifts = torch.tensor([-2.0, 0.5]), torch.tensor([1.0, -3.0])
    module = Function(lambda x, y: x.tanh() * gains + shifts + y[:, :2].sigmoid())
    assert magnitude_bound(lower(module, (2,), READINGS).output).tolist() == [4, 4.5]
    assert magnitude_bound(lower(nn.ELU(), (2,), READINGS).output).min() > 1e40


def outline(*outputs):
    """The operations that run on each iteration."""
    return " ".join(n.op.name for n in topological(outputs) if n.op is not None and n.varies)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("batch-norm-dense", "DENSE DENSE"),
        ("batch-norm-between", "GATHER CONV_TRANSPOSED CONV GATHER"),
        ("linear-composed", "DENSE"),
        ("linear-bottleneck", "DENSE DENSE"),
        ("conv-whole-input", "DENSE"),
        ("conv-then-linear", "DENSE"),
        ("conv-then-pointwise", "GATHER CONV GATHER"),
        ("dense-then-conv", "DENSE"),
        ("transposed-from-1x1", "DENSE CONV_TRANSPOSED GATHER"),
        ("dense-to-grid", "DENSE CONV_TRANSPOSED GATHER"),
        ("grid-to-dense", "GATHER CONV DENSE"),
        ("tanh-to-unit", "DENSE"),
        ("clamp", "DENSE DENSE"),
        ("relu-method", "DENSE DENSE"),
        ("joined-with-y", "DENSE"),
        ("tiled-y", "GATHER CONV GATHER"),
        ("residual-block", "GATHER CONV CONV GATHER"),
        ("upsample-conv", "GATHER CONV_TRANSPOSED GATHER"),
        ("upsample-pad-conv", "GATHER CONV_TRANSPOSED GATHER"),
    ],
)
def test_layers_are_fused(name, expected):
    shape, make = ZOO[name]
    assert outline(lower(seeded(make), shape, READINGS).output) == expected


def test_a_dcgan_is_one_instruction_a_layer_in_each_direction():
    generator = seeded(lambda: models.ConditionalGenerator((1, 16, 16), READINGS, 8, 4, (0, 1)))
    network = lower(generator, (8,), READINGS)
    image = differentiable(network.output)
    (gradient,) = simplify([pull_back(image, leaf(image.size), network.input)])
    forward = "DENSE CONV_TRANSPOSED CONV_TRANSPOSED"
    assert outline(gradient) == f"{forward} MAP CONV CONV DENSE_TRANSPOSED"


def changed_through_a_view(x, y):
    h = x + 1
    h.view(len(h), -1).relu_()
    return h


def assigned(x, y):
    h = x.clone()
    h[:, 0] = 0
    return h


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        (nn.GELU(), "gelu in G.1 (GELU)"),
        (nn.PReLU(), "prelu in G.1 (PReLU)"),
        (nn.MaxPool2d(2), "max_pool2d in G.1 (MaxPool2d)"),
        (nn.GroupNorm(1, 2), "group_norm in G.1 (GroupNorm)"),
        (nn.Conv2d(2, 2, 1, groups=2), "groups must be 1"),
        (nn.Upsample(scale_factor=2, mode="bilinear"), "got 'bilinear'"),
        (nn.BatchNorm2d(2, track_running_stats=False), "normalises by the batch"),
        (nn.LeakyReLU(-0.5), "must not be negative"),
        (nn.Softplus(threshold=1), "threshold"),
        (lambda x, y: F.dropout(x, 0.5), "training=self.training"),
        (lambda x, y: x + torch.randn_like(x), "random"),
        (lambda x, y: x + torch.randn(1, 2, 4, 4), "random"),
        (lambda x, y: x.exp(), "exp in G (Function)"),
        (lambda x, y: x * x, "both factors"),
        (lambda x, y: 1 / x, "rdiv"),
        (lambda x, y: x if x[:, 0, 0, 0].tolist()[0] > 0 else -x, "tolist"),
        (lambda x, y: x.long(), "long"),
        (lambda x, y: x.to(torch.int32), "to in G "),
        (lambda x, y: x - x.mean(0), "average pooling"),
        (lambda x, y: x.transpose(0, 1), "batch axis"),
        (lambda x, y: x.flip(0), "batch axis"),
        (lambda x, y: x + torch.arange(len(x)).view(-1, 1, 1, 1), "batch axis"),
        (lambda x, y: F.conv2d(x, x), "only its first argument"),
        (lambda x, y: x * len(x), "differs from the module"),
        (lambda x, y: (x, x), "got tuple"),
        (lambda x, y: torch.zeros_like(x), "got a constant"),
        (changed_through_a_view, "changed in place"),
        (assigned, "setitem"),
    ],
)
def test_anything_else_is_refused_by_name(layer, message):
    if isinstance(layer, nn.Module):
        module = nn.Sequential(nn.Identity(), layer)
    else:
        module = Function(layer)
    with pytest.raises(UnsupportedLayerError, match=re.escape(message)):
        lower(module, (2, 4, 4), READINGS, "G")


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
def test_the_module_is_left_as_it_was(dtype):
    layers = nn.utils.spectral_norm(nn.Linear(3, 4)), nn.BatchNorm1d(4), nn.Dropout()
    module = nn.Sequential(*layers).to(dtype)
    module(torch.ones(2, 3, dtype=dtype).cumsum(0))  # leaves a weight that deepcopy refuses
    state, weight = copy.deepcopy(module.state_dict()), module[0].weight
    random_state = torch.get_rng_state()
    lower(module, (3,), READINGS)
    torch.testing.assert_close(module.state_dict(), state, rtol=0, atol=0)
    assert module[0].weight is weight
    assert all(part.training and not part._forward_hooks for part in module.modules())
    assert torch.equal(torch.get_rng_state(), random_state)


def test_lowering_ignores_the_callers_modes():
    with torch.inference_mode(), torch.autocast("cpu"):
        module = nn.Linear(3, 2)
        network = lower(module, (3,), READINGS)
    assert_close(network.evaluate(np.zeros((1, 3)), np.zeros((1, READINGS))), module.bias[None])


def test_a_forward_in_inference_mode_that_saturates_is_lowered():
    module = Function(torch.inference_mode()(lambda x, y: ((x - 30).tanh() + 1) / 2))
    assert lower(module, (1,), READINGS).evaluate(np.array([[30]]), np.zeros((1, READINGS))) == 0.5


def test_only_a_second_argument_that_could_be_y_is_given_it():
    class Optional(nn.Module):
        def forward(self, x, y=None):
            return x if y is None else x + y

    class Switch(nn.Module):
        def forward(self, x, negate=False):
            return -x if negate else x

    ones = np.ones((1, READINGS))
    for module, expected in ((Optional(), 3), (nn.DataParallel(Optional()), 3), (Switch(), 1)):
        assert (lower(module, (READINGS,), READINGS).evaluate(ones, 2 * ones) == expected).all()


def test_a_module_that_does_not_fit_its_input_is_named():
    with pytest.raises(ValueError, match=r"G\.1 \(ConvTranspose2d\) failed .* shape \(2, 4\)"):
        lower(nn.Sequential(nn.ReLU(), nn.ConvTranspose2d(4, 1, 3)), (4,), READINGS, "G")


def test_weights_that_are_not_finite_are_refused():
    module = nn.Linear(3, 2)
    module.weight.data[0, 0] = torch.nan
    with pytest.raises(ValueError, match="NaN or infinity"):
        lower(module, (3,), READINGS)
