"""With a linear generator, every constant of the theory is known exactly."""

import math

import numpy as np
import pytest
import torch
from torch import nn

from pycsgan import diagnostics

RANDOM = np.random.default_rng(0)
BASIS = np.linalg.qr(RANDOM.standard_normal((12, 3)))[0]
SHIFT = np.array([0.3, 0.0, -0.4])


def linear(weight, bias=0.0):
    layer = nn.Linear(*weight.shape[::-1], dtype=torch.float64)
    layer.weight.data[:], layer.bias.data[:] = torch.tensor(weight), torch.tensor(bias)
    return layer


GENERATOR = nn.Sequential(linear(BASIS), nn.Dropout(0.5), nn.Unflatten(1, (3, 4)))
EXACT = nn.Sequential(nn.Flatten(), linear(BASIS.T))
SHIFTED = nn.Sequential(nn.Flatten(), linear(BASIS.T, SHIFT))


def matrix_with(eigenvalues):
    """A matrix with these restricted eigenvalues, and much larger ones off the range of G."""
    outside = RANDOM.standard_normal((3, 12)) @ (np.eye(12) - BASIS @ BASIS.T)
    return np.vstack([np.sqrt(eigenvalues)[:, None] * BASIS.T, 5 * outside])


def test_random_pairs_lie_inside_the_true_constants_and_search_reaches_them():
    A = matrix_with([0.5, 1.0, 4.0])
    rough = diagnostics.estimate_rec(GENERATOR, A, latent=3, pairs=10)
    assert 0.505 < rough.alpha < rough.beta < 3.99
    searched = diagnostics.estimate_rec(GENERATOR, A, latent=3, pairs=10, search=100)
    assert (searched.alpha, searched.beta, searched.step) == pytest.approx((0.5, 4, 0.25), rel=1e-3)
    assert GENERATOR.training


def test_matlab_order_gives_the_same_constants():
    A = matrix_with([0.5, 1.0, 4.0])
    for_matlab = A.reshape(-1, 3, 4).transpose(0, 2, 1).reshape(-1, 12)
    expected = diagnostics.estimate_rec(GENERATOR, A, latent=3)
    actual = diagnostics.estimate_rec(GENERATOR, for_matlab, latent=3, order="F")
    np.testing.assert_allclose(actual.measured, expected.measured)


class Careless(nn.Module):
    """Takes a shaped latent, changes it in place, and casts it."""

    def __init__(self):
        super().__init__()
        self.layers = GENERATOR

    def forward(self, z):
        return self.layers(z.mul_(2).float().flatten(1))


def test_any_generator_that_compiles_can_be_examined():
    A = matrix_with([0.5, 1.0, 4.0])
    rec = diagnostics.estimate_rec(Careless(), A, latent=(3, 1, 1), pairs=10, search=100)
    assert (rec.alpha, rec.beta) == pytest.approx((0.5, 4), rel=1e-3)


def test_srec_constants_are_tight():
    rec = diagnostics.estimate_rec(GENERATOR, matrix_with([0.5, 1.0, 4.0]), latent=3)
    slack = rec.srec_slack(1.0)
    assert (rec.measured - (rec.lengths - slack)).min() == pytest.approx(0, abs=1e-12)
    assert rec.srec_gamma(slack) == pytest.approx(1.0)
    assert rec.srec_gamma(0) == rec.alpha
    assert rec.srec_slack(0.4) == 0


def test_projector_gap_is_the_inverses_own_error():
    points = RANDOM.standard_normal((300, 3, 4))[::-1]
    assert diagnostics.projector_gaps(GENERATOR, EXACT, points, steps=5).max() < 1e-12
    gaps = diagnostics.projector_gaps(GENERATOR, SHIFTED, points)
    np.testing.assert_allclose(gaps, SHIFT @ SHIFT, rtol=1e-3)


def test_exact_projector_converges_at_the_rate_that_the_eigenvalues_set():
    report = diagnostics.check_convergence(
        GENERATOR, EXACT, matrix_with([2.0, 3.0, 3.0]), latent=3, iterations=4
    )
    assert report.applies
    np.testing.assert_allclose(report.residuals[-1] / report.residuals[-2], 1 / 9, rtol=1e-2)
    np.testing.assert_allclose(report.bound[2], report.residuals[0] / 4, rtol=1e-2)
    assert (report.residuals <= report.bound).all()


def test_inexact_projector_stalls_under_the_bound():
    report = diagnostics.check_convergence(
        GENERATOR, SHIFTED, matrix_with([2.0, 3.0, 3.0]), latent=3, iterations=6
    )
    assert report.delta == pytest.approx(0.25, rel=1e-2)
    assert report.error_limit == pytest.approx(0.25 / (2 * 2 / 3 - 1), rel=2e-2)
    # At the fixed point, the error along each axis is the shift times beta over its eigenvalue.
    np.testing.assert_allclose(report.errors[-1], 0.45**2 + 0.4**2, rtol=2e-2)
    assert (report.residuals <= report.bound).all()
    assert "Theorem 2 applies" in str(report)


def test_no_bound_is_claimed_outside_the_theorem():
    report = diagnostics.check_convergence(
        GENERATOR, EXACT, matrix_with([1.0, 1.0, 2.5]), latent=3, iterations=1
    )
    assert not report.applies
    assert np.isinf(report.bound).all()
    assert report.error_limit == math.inf
    assert "does not apply" in str(report)


class Scaled(nn.Module):
    """G(z | y) moves along the first axis when y is 1 and along the last when it is 0."""

    def forward(self, z, y):
        return torch.cat([z * y, 5 * y, z * (1 - y)], dim=1)


def test_conditional_pairs_share_their_measurements():
    rec = diagnostics.estimate_rec(Scaled(), np.diag([2.0, 100, 3]), latent=1, y=[[1], [0]])
    assert (rec.alpha, rec.beta) == pytest.approx((4, 9))
    with pytest.raises(TypeError, match="required positional argument"):
        diagnostics.estimate_rec(Scaled(), np.eye(3), latent=1)


def test_hopeless_arguments_are_refused():
    with pytest.raises(ValueError, match="ignores z"):
        diagnostics.estimate_rec(linear(np.zeros((4, 2)), 1.0), np.eye(4), latent=2)
    with pytest.raises(ValueError, match=r"must have shape \(m, 12\)"):
        diagnostics.estimate_rec(GENERATOR, np.eye(5), latent=3)
    with pytest.raises(ValueError, match=r"images of shape \(3, 4\)"):
        diagnostics.projector_gaps(GENERATOR, EXACT, np.zeros((2, 4, 3)))
    with pytest.raises(ValueError, match="pairs must be from 1"):
        diagnostics.estimate_rec(GENERATOR, np.eye(12), latent=3, pairs=0)
