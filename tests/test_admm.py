"""Native ADMM against the updates written out in float64, and what users do with it."""

import copy
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import pywt
import torch
from conformance_operators import any_shape_denoiser, denoiser
from layer_zoo import Function, seeded
from operator_zoo import NAMES, example
from scipy.ndimage import gaussian_filter
from torch import nn

import pycsgan
from pycsgan import Decoder, Status, admm, metrics, operators
from pycsgan.models import Projector


def reference(project, matrix, y, rho, iterations, tolerance=0.0):
    """Every z of one frame, with the z-update solved from its n x n normal equations."""
    normal = np.linalg.inv(matrix.T @ matrix + rho * np.eye(matrix.shape[1]))
    z = np.linalg.pinv(matrix, 1e-9) @ y
    u, trail = np.zeros_like(z), [z]
    for _ in range(iterations):
        x = project(z - u)
        z = normal @ (matrix.T @ y + rho * (x + u))
        u = u + x - z
        trail.append(z)
        if np.mean((x - z) ** 2 + (z - trail[-2]) ** 2) < tolerance**2:
            break
    return np.array(trail)


def in_float64(module, shape):
    module = copy.deepcopy(module).double().eval()
    arguments = [None] * isinstance(module, Function)
    return lambda v: module(torch.tensor(v).view(1, *shape), *arguments).detach().numpy().ravel()


def close(actual, expected, tolerance=1e-4):
    error = np.abs(np.reshape(actual, np.shape(expected)) - expected).max()
    assert error <= tolerance * np.abs(expected).max()


def image_of(shape, seed=0):
    return np.random.default_rng(seed).random(shape)


def smooth_image(side):
    return 0.5 + 2 * gaussian_filter(image_of((side, side)) - 0.5, 2)


def psnr(image, estimate):
    return metrics.psnr(image[None], estimate[None], peak=1).item()


def scaling(factor, shift=0.0):
    return Function(lambda x, y: factor * x + shift)


@pytest.mark.parametrize("name", NAMES)
def test_every_iterate_follows_the_updates(name):
    A, matrix = example(name)
    module, rho = any_shape_denoiser(A.shape[1]), 0.2 * A.scale
    y = matrix @ image_of(A.shape[1]) + 0.05 * A.scale**0.5 * image_of(len(A), 1)
    decoder = admm.compile(module, A, rho=rho, iterations=50, tolerance=0, threads=1)
    result = decoder.decode(y, history=True)
    expected = reference(in_float64(module, A.image_shape), matrix, y, rho, 50)
    close(result.history, expected)
    close(result.image, expected[-1])
    close(result.residual, np.linalg.norm(y - matrix @ expected[-1]), 1e-3)


def test_a_generator_and_its_inverse_serve_as_the_projector():
    A, matrix = example("gaussian")
    inverse = seeded(lambda: nn.Sequential(nn.Flatten(), nn.Linear(96, 4)))
    generator = seeded(lambda: nn.Sequential(nn.Linear(4, 96), nn.Sigmoid()), 1)
    y = matrix @ image_of(96)
    decoder = admm.compile((generator, inverse), matrix, (2, 6, 8), rho=0.3, iterations=9)
    project = in_float64(nn.Sequential(inverse, generator), A.image_shape)
    close(decoder.decode(y).image, reference(project, matrix, y, 0.3, 9)[-1])


def test_the_wavelet_prior_is_soft_thresholding_by_pywavelets():
    A = operators.gaussian(200, (2, 16, 16))

    def shrink(v):
        bands = pywt.wavedec2(v.reshape(2, 16, 16), "db4", "periodization", 1)
        array, slices = pywt.coeffs_to_array(bands, axes=(1, 2))
        bands = pywt.array_to_coeffs(pywt.threshold(array, 0.05 / 0.3), slices, "wavedec2")
        return pywt.waverec2(bands, "db4", "periodization").ravel()

    y = A.measure(image_of(A.image_shape))
    decoder = admm.compile(admm.Wavelet(0.05, 1), A, rho=0.3, iterations=100, tolerance=0)
    close(decoder(y), reference(shrink, A.toarray(), y, 0.3, 100)[-1])


def test_the_default_wavelet_prior_recovers_a_sparse_signal():
    bands = [np.zeros(size) for size in (8, 8, 16, 32, 64, 128)]
    bands[0][:], bands[2][3], bands[4][40] = 2, 1, -1
    signal, A = pywt.waverec(bands, "db4", "periodization"), operators.gaussian(100, 256)
    decoded = admm.compile(admm.Wavelet(), A)(A.measure(signal))
    assert np.linalg.norm(decoded - signal) < 0.05 * np.linalg.norm(signal)


def test_each_frame_stops_by_itself_whatever_its_batch():
    A, matrix = example("hadamard")
    y = np.outer([0.01, 1, 100, 0.3], matrix @ image_of(128))
    decoder = admm.compile(scaling(0.7), A, rho=20, iterations=200, tolerance=1e-3)
    trails = [reference(lambda v: 0.7 * v, matrix, frame, 20, 200, 1e-3) for frame in y]
    assert len({len(trail) for trail in trails}) == 4
    together = decoder.decode(y, history=True)
    for frame, trail in enumerate(trails):
        close(together.history[frame, : len(trail)], trail, 1e-5)
        assert (together.history[frame, len(trail) - 1 :] == together.image[frame]).all()
        close(decoder.decode(y[frame]).image, trail[-1], 1e-5)


def test_a_hole_keeps_filling_although_the_readings_are_met():
    A = operators.block_mask((1, 6, 6), 2)
    decoded = admm.compile(scaling(0.5, 0.25), A)(A.measure(np.full((6, 6), 0.5)))
    close(decoded, np.full(36, 0.5), 2e-3)


@pytest.mark.parametrize("prior", [denoiser(2), admm.Wavelet()], ids=["network", "wavelet"])
@pytest.mark.parametrize("name", ["gaussian", "hadamard"])
def test_the_default_rho_follows_the_operators_scale(prior, name):
    A = example(name)[0]
    y = A.measure(image_of(A.image_shape))
    decoder = admm.compile(prior, A, tolerance=0)
    expected = decoder.decode(y)
    for gain in (2000, 1e-6):
        for scaled in (
            admm.compile(prior, gain * A, tolerance=0),
            admm.with_operator(decoder, gain * A),
        ):
            result = scaled.decode(gain * y)
            close(result.image, expected.image)
            assert result.status == expected.status


@pytest.mark.parametrize("prior", [scaling(0.7), admm.Wavelet()], ids=["network", "wavelet"])
def test_the_default_tolerance_and_wavelet_weight_follow_each_frames_units(prior):
    A, units = operators.pixel_mask((12, 10)), np.array([[1], [1e-6], [4095]])
    y = units * A.measure(image_of((12, 10)))
    images = admm.compile(prior, A).decode(y).image.reshape(3, -1) / units
    close(images, images[[0, 0, 0]], 1e-3)


@pytest.mark.parametrize(
    ("A", "rho", "compact_passes", "other_passes"),
    [
        (operators.gaussian(100, (32, 32)), 0.06, 50, 200),
        (operators.dense(image_of((100, 1024)) > 0.5, (32, 32)), 0.06, 50, 200),
        (operators.pixel_mask((32, 32)), 0.17, 9, 200),
        (operators.block_mask((32, 32), 4), 0.1, 3, 200),
        (operators.downsample((32, 32), 4), 0.1, 3, 3),
        (operators.hadamard((32, 32), 100, ordering="zig-zag"), 0.1, 3, 3),
    ],
    ids=["gaussian", "binary", "pixels", "hole", "downsample", "hadamard"],
)
def test_the_defaults_follow_the_sensor_and_the_projector(A, rho, compact_passes, other_passes):
    compact = nn.Sequential(Projector((32, 32), "compact", 2))
    for projector, passes in ((compact, compact_passes), (scaling(0.5), other_passes)):
        first = admm.compile(projector, operators.pixel_mask((32, 32), 0.7))
        for decoder in (admm.compile(projector, A), admm.with_operator(first, A)):
            assert decoder.metadata["rho"] == pytest.approx(rho * A.scale, rel=0.2)
            assert decoder.metadata["iterations"] == passes


def test_a_stated_count_of_passes_carries_over_to_a_like_sensor_alone():
    decoder = admm.compile(scaling(0.5), operators.gaussian(9, (8, 8)), iterations=60)
    for A, passes in ((operators.gaussian(12, (8, 8)), 60), (operators.downsample((8, 8), 2), 3)):
        assert admm.with_operator(decoder, A).metadata["iterations"] == passes


@pytest.mark.parametrize(
    "A",
    [
        operators.gaussian(150, (32, 32)),
        operators.block_mask((32, 32), 12),
        operators.downsample((32, 32), 4),
    ],
    ids=["gaussian", "hole", "downsample"],
)
def test_the_default_wavelet_prior_gives_a_picture(A):
    image = smooth_image(32)
    assert psnr(image, admm.compile(admm.Wavelet(), A)(A.measure(image))) > 19


def test_noise_under_a_blur_is_not_amplified():
    blur, image = gaussian_filter(np.eye(16), (1.2, 0)), smooth_image(16)
    A = operators.dense(np.kron(blur, blur), (16, 16))
    y = A.measure(image) + 0.01 * np.random.default_rng(1).standard_normal(256)
    assert psnr(image, A.least_squares(y)) < 0
    assert psnr(image, admm.compile(admm.Wavelet(), A)(y)) > 24


def test_matlab_order():
    matrix, image = image_of((20, 35)), image_of((5, 7))
    decoder = admm.compile(nn.Identity(), np.vstack([matrix, np.eye(35)]), (5, 7), order="F")
    close(decoder(np.append(matrix @ image.ravel("F"), image.ravel("F"))), image)


def one_projection(projector, shape, **options):
    """Shows x = P(y): with every pixel measured and a huge rho, z is x."""
    A = operators.mask(np.ones(shape))
    return admm.compile(projector, A, rho=1e6, iterations=1, **options)


@pytest.mark.parametrize(
    ("shape", "tile"),
    [
        ((70, 45), (33, 33)),
        ((70, 45), (64, 64)),
        ((3, 9, 20), (3, 8, 8)),
        ((17, 6, 3), (8, 8, 3)),
        ((50,), (16,)),
    ],
)
def test_tiles_cover_every_pixel_with_weights_that_sum_to_one(shape, tile):
    image = image_of(shape)
    decoder = one_projection(scaling(0.5, 0.1), shape, tile=tile)
    close(decoder.decode(image.ravel()).image, 0.5 * image + 0.1, 1e-5)


@pytest.mark.parametrize("side", [33, 64])
def test_tiles_leave_no_seams(side):
    """Abutted tiles would show both faults of this network: a dark border, and their own means."""
    blur, mean = nn.AvgPool2d(3, 1, 1), nn.AdaptiveAvgPool2d(1)
    module = Function(lambda x, y: 0.5 * blur(x) + 0.5 * mean(x))
    module.shape = (1, side, side)
    ramp = 0.5 + np.add.outer(np.arange(140), np.arange(90)) / 460
    decoded = one_projection(module, (1, 140, 90)).decode(ramp.ravel()).image[0, 1:-1, 1:-1]
    abutted = in_float64(module, module.shape)(ramp[:side, :side].ravel()).reshape(side, side)
    seam = abutted[5, -2] - abutted[5, -1]
    assert max(np.abs(np.diff(decoded, axis=axis)).max() for axis in (0, 1)) < seam / 10


@pytest.mark.parametrize(
    "new",
    [
        operators.gaussian(30, (2, 8, 8)),
        operators.pixel_mask((2, 8, 8)),
        operators.downsample((2, 13, 20), 2),
    ],
    ids=["dense", "mask", "larger"],
)
@pytest.mark.parametrize("first_shape", [(2, 8, 8), (2, 16, 4)], ids=["whole", "tiled"])
def test_a_saved_decoder_takes_a_new_operator(tmp_path, new, first_shape):
    module, settings = denoiser(2, (8, 8)), {"iterations": 7, "tile": (2, 8, 8)}
    admm.compile(module, operators.hadamard(first_shape, 9), **settings).save(tmp_path / "a.csgan")
    swapped = admm.with_operator(pycsgan.load(tmp_path / "a.csgan", threads=1), new, iterations=7)
    fresh = admm.compile(module, new, **settings)
    y = swapped.measure(image_of(new.image_shape))
    close(y, new.measure(image_of(new.image_shape)))
    close(swapped.decode(y).image, fresh.decode(y).image, 1e-5)
    assert swapped.threads == 1
    assert len(swapped.program.constants) == len(fresh.program.constants)


def test_a_swap_can_change_the_settings():
    decoder = admm.compile(admm.Wavelet(0.1, 2), operators.hadamard((8, 8), 9))
    swapped = admm.with_operator(decoder, np.eye(64)[:9], rho=2, iterations=3, tolerance=0)
    assert [swapped.metadata[name] for name in ("rho", "iterations", "tolerance")] == [2, 3, 0]
    assert swapped.metadata["projector"]["weight"] == pytest.approx(0.1 / 64)


def test_a_swap_keeps_the_detector_or_says_why_not():
    old, new = operators.hadamard((4, 4), 6), operators.hadamard((4, 4), 9)
    plain, image = admm.compile(scaling(0.5), old), image_of((4, 4))
    swapped = admm.with_operator(plain.with_detector(pycsgan.Detector("runs", dark=7)), new)
    assert swapped.readings == 18
    close(swapped(swapped.measure(image)), admm.with_operator(plain, new)(new.measure(image)), 1e-3)
    with pytest.raises(ValueError, match="detector does not carry over"):
        admm.with_operator(plain.with_detector(pycsgan.Detector(dark=np.arange(6))), new)


def test_decoders_that_are_tied_to_their_sensor_refuse_a_swap():
    A = operators.hadamard((4, 4))
    conditional = admm.compile(Function(lambda x, y: 0.5 * x + 0.01 * y.view(x.shape)), A)
    for decoder in (conditional, pycsgan.load("mnist-5")):
        with pytest.raises(ValueError, match="tied to its own sensor"):
            admm.with_operator(decoder, A)


def test_damaged_metadata_is_refused():
    A = operators.hadamard((2, 4, 4), 5)
    program = admm.compile(denoiser(2), A).program
    note = program.metadata["projector"]
    damage = [{"projector": note | {name: bad}} for name in note for bad in (None, -1, 10**9, [0])]
    damage += [{"projector": note | {"output": program.image}}, {"projector": 3}]
    damage += [{"projector": note | {"pixels": bad}} for bad in (None, [1, 0], [0], ["a", 1])]
    damage += [
        {name: bad}
        for name in ("rho", "default_rho", "scale", "iterations", "default_iterations")
        for bad in (0, "1", None)
    ]
    for change in damage:
        decoder = Decoder.from_program(replace(program, metadata=program.metadata | change))
        with pytest.raises(ValueError, match="damaged"):
            admm.with_operator(decoder, A)


def test_bad_frames_are_flagged_and_leave_the_others_alone():
    A = operators.pixel_mask((1, 8, 8))
    decoder = admm.compile(Function(lambda x, y: (0.9 * x + 0.05).clamp(0, 1)), A)
    y = A.measure(image_of((8, 8)))
    result = decoder.decode([y, y * np.nan, 0 * y, 1000 * y])
    assert result.status.tolist() == [Status.OK, Status.INVALID_INPUT, Status.OK, Status.UNUSUAL]
    assert (result.image[0] == decoder(y)).all()


@pytest.mark.parametrize(
    "projector", [Projector((8, 8), "compact", 2), nn.Hardtanh(0, 1)], ids=["ours", "bounded"]
)
def test_bytes_in_place_of_fractions_are_flagged_after_a_few_passes(projector):
    A = operators.downsample((8, 8), 2)
    y = np.outer([1, 0, 255], A.measure(image_of((8, 8))))
    decoder = admm.compile(projector, A)
    for each in (decoder, admm.with_operator(decoder, A)):
        assert each.decode(y).status.tolist() == [Status.OK, Status.OK, Status.UNUSUAL]


def test_a_result_outside_our_projectors_range_is_flagged():
    A = operators.mask(np.ones((8, 8)))
    decoder = admm.compile(Projector((8, 8), "compact", 2, (100, 200)), A)
    status = decoder.decode(np.outer([92, 94, 206, 208], np.ones(64))).status
    assert status.tolist() == [Status.UNUSUAL, Status.OK, Status.OK, Status.UNUSUAL]


@pytest.mark.parametrize(
    "module",
    [scaling(1.2, 0.01), Function(lambda x, y: (0.01 - 5 * x).tanh())],
    ids=["growing", "bounded-swing"],
)
def test_divergence_is_flagged(module):
    A = operators.block_mask((1, 8, 8), 6)
    y = A.measure(0.3 * image_of((8, 8)))
    assert admm.compile(module, A).decode(y).status == Status.DIVERGED


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"rho": 0}, "rho must be finite and > 0"),
        ({"rho": np.nan}, "rho must be finite"),
        ({"rho": 1e12}, "ignore the readings"),
        ({"iterations": 0}, "iterations must be from 1"),
        ({"tolerance": -1}, "tolerance must be"),
        ({"shape": (4, 16)}, "images of shape"),
        ({"order": "F"}, "own pixel order"),
        ({"A": np.eye(64)}, "shape is needed"),
        ({"tile": (3, 4, 4)}, "3 channels first"),
        ({"tile": (1, 1), "A": operators.hadamard((64, 64))}, "4,096 tiles"),
        ({"projector": abs}, "torch.nn.Module"),
        ({"projector": nn.AvgPool1d(2)}, "must have shape"),
        ({"projector": admm.Wavelet(-1)}, "weight must be"),
        ({"projector": admm.Wavelet(), "tile": (4, 4)}, "tile applies"),
        ({"projector": Function(lambda x, y: x + y[:, :4, None]), "tile": (4, 4)}, "takes y"),
    ],
)
def test_mistakes_are_named(change, message):
    arguments = {"projector": nn.Identity(), "A": operators.hadamard((8, 8), 9)} | change
    with pytest.raises((ValueError, TypeError), match=message):
        admm.compile(**arguments)


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
def test_a_256_by_256_hadamard_problem_decodes_in_under_500_mb(tmp_path):
    A = operators.hadamard((1, 256, 256), 6554, ordering="cake-cutting")
    decoder = admm.compile(denoiser(1), A, tile=(1, 64, 64), iterations=5)
    decoder.save(tmp_path / "large.csgan")
    code = """
import sys, numpy, pycsgan
decoder = pycsgan.load(sys.argv[1], threads=1)
y = decoder.measure(numpy.full((256, 256), 0.5))
assert decoder.decode(y).residual < numpy.linalg.norm(y)
assert "torch" not in sys.modules
print(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))
"""
    kibibytes = subprocess.check_output([sys.executable, "-c", code, tmp_path / "large.csgan"])
    assert int(kibibytes) * 1024 < 500e6
