import dataclasses
import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch import nn

import pycsgan
from pycsgan import Decoder, Detector, Status, admm, npgd, operators, pgd
from pycsgan.lowering.builder import ProgramBuilder
from pycsgan.operators.magnitudes import magnitudes
from pycsgan.runtime.detector import SCHEMES
from pycsgan.runtime.program import Op

SHAPE = (4, 4)
RANDOM = np.random.default_rng(0)
IMAGES = RANDOM.random((50, *SHAPE))
MATRICES = {
    "real": RANDOM.standard_normal((6, 16)),
    "signs": 0.5 * np.sign(RANDOM.standard_normal((6, 16))),
    "hadamard": operators.hadamard(SHAPE, 6).toarray(),
}


def adjoint_decoder(A, shape=SHAPE):
    """Decodes y to A.T @ y, which hides no error in y."""
    builder = ProgramBuilder(A, shape)
    image = builder.compute(Op.DENSE_TRANSPOSED, A.shape[1], builder.readings, weight=A)
    builder.write(Op.SNAPSHOT, src=image)
    return Decoder.from_program(builder.finish(image), threads=1)


PLAIN = {name: adjoint_decoder(A) for name, A in MATRICES.items()}
ECHO = adjoint_decoder(np.eye(1), (1,))


def shown(A, scheme, drifting=False):
    """The patterns of each scheme, written out."""
    up, down, on = np.maximum(A, 0), np.maximum(-A, 0), np.full((1, 16), np.abs(A).max())
    patterns = {
        "direct": A,
        "interleaved": np.stack([up, down], 1).reshape(-1, 16),
        "runs": np.vstack([up, down]),
        "shifted": (on + A) / 2,
    }[scheme]
    if drifting and not (scheme == "interleaved" and (up + down == on).all()):
        return np.vstack([on, patterns, on])
    lacks_all_on = scheme == "shifted" and not (on == A).all(1).any()
    return np.vstack([on, patterns]) if lacks_all_on else patterns


def close(actual, expected, tolerance=1e-4):
    np.testing.assert_allclose(actual, expected, atol=tolerance * np.abs(expected).max(), rtol=0)


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize("name", MATRICES)
@pytest.mark.parametrize("gain", [300.0, -2e-6])
def test_raw_counts_decode_as_their_readings_do(name, scheme, gain):
    A, patterns = MATRICES[name], shown(MATRICES[name], scheme)
    dark = gain * (1 + np.arange(len(patterns)) / 7)
    decoder = PLAIN[name].with_detector(Detector(scheme, dark, gain))
    flat = IMAGES.reshape(-1, 16)
    raw = dark + gain * flat @ patterns.T
    close(decoder.patterns, patterns.reshape(-1, *SHAPE), 1e-7)
    close(decoder.measure(IMAGES), raw, 1e-6)
    close(decoder.measure(torch.tensor(IMAGES[0])).numpy(), raw[0], 1e-6)
    close(decoder.calibrate(raw), flat @ A.T, 1e-12)
    close(decoder(raw.astype(np.float32)).reshape(-1, 16), flat @ A.T @ A)
    close(decoder.matrix, A, 1e-7)
    assert decoder.readings == len(patterns)


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize("name", MATRICES)
def test_light_that_is_unknown_and_drifts_changes_nothing(name, scheme):
    detector = Detector(scheme, dark=10, gain=-1, light="drifting")
    decoder = PLAIN[name].with_detector(detector, images=IMAGES)
    patterns = shown(MATRICES[name], scheme, drifting=True)
    close(decoder.patterns, patterns.reshape(-1, *SHAPE), 1e-7)
    light = np.linspace(900, 600, len(patterns))
    if len(patterns) == 12:  # Pairs are their own reference, so the light may do anything.
        light = np.random.default_rng(1).uniform(500, 900, 6).repeat(2)
    raw = 10 - light * (IMAGES.reshape(-1, 16) @ patterns.T)
    close(decoder.measure(IMAGES, light=light), raw, 1e-6)
    images = decoder(raw.astype(np.float32))
    close(images, decoder(decoder.measure(IMAGES, light=5)))
    close(images, PLAIN[name](decoder.calibrate(raw)))
    truth = PLAIN[name](PLAIN[name].measure(IMAGES))
    levels = (images * truth).sum((1, 2), keepdims=True) / (truth**2).sum((1, 2), keepdims=True)
    close(images, levels * truth)
    assert 0.7 < np.median(levels) < 1.4
    assert np.isfinite(decoder.decode(np.full(decoder.readings, 10, np.float32)).image).all()


def test_the_light_level_is_exact_if_the_readings_hold_it():
    images = IMAGES / IMAGES.sum((1, 2), keepdims=True)  # Hadamard's first row reads this sum.
    decoder = PLAIN["hadamard"].with_detector(Detector(light="unknown"), images=images[10:])
    y = PLAIN["hadamard"].measure(images[:10])
    close(decoder.calibrate(1000 * y), y, 0.01)
    changed = decoder.with_detector(Detector(dark=3, light="unknown"))
    close(changed(1e-3 * y.astype(float) + 3), decoder(y))


def test_unsigned_pairs_are_converted_before_they_are_subtracted():
    assert ECHO.with_detector(Detector("interleaved"))(np.array([3, 5], np.uint8)) == -2
    with pytest.raises(ValueError, match=r"\(12,\).*got \(11,\).*6 pairs"):
        PLAIN["real"].with_detector(Detector("interleaved"))(np.ones(11))


def test_large_counts_keep_a_small_difference_or_are_flagged():
    decoder = ECHO.with_detector(Detector("runs", saturation=2**31 - 1))
    raw = np.array([[2**30 + 3, 2**30 + 5], [9, 2], [2**31 - 1, 2**31 - 9], [2**30, 5]], np.int32)
    for given in (raw, raw.astype(">i8"), raw.tolist(), torch.tensor(raw)):
        result = decoder.decode(given, history=True)
        assert result.image[:3, 0].tolist() == result.history[:3, 0, 0].tolist() == [-2, 7, 8]
        assert result.status.tolist() == [Status.OK, Status.OK, Status.SATURATED, Status.OK]
    assert decoder(raw[0]) == -2
    assert decoder(np.array([1000.00001, 1000])) == pytest.approx(1e-5)
    assert decoder.decode(np.full(2, 1e30)).status == Status.INVALID_INPUT
    for rounded in (raw.astype(np.float32), raw.astype(">f4"), torch.tensor(raw).float()):
        statuses = decoder.decode(rounded).status.tolist()
        assert statuses == [Status.IMPRECISE, Status.OK, Status.SATURATED, Status.OK]
    assert ECHO.with_detector(Detector(dark=2**30 + 1))(np.array([2**30 + 4], np.int32)) == 3


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize("light", ["known", "unknown", "drifting"])
@pytest.mark.parametrize("dtype", [np.uint32, np.int32, np.float64])
def test_a_huge_dark_level_costs_no_digit(scheme, light, dtype):
    size = len(shown(MATRICES["signs"], scheme, light == "drifting"))
    # Dark levels so unlike one another that their differences round too.
    dark = np.random.default_rng(2).uniform(0, 2**31 - 2**20, size) ** 2 / 2**31
    detector = Detector(scheme, dark, gain=40, light=light)
    decoder = PLAIN["signs"].with_detector(detector, images=IMAGES)
    raw = decoder.measure(IMAGES).astype(dtype)
    for frames in (raw, raw[0]):
        close(decoder(frames), PLAIN["signs"](decoder.calibrate(frames)), 1e-5)


@pytest.mark.parametrize("light", ["known", "drifting"])
def test_a_huge_background_light_costs_no_digit(light):
    detector = Detector("interleaved", dark=100.3, light=light)
    decoder = PLAIN["signs"].with_detector(detector, images=IMAGES)
    raw = decoder.measure(IMAGES, light=40).astype(np.uint32) + np.uint32(4_000_000_000)
    close(decoder(raw), PLAIN["signs"](decoder.calibrate(raw)), 1e-5)


def test_a_huge_background_between_two_references_is_flagged():
    decoder = PLAIN["real"].with_detector(Detector("runs", light="drifting"), images=IMAGES)
    raw = decoder.measure(IMAGES[0], light=40).astype(np.int32) + np.int32([[0], [2**30]])
    assert decoder.decode(raw).status.tolist() == [Status.OK, Status.IMPRECISE]


@pytest.mark.parametrize("dtype", ["u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f2", "f8"])
def test_every_type_of_count_is_read_to_its_ends(dtype):
    limits = np.finfo("f2") if dtype[0] == "f" else np.iinfo(dtype[0] + min(dtype[1], "4"))
    ends = np.array([[limits.min], [limits.max], [1]], dtype)
    for given in (ends, torch.tensor(ends)):
        np.testing.assert_array_equal(ECHO(given), ends.astype(np.float32))


@pytest.mark.parametrize(
    ("settings", "good", "bad"),
    [
        ({"saturation": 65535}, [0, 65534], [65535, 70000]),
        ({"saturation": 4096}, [4095], [4096]),
        ({"saturation": (-32768, 32767)}, [-32767, 32766], [-32768, 32767]),
        ({"saturation": (0, 255), "dark": 9}, [1e-9, 254], [0, -1, 255]),
        ({"saturation": -5e-9, "gain": -1e-9}, [-4.999e-9, 1], [-5e-9]),
    ],
)
def test_saturation_is_a_status(settings, good, bad):
    decoder = ECHO.with_detector(Detector(**settings))
    frames = np.array([*good, *bad], np.float32)[:, None]
    expected = [Status.OK] * len(good) + [Status.SATURATED] * len(bad)
    assert decoder.decode(frames).status.tolist() == expected
    with pytest.warns(pycsgan.FrameWarning, match="saturated"):
        decoder(decoder.measure([1e9]))


@pytest.mark.parametrize("scheme", ["direct", "interleaved"])
def test_simulated_noise_is_poisson_plus_gaussian(scheme):
    detector = Detector(scheme, dark=20, gain=12, read_noise=5, photon=3)
    decoder, patterns = PLAIN["real"].with_detector(detector), shown(MATRICES["real"], scheme)
    raw = decoder.measure(IMAGES[[0] * 8000], light=2, seed=0)
    close(raw.mean(0), 20 + 24 * patterns @ IMAGES[0].ravel(), 0.01)
    variance = 25 + 3 * 24 * np.abs(patterns) @ IMAGES[0].ravel()
    np.testing.assert_allclose(raw.var(0), variance, rtol=0.06)


OPERATORS = [
    operators.hadamard(SHAPE, ordering=[3, 0, 9]) * 0.1,
    operators.hadamard((4, 4, 3), 5),
    operators.blockwise(MATRICES["real"][:2, :9], SHAPE, 3) * 2,
    operators.downsample(SHAPE, 2),
    operators.mask(IMAGES[0] > 0.5),
]


@pytest.mark.parametrize("operator", OPERATORS, ids=repr)
def test_structured_operators_have_the_magnitudes_of_their_matrices(operator):
    facts, dense = magnitudes(operator), magnitudes(operator.toarray())
    close(np.eye(len(operator)) @ facts.absolute, np.abs(operator.toarray()), 1e-12)
    assert facts.peak == pytest.approx(dense.peak)
    assert (facts.uniform, facts.all_on_row) == (dense.uniform, dense.all_on_row)


@pytest.mark.parametrize("solver", ["npgd", "pgd", "admm"])
def test_any_solver_takes_a_detector_and_gives_it_back(solver, tmp_path):
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        generator = nn.Sequential(nn.Linear(3, 16), nn.Sigmoid(), nn.Unflatten(1, SHAPE))
        inverse = nn.Sequential(nn.Flatten(), nn.Linear(16, 3))
    A = operators.hadamard(SHAPE, 6) * 0.25
    plain = {
        "npgd": lambda: npgd.compile(generator, inverse, A, SHAPE, threads=1),
        "pgd": lambda: pgd.compile(generator, A, SHAPE, latent=3, iterations=3, inner=4, threads=1),
        "admm": lambda: admm.compile(admm.Wavelet(), A, iterations=9, threads=1),
    }[solver]()
    detector = Detector("shifted", dark=7, gain=100, saturation=4095, light="drifting")
    plain.with_detector(detector, images=IMAGES).save(tmp_path / "raw.csgan")
    decoder = pickle.loads(pickle.dumps(pycsgan.load(tmp_path / "raw.csgan", threads=1)))
    raw = decoder.measure(IMAGES[:3])
    close(decoder.decode(raw).image, plain.decode(decoder.calibrate(raw)).image, 1e-3)
    assert (decoder.detector, plain.detector, len(decoder.operator)) == (detector, None, 6)
    assert pickle.dumps(decoder.with_detector(None)) == pickle.dumps(plain)


def test_attaching_and_decoding_need_no_torch():
    script = """
import sys, numpy, pycsgan
plain = pycsgan.load("mnist-5", threads=1)
decoder = plain.with_detector(pycsgan.Detector("runs", dark=100, gain=50))
image = numpy.zeros((28, 28)); image[5:23, 13:16] = 1
difference = decoder.decode(decoder.measure(image)).image - plain.decode(plain.measure(image)).image
assert abs(difference).max() < 1e-3 and "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"scheme": "pairs"}, "direct, interleaved"),
        ({"light": 2}, "known, unknown"),
        ({"gain": 0}, "gain"),
        ({"gain": np.nan}, "gain"),
        ({"photon": -1}, "photon"),
        ({"dark": np.nan}, "finite"),
        ({"dark": np.ones((2, 3))}, "list"),
        ({"dark": [1, 2]}, "each of the 6 readings"),
        ({"dark": 100, "saturation": 50}, "even a dark frame"),
        ({"saturation": [1, 2, 3]}, "low, high"),
        ({"light": "unknown"}, "needs images"),
    ],
)
def test_mistakes_are_named(settings, message):
    with pytest.raises(ValueError, match=message):
        PLAIN["real"].with_detector(Detector(**settings))


def test_a_damaged_description_is_refused():
    program = PLAIN["real"].with_detector(Detector("runs")).program
    for change in ({"settings": {"scheme": "direct"}}, {"solver": 3}, {"all_on_row": 99}):
        metadata = {"detector": program.metadata["detector"] | change}
        with pytest.raises(ValueError, match="detector is damaged"):
            Decoder.from_program(dataclasses.replace(program, metadata=metadata)).measure(IMAGES)
