"""`pycsgan demo`: decode a few bundled digits, and show the quality and the latency."""

from argparse import Namespace
from importlib import resources
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from pycsgan.cli import console, options
from pycsgan.evaluation import benchmark
from pycsgan.evaluation.baselines import LINEAR, linear_estimate
from pycsgan.evaluation.quality import scores
from pycsgan.files.pictures import sheet, to_bytes
from pycsgan.runtime.atomic import replacing
from pycsgan.runtime.decoder import load

_TIMING_SECONDS = 0.3
_ZOOM, _LABELS, _MARGIN = 2, 110, 8
_CREDIT = "MNIST test digits by Y. LeCun, C. Cortes and C. Burges (CC BY-SA 3.0)"


def add_parser(subparsers: Any) -> None:
    parser = options.add_command(
        subparsers,
        "demo",
        run,
        "Decode a few MNIST digits with the bundled decoder.",
        "-o demo.png",
    )
    parser.add_argument(
        "-o", "--output", type=Path, default=Path("demo.png"), help="the picture (demo.png)"
    )
    parser.add_argument("--device", default="cpu", help="cpu (the default) or cuda")


def run(arguments: Namespace) -> None:
    if arguments.output.suffix.lower() != ".png":
        raise ValueError(f"the picture is a PNG, so its name must end in .png: {arguments.output}")
    decoder = load("mnist-5", device=arguments.device, threads=1)
    with resources.files("pycsgan").joinpath("data", "mnist-digits.npy").open("rb") as file:
        digits = np.load(file)
    y = decoder.measure(digits)
    estimates: dict[str, Any] = {LINEAR: linear_estimate(decoder, y), "NPGD": decoder(y)}
    quality, timing = scores(digits, estimates, 1.0), benchmark(decoder, y, seconds=_TIMING_SECONDS)
    _draw({"truth": digits / 255, **estimates}, arguments.output)
    lines = [
        f"{len(digits)} digits of {digits[0].size} pixels, from {y.shape[1]} readings each",
        "",
        f"{'':16}{'MSE':>8}{'PSNR':>10}{'SSIM':>7}",
        *(f"{name:16}{s.mse:8.4f}{s.psnr:7.1f} dB{s.ssim:7.2f}" for name, s in quality.items()),
        "",
        f"One frame takes {1e3 * timing.median_ms:.0f} microseconds "
        f"({arguments.device}, one thread, median of {timing.calls} calls).",
        f"Wrote {arguments.output}. {_CREDIT}.",
    ]
    facts = {"scores": {name: vars(s) for name, s in quality.items()}, "timing": vars(timing)}
    console.show(arguments, {"output": str(arguments.output), **facts}, lines)


def _draw(rows: dict[str, np.ndarray], path: Path) -> None:
    pictures = to_bytes(np.concatenate(list(rows.values())), (0, 1))
    grid = sheet(pictures.repeat(_ZOOM, 1).repeat(_ZOOM, 2), len(pictures) // len(rows))
    height, width = grid.shape
    page = Image.new("L", (_LABELS + width + _MARGIN, height + 4 * _MARGIN), 255)
    page.paste(Image.fromarray(grid), (_LABELS, _MARGIN))
    pen = ImageDraw.Draw(page)
    for row, name in enumerate(rows):
        pen.text((_MARGIN, (row + 0.5) * height / len(rows)), name, 0, font_size=14)
    pen.text((_LABELS, height + 1.7 * _MARGIN), _CREDIT, 0, font_size=11)
    with replacing(path) as draft:
        page.save(draft, "png")
