"""The options that describe a detector, for `fit` and `calibrate`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from pycsgan import files
from pycsgan.cli import options
from pycsgan.files.names import is_table
from pycsgan.operators.storage import Sensor
from pycsgan.runtime.detector import LIGHTS, SCHEMES, Detector


def add(parser: ArgumentParser) -> None:
    group = parser.add_argument_group(
        "the detector", "A raw count is dark + gain * light * (pattern . image)."
    )
    group.add_argument(
        "--scheme",
        choices=SCHEMES,
        help="how a row of the matrix is shown: as it is; as a positive and a negative pattern, "
        "interleaved or in two runs; or shifted to 0/1 after an all-on pattern",
    )
    group.add_argument(
        "--dark", metavar="COUNT|FILE", help="the count without light, or dark frames to average"
    )
    group.add_argument("--gain", type=float, help="counts for each unit of pattern . image")
    group.add_argument(
        "--saturation",
        type=float,
        action="append",
        metavar="COUNT",
        help="where the detector clips; give it twice for both ends",
    )
    group.add_argument(
        "--light",
        choices=LIGHTS,
        help="constant; or estimated for each frame; or also changing within a frame",
    )
    group.add_argument("--read-noise", type=float, metavar="COUNTS", help="Gaussian deviation")
    group.add_argument("--photon", type=float, metavar="COUNTS", help="counts for each photon")
    options.add_form(parser.add_argument_group("how to read a file of dark frames"))


def settings(arguments: Namespace) -> dict[str, Any]:
    """The fields of `Detector` that were given, without a file of dark frames."""
    from_file = dark_file(arguments) is not None
    # --decimal is left out, since it also serves a table that holds the matrix.
    options.refuse_without(
        arguments, "--dark FILE", from_file, "dtype", "byte_order", "skip", "columns"
    )
    keywords = options.given(arguments, "scheme", "gain", "light", "read_noise", "photon")
    if (limits := arguments.saturation) is not None:
        keywords["saturation"] = limits[0] if len(limits) == 1 else sorted(limits)
    if arguments.dark is not None and not from_file:
        keywords["dark"] = float(arguments.dark)
    return keywords


def dark_file(arguments: Namespace) -> str | None:
    try:
        float(arguments.dark or 0)
    except ValueError:
        return arguments.dark
    return None


def with_dark_frames(arguments: Namespace, detector: Detector, sensor: Sensor) -> Detector:
    """`detector`, with the dark level of the file of dark frames if one was given."""
    if (source := dark_file(arguments)) is None:
        return detector
    keywords = options.given(arguments, *options.FORM)
    if not is_table(Path(source)):
        keywords.pop("decimal", None)
    if arguments.images is None:
        keywords |= options.given(arguments, "frame_axis")
    return files.read_dark(source, detector, sensor, **keywords)
