"""Each operator against a dense matrix built apart, and the identities that solvers rely on."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
import pywt
import scipy.fft
import scipy.linalg
import scipy.ndimage
import scipy.sparse
import torch
from operator_zoo import NAMES, example, sign_changes
from scipy.sparse.linalg import LinearOperator

from pycsgan import Decoder, operators
from pycsgan.lowering.builder import ProgramBuilder
from pycsgan.operators.grid import Grid
from pycsgan.operators.walsh import ORDERINGS
from pycsgan.operators.wavelet import usual_depth, wavelet_transform
from pycsgan.runtime.program import Op

every_operator = pytest.mark.parametrize("name", NAMES)


def close(actual, expected, tolerance=1e-9):
    assert np.shape(actual) == np.shape(expected)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * np.abs(expected).max())


def draw(operator):
    random = np.random.default_rng(0)
    return random.random((3, *operator.image_shape)), random.standard_normal((3, len(operator)))


@every_operator
def test_forward_and_adjoint_are_the_matrix_and_its_transpose(name):
    A, matrix = example(name)
    x, y = draw(A)
    close(A.toarray(), matrix)
    close(A.measure(x), x.reshape(3, -1) @ matrix.T)
    close(A.adjoint(y), (y @ matrix).reshape(x.shape))
    close(np.vdot(A.measure(x), y), np.vdot(x, A.adjoint(y)))
    close(A @ x[0].ravel(), matrix @ x[0].ravel())
    close(A.T @ y.T, matrix.T @ y.T)
    assert A.measure(x[:0]).shape == (0, len(matrix))


@every_operator
@pytest.mark.parametrize("relative_rho", [1e-3, 0.3, 50])
def test_least_squares_solves_the_normal_equations(name, relative_rho):
    A, matrix = example(name)
    (near, y), rho = draw(A), relative_rho * A.scale
    normal = matrix.T @ matrix + rho * np.eye(matrix.shape[1])
    expected = np.linalg.solve(normal, (y @ matrix + rho * near.reshape(3, -1)).T).T
    close(A.least_squares(y, rho, near), expected.reshape(near.shape))


@every_operator
def test_least_squares_without_rho_is_the_pseudo_inverse(name):
    A, matrix = example(name)
    y = draw(A)[1][0]
    close(A.least_squares(y).ravel(), np.linalg.pinv(matrix, 1e-9) @ y)
    singular = scipy.linalg.svdvals(matrix)
    close(A.scale, np.median(singular[singular > 1e-9 * singular[0]]) ** 2)


@every_operator
def test_tensors_give_tensors_whose_gradient_is_the_adjoint(name):
    A, matrix = example(name)
    x, y = (torch.tensor(values, dtype=torch.float32) for values in draw(A))
    readings = A.measure(x.requires_grad_())
    readings.backward(y)
    assert readings.dtype == torch.float32
    close(readings.detach().numpy(), x.detach().flatten(1).numpy() @ matrix.T, 1e-5)
    close(x.grad.flatten(1).numpy(), y.numpy() @ matrix, 1e-5)
    copy = pickle.loads(pickle.dumps(A))
    close(copy.least_squares(y, 1).numpy(), A.least_squares(y.double().numpy(), 1), 1e-4)


def in_the_engine(linear, x):
    """`linear @ x` by way of its instructions, and their operations."""
    builder = ProgramBuilder(np.ones((linear.shape[1], len(linear))), (len(linear),))
    result = builder.apply(linear, builder.readings)
    operations = [step.op for step in builder.program.instructions]
    return Decoder.from_program(builder.finish(result), threads=1)(x), operations


@every_operator
def test_the_instructions_are_the_matrix_and_its_transpose(name):
    A, matrix = example(name)
    x, y = (values.reshape(3, -1) for values in draw(A))
    close(in_the_engine(A, x)[0], x @ matrix.T, 1e-5)
    close(in_the_engine(A.T, y)[0], y @ matrix, 1e-5)


@pytest.mark.parametrize(
    ("name", "gathers"), [("blockwise", 0), ("downsample", 0), ("hadamard-three-stages", 1)]
)
def test_only_the_choice_of_readings_takes_a_gather(name, gathers):
    A = example(name)[0]
    for linear in (A, A.T, A.factors.right):
        assert in_the_engine(linear, np.ones(linear.shape[1]))[1].count(Op.GATHER) == gathers


def test_integer_images_are_scaled_and_integer_readings_are_not():
    A = operators.downsample((2, 2), 2)
    white = np.full((2, 2), 255, np.uint8)
    close(A.measure(white), [1.0])
    close(A.measure(torch.from_numpy(white)).numpy(), [1.0], 1e-6)
    close(A.adjoint(np.array([200], np.uint8)), np.full((2, 2), 50.0))


def test_dense_keeps_its_own_copy():
    matrix = np.eye(4)
    A = operators.dense(matrix, (4,))
    matrix *= 2
    close(A.toarray(), np.eye(4))


@pytest.mark.parametrize("ordering", ORDERINGS)
@pytest.mark.parametrize("m", [1, 7, 63])
def test_hadamard_has_exactly_m_of_the_rows(ordering, m):
    rows = operators.hadamard((8, 8), m, ordering=ordering).toarray()
    matches = np.isclose(rows @ scipy.linalg.hadamard(64).T, 64)
    assert rows.shape == (m, 64)
    assert (matches.sum(1) == 1).all()
    assert matches.any(0).sum() == m
    assert matches[0, 0]


def patterns(ordering, shape=(8, 8)):
    return operators.hadamard(shape, ordering=ordering).toarray().round().reshape(-1, *shape)


def test_natural_order_is_sylvesters_and_walsh_row_k_has_k_sign_changes():
    close(patterns("natural", (4, 16)).reshape(64, 64), scipy.linalg.hadamard(64))
    assert sign_changes(patterns("sequency").reshape(64, 64)).tolist() == list(range(64))


def test_cake_cutting_sorts_by_connected_pieces():
    label = scipy.ndimage.label
    pieces = [label(one > 0)[1] + label(one < 0)[1] for one in patterns("cake-cutting", (8, 4))]
    assert pieces == sorted(pieces)
    assert (pieces[0], pieces[-1]) == (1, 32)


def test_zig_zag_follows_jpeg():
    stack = patterns("zig-zag")
    places = 8 * sign_changes(stack[:, :, 0]) + sign_changes(stack[:, 0])
    assert places[:15].tolist() == [0, 1, 8, 16, 9, 2, 3, 10, 17, 24, 32, 25, 18, 11, 4]
    assert places[-3:].tolist() == [55, 62, 63]


def test_the_published_hole_is_rows_and_columns_22_to_40():
    A = operators.block_mask((3, 64, 64), 19)
    hidden = np.argwhere(A.adjoint(np.ones(len(A))) == 0)
    assert (hidden.min(0).tolist(), hidden.max(0).tolist()) == ([0, 22, 22], [2, 40, 40])


def test_blocks_of_33_cover_70_by_45():
    A = operators.blockwise(np.eye(33 * 33), (70, 45), 33)
    image = np.random.default_rng(0).random((70, 45))
    assert len(A) == 6 * 33 * 33
    close(A.adjoint(A.measure(image)), image)


def test_blocks_take_matlab_order():
    A = operators.blockwise(np.eye(6), (2, 3), (2, 3), order="F")
    image = np.arange(6.0).reshape(2, 3)
    close(A.measure(image), image.ravel("F"))


@pytest.mark.parametrize(
    "make",
    [
        lambda shape: operators.hadamard(shape, 50_000, ordering="cake-cutting"),
        lambda shape: operators.pixel_mask(shape),
        lambda shape: operators.downsample(shape, 3),
        lambda shape: operators.blockwise(np.random.default_rng(0).random((9, 100)), shape, 10),
    ],
)
def test_structured_operators_work_where_a_matrix_would_not_fit(make):
    A = make((512, 512))
    y = A.measure(np.random.default_rng(0).random((512, 512)))
    close(A.measure(A.least_squares(y)), y)
    with pytest.raises(ValueError, match="formed for at most"):
        A.toarray()


def test_linear_operators_need_no_adjoint_and_sparse_matrices_work():
    matrix = np.random.default_rng(0).standard_normal((7, 70))
    forward_only = LinearOperator(matrix.shape, matvec=lambda x: matrix @ x, dtype=float)
    for A in (forward_only, scipy.sparse.csr_array(matrix)):
        close(operators.dense(A, (7, 10)).toarray(), matrix)


def test_a_linear_operator_may_transform_the_last_axis():
    A = LinearOperator((5, 16), matvec=lambda x: scipy.fft.dct(x)[:5], dtype=float)
    close(operators.dense(A, 16).toarray(), scipy.fft.dct(np.eye(16), axis=0)[:5])


def test_a_linear_operator_with_the_dims_of_other_images_is_refused():
    A = LinearOperator((20, 20), matvec=lambda x: x, dtype=float)
    A.dims = 4, 5
    close(operators.dense(A, (4, 5)).toarray(), np.eye(20))
    with pytest.raises(ValueError, match=r"images of shape \(4, 5\)"):
        operators.dense(A, (5, 4))


def test_blocks_may_be_measured_by_an_operator():
    inner, image = operators.gaussian(5, (3, 4, 4)), np.random.default_rng(0).random((3, 4, 8))
    expected = np.ravel([inner.measure(block) for block in np.split(image, 2, 2)])
    close(operators.blockwise(inner, image.shape, 4).measure(image), expected)


def never(x):
    raise AssertionError("it must be refused before it is applied")


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: operators.hadamard((28, 28)), "powers of two"),
        (lambda: operators.hadamard((8, 8), 65), "m must be from 1 to 64"),
        (lambda: operators.hadamard((8, 8), ordering="walsh"), "'sequency'"),
        (lambda: operators.hadamard((2, 2), ordering=[1, 2, 3, 4]), "MATLAB's start at 1"),
        (lambda: operators.hadamard((2, 2), ordering=[0.5]), "whole"),
        (lambda: operators.hadamard((2, 2), ordering=[1, 1]), "repeats"),
        (lambda: operators.hadamard((2, 2), ordering=[[0, 1], [2, 3]]), "list of row numbers"),
        (lambda: operators.mask(np.zeros((3, 3))), "measures nothing"),
        (lambda: operators.mask(np.full((3, 3), 0.5)), "only True and False"),
        (lambda: operators.mask(np.ones((4, 3)), (3, 4)), "keep must have shape"),
        (lambda: operators.pixel_mask((3, 3), 50), "below 1"),
        (lambda: operators.block_mask((8, 8), 9), "does not fit"),
        (lambda: operators.block_mask((8, 8), 4, corner=(5, 0)), "from 0 to 4"),
        (lambda: operators.downsample((8, 8), 2.5), "integer"),
        (lambda: operators.downsample((2**14, 2**14), 2), "at most"),
        (lambda: operators.blockwise(np.ones((3, 15)), (8, 8), 4), r"\(m, 16\)"),
        (lambda: operators.dense(np.full((2, 4), np.nan), (4,)), "finite"),
        (lambda: operators.dense(LinearOperator((1, 2**17), never, dtype=float), 2**17), "at most"),
        (lambda: operators.dense(LinearOperator((2**14,) * 2, never, dtype=float), 2**14), "most"),
        (lambda: operators.dense(LinearOperator((2, 2), np.fft.fft, dtype=complex), 2), "real"),
        (lambda: operators.dense(operators.hadamard((4, 8)), (8, 4)), "images of shape"),
        (lambda: operators.hadamard((4, 4)).measure(np.ones((4, 5))), "must have shape"),
        (lambda: operators.hadamard((4, 4)).adjoint(np.ones(15)), "must have shape"),
        (lambda: operators.hadamard((4, 4)).least_squares(np.ones(16), -1), "rho"),
        (lambda: 0 * operators.hadamard((4, 4)), "gain"),
    ],
)
def test_mistakes_are_named(make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make()


@pytest.mark.parametrize("shape", [(3, 64, 64), (32, 48, 3), (1, 8, 8), (128,)])
def test_wavelet_transform_is_that_of_pywavelets(shape):
    grid = Grid.of(shape)
    image, levels = np.random.default_rng(0).random(grid.axes), usual_depth(grid)
    axes = (1, 2) if grid.height > 1 else (2,)
    assert levels == max(1, pywt.dwt_max_level(min(grid.axes[axis] for axis in axes), "db4"))
    bands = [image]
    for _ in range(levels):
        parts = pywt.dwtn(bands[0], "db4", "periodization", axes)
        bands[:1] = [parts.pop("a" * len(axes)), parts]
    expected = pywt.coeffs_to_array(bands, axes=axes)[0]
    transform = wavelet_transform(grid, levels)
    close(transform @ image.ravel(), expected.ravel())
    close(in_the_engine(transform, image.ravel())[0], expected.ravel(), 1e-5)
    close(in_the_engine(transform.T, expected.ravel())[0], image.ravel(), 1e-5)


@pytest.mark.parametrize("shape", [(13, 10), (2, 3), (21,)])
def test_wavelet_transform_is_orthonormal_at_any_size(shape):
    identity = np.eye(np.prod(shape))
    matrix = wavelet_transform(Grid.of(shape), 3) @ identity
    close(matrix @ matrix.T, identity)


def test_operators_and_admm_import_only_numpy():
    code = (
        "import sys; from pycsgan import admm, operators;"
        "operators.hadamard((4, 4)).least_squares([1.0] * 16);"
        "assert not {'torch', 'scipy'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
