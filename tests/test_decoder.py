"""What users pass to a decoder, and what they get back."""

import warnings

import numpy as np
import pytest
import torch
from torch import nn

import pycsgan
from pycsgan import FrameWarning, Status, npgd
from pycsgan.runtime.result import warn_of_bad_frames
from pycsgan.runtime.sensor import as_images, sensing_matrix

SHAPE, M = (5, 7), 12
A = np.random.default_rng(0).standard_normal((M, 35)) / np.sqrt(M)
STEP, ITERATIONS = 0.1, 4
Y = np.random.default_rng(1).integers(0, 100, (M + 8, M)).astype(np.float32)


def landweber(y):
    """With the identity for a projector, NPGD is Landweber's iteration."""
    x = np.zeros((len(y), 35))
    for _ in range(ITERATIONS):
        x += STEP * (y - x @ A.T) @ A
    return x.reshape(-1, *SHAPE)


@pytest.fixture(scope="module")
def decoder():
    return npgd.compile(nn.Identity(), nn.Identity(), A, SHAPE, iterations=ITERATIONS, step=STEP)


def test_images_and_residuals_match_the_formula(decoder):
    result, expected = decoder.decode(Y), landweber(Y)
    np.testing.assert_allclose(result.image, expected, atol=1e-4)
    misfit = Y - expected.reshape(len(Y), -1) @ A.T
    np.testing.assert_allclose(result.residual, np.linalg.norm(misfit, axis=1), rtol=1e-4)
    assert result.ok.all()
    assert result.image.dtype == np.float32


def read_only(y):
    y = y.copy()
    y.flags.writeable = False
    return y


class DLPackOnly:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


FORMS = {
    "float64": lambda y: y.astype(np.float64),
    "float16": lambda y: y.astype(np.float16),
    "uint16": lambda y: y.astype(np.uint16),
    "int32": lambda y: y.astype(np.int32),
    "big-endian": lambda y: y.astype(">f4"),
    "stated little-endian": lambda y: y.astype(np.dtype("u2").newbyteorder("<")),
    "strided": lambda y: np.repeat(y, 2, axis=1)[:, ::2],
    "reversed": lambda y: y[::-1, ::-1].copy()[::-1, ::-1],
    "fortran": np.asfortranarray,
    "unaligned": lambda y: np.frombuffer(b"." + y.tobytes(), "f4", offset=1).reshape(y.shape),
    "read-only": read_only,
    "list": lambda y: y.tolist(),
    "masked": np.ma.masked_invalid,
    "dlpack": DLPackOnly,
    "tensor": torch.from_numpy,
    "float64 tensor": lambda y: torch.from_numpy(y).double().T.contiguous().T,
    "bfloat16 tensor": lambda y: torch.from_numpy(y).bfloat16(),
}


@pytest.mark.parametrize("form", FORMS)
def test_any_form_of_the_readings_gives_the_same_bits(decoder, form):
    images = decoder(FORMS[form](Y))
    assert isinstance(images, torch.Tensor if "tensor" in form else np.ndarray)
    np.testing.assert_array_equal(images, decoder(Y))
    out = 0 * images
    assert decoder(FORMS[form](Y), out=out) is out
    np.testing.assert_array_equal(out, images)


@pytest.mark.parametrize("frames", [0, 1, 3, M])
def test_a_batch_equals_its_frames(decoder, frames):
    singly = np.array([decoder(y) for y in Y[:frames]]).reshape(frames, *SHAPE)
    np.testing.assert_allclose(decoder(Y[:frames]), singly, atol=1e-4, strict=False)
    assert decoder.decode(Y[:frames]).status.shape == (frames,)


def test_one_frame_has_no_leading_axis_even_as_a_column(decoder):
    for y in (Y[0], Y[0][:, None]):
        result = decoder.decode(y, history=True)
        assert result.image.shape == SHAPE
        assert result.history.shape == (ITERATIONS + 1, *SHAPE)
        assert result.status == Status.OK
        assert np.ndim(result.residual) == 0
    assert decoder(Y.reshape(4, 5, M)).shape == (4, 5, *SHAPE)


@pytest.mark.parametrize("wrap", [np.asarray, torch.as_tensor])
@pytest.mark.parametrize("shape", [(M - 1,), (1,), (), (3, M + 1), (M, 3), (2 * M,)])
def test_a_wrong_shape_names_the_expected_and_the_actual(decoder, shape, wrap):
    with pytest.raises(ValueError, match=rf"\({M},\)") as error:
        decoder(wrap(np.zeros(shape)))
    assert f"got {shape}" in str(error.value)
    assert ("y.T" in str(error.value)) == (shape == (M, 3))


@pytest.mark.parametrize("y", [Y + 0j, torch.from_numpy(Y + 0j), "y.npy", None, [["1"] * M]])
def test_what_is_not_real_numbers_is_refused(decoder, y):
    with pytest.raises(TypeError, match="y must be"):
        decoder(y)


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, 1e30, 1e300])
def test_a_bad_frame_is_flagged_and_touches_nothing_else(decoder, value):
    clean = decoder.decode(Y)
    spoiled = Y.astype(np.float64)
    spoiled[3, 5] = value
    result = decoder.decode(spoiled)
    assert np.flatnonzero(~result.ok).tolist() == [3]
    assert result.status[3] == Status.INVALID_INPUT
    assert np.isnan(result.image[3]).all()
    np.testing.assert_array_equal(result.image[result.ok], clean.image[result.ok])
    np.testing.assert_array_equal(decoder(Y), clean.image)
    for y in (spoiled, spoiled.tolist(), torch.from_numpy(spoiled)):
        with pytest.warns(FrameWarning, match="1 with NaN") as caught:
            decoder(y)
        assert [warning.filename for warning in caught] == [__file__]


def test_a_masked_reading_is_not_taken_for_a_number(decoder):
    assert decoder.decode(np.ma.masked_equal(Y[0], Y[0, 0])).status == Status.INVALID_INPUT


def test_only_rare_unusual_frames_pass_without_a_warning():
    statuses = np.zeros(1000, np.int32)
    statuses[:5] = Status.UNUSUAL
    with warnings.catch_warnings(action="error"):
        warn_of_bad_frames(statuses)
    with pytest.warns(FrameWarning, match="5 unlike the training data"):
        warn_of_bad_frames(statuses[:10])


def test_a_dark_frame_is_finite_and_a_frame_never_depends_on_its_neighbours():
    decoder = pycsgan.load("mnist-5")
    first, second = decoder.measure(np.random.default_rng(0).random((2, *decoder.shape)))
    assert np.isfinite(decoder.decode(np.zeros(decoder.readings)).image).all()
    before, _, after = (decoder.decode(y).image for y in (first, second, first))
    np.testing.assert_array_equal(before, after)
    images = decoder.decode([first, second] * 25 + [first]).image
    assert (images[::2] == images[0]).all()


@pytest.mark.parametrize("library", [np, torch])
def test_out_receives_the_images(decoder, library):
    out = library.zeros((len(Y), *SHAPE), dtype=library.float32)
    assert decoder.decode(library.asarray(Y), out=out).image is out
    np.testing.assert_array_equal(out, decoder(Y))


@pytest.mark.parametrize("frames", [(), (1,), (2, 3)])
def test_every_field_is_the_same_with_out_in_a_mapped_file(decoder, tmp_path, frames):
    y = Y[: int(np.prod(frames))].reshape(*frames, M)
    out = np.memmap(tmp_path / "images", np.float32, "w+", shape=(*frames, *SHAPE))
    result, expected = decoder.decode(y, out=out, history=1), landweber(y.reshape(-1, M))
    assert result.image is out
    np.testing.assert_allclose(out.reshape(expected.shape), expected, atol=1e-4)
    np.testing.assert_array_equal(result.history[..., -1, :, :], out)
    misfit = y - expected.reshape(*frames, -1) @ A.T
    np.testing.assert_allclose(result.residual, np.linalg.norm(misfit, axis=-1), rtol=1e-4)
    assert (result.residual.dtype, result.status.dtype) == (np.float32, np.int32)
    assert result.residual.shape == result.status.shape == frames


@pytest.mark.parametrize(
    ("out", "message"),
    [
        (np.zeros(SHAPE), "float32"),
        (torch.zeros(SHAPE), "NumPy"),
        (np.zeros(SHAPE[::-1], "f4"), r"shape \(5, 7\); got \(7, 5\)"),
        (np.zeros(SHAPE, "f4", order="F"), "contiguous"),
        (read_only(np.zeros(SHAPE, "f4")), "writable"),
    ],
)
def test_an_unfit_out_is_refused_untouched(decoder, out, message):
    with pytest.raises((TypeError, ValueError), match=message):
        decoder(Y[0], out=out)
    assert not out.any()


def test_out_may_not_overwrite_the_readings(decoder):
    out = np.ones(SHAPE, np.float32)
    with pytest.raises(ValueError, match="share memory"):
        decoder(out.reshape(-1)[:M], out=out)
    assert (out == 1).all()


def test_measure_scales_integers_and_keeps_the_kind_of_array(decoder):
    images = np.random.default_rng(0).integers(0, 256, (3, *SHAPE), np.uint8)
    expected = images.reshape(3, -1) / 255 @ A.T
    for given in (images, images / 255, torch.from_numpy(images), torch.from_numpy(images / 255)):
        assert type(decoder.measure(given)) is type(given)
        np.testing.assert_allclose(decoder.measure(given), expected, atol=1e-5)
    np.testing.assert_allclose(decoder.measure(images[0]), expected[0], atol=1e-5)
    with pytest.raises(ValueError, match=r"\(5, 7\).*got \(7, 5\)"):
        decoder.measure(images[0].T)
    with pytest.raises(TypeError, match="int64"):
        as_images(images.astype(np.int64))


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"device": "gpu"}, ValueError, "device must be"),
        ({"threads": 0}, ValueError, "threads must be"),
        ({"precision": "fp8"}, ValueError, "precision must be"),
        ({"precision": "fp16"}, ValueError, "needs the CUDA device"),
        ({"kernels": "sse9"}, ValueError, "sse9.*baseline"),
        ({"thread": 2}, TypeError, "thread"),
    ],
)
def test_bad_options_are_named(options, error, message):
    with pytest.raises(error, match=message):
        pycsgan.load("mnist-5", **options)


def test_the_environment_can_force_an_instruction_set(monkeypatch):
    monkeypatch.setenv("CSGAN_CPU_KERNELS", "baseline")
    assert pycsgan.load("mnist-5").kernels == "baseline"


def test_every_form_of_a_matrix_measures_the_same():
    image = np.random.default_rng(0).random(SHAPE)
    patterns = A.reshape(M, *SHAPE)
    matlab = np.array([pattern.flatten("F") for pattern in patterns])
    forms = [(A, "C"), (matlab, "F"), (patterns, "C"), (np.moveaxis(patterns, 0, -1), "C")]
    for given, order in forms:
        matrix = sensing_matrix(given, SHAPE, order)
        np.testing.assert_allclose(matrix @ image.ravel(), (patterns * image).sum((1, 2)))


@pytest.mark.parametrize(
    ("matrix", "message"),
    [(A.T, "transposed"), (A * np.nan, "finite"), (A * 0, "nothing"), (A + 0j, "real")],
)
def test_an_unfit_matrix_is_refused(matrix, message):
    with pytest.raises((TypeError, ValueError), match=message):
        sensing_matrix(matrix, SHAPE)
