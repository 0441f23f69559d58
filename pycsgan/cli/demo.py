"""``pycsgan demo``: decode a few bundled digits, and show the quality and the latency."""

import argparse
import statistics
import timeit
from importlib import resources
from pathlib import Path
from typing import Any

import numpy as np

from pycsgan import metrics
from pycsgan.runtime.decoder import load

_TIMED_CALLS = 500
_CREDIT = "MNIST test digits by Y. LeCun, C. Cortes and C. Burges (CC BY-SA 3.0)"


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "demo", help="decode a few MNIST digits with the bundled decoder", description=__doc__
    )
    parser.add_argument(
        "-o", "--output", type=Path, default=Path("demo.png"), help="the picture (demo.png)"
    )
    parser.add_argument("--device", default="cpu", help="cpu (the default) or cuda")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    if arguments.output.suffix.lower() != ".png":
        raise ValueError(f"the picture is a PNG, so its name must end in .png: {arguments.output}")
    decoder = load("mnist-5", device=arguments.device, threads=1)
    with resources.files("pycsgan").joinpath("data", "mnist-digits.npy").open("rb") as file:
        digits = np.load(file)
    y = decoder.measure(digits)
    result = decoder.decode(y, history=True)
    estimates = {"linear estimate": result.history[:, 0], "NPGD": result.image}
    seconds = timeit.repeat(lambda: decoder(y[0]), number=1, repeat=_TIMED_CALLS)

    print(f"{len(digits)} digits of {digits[0].size} pixels, from {y.shape[1]} readings each\n")
    print(f"{'':16}{'MSE':>8}{'PSNR':>10}{'SSIM':>7}")
    for name, images in estimates.items():
        print(
            f"{name:16}{metrics.mse(digits, images).mean():8.4f}"
            f"{metrics.psnr(digits, images, peak=1).mean():7.1f} dB"
            f"{metrics.ssim(digits, images, peak=1).mean():7.2f}"
        )
    print(
        f"\nOne frame takes {1e6 * statistics.median(seconds):.0f} microseconds "
        f"({arguments.device}, one thread, median of {_TIMED_CALLS} calls)."
    )
    _draw({"truth": digits / 255, **estimates}, arguments.output)
    print(f"Wrote {arguments.output}. {_CREDIT}.")
    return 0


def _draw(rows: dict[str, np.ndarray], path: Path) -> None:
    # matplotlib is slow to import, and most commands have no use for it.
    from matplotlib.figure import Figure

    from pycsgan.training.report import save_figure

    figure = Figure(figsize=(9, 2.5), layout="constrained")
    for axes, (name, images) in zip(figure.subplots(len(rows)), rows.items(), strict=True):
        axes.imshow(np.hstack(list(images)), cmap="gray", vmin=0, vmax=1, interpolation="nearest")
        axes.set(xticks=[], yticks=[])
        axes.set_ylabel(name, rotation=0, ha="right", va="center")
    figure.supxlabel(_CREDIT, fontsize="x-small")
    save_figure(figure, path)
