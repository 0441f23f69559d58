"""What the default method decides for itself: sizes, mirror images, windows, and its optimiser."""

import numpy as np
import pytest
import torch
from scipy.ndimage import gaussian_filter
from test_fit import IMAGES, LOST_TO_LINEAR, TEST, A, error, fit, gaussian

import pycsgan
from pycsgan import metrics, operators
from pycsgan.cli import main
from pycsgan.runtime.latency import benchmark
from pycsgan.runtime.readout import Readout
from pycsgan.training.default.architecture import Task, check_frame, choose_architecture
from pycsgan.training.default.soap import Soap
from pycsgan.training.default.symmetries import augment, find_symmetries
from pycsgan.training.loop import Plan
from pycsgan.training.metering import as_metered
from pycsgan.training.windows import in_pieces, reframe

BLOCK = gaussian(12, 64)


def choose(shape=(28, 28), images=60_000, iterations=None, latency_ms=None, frame=None, **budget):
    task = Task(shape, frame or shape, images, True, 64, iterations)
    plan = Plan(threads=2, **budget)
    return choose_architecture(task, plan, torch.device("cpu"), latency_ms, lambda a: a.cell_cost)


def test_networks_grow_with_the_budget_and_a_code_needs_many_small_images():
    assert choose(minutes=1).cell_cost < choose(minutes=100).cell_cost
    assert choose(steps=100).cell_cost < choose(steps=100_000).cell_cost
    assert choose(minutes=5).code > 0
    assert choose(images=500, minutes=5).code == choose((64, 64, 3), minutes=5).code == 0
    assert [choose(iterations=count, minutes=5).iterations for count in (1, 2, 9)] == [1, 2, 9]


def test_a_count_from_numpy_gives_an_architecture_that_a_file_can_describe():
    assert type(choose(iterations=np.int64(3), minutes=5).local_iterations) is int


def test_a_large_frame_gets_networks_that_a_decoder_file_can_hold():
    free, frame = choose(images=400, minutes=600), (3000, 4000)
    limited = choose(images=400, minutes=600, frame=frame)
    assert limited.width <= 2**26 / (1500 * 2000) < free.width
    with pytest.raises(ValueError, match="too large for the networks in this checkpoint"):
        check_frame(frame, free)
    with pytest.raises(ValueError, match="too large for a decoder: the limit is 33,554,432"):
        check_frame((6000, 6000))


def test_a_latency_takes_the_largest_networks_that_meet_it():
    free = choose(minutes=100)
    assert choose(latency_ms=2 * free.cell_cost, minutes=100) == free
    limited = choose(latency_ms=free.cell_cost / 2, minutes=100)
    assert free.cell_cost / 5 < limited.cell_cost < free.cell_cost / 2


def test_a_latency_that_nothing_meets_is_refused_before_training(tmp_path):
    with pytest.raises(ValueError, match=r"latency_ms=1e-06.*the quickest needs about"):
        fit(latency_ms=1e-6, checkpoint=tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.filterwarnings(LOST_TO_LINEAR)
def test_a_resumed_run_keeps_its_architecture(tmp_path, monkeypatch):
    first = fit(steps=10, checkpoint=tmp_path / "run")
    monkeypatch.setattr("pycsgan.training.default.architecture._CELL_COST", 1e12)
    y = first.measure(TEST)
    np.testing.assert_array_equal(fit(steps=10, checkpoint=tmp_path / "run")(y), first(y))


def test_only_mirror_images_that_are_as_likely_are_used():
    images = torch.rand(400, 6, 6) + torch.arange(6)[:, None]  # Always brighter at the bottom.
    found = find_symmetries(images, lambda x: (x - images.mean(0)).square().mean().item())
    generator = torch.Generator().manual_seed(0)
    result = augment(images, found, lambda *shape: torch.rand(400, *shape, generator=generator))
    kept, mirrored = ((result == x).all((1, 2)) for x in (images, images.flip(2)))
    assert (kept | mirrored).all()
    assert 150 < mirrored.sum() < 250


def test_frames_cover_large_images_and_mirror_small_ones():
    images = torch.arange(2 * 5 * 9 * 3.0).view(2, 5, 9, 3)
    frames = reframe(images, (7, 4, 3))
    assert frames.shape == (6, 7, 4, 3)
    assert set(frames.flatten().tolist()) == set(images.flatten().tolist())
    assert torch.equal(frames[:, 5:], frames[:, 3:5].flip(1))
    assert in_pieces(torch.zeros(1, 100, 7), (10, 10)).shape == (3, 34, 10)


def test_a_few_frames_come_from_all_over_a_large_image():
    heights = torch.arange(200.0)[:, None].expand(2, 200, 200)
    tops = reframe(heights, (4, 4), 40)[:, 0, 0]
    assert tops.histc(2, 0, 200).min() >= 10


def test_a_black_corner_does_not_brighten_a_whole_image():
    images, sensor = np.ones((4, 32, 32), np.float32), operators.blockwise(BLOCK, (8, 8), 8)
    readout = Readout.of(pycsgan.Detector(light="unknown"), sensor)
    readout = readout.metered(sensor, (8, 8), images[:, :8, :8])
    images[0, :8, :8] = 0
    brightest = as_metered(images, sensor, readout).max((1, 2))
    np.testing.assert_allclose(brightest, [16 / 15, 1, 1, 1], rtol=0.01)


def discs(count, shape, seed):
    """Flat regions with sharp edges, the same in every part of the image."""
    noise = np.random.default_rng(seed).standard_normal((count, *shape))
    return (gaussian_filter(noise, (0, 3, 3), mode="wrap") > 0).astype(np.float32)


@pytest.fixture
def small_windows(monkeypatch):
    monkeypatch.setattr("pycsgan.training.windows._SIDE", 16)


@pytest.mark.usefixtures("small_windows")
def test_blocks_are_decoded_together_in_frames_of_any_size(tmp_path, monkeypatch):
    def fit_for(shape):
        sensor = 2000 * operators.blockwise(BLOCK, shape, 8)
        return fit(discs(60, (30, 40), 0), sensor, steps=80, checkpoint=tmp_path / "run")

    def score(decoder):
        test = discs(8, decoder.shape, 1)
        result = decoder.decode(decoder.measure(test), history=True)
        assert result.ok.all()
        errors = result.image - test, result.history[:, 0] - test
        seams = [np.square(np.diff(error)[..., 7::8]).mean() for error in errors]
        return np.square(errors[0]).mean() / np.square(errors[1]).mean(), seams[0] / seams[1]

    ratio, seams = score(fit_for((48, 32)))
    assert ratio < 0.7
    assert seams < 0.5
    monkeypatch.setattr("pycsgan.training.default.recipe.UnrolledRecipe.step", None)
    ratio, seams = score(fit_for((21, 45)))
    assert ratio < 0.7
    assert seams < 0.5


@pytest.mark.usefixtures("small_windows")
@pytest.mark.filterwarnings(LOST_TO_LINEAR)
def test_the_command_takes_a_frame_size_and_raw_counts_in_unknown_light(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("scenes.npy", 1 + discs(60, (30, 40), 0))
    np.save("A.npy", np.sign(BLOCK))
    line = "fit scenes.npy A.npy --block 8 --frame 24x56 --steps 2 --threads 1 -o a.csgan"
    assert main([*line.split(), "--scheme", "runs", "--dark", "9", "--light", "unknown"]) == 0
    decoder, test = pycsgan.load("a.csgan"), 1 + discs(8, (24, 56), 1)
    images = decoder.decode(decoder.measure(test, light=300)).image
    assert metrics.mse(test, images).mean() < 0.5 * test.var()


@pytest.mark.usefixtures("small_windows")
@pytest.mark.filterwarnings(LOST_TO_LINEAR)
def test_nearly_grey_colour_in_blocks_that_overhang_by_a_pixel_is_decoded():
    # The readings' variances then span fifteen decades.
    tint = 1e-3 * np.random.default_rng(0).standard_normal((72, 24, 32, 3))
    images = discs(72, (24, 32), 0)[..., None] + tint
    decoder = fit(images, operators.blockwise(gaussian(48, 192), (17, 25, 3), 8), steps=1)
    assert decoder.program.test_tolerance < 0.1
    assert error(decoder, images[:, :17, :25]) < 0.3 * images.var()


@pytest.mark.usefixtures("small_windows")
@pytest.mark.filterwarnings(LOST_TO_LINEAR)
def test_the_whole_frames_detector_sets_the_noise_and_the_latency(monkeypatch):
    timed = []

    def spy(decoder, frames, **_):
        timed.append(decoder.readings)
        return benchmark(decoder, frames, seconds=1e-3, batch=1)

    monkeypatch.setattr("pycsgan.training.default.fit.benchmark", spy)
    sensor = operators.blockwise(np.sign(BLOCK), (80, 80), 8)
    detector = pycsgan.Detector("shifted", gain=300, photon=1)
    decoder = fit(discs(60, (30, 40), 0), sensor, detector=detector, latency_ms=1e4, steps=1)
    assert timed == [decoder.readings] == [len(sensor) + 1]
    assert decoder.decode(decoder.measure(discs(10, (80, 80), 1), seed=0)).ok.mean() >= 0.9


def test_the_command_takes_one_number_as_a_length_on_signals(tmp_path, monkeypatch):
    def stop(images, A, **_):
        assert (A.image_shape, A.description["block"]) == ((200,), [1, 64])
        raise KeyboardInterrupt

    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(vars(pycsgan), "fit", stop)
    np.save("signals.npy", discs(9, (1, 300), 0)[:, 0])
    np.save("A.npy", BLOCK)
    line = "fit signals.npy A.npy --block 64 --frame 200 -o a.csgan"
    assert main(line.split()) == 130


def test_images_with_other_channels_than_the_frames_are_refused():
    with pytest.raises(ValueError, match=r"frames of shape \(24, 56\).*not other channels"):
        fit(np.zeros((9, 30, 40, 3)), operators.blockwise(BLOCK, (24, 56), 8))


def test_a_warm_frame_averages_noise_away_and_a_still_scene_does_not_drift():
    decoder, truth = fit(IMAGES, A), TEST[:20]
    y = metrics.add_noise(np.repeat(decoder.measure(truth), 12, axis=0), 12, seed=0)
    warm = np.stack([frame.image for frame in decoder.stream([y], warm_start=True)])
    cold = decoder.decode(y).image
    assert metrics.mse(truth, warm[11::12]).mean() < metrics.mse(truth, cold[11::12]).mean()


def test_soap_gets_further_than_adam_on_a_badly_conditioned_regression():
    generator = torch.Generator().manual_seed(0)
    axes = torch.linalg.qr(torch.randn(12, 12, generator=generator))[0]
    inputs = torch.randn(4000, 12, generator=generator) * torch.logspace(0, -2, 12) @ axes
    truth = torch.randn(5, 3, 2, 2, generator=generator)

    def distance(make):
        weight = torch.zeros_like(truth, requires_grad=True)
        optimizer = make([weight], 0.1)
        for rows in inputs.split(20):
            optimizer.zero_grad()
            (rows @ (weight - truth).flatten(1).T).square().mean().backward()
            optimizer.step()
        return (weight - truth).norm()

    assert distance(Soap) < 0.5 * distance(torch.optim.Adam)
