import re
from importlib import resources

import numpy as np
from PIL import Image

import pycsgan
from pycsgan import metrics
from pycsgan.cli import main

DATA = resources.files("pycsgan") / "data"


def test_the_bundled_decoder_is_small_and_beats_the_linear_estimate():
    decoder, digits = pycsgan.load("mnist-5"), np.load(DATA / "mnist-digits.npy")
    y = decoder.measure(digits)
    result = decoder.decode(y, history=True)
    assert y.shape == (12, 39)
    assert result.ok.all()
    linear = metrics.mse(digits, result.history[:, 0]).mean()
    assert metrics.mse(digits, result.image).mean() < 0.4 * linear
    assert len((DATA / "mnist-5.csgan").read_bytes()) < 4e6


def test_the_demo_reports_and_draws(tmp_path, capsys):
    assert main(["demo", "-o", str(tmp_path / "demo.png")]) == 0
    output = capsys.readouterr().out
    linear, npgd = map(float, re.findall(r"(\d+\.\d) dB", output))
    assert npgd > linear + 4
    assert "microseconds" in output
    with Image.open(tmp_path / "demo.png") as picture:
        assert picture.getextrema() == (0, 255)
