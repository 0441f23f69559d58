"""`fit` with structured operators, on either side of the size for a dense gain."""

import math

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter
from test_fit import LOST_TO_LINEAR, fit, gaussian

import pycsgan
from pycsgan import metrics, operators
from pycsgan.runtime.program import NONE
from pycsgan.training.default.structured import fit_structured
from pycsgan.training.examples import split


def smooth_images(count, shape):
    noise = np.random.default_rng(0).standard_normal((count, *shape))
    return (0.5 + gaussian_filter(noise, [0, *(2 * (size > 3) for size in shape)])).astype("f4")


OPERATORS = {
    "mask": operators.pixel_mask((12, 12)),
    "downsample": operators.downsample((12, 10, 3), 3),
    "hadamard": 1e-6 * operators.hadamard((16, 16), 30, ordering="zig-zag"),
    "blockwise": operators.blockwise(gaussian(5, 25), (12, 11), 5),
}


@pytest.mark.parametrize(
    ("kind", "dense_gain"),
    [("hadamard", True), ("blockwise", True), *((kind, False) for kind in OPERATORS)],
)
@pytest.mark.filterwarnings(LOST_TO_LINEAR)
def test_fit_takes_operators(monkeypatch, kind, dense_gain):
    A = OPERATORS[kind]
    if not dense_gain:
        monkeypatch.setattr("pycsgan.training.default.fit._MOST_DENSE_GAIN", 0)
        monkeypatch.setattr(operators.Operator, "toarray", None)
    images = smooth_images(440, A.image_shape)
    train, test = images[:400], images[400:]
    decoder = fit(train, A, steps=40, batch_size=8)
    result = decoder.decode(decoder.measure(test))
    errors = metrics.mse(test, result.image)
    nearest_to_mean = A.least_squares(A.measure(test), near=train.mean(0))
    assert errors.mean() < 0.8 * metrics.mse(test, nearest_to_mean).mean()
    assert errors.mean() < 1.3 * decoder.metadata["validation_mse"]
    assert result.ok.mean() > 0.9
    assert decoder.program.matrix == NONE


@pytest.mark.filterwarnings(LOST_TO_LINEAR, "ignore:8 training images")
def test_fit_holds_no_matrix_for_a_large_operator_and_knows_its_checkpoint(tmp_path):
    shape, settings = (128, 128), {"steps": 1, "batch_size": 2, "threads": 1, "progress": False}
    images, settings["checkpoint"] = smooth_images(8, shape), tmp_path / "run"
    decoder = pycsgan.fit(images, operators.hadamard(shape, 10_000), **settings)
    assert max(constant.size for constant in decoder.program.constants) < 100 * math.prod(shape)
    with pytest.raises(ValueError, match="A"):
        pycsgan.fit(images, operators.hadamard(shape, 10_000, ordering="zig-zag"), **settings)


SAMPLERS = [operators.pixel_mask((13, 11)), operators.downsample((14, 10, 3), 2)]


@pytest.mark.parametrize("A", SAMPLERS, ids=lambda A: A.description["kind"])
@pytest.mark.filterwarnings(LOST_TO_LINEAR)
def test_a_bright_frame_is_not_taken_for_a_noisy_one(monkeypatch, A):
    monkeypatch.setattr("pycsgan.training.default.fit._MOST_DENSE_GAIN", 0)
    images = smooth_images(300, A.image_shape)
    images += np.random.default_rng(1).normal(0, 0.3, (300, *[1] * (images.ndim - 1)))
    decoder = fit(images, A, steps=2)
    y = A.measure(smooth_images(5, A.image_shape) + 1.2)
    result = decoder.decode(y, history=True)
    for image in (result.history[:, 0], result.image):
        np.testing.assert_allclose(A.measure(image), y, atol=0.2)


@pytest.mark.parametrize("A", SAMPLERS, ids=lambda A: A.description["kind"])
def test_the_spectrum_of_sampled_pixels_has_quiet_axes_and_inverts_the_operator(A):
    examples = split(smooth_images(300, A.image_shape), seed=0)
    spectrum = fit_structured(examples, A, None).spectrum
    axes = spectrum.axes.apply(np.eye(len(A))).T
    np.testing.assert_allclose(axes @ axes.T, np.eye(len(A)), atol=1e-12)
    np.testing.assert_allclose(spectrum.gain @ axes, np.linalg.pinv(A.toarray()), atol=1e-12)
    variances = (examples.training.flatten(1).numpy() @ A.toarray().T @ axes.T).var(0)
    np.testing.assert_allclose(spectrum.variances, variances, atol=0.01 * variances.mean())
    assert np.quantile(variances, 0.25) < 0.3 * variances.mean()
