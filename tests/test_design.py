import numpy as np
import pytest
import torch
from test_fit import IMAGES, TEST, error, fit, gaussian, linear_error

import pycsgan
from pycsgan.training.design import PATTERNS, design_patterns

VALUES = {"signs": [-1, 1], "binary": [0, 1]}


@pytest.mark.parametrize("kind", PATTERNS)
def test_patterns_are_nearly_as_good_as_principal_components(kind):
    A = design_patterns(torch.tensor(IMAGES), 6, kind)
    components = np.linalg.svd((IMAGES - IMAGES.mean(0)).reshape(-1, 35), full_matrices=False)[2]
    assert A.shape == (6, 35)
    assert np.abs(A).max() == 1
    assert kind == "real" or np.unique(A).tolist() == VALUES[kind]
    assert linear_error(A=A) < (1.02 if kind == "real" else 1.2) * linear_error(A=components[:6])


def test_few_images_still_give_useful_patterns():
    A = design_patterns(1e-6 * torch.tensor(IMAGES[:8]), 12, "signs")
    assert np.linalg.matrix_rank(A) == 12
    assert linear_error(A=A) < linear_error(A=gaussian(12, 35))


def test_fit_learns_patterns_that_a_rig_can_show_and_resumes(tmp_path):
    settings = {"patterns": "signs", "detector": pycsgan.Detector("interleaved", dark=9)}
    decoder = fit(A=10, checkpoint=tmp_path / "run", **settings)
    assert np.unique(decoder.patterns).tolist() == [0, 1]
    counts = 9 + np.einsum("phw,ihw->ip", decoder.patterns, TEST)
    assert np.square(decoder.decode(counts).image - TEST).mean() == pytest.approx(error(decoder))
    assert error(decoder) < 0.5 * linear_error()
    assert error(fit(A=10, checkpoint=tmp_path / "run", **settings)) == error(decoder)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ({"A": 36}, "1 to 35 patterns"),
        ({"A": 0}, "1 to 35 patterns"),
        ({"A": 2.5}, "1 to 35 patterns"),
        ({"A": 5, "patterns": "grey"}, "real, signs, binary"),
        ({"A": 5, "order": "F"}, "no pixel order"),
        ({"A": 5, "images": 0 * IMAGES}, "all the same"),
        ({"patterns": "signs"}, "the number m"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(ValueError, match=message):
        fit(**mistake)
