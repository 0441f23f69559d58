"""The scores as a Markdown report, a CSV table and pictures."""

from collections.abc import Iterator, Mapping

import numpy as np
from matplotlib.figure import Figure

from pycsgan.experiments.onenet.networks import Networks
from pycsgan.experiments.onenet.scoring import Score
from pycsgan.experiments.tabulation import Row, csv_table, markdown_table, standard_error
from pycsgan.training.onenet import PRESETS

START = "Start, A⁺y"
ONENET = "OneNet"
UNTUNED_ONENET = "OneNet, default settings"
WAVELET = "ℓ1-wavelet, published settings"
TUNED_WAVELET = "ℓ1-wavelet, tuned"
LINEAR = "Linear estimate"
SPECIAL = "Special networks"

Results = Mapping[str, Mapping[str, Score]]
"""Scores by problem, then by method."""


def markdown(networks: Networks, tasks: Results, robustness: Results) -> str:
    """Both tables of the slides as means, with the settings and costs behind them."""
    study, first = networks.study, next(iter(robustness))
    rivals = WAVELET, TUNED_WAVELET, LINEAR, SPECIAL
    gains = [[rival, *(_gap(by[ONENET], by[rival]) for by in tasks.values())] for rival in rivals]
    changes = [
        [method, *(_gap(by[method], original) for by in robustness.values())]
        for method, original in robustness[first].items()
    ]
    header = ["Problem", "Method", "ρ", "λ", "Most iterations", "CPU ms an image"]
    parts = [
        "# OneNet on faces",
        f"Mean PSNR in dB over {study.test_images} test images, with seed {networks.plan.seed}. "
        f"ADMM's settings were chosen on {study.validation_images} held-out training images. "
        "A figure after ± is the standard error of a paired difference.",
        "## Six tasks",
        _means(tasks),
        markdown_table(["OneNet's gain over", *tasks], gains),
        "![Six tasks](tasks.png)",
        "## Robustness",
        _means(robustness),
        markdown_table(["Change", *robustness], changes),
        "![Robustness](robustness.png)",
        "## Settings",
        markdown_table(header, _settings(tasks, robustness)),
        "## Training",
        markdown_table(
            ["Network", "Weights", "Steps", "Batch", "CPU minutes"], _training(networks)
        ),
    ]
    return "\n\n".join(parts) + "\n"


def results_csv(results: Results) -> str:
    """A row for each problem, method and test image."""
    rows = [
        [problem, method, *each]
        for problem, by_method in results.items()
        for method, score in by_method.items()
        for each in enumerate(score.psnr.round(4))
    ]
    return csv_table(["problem", "method", "image", "psnr_db"], rows)


def plot(results: Results, truth: np.ndarray) -> Figure:
    """A column for each problem and a row for each method, with its mean PSNR, below the truth."""
    methods = list(next(iter(results.values())))
    figure = Figure(figsize=(2 * len(results) + 0.5, 2.2 * len(methods) + 2.2), layout="tight")
    panels = figure.subplots(1 + len(methods), len(results), squeeze=False)
    for column, (problem, by_method) in zip(panels.T, results.items(), strict=True):
        scores = list(by_method.values())
        titles = [problem, *(f"mean {score.psnr.mean():.2f} dB" for score in scores)]
        pictures = [truth, *(score.shown for score in scores)]
        for axes, title, images in zip(column, titles, pictures, strict=True):
            sheet = np.block([list(half) for half in np.split(images, 2)]).transpose(1, 2, 0)
            axes.imshow(sheet.clip(0, 1), cmap="gray", vmin=0, vmax=1)
            axes.set(title=title, xticks=[], yticks=[])
    for axes, label in zip(panels[:, 0], ["Truth", *methods], strict=True):
        axes.set_ylabel(label.replace(", ", ",\n"))
    return figure


def _means(results: Results) -> str:
    rows = [
        [method, *(f"{by[method].psnr.mean():.2f}" for by in results.values())]
        for method in next(iter(results.values()))
    ]
    return markdown_table(["Method", *results], rows)


def _gap(score: Score, other: Score) -> str:
    differences = score.psnr - other.psnr
    return f"{differences.mean():+.2f} ± {standard_error(differences):.2f}"


def _settings(tasks: Results, robustness: Results) -> Iterator[Row]:
    for problem, by_method in [*tasks.items(), *list(robustness.items())[1:]]:
        for method, score in by_method.items():
            if (setting := score.setting) is not None:
                weight, milliseconds = (
                    setting.rho * setting.threshold,
                    1e3 * score.cpu_seconds.item(),
                )
                yield [problem, method, setting.rho, weight or "", setting.iterations, milliseconds]


def _training(networks: Networks) -> Iterator[Row]:
    batch = PRESETS[networks.study.preset].batch_size
    for name, (network, history) in networks.trained.items():
        weights = sum(parameter.numel() for parameter in network.parameters())
        yield [name, f"{weights:,}", history.steps, batch, history.cpu_seconds / 60]
