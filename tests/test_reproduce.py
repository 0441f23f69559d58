"""``pycsgan reproduce npgd`` on a few synthetic images, with the presets cut to two steps."""

import argparse
import csv
import gzip
import math
import zipfile
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

from pycsgan.cli import reproduce as command
from pycsgan.experiments import datasets, presets, scoring, tables
from pycsgan.experiments.reproduce import reproduce
from pycsgan.experiments.study import Solver
from pycsgan.experiments.workshop import Workshop
from pycsgan.training import report as training_report
from pycsgan.training.paper import Inverse

RANDOM = np.random.default_rng(0)
DIGITS = RANDOM.integers(0, 256, (40, 12, 12), np.uint8)


def shrunk(study, names):
    """Only the named figures and their 5% curves, with next to no training or descent."""

    def model(model):
        return replace(
            model, prior=replace(model.prior, width=2, latent=3), steps=2, inverse_steps=2
        )

    def curves(figure):
        return tuple(replace(c, model=model(c.model)) for c in figure.curves if c.percent == 5)

    figures = tuple(replace(f, curves=curves(f)) for f in study.figures if f.name in names)
    descent = study.latent_descent
    descent = descent and replace(
        descent, model=model(descent.model), images=3, steps=2, restarts=2
    )
    return replace(
        study,
        figures=figures,
        snrs_db=(-10, 0, math.inf),
        test_images=4,
        inner=2,
        latent_descent=descent,
    )


def run(*arguments):
    parser = argparse.ArgumentParser()
    command.add_parser(parser.add_subparsers())
    parsed = parser.parse_args(["reproduce", "npgd", "--threads", "1", *map(str, arguments)])
    return parsed.run(parsed)


def write_mnist(folder):
    folder.mkdir()
    for name, images in [("train", DIGITS[:32]), ("t10k", DIGITS[32:])]:
        content = b"\0\0\x08\x03" + np.array(images.shape, ">u4").tobytes() + images.tobytes()
        (folder / f"{name}-images-idx3-ubyte.gz").write_bytes(gzip.compress(content))
    return folder


@pytest.fixture(scope="module", autouse=True)
def _no_training_pictures():
    """They have their own tests, and would take most of the time here."""
    with pytest.MonkeyPatch.context() as patch:
        for name in ("write_curves", "write_samples"):
            patch.setattr(training_report, name, lambda *arguments: None)
        yield


@pytest.fixture(scope="module")
def workshop(tmp_path_factory):
    """A workshop over the folder of a finished command."""
    folder = tmp_path_factory.mktemp("reproduce")
    study = shrunk(presets.quick_mnist(), ["figure-2", "figure-5", "proposals"])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(presets, "quick_mnist", lambda: study)
        assert run("--mnist", write_mnist(folder / "data"), "-o", folder) == 0
    data = datasets.read_mnist(folder / "data")
    return Workshop(study, data, folder / "mnist", threads=1, progress=False)


def find(workshop, name, solver):
    return next(c for c in workshop.study.curves if (c.model.name, c.solver) == (name, solver))


def test_table_holds_what_the_papers_iteration_gives(workshop):
    curve = find(workshop, "mcDCGAN", Solver.NPGD)
    generator, inverse = workshop.generator(curve.model, 5), workshop.inverse(curve)
    A, truth = (
        torch.tensor(workshop.matrix(5)),
        torch.tensor(DIGITS[32::2] / 255).float().flatten(1),
    )
    x, y = torch.zeros_like(truth), truth @ A.T
    for _ in range(30):
        w = x + 0.5 * (y - x @ A.T) @ A
        x = generator(inverse(w.view(-1, 1, 12, 12)), y).flatten(1).detach()
    with (workshop.folder / "results.csv").open() as file:
        rows = {(r["model"], r["solver"], r["snr_db"]): r for r in csv.DictReader(file)}
    assert len(rows) == 3 * len(workshop.study.curves)
    row = rows["mcDCGAN", "NPGD", "inf"]
    assert row["m"] == "7"
    assert float(row["mse"]) == pytest.approx((x - truth).square().sum().item() / 4, rel=1e-4)
    assert float(row["residual"]) == pytest.approx(
        (x @ A.T - y).square().sum().item() / 4, rel=1e-4
    )


def test_report_divides_the_right_way_round(workshop):
    results = {curve: scoring.score_curve(workshop, curve) for curve in workshop.study.curves}
    for curve, by_snr in results.items():
        error = (1 if curve.solver == Solver.PGD else 7) * (3 if curve.model.name == "DCGAN" else 1)
        for snr, scores in by_snr.items():
            by_snr[snr] = replace(scores, error=np.full(4, float(error)))
    conditioning, solvers = tables.report(workshop, results, {}, {}).split("## MSE of ")[1:]
    assert "| mcDCGAN, PGD, 5% | 3 | 3 | 3 |" in conditioning
    assert "| DCGAN, NPGD, 5% | 7 | 7 | 7 |" in solvers


def test_second_run_trains_and_decodes_nothing(workshop):
    def times():
        return {path: path.stat().st_mtime_ns for path in workshop.folder.glob("*/**/*")}

    before, report = times(), (workshop.folder / "report.md").read_text()
    (workshop.folder / "figure-5.png").unlink()
    assert reproduce(workshop).read_text() == report
    assert times() == before
    assert "Bora et al." in report
    assert Image.open(workshop.folder / "figure-5.png").width > 500


def test_kept_scores_are_not_reused_for_other_settings(workshop, tmp_path):
    curve = find(workshop, "MLPGAN", Solver.PGD)

    def error(**changes):
        study = replace(workshop.study, **changes)
        other = Workshop(study, workshop.data, tmp_path, threads=1, progress=False)
        return scoring.score_curve(other, curve)[0].error

    first = error()
    assert not np.array_equal(error(inner=3), first)
    assert len(error(test_images=2)) == 2
    next((tmp_path / "scores").iterdir()).write_bytes(b"cut short")
    with pytest.raises(ValueError, match="is damaged; delete it"):
        error()


def test_mnist_comes_from_a_zip_too(tmp_path):
    with zipfile.ZipFile(tmp_path / "mnist.zip", "w") as archive:
        for file in write_mnist(tmp_path / "data").iterdir():
            archive.write(file, f"MNIST/raw/{file.name}")
    np.testing.assert_array_equal(
        datasets.read_mnist(tmp_path / "mnist.zip").test[:, 0], DIGITS[32:]
    )


def test_celeba_is_cropped_and_split(tmp_path):
    for number in range(19):
        face = np.full((218, 178, 3), 255, np.uint8)
        face[55:163, 35:143] = (number, 100, 200)
        Image.fromarray(face).save(tmp_path / f"{number:06}.png")
    data = datasets.read_celeba(tmp_path)
    assert data.train.shape == (15, 3, 64, 64)
    assert data.test[:, 0].unique().tolist() == [15, 16, 17, 18]


def test_celeba_keeps_a_given_split_and_is_studied_in_colour(tmp_path, monkeypatch):
    faces = RANDOM.integers(0, 256, (12, 12, 12, 3), np.uint8)
    for number, face in enumerate(faces):
        (folder := tmp_path / ("test" if number < 4 else "train")).mkdir(exist_ok=True)
        Image.fromarray(face).save(folder / f"{number}.png")
    study = shrunk(presets.quick_celeba(), ["figure-9"])
    study = replace(study, figures=(replace(study.figures[0], curves=study.curves[:2]),))
    monkeypatch.setattr(presets, "quick_celeba", lambda: study)
    monkeypatch.setattr(datasets, "CELEBA_SIZE", 12)
    run("--celeba", tmp_path, "-o", tmp_path)
    assert (tmp_path / "celeba" / "figure-9.png").exists()
    error = np.square((faces[:4] - faces[4:].mean(0)) * 2 / 255).sum() / 4
    assert f"| Mean training image | {error:.0f} |" in (tmp_path / "celeba/report.md").read_text()


def test_paper_preset_has_the_published_settings():
    mnist, celeba = presets.paper_mnist(60_000), presets.paper_celeba(160_000)
    names = {figure.name for figure in mnist.figures + celeba.figures}
    assert names >= {f"figure-{number}" for number in range(2, 10)}
    for study, images, lr, count, epochs in [
        (mnist, 60_000, 1e-4, 64, {200}),
        (celeba, 160_000, 2e-4, 128, {5, 40}),
    ]:
        models = {curve.model for curve in study.curves}
        assert len({model.name for model in models}) == len(models)
        assert {m.steps * m.prior.optimizer.batch_size / images for m in models} == epochs
        assert {(m.prior.optimizer.lr, m.prior.optimizer.beta1) for m in models} == {(lr, 0.5)}
        assert {model.inverse for model in models} == {Inverse(noise=1, latent_weight=0.1)}
        assert {curve.percent for curve in study.curves} == {2, 5, 10}
        assert (study.snrs_db[:-1], study.test_images) == (tuple(range(-20, 21, 2)), count)


def test_missing_or_scant_data_is_refused_before_any_work(tmp_path):
    with pytest.raises(ValueError, match="--mnist PATH"):
        run()
    with pytest.raises(ValueError, match="holds MNIST's train-images"):
        run("--mnist", tmp_path)
    with pytest.raises(ValueError, match="scores 64 test images, but the data hold 8"):
        run("--mnist", write_mnist(tmp_path / "data"), "-o", tmp_path / "out")
    assert not (tmp_path / "out").exists()
