import pytest
import torch
from torch import distributions

from pycsgan import models
from pycsgan.models.layers import plan_stages

SHAPES = [(1, 28, 28), (3, 64, 64), (2, 33, 10), (1, 1, 50), (1, 5, 7), (1, 2, 3)]


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_every_network_fits_any_image_size(shape):
    x, z, y = torch.rand(3, *shape), torch.randn(3, 6), torch.randn(3, 5)
    assert models.Generator(shape, 6, 2)(z).shape == x.shape
    assert models.ConditionalGenerator(shape, 5, 6, 2)(z, y).shape == x.shape
    assert models.DenseGenerator(shape, 6, (8,))(z).shape == x.shape
    assert models.ConditionalAutoencoder(shape, 5, 4, 2)(x, y).shape == x.shape
    assert models.Encoder(shape, 6, 2)(x).shape == z.shape
    assert models.ConditionalEncoder(shape, 5, 6, 2)(x, y).shape == z.shape
    assert models.DenseEncoder(shape, 6, (8,))(x).shape == z.shape


@pytest.mark.parametrize(("shape", "count"), [((1, 28, 28), 3), ((3, 64, 64), 4)])
def test_the_papers_sizes_reach_its_four_by_four_grid(shape, count):
    stages, grid = plan_stages(shape)
    assert (len(stages), grid) == (count, (4, 4))


@pytest.mark.parametrize("kind", [models.Generator, models.DenseGenerator])
def test_generators_span_their_pixel_range(kind):
    images = kind((1, 8, 8), 4, pixels=(10.0, 30.0)).eval()(1e5 * torch.randn(50, 4))
    assert (images.min().item(), images.max().item()) == pytest.approx((10, 30))


def test_discriminator_is_figure_one():
    """y, repeated over the last grid, passes through the 1x1 convolution with the features."""
    network = models.ConditionalEncoder((1, 28, 28), 5, 1, 2)
    x, y = torch.randn(3, 1, 28, 28), torch.randn(3, 5)
    mixer, features = network.head[0], network.features(x)
    on_features, on_y = mixer.weight[:, :, 0, 0].split([8, 5], dim=1)
    mixed = torch.einsum("oc,bchw->bohw", on_features, features)
    mixed = mixed + (y @ on_y.T + mixer.bias)[:, :, None, None]
    torch.testing.assert_close(network(x, y), network.head[1:](mixed))


def test_calibration_removes_the_sensors_units():
    generator = models.ConditionalGenerator((1, 8, 8), 5, 4, 2).eval()
    z, y = torch.randn(20, 4), torch.randn(20, 5)
    models.calibrate_conditions(generator, y)
    expected = generator(z, y)
    assert not torch.allclose(generator(z, y.flip(0)), expected, atol=1e-4)
    models.calibrate_conditions(generator, 2000 * y + 300)
    torch.testing.assert_close(generator(z, 2000 * y + 300), expected)


def test_vae_terms_are_the_likelihood_and_the_divergence():
    vae = models.VAE((1, 4, 4), latent=3, width=8).double()
    x, noise = (torch.rand(5, 1, 4, 4) > 0.5).double(), torch.randn(5, 3).double()
    mean, log_variance = vae.encoder(x).chunk(2, dim=1)
    posterior = distributions.Normal(mean, log_variance.exp().sqrt())
    pixels = distributions.Bernoulli(vae.generator(mean + posterior.scale * noise))
    divergence = distributions.kl_divergence(posterior, distributions.Normal(0.0, 1.0))
    expected = (-pixels.log_prob(x).sum((1, 2, 3)), divergence.sum(1))
    torch.testing.assert_close(vae(x, noise), expected)


def test_bad_shape_and_range_are_refused():
    with pytest.raises(ValueError, match=r"\(channels, height, width\), got \(28, 28\)"):
        models.Generator((28, 28))
    with pytest.raises(ValueError, match="low < high"):
        models.Generator((1, 8, 8), pixels=(1.0, 1.0))
