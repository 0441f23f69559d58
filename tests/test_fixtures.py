"""Files that earlier versions wrote still open, and give what they gave then."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from fixtures.make import run_training

import pycsgan
from pycsgan import admm
from pycsgan.runtime.fileformat import VERSION

FIXTURES = Path(__file__).parent / "fixtures"


@pytest.fixture(params=range(1, VERSION + 1))
def folder(request):
    return FIXTURES / f"v{request.param}"


@pytest.fixture
def stored(folder):
    with np.load(folder / "results.npz") as arrays:
        return dict(arrays)


@pytest.mark.parametrize("solver", ["npgd", "pgd", "admm"])
def test_a_decoder_gives_its_stored_results(folder, stored, solver):
    decoder = pycsgan.load(folder / f"{solver}.csgan", threads=1)
    assert decoder.metadata["solver"] == solver
    y = stored[f"{solver} readings"]
    np.testing.assert_allclose(decoder.measure(stored["truth"]), y, atol=1e-5)
    result = decoder.decode(y)
    assert result.ok.all()
    np.testing.assert_allclose(result.image, stored[f"{solver} images"], atol=1e-4)
    np.testing.assert_allclose(result.residual, stored[f"{solver} residuals"], atol=1e-4)


def test_the_projector_of_an_admm_decoder_can_still_be_taken_out(folder, stored):
    old = pycsgan.load(folder / "admm.csgan", threads=1)
    images = admm.with_operator(old, old.operator)(stored["admm readings"])
    np.testing.assert_allclose(images, stored["admm images"], atol=1e-4)


def test_a_checkpoint_restores_its_run(folder, stored, tmp_path, monkeypatch):
    monkeypatch.delattr("pycsgan.training.loop._Run._step")  # Training anew must not pass.
    sample, losses = run_training(shutil.copy(folder / "vae.checkpoint", tmp_path))
    np.testing.assert_allclose(sample, stored["sample"], atol=1e-6)
    assert losses == stored["losses"].tolist()
