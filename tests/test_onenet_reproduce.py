"""``pycsgan reproduce onenet`` on small synthetic images, and the parts that it rests on."""

import csv
import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.nn import functional

from pycsgan import admm, metrics
from pycsgan.cli import main
from pycsgan.experiments.datasets import Dataset
from pycsgan.experiments.onenet import linear, report, reproduce, scoring, special, study
from pycsgan.experiments.onenet.networks import Networks
from pycsgan.experiments.onenet.tuning import Setting, stops, tune
from pycsgan.models import Projector
from pycsgan.training import report as training_report
from pycsgan.training.loop import Plan
from pycsgan.training.parallel import Team
from pycsgan.training.recipe import Batch

SHAPE = (1, 16, 16)
PLAN = Plan(steps=1, device="cpu", threads=1, progress=False)
TINY = replace(
    study.STUDIES["quick"],
    projector_steps=2,
    special_steps=1,
    most_iterations=3,
    most_wavelet_iterations=3,
    validation_images=3,
    test_images=4,
)
COARSE = torch.rand(46, 1, 4, 4, generator=torch.Generator().manual_seed(0))
IMAGES = (255 * functional.interpolate(COARSE, SHAPE[1:], mode="bilinear")).to(torch.uint8)
DATA = Dataset(IMAGES[:40], IMAGES[40:])


def test_the_tasks_are_the_published_ones():
    tasks = study.six_tasks((3, 64, 64), 0)
    sensing, pixels, block, scattered, half, quarter = (task.operator for task in tasks)
    assert (len(sensing), len(half), len(quarter)) == (1229, 3072, 768)
    assert len(pixels) == pytest.approx(12288 / 2, rel=0.03)
    hole = np.ones((3, 64, 64))
    hole[:, 22:41, 22:41] = 0
    assert np.array_equal(block.adjoint(np.ones(len(block))), hole)
    assert 0.7 * 1080 < 12288 - len(scattered) <= 1080
    assert [task.noise for task in tasks] == [0, 0.1, 0, 0, 0, 0]
    assert [task.rho for task in tasks] == [0.3, 0.3, 0.3, 0.3, 0.25, 0.0625]


def test_entries_are_redrawn_progressively_from_the_same_distribution():
    sensing = study.six_tasks(SHAPE, 0)[0]
    first = last = sensing.operator.toarray()
    for problem, share in zip(study.redrawn(sensing, 0), (0.01, 0.05, 0.1, 0.2), strict=True):
        matrix = problem.operator.toarray()
        assert (matrix != first).sum() == round(share * first.size)
        assert np.array_equal(matrix[last != first], last[last != first])
        last = matrix
    assert last[last != first].std() == pytest.approx(len(first) ** -0.5, rel=0.1)


@pytest.mark.parametrize("index", range(6))
def test_the_linear_estimate_follows_its_formula(index):
    problem = study.six_tasks(SHAPE, 0)[index]
    A, rows = problem.operator.toarray(), DATA.train.flatten(1).numpy() / 255
    places = np.indices(SHAPE[1:]).reshape(2, -1)
    squares = ((places[:, :, None] - places[:, None]) ** 2).sum(0)
    covariance = np.cov(rows.T, bias=True) * np.exp(-squares / (2 * (linear._TAPER * 16) ** 2))
    y = problem.readings(DATA.test.numpy() / np.float32(255), 0)
    ridge = (problem.noise**2 + linear._RIDGE * problem.operator.scale) * np.eye(len(A))
    gain = covariance @ A.T @ np.linalg.inv(A @ covariance @ A.T + ridge)
    expected = rows.mean(0) + (y - A @ rows.mean(0)) @ gain.T
    if not problem.noise:
        expected += (y - expected @ A.T) @ np.linalg.pinv(A).T
    estimate = linear.LinearEstimate(DATA.train)(problem.operator, y, problem.noise)
    np.testing.assert_allclose(estimate.reshape(expected.shape), expected, atol=1e-3)


@pytest.mark.parametrize("linear_start", [False, True])
def test_special_networks_are_tested_on_what_they_are_trained_on(linear_start, tmp_path):
    torch.manual_seed(0)
    networks = Networks(replace(TINY, linear_start=linear_start), DATA, tmp_path, PLAN)
    networks.network = lambda _: torch.nn.Identity()
    batch = Batch(torch.from_numpy(networks.test), 0, 0.0, Team(torch.device("cpu")))
    for problem in networks.tasks[0], networks.tasks[4]:
        trained = special.specialty(problem.special, lambda: networks._sensing_start).spoil(batch)
        tested = networks.special_images(problem, problem.readings(networks.test, 0))
        np.testing.assert_allclose(tested, trained, atol=1e-4)
    white = replace(batch, images=torch.ones(200, *SHAPE))
    holes = special.specialty(study.Special.BLOCK, None).spoil(white) == 0
    assert (holes.sum((1, 2, 3)) == 4 * 4).all()
    assert holes.any(0).float().mean() > 0.9
    pixels = special.specialty(study.Special.PIXELS, None).spoil(white)
    assert (pixels == 0).float().mean() == pytest.approx(0.5, abs=0.01)
    assert pixels[pixels != 0].std() == pytest.approx(0.1, abs=0.01)


def test_tuning_finds_the_best_setting_and_its_earliest_stop():
    def curve(setting):
        misses = math.log2(setting.rho / 0.05) ** 2 + math.log2(setting.threshold / 0.4) ** 2
        return {n: 30 - misses - 2.0**-n - max(0, n - 40) for n in stops(setting.iterations)}

    assert tune(Setting(0.8, 100, 0.1), curve) == Setting(0.05, 7, 0.4)


def test_a_run_scores_every_method_tunes_without_the_test_images_and_resumes(tmp_path, monkeypatch):
    monkeypatch.setattr(training_report, "write_curves", lambda *_: None)
    monkeypatch.setattr(training_report, "write_samples", lambda *_: None)
    monkeypatch.setattr(scoring, "_PUBLISHED_WAVELET_ITERATIONS", 3)
    monkeypatch.setattr("pycsgan.experiments.onenet.tuning._MOST_MOVES", 0)
    plot = report.plot  # Drawing every column would take longer than all the rest.
    monkeypatch.setattr(report, "plot", lambda by, truth: plot(dict([*by.items()][-2:]), truth))
    networks, scored, psnr = Networks(TINY, DATA, tmp_path, PLAN), [], scoring._psnr
    monkeypatch.setattr(scoring, "_psnr", lambda truth, x: scored.append(truth) or psnr(truth, x))
    text = reproduce.finish(networks).read_text(encoding="utf-8")
    assert sum(truth is networks.test for truth in scored) == 6 * 7 + 9 * 2
    assert torch.equal(networks.training, DATA.train[:37])
    assert all((tmp_path / name).stat().st_size for name in ("tasks.png", "robustness.png"))

    with (tmp_path / "results.csv").open(encoding="utf-8") as file:
        rows = [
            r for r in csv.DictReader(file) if (r["problem"], r["method"]) == ("4x", report.ONENET)
        ]
    problem = networks.tasks[5]
    setting = scoring.Scorer(networks).onenet(problem).setting
    projector = Projector.load(tmp_path / "faces.projector")
    decoder = admm.compile(
        projector, problem.operator, rho=setting.rho, iterations=setting.iterations
    )
    images = decoder.decode(decoder.measure(networks.test)).image.clip(0, 1)
    expected = metrics.psnr(networks.test, images, peak=1)
    np.testing.assert_allclose([float(row["psnr_db"]) for row in rows], expected, atol=1e-3)
    assert f"| {expected.mean():.2f} |\n" in text

    scored.clear()
    monkeypatch.setattr(reproduce, "save_figure", lambda *_: None)
    monkeypatch.setattr(report, "plot", lambda *_: None)
    again = reproduce.finish(Networks(TINY, DATA, tmp_path, PLAN))
    assert again.read_text(encoding="utf-8") == text
    assert not scored


def test_too_few_images_are_refused_before_training(tmp_path):
    with pytest.raises(ValueError, match="128 test images"):
        Networks(study.STUDIES["quick"], DATA, tmp_path, PLAN)


@pytest.mark.parametrize("data", [[], ["--mnist", "digits", "--celeba", "faces"]])
def test_the_command_asks_for_faces(data, capsys):
    assert main(["reproduce", "onenet", *data]) != 0
    assert "--celeba PATH" in capsys.readouterr().err
