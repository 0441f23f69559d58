import signal

import numpy as np
import pytest
import torch

import pycsgan
from pycsgan import metrics
from pycsgan.evaluation import diagnose
from pycsgan.models.layout import Layout
from pycsgan.runtime.program import Status
from pycsgan.runtime.readout import Readout
from pycsgan.training.default.recipe import UnrolledRecipe
from pycsgan.training.default.steps import NoiseAwareSteps
from pycsgan.training.linear import fit_linear
from pycsgan.training.noise import NoiseShape

LOST_TO_LINEAR = "ignore:training did not beat"


def boxes(count, shape=(5, 7), seed=0):
    """Images of one bright box each: far from Gaussian, so a linear estimate is easy to beat."""
    rng = np.random.default_rng(seed)
    images = np.zeros((count, *shape), np.float32)
    for image in images:
        edges = [np.sort(rng.choice(size + 1, 2, replace=False)) for size in shape]
        image[tuple(slice(*pair) for pair in edges)] = 1
    return images


def gaussian(m, n):
    return np.random.default_rng(1).standard_normal((m, n)) / np.sqrt(m)


IMAGES, TEST, A = boxes(400), boxes(200, seed=1), gaussian(10, 35)


def fit(images=IMAGES, A=A, **options):
    quick = {"steps": 40, "batch_size": 16, "device": "cpu", "threads": 1, "progress": False}
    return pycsgan.fit(images, A, **{**quick, **options})


def error(decoder, images=TEST):
    return metrics.mse(images, decoder.decode(decoder.measure(images)).image).mean()


def least_squares_estimate(images, A, test):
    """The textbook linear estimate, by regression of pixels on readings."""
    flat, wanted = (x.reshape(len(x), -1).astype(np.float64) for x in (images, test))
    mean = flat.mean(0)
    gain = np.linalg.lstsq((flat - mean) @ A.T, flat - mean, rcond=1e-9)[0]
    return (mean + (wanted - mean) @ A.T @ gain).reshape(test.shape)


def linear_error(images=IMAGES, A=A, test=TEST):
    return metrics.mse(test, least_squares_estimate(images, A, test)).mean()


@pytest.fixture(scope="module")
def decoder():
    return fit()


def test_training_beats_the_linear_estimate_that_it_starts_from(decoder):
    start = decoder.decode(decoder.measure(TEST), history=True).history[:, 0]
    assert metrics.mse(TEST, start).mean() == pytest.approx(linear_error(), rel=0.05)
    assert error(decoder) < 0.8 * linear_error()


@pytest.mark.parametrize(
    ("shape", "snr_db"),
    [
        ((67,), None),
        ((9, 18), "high"),
        ((7, 5), None),
        ((3, 5, 6), None),
        ((6, 5, 3), 30),
        ((1, 4, 5), None),
        ((2, 2, 3, 4), None),
    ],
)
def test_the_decoder_computes_what_was_trained(shape, snr_db, monkeypatch):
    if len(shape) < 3:
        monkeypatch.setattr("pycsgan.training.default.architecture._CODES", [(0, 16)])
    recipes = []
    validate = UnrolledRecipe.validate
    monkeypatch.setattr(UnrolledRecipe, "validate", lambda r: recipes.append(r) or validate(r))
    for check in ("_beats_linear", "_confine_to_noise_it_beats"):  # Six steps may lose by chance.
        monkeypatch.setattr(f"pycsgan.training.default.export.{check}", lambda *_: True)
    images = 3 * boxes(200, shape) + 10
    decoder = fit(images, gaussian(images[0].size // 3, images[0].size), steps=6, snr_db=snr_db)
    y = decoder.measure(images[:5])
    y += np.random.default_rng(0).normal(0, [[0], [0], [0.3], [1], [10]], y.shape)
    trained = recipes[-1].problem.decode_all(recipes[-1].best, torch.tensor(y))
    np.testing.assert_allclose(decoder.decode(y).image, trained, atol=1e-3)


@pytest.mark.parametrize(
    ("shape", "planes"),
    [
        ((9,), (1, 1, 9)),
        ((8, 6, 3), (3, 8, 6)),
        ((3, 8, 6), (3, 8, 6)),
        ((8, 6, 1), (1, 8, 6)),
        ((2, 5, 8, 6), (10, 8, 6)),
    ],
)
def test_colour_is_found_on_either_side(shape, planes):
    images, layout = torch.rand(2, *shape), Layout(shape)
    assert layout.to_planes(images).shape == (2, *planes)
    assert torch.equal(layout.from_planes(layout.to_planes(images)), images)


@pytest.mark.parametrize(("gain", "unit"), [(2000, 4095), (1e-6, 1), (1, 1e-4)])
def test_units_do_not_matter(decoder, gain, unit):
    scaled = fit(IMAGES * unit, A * gain)
    assert error(scaled, TEST * unit) / unit**2 == pytest.approx(error(decoder), rel=0.03)
    y = np.vstack([decoder.measure(TEST), np.roll(decoder.measure(TEST), 1, 1)])
    assert (scaled.decode(y * gain * unit).status == decoder.decode(y).status).mean() > 0.97


def test_zero_and_duplicate_rows_do_no_harm():
    assert error(fit(A=np.vstack([A, A[:4], 0 * A]))) < 0.85 * linear_error()


def test_a_matlab_matrix_and_integer_images_come_back_the_right_way_round():
    decoder = fit((255 * IMAGES).astype(np.uint8), order="F")
    y = np.stack([A @ image.ravel("F") for image in TEST])
    assert metrics.mse(TEST, decoder.decode(y).image).mean() < linear_error()


@pytest.mark.filterwarnings(LOST_TO_LINEAR)
@pytest.mark.parametrize("m", [10, 30])
def test_twenty_images_are_called_few_and_do_as_well_as_the_linear_estimate(m):
    with pytest.warns(UserWarning, match="20 training images are few"):
        decoder = fit(IMAGES[:20], gaussian(m, 35))
    assert error(decoder) <= linear_error(IMAGES[:20], gaussian(m, 35))
    assert decoder.decode(decoder.measure(TEST)).ok.mean() > 0.9


def test_training_that_fails_gives_the_linear_estimate(monkeypatch):
    monkeypatch.setattr("pycsgan.training.default.recipe._LEARNING_RATE", 1.0)
    # Gaussian images, for which nothing beats the linear estimate.
    images = np.random.default_rng(0).standard_normal((300, 5, 7)).cumsum(1)
    with pytest.warns(UserWarning, match="did not beat"):
        decoder = fit(images, steps=3)
    result = decoder.decode(decoder.measure(images), history=True)
    np.testing.assert_allclose(result.image, result.history[:, 0], atol=1e-5)
    assert error(decoder, images) == pytest.approx(linear_error(images, A, images), rel=0.05)


def test_networks_that_fail_in_noise_decode_only_the_quiet_frames(monkeypatch):
    # Steps that match even noisy readings exactly, which doubles the linear error at 10 dB.
    monkeypatch.setattr(NoiseAwareSteps, "_unpacked", lambda _, settings: (settings[0], 0.0, 0.0))
    decoder = fit(A=gaussian(28, 35), steps=10)
    for snr, most in ((np.inf, 0.2), (10, 1)):
        result = decoder.decode(metrics.add_noise(decoder.measure(TEST), snr, seed=0), history=True)
        ours, linear = (metrics.mse(TEST, x).mean() for x in (result.image, result.history[:, 0]))
        assert ours <= most * linear


def test_the_default_copes_with_any_noise(decoder):
    y = decoder.measure(TEST)
    results = [decoder.decode(metrics.add_noise(y, snr, seed=0)) for snr in (np.inf, 10, 0, -20)]
    errors = [metrics.mse(TEST, result.image).mean() for result in results]
    assert errors == sorted(errors)
    assert errors[2] < np.var(TEST, axis=0).mean()
    assert errors[3] < 1.1 * np.var(TEST, axis=0).mean()
    assert min(results[0].ok.mean(), results[1].ok.mean()) >= 0.99
    assert results[3].ok.mean() < 0.05


@pytest.mark.filterwarnings(LOST_TO_LINEAR)
@pytest.mark.parametrize("m", [35, 50])
def test_clean_readings_that_determine_the_image_give_it_exactly(m):
    matrix = gaussian(m, 35) if m > 35 else np.linalg.qr(gaussian(m, 35))[0]
    decoder = fit(A=matrix, steps=10)
    images = decoder.decode(decoder.measure(TEST)).image
    assert np.median(metrics.mse(TEST, images)) < 1e-10
    assert m == 35 or metrics.mse(TEST, images).max() < 1e-10


def waves(count, seed):
    """Smooth signals of varied strength, which never clip."""
    random = np.random.default_rng(seed)
    phases = np.linspace(0, 6, 96) * np.arange(6)[:, None] + random.uniform(0, 7, (count, 6, 1))
    strengths = random.uniform(0.5, 1, (count, 6, 1)) * random.uniform(0.5, 1, (count, 1, 1))
    return (5 + (strengths * np.cos(phases)).sum(1)).astype(np.float32)


@pytest.mark.filterwarnings(LOST_TO_LINEAR)
@pytest.mark.parametrize(
    ("examples", "detector"),
    [
        (lambda count, seed: boxes(count, (8, 12), seed), None),
        (waves, pycsgan.Detector("interleaved", dark=50, gain=100, photon=1, read_noise=2)),
    ],
)
def test_set_up_faults_are_flagged_and_good_frames_are_not(examples, detector):
    matrix, test = gaussian(48, 96), examples(300, 1)
    decoder = fit(examples(2000, 0), matrix, detector=detector, steps=30)
    y = decoder.measure(test, seed=0) if detector else decoder.measure(test)
    assert decoder.decode(y).ok.mean() >= 0.99
    rows = np.random.default_rng(2).permuted(decoder.patterns.reshape(-1, 96))
    other = test.reshape(-1, 96) @ rows.T
    faults = [50 + 100 * other if detector else other, np.roll(y, 1, 1), 3 * y + 100, 1000 * y]
    for wrong in (*faults, -y, y / 1000, 0 * y):
        result = decoder.decode(wrong)
        assert (result.status == Status.UNUSUAL).mean() >= 0.95
        assert np.isfinite(result.image).all()


@pytest.mark.parametrize("scheme", ["direct", "runs", "shifted"])
def test_training_noise_is_what_the_detector_gives(scheme):
    detector = pycsgan.Detector(scheme, gain=-40, photon=2, read_noise=3)
    readout, flat = Readout.of(detector, A), IMAGES.reshape(-1, 35).astype(np.float64)
    shape = NoiseShape(readout, A, flat.mean(0), white=False)
    frames, generator = flat[[1] * 5000], torch.Generator().manual_seed(0)
    actual = np.cov(readout.calibrate(readout.simulate(A, frames, 1, seed=0)).T)
    drawn = shape.draw(
        torch.tensor(frames), None, lambda size: torch.randn(5000, size, generator=generator)
    )
    np.testing.assert_allclose(shape.stated_power * drawn.T.cov(), actual, atol=0.1 * actual.max())


@pytest.mark.filterwarnings(LOST_TO_LINEAR)
def test_a_stated_snr_is_trained_and_calibrated_for(decoder):
    y = metrics.add_noise(decoder.measure(TEST), 0, seed=0)
    tuned, default = fit(snr_db=0).decode(y), decoder.decode(y)
    assert metrics.mse(TEST, tuned.image).mean() < 0.95 * metrics.mse(TEST, default.image).mean()
    assert tuned.ok.mean() > 0.95


def test_raw_counts_in_unknown_light_beat_the_linear_estimate_in_known_light():
    decoder = fit(detector=pycsgan.Detector("runs", dark=500, gain=7, light="unknown"))
    light = np.random.default_rng(0).uniform(1, 1000, (len(TEST), 1))
    result = decoder.decode(decoder.measure(TEST, light=light).astype(np.float32))
    assert metrics.mse(TEST, result.image).mean() < linear_error()
    assert result.ok.mean() > 0.97


def test_a_fault_is_diagnosed_from_what_the_decoder_holds(decoder):
    y = decoder.measure(TEST[:20])
    assert diagnose(decoder, y).ok
    assert diagnose(decoder, 50 * y).gain == pytest.approx(50, rel=0.2)


def test_an_interrupted_fit_resumes_to_the_same_file(decoder, tmp_path, monkeypatch):
    step, state = UnrolledRecipe.step, torch.get_rng_state()

    def interrupted(recipe, batch):
        if batch.step == 16:
            signal.raise_signal(signal.SIGINT)
        return step(recipe, batch)

    monkeypatch.setattr(UnrolledRecipe, "step", interrupted)
    with pytest.raises(KeyboardInterrupt):
        fit(checkpoint=tmp_path / "run")
    with pytest.raises(ValueError, match="A was"):
        fit(A=2 * A, checkpoint=tmp_path / "run")
    fit(checkpoint=tmp_path / "run").save(tmp_path / "resumed.csgan")
    decoder.save(tmp_path / "whole.csgan")
    assert (tmp_path / "resumed.csgan").read_bytes() == (tmp_path / "whole.csgan").read_bytes()
    assert torch.equal(torch.get_rng_state(), state)


def test_whitened_readings_have_unit_covariance_at_the_mean_noise_power():
    images = torch.tensor(boxes(3000))
    linear = fit_linear(images[500:], images[:500], torch.tensor(A), snr_db=10)
    y = images.flatten(1).numpy() @ A.T
    assert np.sqrt(np.mean(y**2) / 10) == pytest.approx(linear.noise.usual, rel=0.05)
    y += linear.noise.rms * np.random.default_rng(0).standard_normal(y.shape)
    weight, bias = (part.numpy() for part in linear.standardiser)
    whitened = y @ weight.T + bias
    np.testing.assert_allclose(whitened.T @ whitened / len(y), np.eye(10), atol=0.1)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ({"A": A.T}, "transposed"),
        ({"A": A * np.nan}, "finite"),
        ({"A": np.ones((9000, 35))}, "at most 8,192 readings"),
        ({"images": IMAGES[:3]}, "at least 4"),
        ({"images": 0 * IMAGES + 0.3}, "all the same"),
        ({"images": np.concatenate([IMAGES, IMAGES[:1] * np.nan])}, "image 400 holds NaN"),
        ({"minutes": 1}, "one of minutes and steps"),
        ({"iterations": 0}, "iterations"),
        ({"latency_ms": True}, "latency_ms must be a number"),
        ({"latency_ms": np.nan}, "latency_ms must be a positive"),
        ({"snr_db": np.nan}, "snr_db"),
        ({"snr_db": "low"}, "snr_db"),
        ({"method": "vae"}, "batch_size belong to"),
        ({"method": "gan", "batch_size": None}, "unrolled.*mcdcgan"),
        ({"threads": 1.5}, "threads must be an integer"),
        ({"device": "gpu"}, "'cpu', 'cuda'"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(ValueError, match=message):
        fit(**mistake)
