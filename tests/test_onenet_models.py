"""OneNet's networks, and the projector's file."""

from itertools import pairwise

import numpy as np
import pytest
import torch
from torch import nn

from pycsgan import admm, operators
from pycsgan.models import Projector
from pycsgan.models.classifiers import image_classifier, latent_classifier
from pycsgan.models.onenet import REFERENCE_IMAGES, PublishedNetwork, VirtualBatchNorm

FACE = (3, 64, 64)


def scrambled(shape, network, pixels=(0.0, 1.0)):
    """A projector in which no layer is zero and no statistic is trivial."""
    torch.manual_seed(0)
    projector = Projector(shape, network, 2, pixels)
    for name, value in projector.state_dict().items():
        value.uniform_(*((0.5, 1.5) if name.endswith("variance") else (-0.2, 0.2)))
    return projector.eval()


def test_the_published_network_has_the_published_size():
    with torch.device("meta"):
        network = PublishedNetwork(FACE).eval()
        image, latent = network(torch.empty(1, *FACE))
    assert image.shape[1:] == FACE
    assert latent.shape[1:] == network.latent_shape == (1024, 8, 8)
    channels = [3, 64, 128, 256, 512, 1024]
    one_way = sum(16 * a * b for a, b in pairwise(channels))
    weights = sum(p.numel() for p in network.parameters() if p.ndim > 1)
    assert weights == 2 * one_way + 1024 * 64**2 + 4 * 1024**2
    assert round(weights / 1e6, 1) == 30.7


def test_the_published_classifiers_have_the_published_depth():
    with torch.device("meta"):
        cases = [
            (image_classifier(FACE), FACE, 16),
            (latent_classifier((1024, 8, 8)), (1024, 8, 8), 6),
        ]
        for classifier, shape, blocks in cases:
            layers = list(classifier.modules())
            assert sum(getattr(each, "kernel_size", None) == (3, 3) for each in layers) == blocks
            assert layers[-1].in_features == 1024 * 4 * 4
            assert classifier(torch.empty(2, *shape)).shape == (2, 1)


def test_no_classifier_has_the_strided_1x1_convolution_that_crashes_torch():
    layers = [each for each in latent_classifier((4, 8, 8)).modules() if hasattr(each, "stride")]
    assert {each.stride for each in layers} == {(1, 1)}


def test_virtual_batch_norm_counts_an_image_as_one_more_member_of_the_reference():
    torch.manual_seed(0)
    layer = VirtualBatchNorm(3).double()
    nn.init.normal_(layer.weight), nn.init.normal_(layer.bias)
    images = 5 + 3 * torch.randn(2, 3, 4, 5, dtype=torch.float64)
    reference = torch.randn(REFERENCE_IMAGES, 3, 4, 5, dtype=torch.float64)

    def ordinary(batch):
        return nn.functional.batch_norm(batch, None, None, layer.weight, layer.bias, training=True)

    result = layer(torch.cat([images, reference]))
    for image, row in zip(images, result, strict=False):
        torch.testing.assert_close(row, ordinary(torch.cat([image[None], reference]))[0])
    torch.testing.assert_close(result[2:], ordinary(reference))
    torch.testing.assert_close(layer.eval()(reference[:1]), ordinary(reference)[:1])
    with pytest.raises(ValueError, match="call eval"):
        layer.train()(images)


def test_a_new_compact_projector_is_the_identity():
    v = torch.randn(2, 9, 12, 3)
    torch.testing.assert_close(
        Projector((9, 12, 3), "compact", 4, (-3.0, 200.0))(v), v, atol=1e-4, rtol=0
    )


@pytest.mark.parametrize("network", ["compact", "published"])
@pytest.mark.parametrize("shape", [(3, 20, 20), (9, 14, 3), (11, 7), (30,)])
def test_the_engine_runs_the_slides_updates_with_the_projector(network, shape):
    projector, A = scrambled(shape, network), operators.pixel_mask(shape, seed=1)
    y = A.measure(np.random.default_rng(0).random((2, *shape)))
    decoded = admm.compile(projector, A, rho=0.3, iterations=3, tolerance=0, threads=1).decode(y)
    z = A.least_squares(y)
    u = np.zeros_like(z)
    for _ in range(3):
        x = projector.double()(torch.from_numpy(z - u)).numpy(force=True)
        z = A.least_squares(y, 0.3, x + u)
        u += x - z
    np.testing.assert_allclose(decoded.image, z, atol=1e-4 * np.abs(z).max())


def test_images_of_another_shape_are_refused_by_the_module_and_tiled_by_admm():
    projector = Projector((1, 8, 8), "compact", 2).eval()
    with pytest.raises(ValueError, match=r"\(1, 8, 8\).*\(4, 1, 8, 16\)"):
        projector(torch.zeros(4, 1, 8, 16))
    A = operators.downsample((1, 12, 18), 2)
    y = A.measure(np.random.default_rng(0).random((1, 12, 18)))
    image = admm.compile(projector, A, iterations=2, threads=1)(y)
    np.testing.assert_allclose(image, A.least_squares(y), atol=1e-5)


@pytest.mark.parametrize("network", ["compact", "published"])
def test_a_saved_projector_comes_back_the_same(network, tmp_path):
    projector = scrambled((10, 8, 3), network, (-1.0, 3.0))
    projector.save(tmp_path / "p")
    loaded, v = Projector.load(str(tmp_path / "p")), torch.randn(2, 10, 8, 3)
    assert loaded.shape == (10, 8, 3)
    assert torch.equal(loaded(v), projector(v))


def test_a_damaged_or_foreign_file_is_refused(tmp_path):
    path = tmp_path / "p"
    scrambled((6, 6), "compact").save(path)
    whole = path.read_bytes()
    for position in np.linspace(0, len(whole) - 1, 200).astype(int):
        flipped = bytearray(whole)
        flipped[position] ^= 1
        for content in (flipped, whole[:position]):
            path.write_bytes(content)
            with pytest.raises(ValueError, match=r"damaged|not a projector file"):
                Projector.load(path)
