"""The paper's methods through ``pycsgan.fit``, down to the native engine."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.functional import linear

import pycsgan
from pycsgan.training.checkpoint import History
from pycsgan.training.paper import PAPER_METHODS, Inverse, PaperMethod, fit

QUIET = {"progress": False, "threads": 1, "device": "cpu"}


def problem(shape):
    """Images that mix two fixed, lopsided patterns, and a Gaussian matrix of 12 rows."""
    random = np.random.default_rng(0)
    ends = random.random((2, *shape)) > 0.5
    mix = random.random((256, *[1] * len(shape)))
    images = (mix * ends[0] + (1 - mix) * ends[1]).astype(np.float32)
    return images, random.standard_normal((12, images[0].size))


def small(name, **options):
    method = PaperMethod.quick(name)
    return replace(method, prior=replace(method.prior, latent=4, width=4), **options)


def relative_error(decoder, images):
    error = decoder.decode(decoder.measure(images)).image - images
    return np.square(error).sum() / np.square(images - images.mean(0)).sum()


@pytest.mark.parametrize("name", PAPER_METHODS)
def test_each_name_gives_a_decoder_and_an_untrained_one_warns(name):
    images, A = problem((6, 5))
    with pytest.warns(UserWarning, match="worse than the mean training image"):
        decoder = pycsgan.fit(images, A, method=name, steps=3, **QUIET)
    np.testing.assert_allclose(decoder.matrix, A, rtol=1e-6)
    assert relative_error(decoder, images) >= 1


class Regression(nn.Module):
    """G(z | y): the task's images regressed on its measurements, which is exact here."""

    def __init__(self, task):
        super().__init__()
        flat, self.shape = task.images.flatten(1).double(), task.shape
        self.weight = torch.linalg.pinv(flat @ task.matrix.T, rtol=1e-5) @ flat

    def forward(self, z, y):
        return (linear(y, self.weight.T) + 0 * z).reshape(-1, *self.shape)


@pytest.mark.parametrize("shape", [(5, 4, 3), (3, 4, 5), (30,)])
def test_networks_and_decoder_agree_on_the_order_of_pixels(shape, monkeypatch):
    images, A = problem(shape)
    images = images[..., ::-1]  # Negative strides, as after turning BGR into RGB.
    monkeypatch.setattr(fit, "train_generator", lambda _, task, plan: (Regression(task), History()))
    monkeypatch.setattr(fit, "train_inverse", lambda *arguments: (nn.Flatten(), None))
    decoder = pycsgan.fit(images, A, method=small("mcdcgan", step=0.01), **QUIET)
    assert decoder.shape == shape
    assert relative_error(decoder, images) < 1e-6


@pytest.mark.filterwarnings("ignore:.*worse than the mean")
@pytest.mark.parametrize("refinements", [0, 1])
def test_readings_unlike_the_training_images_are_flagged(refinements):
    images, A = problem((6, 5))
    method = small("mlpgan", step=0.01, refinements=refinements)
    decoder = pycsgan.fit(images[40:], A, method=method, steps=3, **QUIET)
    y = decoder.measure(images[:40])
    assert pycsgan.Status.UNUSUAL not in decoder.decode(y).status
    for spoiled in (1000 * y, -y, np.roll(y, 1, axis=1), images[:40].reshape(40, -1) @ A[::-1].T):
        assert (decoder.decode(spoiled).status == pycsgan.Status.UNUSUAL).all()


@pytest.mark.parametrize("unit", [1e-6, 2000])
def test_step_size_suits_the_matrix_in_any_units(unit, monkeypatch):
    images, A = problem((30,))
    basis = torch.linalg.svd(torch.tensor(images), full_matrices=False).Vh[:2]
    generator, inverse = nn.Linear(2, 30, bias=False), nn.Linear(30, 2, bias=False)
    generator.weight.data, inverse.weight.data = basis.T, basis
    monkeypatch.setattr(fit, "train_generator", lambda *arguments: (generator, History()))
    monkeypatch.setattr(fit, "train_inverse", lambda *arguments: (inverse, None))
    decoder = pycsgan.fit(images, unit * A, method=small("dcgan", iterations=20), **QUIET)
    assert relative_error(decoder, images) < 1e-3


@pytest.mark.filterwarnings("ignore:.*worse than the mean")
def test_settings_reach_the_decoder_and_both_stages_resume(tmp_path):
    images, A = problem((6, 5))
    method = small(
        "mcdcgan", iterations=2, step=0.01, refinements=1, inverse=Inverse(conditional=True)
    )
    method = replace(method, prior=replace(method.prior, condition_snr_db=(0, 20)))
    options = {"method": method, "steps": 6, "checkpoint": tmp_path / "run", **QUIET}
    first = pycsgan.fit(images, A, **options)
    assert first.metadata.items() >= {"solver": "hybrid", "iterations": 2, "step": 0.01}.items()
    saved = {path.name: path.read_bytes() for path in tmp_path.iterdir()}
    assert set(saved) == {"run", "run.inverse-4"}
    y = first.measure(images[:4])
    again = pycsgan.fit(images, A, **options)
    np.testing.assert_array_equal(again.decode(y).image, first.decode(y).image)
    assert saved == {path.name: path.read_bytes() for path in tmp_path.iterdir()}


@pytest.mark.filterwarnings("ignore:.*worse than the mean")
def test_more_minutes_continue_the_generator_and_train_a_new_inverse(tmp_path, monkeypatch):
    ticks = itertools.count(step=10.0)
    monkeypatch.setattr("pycsgan.training.loop.time.monotonic", lambda: next(ticks))
    options = {"method": small("mlpgan", step=0.01), "checkpoint": tmp_path / "run", **QUIET}
    for minutes in (0.7, 1.4):
        pycsgan.fit(*problem((6, 5)), minutes=minutes, **options)
    assert {path.name for path in tmp_path.iterdir()} == {"run", "run.inverse-3", "run.inverse-6"}


def test_what_cannot_work_is_refused_before_training():
    images, A = problem((6, 5))
    with pytest.raises(ValueError, match="mlpgan, dcgan"):
        pycsgan.fit(images, A, method="wgan", **QUIET)
    with pytest.raises(ValueError, match="nothing to learn"):
        pycsgan.fit(np.ones_like(images), A, method="dcgan", **QUIET)
    with pytest.raises(ValueError, match="for a conditional inverse"):
        small("dcgan", inverse=Inverse(conditional=True))
