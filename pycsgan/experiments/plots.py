"""The paper's two kinds of figure: scores against SNR, and rows of recovered images."""

import math

import numpy as np
from matplotlib.figure import Figure as Canvas

from pycsgan.experiments.scoring import Results
from pycsgan.experiments.study import Figure, Solver, snr_label
from pycsgan.models.layers import PixelRange

_MEASURES = {"error": "MSE (sum over pixels)", "residual": "Residual", "ssim": "SSIM"}
_LINES = dict(zip(Solver, ["-", "--", ":", "-."], strict=True))


def plot_curves(figure: Figure, results: Results) -> Canvas:
    """A row of three measures for each sampling ratio. Noiseless scores are dots at the right."""
    percents = sorted({curve.percent for curve in figure.curves})
    models = list(dict.fromkeys(curve.model for curve in figure.curves))
    canvas = Canvas(figsize=(11, 1 + 2.6 * len(percents)), layout="constrained")
    panels = canvas.subplots(len(percents), len(_MEASURES), squeeze=False)
    for curve in figure.curves:
        scores = results[curve]
        noisy = [snr for snr in scores if snr < math.inf]
        colour = f"C{models.index(curve.model)}"
        ticks = np.linspace(min(noisy), max(noisy), 5)
        beyond = ticks[-1] + max(1, np.ptp(ticks) / 5)
        row = panels[percents.index(curve.percent)]
        for axes, (measure, title) in zip(row, _MEASURES.items(), strict=True):
            means = {snr: getattr(scores[snr], measure).mean() for snr in scores}
            line = [means[snr] for snr in noisy]
            axes.plot(noisy, line, _LINES[curve.solver], color=colour, label=curve.label)
            fill = "full" if curve.solver == Solver.PGD else "none"
            axes.plot(beyond, means[math.inf], "o", color=colour, fillstyle=fill, markersize=4)
            axes.set_xticks([*ticks, beyond], [*(f"{tick:g}" for tick in ticks), "∞"])
            scale = "linear" if measure == "ssim" else "log"
            axes.set(title=f"{title}, {curve.percent}%", xlabel="SNR (dB)", yscale=scale)
            axes.grid(visible=True, which="both", alpha=0.25)
    canvas.suptitle(figure.title)
    canvas.legend(*panels[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    return canvas


def plot_images(figure: Figure, results: Results, truth: np.ndarray, pixels: PixelRange) -> Canvas:
    """A column for each SNR shown, with the true images above a row for each curve."""
    curves = sorted(figure.curves, key=lambda curve: curve.percent)
    labels = ["Truth", *(f"{curve.label}, {curve.percent}%" for curve in curves)]
    size = (3 + 4.2 * len(figure.shown_snrs_db), 0.8 + 0.42 * len(labels))
    canvas = Canvas(figsize=size, layout="constrained")
    panels = canvas.subplots(1, len(figure.shown_snrs_db), sharey=True, squeeze=False)[0]
    for axes, snr in zip(panels, figure.shown_snrs_db, strict=True):
        rows = [truth, *(results[curve][snr].shown for curve in curves)]
        sheet = np.block([list(row) for row in rows]).transpose(1, 2, 0)
        sheet = np.clip((sheet - pixels[0]) / (pixels[1] - pixels[0]), 0, 1)
        axes.imshow(sheet, cmap="gray", vmin=0, vmax=1)
        axes.set_yticks((np.arange(len(rows)) + 0.5) * truth.shape[2], labels)
        axes.set(title=snr_label(snr), xticks=[])
    canvas.suptitle(figure.title)
    return canvas
