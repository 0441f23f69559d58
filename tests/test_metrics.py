import numpy as np
import pytest
import torch
from skimage import metrics as reference

from pycsgan import metrics

GAUSSIAN_WINDOW = {"gaussian_weights": True, "sigma": 1.5, "use_sample_covariance": False}


def pair(shape, count=3):
    rng = np.random.default_rng(0)
    truth = 5 * rng.random((count, *shape))
    return truth, truth + rng.standard_normal(truth.shape) * rng.random((count, *[1] * len(shape)))


@pytest.mark.parametrize(
    ("shape", "channel_axis"),
    [((40,), None), ((11, 17), None), ((1, 12, 13), 0), ((3, 14, 12), 0), ((14, 12, 3), 2)],
)
def test_measures_agree_with_scikit_image(shape, channel_axis):
    truth, estimate = pair(shape)
    expected = [
        (
            reference.mean_squared_error(a, b),
            np.linalg.norm((a - b).ravel()) ** 2,
            reference.peak_signal_noise_ratio(a, b, data_range=5),
            reference.structural_similarity(
                a, b, data_range=5, channel_axis=channel_axis, **GAUSSIAN_WINDOW
            ),
        )
        for a, b in zip(truth, estimate, strict=True)
    ]
    actual = [
        metrics.mse(truth, estimate),
        metrics.squared_error(truth, estimate),
        metrics.psnr(truth, estimate, peak=5),
        metrics.ssim(truth, estimate, peak=5),
    ]
    np.testing.assert_allclose(np.transpose(actual), expected, rtol=1e-10)


def test_ssim_takes_a_stated_axis_of_many_channels():
    truth, estimate = pair((12, 13, 14), count=1)
    expected = reference.structural_similarity(
        truth[0], estimate[0], data_range=5, channel_axis=-1, **GAUSSIAN_WINDOW
    )
    assert metrics.ssim(truth, estimate, peak=5, channel_axis=-1) == pytest.approx([expected])


def test_large_and_empty_batches_score_each_image():
    truth, estimate = pair((28, 28), count=700)
    np.testing.assert_allclose(metrics.mse(truth, estimate), ((truth - estimate) ** 2).mean((1, 2)))
    assert metrics.ssim(truth[:0], estimate[:0], peak=5).shape == (0,)


def test_integers_are_scaled_before_they_are_subtracted():
    dark, bright = np.uint8([[3]]), np.uint8([[5]])
    assert metrics.mse(dark, bright) == pytest.approx([(2 / 255) ** 2])
    assert metrics.psnr(bright, bright / 255, peak=1) == [np.inf]


def test_tensors_score_as_arrays_do():
    truth, estimate = pair((12, 12))
    tensor = torch.tensor(estimate, requires_grad=True)
    assert (metrics.ssim(truth, tensor, peak=5) == metrics.ssim(truth, estimate, peak=5)).all()


@pytest.mark.parametrize("order", ["C", "F"])
def test_residual_is_the_squared_distance_from_the_readings(order):
    images, _ = pair((5, 7))
    A = np.random.default_rng(1).standard_normal((2, 35))
    y = np.stack([A @ image.ravel(order) for image in images]) + np.array([3, 4])
    assert metrics.residual(A, images, y, order=order) == pytest.approx([25] * 3)


@pytest.mark.parametrize("snr_db", [-20, 0, 17])
def test_each_frame_gets_the_stated_snr(snr_db):
    y = np.random.default_rng(0).random((2, 100_000)) * [[1], [1e4]]
    noise = metrics.add_noise(y, snr_db, seed=1) - y
    measured = 10 * np.log10((y**2).sum(1) / (noise**2).sum(1))
    assert measured == pytest.approx([snr_db] * 2, abs=0.1)


def test_a_column_gets_the_noise_of_one_frame():
    y = np.arange(5.0)
    column = metrics.add_noise(y[:, None], 10, seed=1)
    np.testing.assert_array_equal(column[:, 0], metrics.add_noise(y, 10, seed=1))


def test_noise_repeats_and_keeps_the_kind_of_array():
    counts = np.uint16([60_000, 1, 2])
    noisy = metrics.add_noise(torch.tensor(counts.astype(np.float32)), 10, seed=3)
    assert torch.equal(noisy, torch.from_numpy(metrics.add_noise(counts, 10, seed=3)))
    assert (metrics.add_noise(counts, np.inf) == counts).all()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: metrics.mse(x, x[:, None]), r"\(2, 8, 8\).*\(2, 1, 8, 8\)"),
        (lambda x: metrics.mse(x[0, 0], x[0, 0]), r"image\[None\]"),
        (lambda x: metrics.ssim(x, x, peak=1), "at least 11"),
        (lambda x: metrics.psnr(x, x, peak=0), "positive"),
        (lambda x: metrics.psnr(x, x, peak=255), "peak=1"),
        (lambda x: metrics.psnr(255.0 * x, x, peak=255), "uint8 images are scaled"),
        (lambda x: metrics.ssim(x, x, peak=1, channel_axis=0), "from 1 to 2; got 0"),
        (lambda x: metrics.residual(np.ones((3, 64)), x, np.ones(3)), r"\(2, 3\)"),
        (lambda x: metrics.add_noise(x, np.nan), "SNR"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call(np.ones((2, 8, 8), np.uint8))
