"""`pycsgan fit`: example images and a sensor to a decoder."""

import argparse
import glob
from argparse import Namespace
from pathlib import Path
from typing import Any

import pycsgan
from pycsgan import files
from pycsgan.cli import console, detector_options, info, options, sensor_options
from pycsgan.runtime.atomic import checked_target
from pycsgan.runtime.detector import Detector

_TRAINING = (
    "minutes",
    "steps",
    "seed",
    "method",
    "snr_db",
    "latency_ms",
    "iterations",
    "batch_size",
    "report",
    "patterns",
    "device",
    "threads",
)


def add_parser(subparsers: Any) -> None:
    parser = options.add_command(
        subparsers,
        "fit",
        run,
        "Train a decoder for a sensor, on images like those it will see. If it is interrupted, "
        "the same command resumes.",
        "scenes/ A.npy -o camera.csgan",
        "photos.zip rig.mat:Phi --order F --size 32 --grey --minutes 20 -o camera.csgan",
        "scenes/ --hadamard 128 --scheme interleaved --dark 200 --light unknown -o camera.csgan",
        "photos/ phi.mat --order F --block 33 --frame 480x640 --size 180 --grey -o camera.csgan",
        "scenes/ --learn 25 --patterns binary -o camera.csgan",
    )
    parser.add_argument("images", metavar="IMAGES", help=options.IMAGES_HELP)
    options.add_output(parser, "a .csgan file")
    sensor_options.add(parser)
    detector_options.add(parser)
    group = options.add_resizing(parser)
    group.add_argument("--grey", action="store_true", help="reduce colour to luminance")
    options.add_selection(group, "images")

    group = parser.add_argument_group("training")
    budget = group.add_mutually_exclusive_group()
    budget.add_argument("--minutes", type=float, help="how long to train (default: 5)")
    budget.add_argument("--steps", type=int, metavar="N", help="train for N steps, repeatably")
    group.add_argument("--seed", type=int, help="(default: 0)")
    group.add_argument(
        "--snr-db", type=_snr, metavar="DB|high", help="the sensor's SNR, if known; high if quiet"
    )
    group.add_argument("--method", help="unrolled (the default), or one of the paper's recipes")
    group.add_argument(
        "--latency-ms", type=float, metavar="MS", help="the most that a frame may take on one core"
    )
    group.add_argument("--iterations", type=int, metavar="N", help="(default: by the budget)")
    group.add_argument("--batch-size", type=int, metavar="N", help="images in a step")
    group.add_argument(
        "--checkpoint", metavar="FILE", help="keep this (default: OUT.unfinished, until the end)"
    )
    group.add_argument("--report", metavar="FOLDER", help="write loss curves and samples here")
    group.add_argument("--device", help="where to train (default: a GPU if there is one)")
    group.add_argument("--threads", type=int, metavar="N", help="CPU threads (default: all)")
    options.add_progress(parser)


def _snr(text: str) -> float | str:
    try:
        return text if text == "high" else float(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"expected decibels, or high; got {text!r}") from None


def run(arguments: Namespace) -> None:
    output, dark = arguments.output, detector_options.dark_file(arguments)
    checkpoint = arguments.checkpoint or f"{output}.unfinished"
    _check_options(arguments)
    files.check_apart([output, checkpoint], [arguments.images, arguments.matrix, dark])
    settings = detector_options.settings(arguments)
    detector = Detector(**settings) if settings or dark else None

    reading = options.given(arguments, *options.RESIZING, *options.SELECTION, "grey")
    images = files.read_images(arguments.images, **reading)
    sensor = sensor_options.sensor(arguments, images.shape[1:])
    if detector is not None:
        detector = detector_options.with_dark_frames(arguments, detector, sensor)
    try:
        decoder = pycsgan.fit(
            images,
            sensor,
            detector=detector,
            checkpoint=checkpoint,
            progress=console.shows_progress(arguments),
            **options.given(arguments, *_TRAINING),
        )
    except KeyboardInterrupt:
        raise KeyboardInterrupt("The same command resumes" * Path(checkpoint).exists()) from None
    decoder.save(output)
    if arguments.checkpoint is None:
        # The paper's recipes also keep one for each inverse network.
        for name in (checkpoint, *glob.glob(f"{glob.escape(checkpoint)}.inverse-[0-9]*")):
            Path(name).unlink(missing_ok=True)

    facts = decoder.metadata
    lines = [
        f"Wrote {output}: {info.summary(decoder)}, from {console.counted(len(images), 'image')}"
    ]
    if "linear_validation_mse" in facts:
        lines.append(
            f"MSE on held-out images: {facts['validation_mse']:.3g}, against "
            f"{facts['linear_validation_mse']:.3g} for the linear estimate"
        )
    console.show(arguments, {"output": output, **info.describe_decoder(decoder)}, lines)


def _check_options(arguments: Namespace) -> None:
    """Training takes long, so a mistake must show before it starts."""
    sensor_options.check(arguments)
    options.check_decoder_name(arguments.output)
    checked_target(arguments.output)
    report = arguments.report and Path(arguments.report).resolve()
    if report and report.is_relative_to(Path(arguments.images).resolve()):
        raise ValueError("--report must lie outside IMAGES, or its pictures would be trained on")
    if arguments.learn is not None and detector_options.dark_file(arguments):
        raise ValueError(
            "with --learn, --dark must be a count; pycsgan calibrate takes frames later"
        )
