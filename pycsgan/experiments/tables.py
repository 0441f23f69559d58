"""A study's results as a Markdown report, and as one CSV table."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from pycsgan.experiments.scoring import BORA_MSE, Results
from pycsgan.experiments.study import ITERATIONS, Curve, Figure, Solver, Study, snr_label
from pycsgan.experiments.tabulation import Row, csv_table, markdown_table, standard_error
from pycsgan.experiments.workshop import Workshop

_ITERATIONS_SHOWN = (1, 2, 3, 5, 10, ITERATIONS)
_MEASURES = {
    "error": "MSE, summed over pixels (eq. 18)",
    "residual": "Residual (eq. 19)",
    "ssim": "SSIM (eq. 21)",
}


def results_csv(workshop: Workshop, results: Results) -> str:
    """A row for each curve and SNR, with means over the test images."""
    columns = "model solver percent m snr_db mse mse_standard_error residual ssim flagged cpu_ms"
    rows = []
    for curve, by_snr in results.items():
        setting = [
            curve.model.name,
            curve.solver,
            curve.percent,
            len(workshop.matrix(curve.percent)),
        ]
        for snr, scores in by_snr.items():
            values = [snr, scores.error.mean(), standard_error(scores.error)]
            values += [scores.residual.mean(), scores.ssim.mean(), scores.flagged.sum()]
            values += [1e3 * scores.cpu_seconds]
            rows.append([*setting, *(f"{value:.6g}" for value in values)])
    return csv_table(columns.split(), rows)


def report(
    workshop: Workshop,
    results: Results,
    baselines: Mapping[str, float],
    latent_errors: Mapping[int, np.ndarray],
) -> str:
    """Every figure with its numbers, then the comparisons that the paper's claims rest on."""
    study = workshop.study
    snrs = [snr_label(snr) for snr in study.snrs_db]
    parts = [
        f"# The NPGD paper on {study.name}",
        f"Means over {study.test_images} test images of {math.prod(workshop.task.shape)} values "
        f"in {list(study.pixels)}, with seed {workshop.plan.seed}.",
    ]
    for figure in study.figures:
        parts += _figure(figure, results, snrs)
    parts += [
        "## MSE of the DCGAN over that of each conditional model",
        markdown_table(["Curve", *snrs], _ratios(_conditioning_pairs(study), results)),
        "## MSE of each other solver over that of PGD",
        markdown_table(["Curve", *snrs], _ratios(_solver_pairs(study), results)),
        "## MSE by iteration, without noise",
        markdown_table(["Curve", *_ITERATIONS_SHOWN], _by_iteration(results)),
        "## Decoding time, and frames flagged as diverged",
        markdown_table(
            ["Curve", "CPU ms an image", "Times faster than PGD", "Flagged"], _costs(results)
        ),
        "## MSE without a network or noise",
        markdown_table(["Estimate", "MSE"], baselines.items()),
        "## Training",
        markdown_table(["Network", "Steps", "Batch", "Epochs", "CPU minutes"], _training(workshop)),
    ]
    if latent_errors:
        header = ["m", "MSE a pixel", "Standard error", "Bora et al.", "Ratio"]
        rows = [
            [m, errors.mean(), standard_error(errors), BORA_MSE[m], errors.mean() / BORA_MSE[m]]
            for m, errors in latent_errors.items()
        ]
        parts += ["## The VAE with latent descent", markdown_table(header, rows)]
    return "\n\n".join(parts) + "\n"


def _figure(figure: Figure, results: Results, snrs: list[str]) -> Iterator[str]:
    yield f"## {figure.name.replace('-', ' ').capitalize()}: {figure.title}"
    yield f"![{figure.title}]({figure.name}.png)"
    if not figure.shown_snrs_db:
        for measure, title in _MEASURES.items():
            rows = [
                [
                    _name(curve),
                    *(getattr(scores, measure).mean() for scores in results[curve].values()),
                ]
                for curve in figure.curves
            ]
            yield markdown_table([title, *snrs], rows)


def _conditioning_pairs(study: Study) -> dict[Curve, tuple[Curve, Curve]]:
    """Each conditional curve with the DCGAN curve that shares its figure, ratio and solver."""
    return {
        curve: (plain, curve)
        for figure in study.figures
        for curve in figure.curves
        for plain in figure.curves
        if curve.model.prior.conditional
        and plain.model.prior.method == "dcgan"
        and replace(plain, model=curve.model) == curve
    }


def _solver_pairs(study: Study) -> dict[Curve, tuple[Curve, Curve]]:
    return {c: (c, _with_pgd(c)) for c in study.curves if c.solver != Solver.PGD}


def _ratios(pairs: Mapping[Curve, tuple[Curve, Curve]], results: Results) -> Iterator[Row]:
    for curve, (above, below) in pairs.items():
        ratios = [
            scores.error.mean() / results[below][snr].error.mean()
            for snr, scores in results[above].items()
        ]
        yield [_name(curve), *ratios]


def _by_iteration(results: Results) -> Iterator[Row]:
    for curve, by_snr in results.items():
        if curve.solver != Solver.HYBRID:
            yield [_name(curve), *by_snr[math.inf].error_by_iteration[list(_ITERATIONS_SHOWN)]]


def _costs(results: Results) -> Iterator[Row]:
    def milliseconds(curve: Curve) -> float:
        return 1e3 * float(np.median([scores.cpu_seconds for scores in results[curve].values()]))

    for curve, by_snr in results.items():
        flagged = np.concatenate([scores.flagged for scores in by_snr.values()])
        speed_up = milliseconds(_with_pgd(curve)) / milliseconds(curve)
        yield [_name(curve), milliseconds(curve), speed_up, f"{flagged.sum()} of {flagged.size}"]


def _training(workshop: Workshop) -> Iterator[Row]:
    for name, trained in sorted(workshop.trained.items()):
        steps, batch = trained.history.steps, trained.batch_size
        epochs = steps * batch / len(workshop.data.train)
        yield [name, steps, batch, epochs, trained.history.cpu_seconds / 60]
    seconds = sum(trained.history.cpu_seconds for trained in workshop.trained.values())
    yield ["All", "", "", "", seconds / 60]


def _with_pgd(curve: Curve) -> Curve:
    return replace(curve, solver=Solver.PGD)


def _name(curve: Curve) -> str:
    return f"{curve.label}, {curve.percent}%"
