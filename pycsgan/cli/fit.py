"""`pycsgan fit`: example images and a sensor to a decoder."""

import argparse
import glob
from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np

import pycsgan
from pycsgan.cli import console, info, options
from pycsgan.operators.grid import Grid
from pycsgan.operators.walsh import ORDERINGS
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
    parser.add_argument("-o", "--output", required=True, metavar="OUT", help="a .csgan file")
    _add_sensor(parser)
    options.add_detector(parser)
    group = options.add_resizing(parser)
    group.add_argument("--grey", action="store_true", help="reduce colour to luminance")
    group.add_argument("--limit", type=int, metavar="N", help="take only the first N images")
    options.add_frame_axis(group)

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


def _add_sensor(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("the sensor")
    source = group.add_mutually_exclusive_group(required=True)
    source.add_argument(
        "matrix",
        nargs="?",
        metavar="MATRIX",
        help="(m, n) or a stack of patterns in a .npy, .npz, .mat or HDF5 FILE[:VARIABLE]; a "
        "CSV; or a folder of the patterns' pictures",
    )
    source.add_argument("--hadamard", type=int, metavar="M", help="the first M Hadamard patterns")
    source.add_argument("--gaussian", type=int, metavar="M", help="M Gaussian patterns, by --seed")
    source.add_argument("--learn", type=int, metavar="M", help="learn M patterns as well")
    group.add_argument(
        "--order",
        choices=["C", "F"],
        help="F if a row acts on MATLAB's x(:), C if on the image row by row; a 2-D matrix from "
        "a .mat or text file needs it",
    )
    group.add_argument(
        "--block", type=options.sides, metavar="HxW", help="MATRIX measures each such block"
    )
    group.add_argument(
        "--frame",
        type=options.sides,
        metavar="HxW",
        help="with --block, the camera's frame (default: the images' size)",
    )
    group.add_argument(
        "--ordering",
        metavar="NAME|FILE",
        help="of --hadamard: natural, sequency (the default), cake-cutting, zig-zag, or a list",
    )
    group.add_argument(
        "--first-row", type=int, choices=[0, 1], help="the number that such a list starts from"
    )
    group.add_argument(
        "--patterns", choices=["real", "signs", "binary"], help="of --learn: any, +-1 or 0/1"
    )


def _snr(text: str) -> float | str:
    try:
        return text if text == "high" else float(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"expected decibels, or high; got {text!r}") from None


def run(arguments: Namespace) -> None:
    from pycsgan.files import check_apart, read_dark, read_images

    output, dark = arguments.output, options.dark_file(arguments)
    checkpoint = arguments.checkpoint or f"{output}.unfinished"
    _check_options(arguments)
    options.check_decoder_name(output)
    checked_target(output)
    check_apart([output, checkpoint], [arguments.images, arguments.matrix, dark])
    settings = options.detector_keywords(arguments)
    detector = Detector(**settings) if settings or dark else None

    reading = options.given(arguments, "size", "crop", "grey", "limit", "frame_axis")
    images = read_images(arguments.images, **reading)
    sensor = _sensor(arguments, images)
    if detector is not None and dark is not None:
        detector = read_dark(dark, detector, sensor)
    try:
        decoder = pycsgan.fit(
            images,
            sensor,
            detector=detector,
            checkpoint=checkpoint,
            progress=console.shows_progress(arguments),
            **options.given(arguments, *_TRAINING, "report", "patterns", "device", "threads"),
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
    """An option that would be ignored is a misunderstanding, and training takes long."""
    needs = {
        "block": ["matrix"],
        "frame": ["block"],
        "order": ["matrix", "hadamard"],
        "ordering": ["hadamard"],
        "first_row": ["ordering"],
        "patterns": ["learn"],
    }
    for name, others in needs.items():
        if options.given(arguments, name) and not options.given(arguments, *others):
            wanted = " or ".join(
                "MATRIX" if other == "matrix" else f"--{other}" for other in others
            )
            raise ValueError(f"--{name.replace('_', '-')} applies only with {wanted}")
    if arguments.first_row is not None and arguments.ordering in ORDERINGS:
        raise ValueError("--first-row applies only when --ordering is a file")
    report = arguments.report and Path(arguments.report).resolve()
    if report and report.is_relative_to(Path(arguments.images).resolve()):
        raise ValueError("--report must lie outside IMAGES, or its pictures would be trained on")
    if arguments.learn is not None and options.dark_file(arguments):
        raise ValueError(
            "with --learn, --dark must be a count; pycsgan calibrate takes frames later"
        )


def _sensor(arguments: Namespace, images: np.ndarray) -> Any:
    from pycsgan import operators
    from pycsgan.files import read_hadamard, read_matrix

    shape = images.shape[1:]
    if arguments.learn is not None:
        return arguments.learn
    if arguments.gaussian is not None:
        return operators.gaussian(arguments.gaussian, shape, **options.given(arguments, "seed"))
    if arguments.hadamard is not None and arguments.ordering in (None, *ORDERINGS):
        named = options.given(arguments, "ordering", "order")
        return operators.hadamard(shape, arguments.hadamard, **named)
    if arguments.hadamard is not None:
        listed = options.given(arguments, "first_row", "order")
        return read_hadamard(arguments.ordering, shape, arguments.hadamard, **listed)
    if arguments.block is None:
        return read_matrix(arguments.matrix, shape, order=arguments.order)
    grid = Grid.of(shape)

    def sides(given: tuple[int, int]) -> tuple[int, int]:
        """One number, which is parsed as a square, is a length on a signal."""
        return grid.sides("a size", given[0]) if given[0] == given[1] else given

    matrix = read_matrix(arguments.matrix, sides(arguments.block), order=arguments.order)
    if arguments.frame is not None:
        shape = grid.resized(*sides(arguments.frame))
    return operators.blockwise(matrix, shape, sides(arguments.block))
