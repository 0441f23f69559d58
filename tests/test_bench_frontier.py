"""The chart of error against latency, with next to no training or descent. Nothing is timed."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

import pycsgan
from pycsgan.experiments.datasets import Dataset
from pycsgan.experiments.presets import quick_mnist
from pycsgan.experiments.workshop import Workshop

BENCH = Path(__file__).parents[1] / "bench"
DIGITS = np.load(Path(pycsgan.__file__).parent / "data" / "mnist-digits.npy").reshape(-1, 1, 28, 28)


@pytest.fixture
def frontier(monkeypatch):
    monkeypatch.syspath_prepend(BENCH)
    import frontier

    monkeypatch.setattr(frontier, "DIGITS", 3)
    monkeypatch.setattr(frontier, "_turn", lambda run: 1e-3)
    return frontier


@pytest.fixture
def workshop(tmp_path, monkeypatch):
    for name in ("write_curves", "write_samples"):
        monkeypatch.setattr(f"pycsgan.training.report.{name}", lambda *_: None)

    def shrunk(model):
        return replace(model, prior=replace(model.prior, width=2), steps=2, inverse_steps=2)

    study = quick_mnist()
    curves = tuple(replace(curve, model=shrunk(curve.model)) for curve in study.curves)
    study = replace(study, figures=(replace(study.figures[0], curves=curves),), test_images=3)
    data = Dataset(torch.tensor(DIGITS), torch.tensor(DIGITS[:3]))
    return Workshop(study, data, tmp_path, threads=1, progress=False)


def scaling(frontier, *gains, weights=""):
    """A method that reads every pixel. Each of its settings multiplies them by a gain."""
    settings = [lambda y, gain=gain: lambda: gain * y for gain in gains]
    return frontier.Method("scaling", np.eye(784, dtype="f4"), weights, {"NumPy": settings})


def test_a_methods_runtimes_decode_alike_and_their_errors_are_charted(
    frontier, workshop, monkeypatch
):
    for name in ("frontier_methods.INNER", "rows_pgd.INNER", "frontier_methods.ITERATIONS"):
        monkeypatch.setattr(name, 2)
    monkeypatch.setattr("frontier_methods._HELD_OUT", 4)
    monkeypatch.setattr("frontier_methods._deepinv", lambda *_: scaling(frontier, 0.5))
    methods = frontier.methods(workshop)
    monkeypatch.setattr(frontier, "methods", lambda _: methods)
    points = frontier.measure(workshop)

    assert [len(method.runtimes) for method in methods] == [2, 1, 3, 2, 1]
    digits = workshop.test_images(3)
    for method in methods:
        first, *rest = (
            frontier.decoded(method, runtime, digits, workshop.folder)
            for runtime in method.runtimes
        )
        for images in rest:
            np.testing.assert_allclose(images, first, rtol=0, atol=2e-5, err_msg=method.name)

    halved = next(point for point in points if point.method == "scaling")
    expected = np.square(DIGITS[:3] / 255 / 2).mean((1, 2, 3))
    assert halved.mse == pytest.approx(expected.mean(), rel=1e-5)
    assert halved.standard_error == pytest.approx(expected.std(ddof=1) / 3**0.5, rel=1e-5)

    (axes,) = frontier.chart(points, "title").axes
    drawn = {line.get_label(): list(line.get_ydata()) for line in axes.lines}
    for runtime in {point.runtime for point in points}:
        assert drawn[runtime] == [point.mse for point in points if point.runtime == runtime]


def test_a_setting_that_gives_another_image_is_never_timed(frontier):
    digit = DIGITS[:1].astype("f4")
    with pytest.raises(ValueError, match=r"off by 0\.001"):
        frontier.fastest(scaling(frontier, 1, 1.001), "NumPy", digit, digit)


def test_decoded_digits_are_kept_until_the_weights_change(frontier, tmp_path):
    digits = DIGITS[:2].astype("f4")
    for gain, weights, expected in [(1, "old", 1), (2, "old", 1), (2, "new", 2)]:
        method = scaling(frontier, gain, weights=weights)
        images = frontier.decoded(method, "NumPy", digits, tmp_path)
        np.testing.assert_array_equal(images, expected * digits)


@pytest.mark.parametrize(
    ("seconds", "text"),
    [(4.26e-5, "43 µs"), (9.97e-5, "0.1 ms"), (0.123, "120 ms"), (0.997, "1 s")],
)
def test_the_table_rounds_a_time_before_it_chooses_the_unit(frontier, seconds, text):
    table = frontier.table([frontier.Point("method", "runtime", 0.01234, 0.00056, seconds)])
    assert table.endswith(f"| method | runtime | 0.0123 ± 0.0006 | {text} |")
