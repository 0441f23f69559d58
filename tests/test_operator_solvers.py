"""Structured operators in NPGD, PGD, `fit` and decoder files, against their dense matrices."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from conformance_operators import any_shape_denoiser
from layer_zoo import seeded
from operator_zoo import STRUCTURED, example
from scipy.ndimage import gaussian_filter
from scipy.sparse.linalg import aslinearoperator
from torch import nn

import pycsgan
from pycsgan import Decoder, metrics, npgd, operators, pgd
from pycsgan.runtime.program import NONE

KINDS = ["mask", "downsample-ragged", "hadamard-listed", "blockwise-ragged", "scaled"]


def close(actual, expected, tolerance=1e-4):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * np.abs(expected).max())


def solve(solver, A, operator):
    pixels, step = operator.shape[1], 0.5 / operator.scale
    generator = seeded(lambda: nn.Sequential(nn.Linear(4, pixels), nn.Sigmoid()))
    problem = A, operator.image_shape
    if solver == "npgd":
        modules = nn.Identity(), any_shape_denoiser(pixels)
        return npgd.compile(*modules, *problem, step=step, start="adjoint")
    if solver == "pgd":
        return pgd.compile(generator, *problem, latent=4, iterations=3, inner=4, step=step)
    descent = {"iterations": 5, "optimizer": "sgd", "lr": 0.1 * step}
    return pgd.compile_latent(generator, *problem, latent=4, **descent)


@pytest.mark.parametrize("name", KINDS)
@pytest.mark.parametrize("solver", ["npgd", "pgd", "latent"])
def test_solvers_give_what_they_give_for_the_matrix(solver, name):
    operator, matrix = example(name)
    y = operator.measure(np.random.default_rng(0).random((3, *operator.image_shape)))
    decoder = solve(solver, operator, operator)
    actual, expected = decoder.decode(y), solve(solver, matrix, operator).decode(y)
    close(actual.image, expected.image)
    close(actual.residual, expected.residual)
    close(metrics.residual(operator, actual.image, y), actual.residual**2)
    assert (actual.status == expected.status).all()
    assert decoder.program.matrix == NONE


def test_solvers_take_a_linear_operator():
    operator, matrix = example("mask")
    close(solve("npgd", aslinearoperator(matrix), operator).matrix, matrix)


@pytest.mark.parametrize("name", [*STRUCTURED, "gaussian"])
def test_the_operator_survives_in_the_file(tmp_path, name):
    operator, matrix = example(name)
    npgd.compile(nn.Identity(), nn.Identity(), operator, operator.image_shape, iterations=1).save(
        tmp_path / "sensor.csgan"
    )
    decoder = pycsgan.load(tmp_path / "sensor.csgan")
    image = np.random.default_rng(0).integers(0, 256, operator.image_shape, np.uint8)
    expected = matrix @ image.ravel() / 255
    for y in (decoder.measure(image), decoder.measure(torch.tensor(image / 255)).numpy()):
        assert y.dtype == np.float32
        close(y, expected)
    close(decoder.matrix, matrix)
    close(decoder.operator.least_squares(expected), operator.least_squares(expected))


@pytest.mark.parametrize("name", KINDS)
def test_a_damaged_description_is_refused(name):
    operator = example(name)[0]
    program = solve("npgd", operator, operator).program
    good = program.metadata["operator"]
    wrong = [None, -1, "x", [10**12, 0], {"constant": 10**6}, {"constant": -1, "shape": [-1]}]
    wrong += [{"constant": program.test_image, "shape": [-1]}]
    for description in [None, [], *(good | {key: value} for key in good for value in wrong)]:
        decoder = Decoder.from_program(replace(program, metadata={"operator": description}))
        with pytest.raises(ValueError, match="damaged"):
            decoder.measure(np.ones(operator.image_shape))


def smooth_images(count, shape):
    noise = np.random.default_rng(0).standard_normal((count, *shape))
    return (0.5 + gaussian_filter(noise, [0, *(2 * (size > 3) for size in shape)])).astype("f4")


def block_matrix(rows, side):
    return np.random.default_rng(0).standard_normal((rows, side * side))


@pytest.mark.parametrize("dense_gain", [True, False], ids=["small", "large"])
@pytest.mark.parametrize(
    "A",
    [
        operators.pixel_mask((12, 12)),
        operators.downsample((12, 10, 3), 3),
        1e-6 * operators.hadamard((16, 16), 30, ordering="zig-zag"),
        operators.blockwise(block_matrix(5, 5), (12, 11), 5),
    ],
    ids=lambda A: A.description["kind"],
)
@pytest.mark.filterwarnings("ignore:training did not beat")
def test_fit_takes_operators(monkeypatch, A, dense_gain):
    if not dense_gain:
        monkeypatch.setattr("pycsgan.training.default_method._MOST_DENSE_GAIN", 0)
        monkeypatch.setattr(operators.Operator, "toarray", None)
    images = smooth_images(440, A.image_shape)
    train, test = images[:400], images[400:]
    decoder = pycsgan.fit(train, A, steps=40, batch_size=8, threads=1, progress=False)
    result = decoder.decode(decoder.measure(test))
    errors = metrics.mse(test, result.image)
    nearest_to_mean = A.least_squares(A.measure(test), near=train.mean(0))
    assert errors.mean() < 0.8 * metrics.mse(test, nearest_to_mean).mean()
    # One clean frame in a hundred is taken for a noisy one, and would decide a mean of forty.
    assert np.median(errors) < 1.3 * decoder.metadata["validation_mse"]
    assert result.ok.mean() > 0.9
    assert decoder.program.matrix == NONE


@pytest.mark.filterwarnings("ignore:training did not beat", "ignore:8 training images")
def test_fit_holds_no_matrix_for_a_large_operator_and_knows_its_checkpoint(tmp_path):
    shape, settings = (128, 128), {"steps": 1, "batch_size": 2, "threads": 1, "progress": False}
    images, settings["checkpoint"] = smooth_images(8, shape), tmp_path / "run"
    decoder = pycsgan.fit(images, operators.hadamard(shape, 10_000), **settings)
    assert max(constant.size for constant in decoder.program.constants) < 100 * math.prod(shape)
    with pytest.raises(ValueError, match="A"):
        pycsgan.fit(images, operators.hadamard(shape, 10_000, ordering="zig-zag"), **settings)
