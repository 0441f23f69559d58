"""Structured operators in NPGD, PGD and decoder files, against their dense matrices."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from conformance_operators import any_shape_denoiser
from layer_zoo import seeded
from operator_zoo import STRUCTURED, example
from scipy.sparse.linalg import aslinearoperator
from torch import nn

import pycsgan
from pycsgan import Decoder, metrics, npgd, operators, pgd
from pycsgan.runtime.program import FULL_PRECISION, LAYERS, NONE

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


@pytest.mark.parametrize("kind", ["downsample", "hadamard", "blockwise"])
def test_half_precision_rounds_no_data_step(kind):
    operator = {
        "downsample": lambda: operators.downsample((16, 16), 2),
        "hadamard": lambda: operators.hadamard((16, 16), 40),
        "blockwise": lambda: operators.blockwise(np.eye(3, 16), (16, 16), 4),
    }[kind]()
    decoder = npgd.compile(nn.Tanh(), nn.Identity(), operator, (16, 16), step=1 / operator.scale)
    marks = {step.count for step in decoder.program.instructions if step.op in LAYERS}
    assert marks == {FULL_PRECISION}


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
