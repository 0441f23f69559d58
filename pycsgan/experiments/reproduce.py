"""A whole study: train, score, then write the figures and tables."""

from pathlib import Path

import torch
from tqdm.auto import tqdm

from pycsgan.experiments import plots, scoring, tables
from pycsgan.experiments.workshop import Workshop
from pycsgan.runtime.atomic import write_atomically
from pycsgan.training.isolation import borrowed_torch
from pycsgan.training.report import save_figure


def reproduce(workshop: Workshop) -> Path:
    """Finish whatever the workshop's folder still lacks, and return the path of its report."""
    study, folder, quiet = workshop.study, workshop.folder, not workshop.plan.progress
    workshop.train_all()
    with borrowed_torch(torch.device("cpu"), workshop.plan.threads):
        curves = tqdm(study.curves, f"scoring {study.name}", disable=quiet)
        results = {curve: scoring.score_curve(workshop, curve) for curve in curves}
        baselines, latent_errors = scoring.score_baselines(workshop), {}
        if study.latent_descent is not None:
            for m in tqdm(scoring.BORA_MSE, "latent descent", disable=quiet):
                latent_errors[m] = scoring.score_latent_descent(workshop, study.latent_descent, m)

    truth = workshop.test_images(study.test_images)[: scoring.SHOWN_IMAGES]
    for figure in study.figures:
        if figure.shown_snrs_db:
            canvas = plots.plot_images(figure, results, truth, study.pixels)
        else:
            canvas = plots.plot_curves(figure, results)
        save_figure(canvas, folder / f"{figure.name}.png")
    write_atomically(folder / "results.csv", tables.results_csv(workshop, results).encode())
    report = tables.report(workshop, results, baselines, latent_errors)
    write_atomically(folder / "report.md", report.encode())
    return folder / "report.md"
