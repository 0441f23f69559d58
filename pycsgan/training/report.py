"""Pictures of a training run: a grid of samples and the loss curves."""

import io
import math
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.figure import Figure

from pycsgan.runtime.atomic import write_atomically

if TYPE_CHECKING:
    from torch import Tensor

    from pycsgan.training.checkpoint import History

_GRID_COLUMNS = 8
_CURVE_POINTS = 300


def write_samples(path: Path, samples: "Tensor") -> None:
    """Draw (N, C, H, W) samples eight to a row on one scale. Samples of height 1 become curves."""
    pictures = samples.float().numpy(force=True)
    pictures = (pictures - pictures.min()) / (np.ptp(pictures) or 1.0)
    rows = math.ceil(len(pictures) / _GRID_COLUMNS)
    figure = Figure(figsize=(_GRID_COLUMNS, rows))
    for index, picture in enumerate(pictures):
        row, column = divmod(index, _GRID_COLUMNS)
        cell = (column / _GRID_COLUMNS, 1 - (row + 1) / rows, 0.96 / _GRID_COLUMNS, 0.96 / rows)
        axes = figure.add_axes(cell)
        axes.set_axis_off()
        if picture.shape[1] == 1:
            axes.plot(picture[:, 0].T, linewidth=0.7)
            axes.set_ylim(0, 1)
        else:
            shown = picture.transpose(1, 2, 0) if len(picture) == 3 else picture.mean(axis=0)
            axes.imshow(shown, cmap="gray", vmin=0, vmax=1)
    save_figure(figure, path)


def write_curves(path: Path, history: "History") -> None:
    """Plot each loss, averaged over short spans of steps, and the validation error."""
    curves: dict[str, dict[int, float]] = {}
    for name, values in history.losses.items():
        spans = np.array_split(np.arange(len(values)), min(len(values), _CURVE_POINTS))
        losses = np.asarray(values)
        curves[name] = {int(span[-1]) + 1: losses[span].mean() for span in spans}
    if history.validation:
        curves["validation"] = history.validation
    figure = Figure(figsize=(7, 0.5 + 2 * len(curves)), layout="constrained")
    panels = figure.subplots(len(curves), sharex=True, squeeze=False)[:, 0]
    for axes, (name, curve) in zip(panels, curves.items(), strict=True):
        axes.plot(list(curve), list(curve.values()))
        axes.set(ylabel=name, yscale="log" if min(curve.values()) > 0 else "linear")
    panels[-1].set_xlabel("step")
    save_figure(figure, path)


def save_figure(figure: Figure, path: Path) -> None:
    """Write `figure` as a PNG, atomically."""
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png")
    write_atomically(path, buffer.getvalue())
