"""`pycsgan calibrate`: the same solver for another detector, without training."""

from argparse import Namespace
from dataclasses import replace
from typing import Any

from pycsgan import files
from pycsgan.cli import console, detector_options, info, options
from pycsgan.runtime.detector import Detector


def add_parser(subparsers: Any) -> None:
    parser = options.add_command(
        subparsers,
        "calibrate",
        run,
        "Change a decoder's detector, without training again. Settings that are left out stay as "
        "they were.",
        "camera.csgan --dark 212 --gain 950 -o camera-2.csgan",
        "camera.csgan --dark dark.bin --dtype uint16 --byte-order big -o camera-2.csgan",
        "mnist-5 --scheme interleaved --light unknown --images digits/ -o raw.csgan",
    )
    options.add_decoder(parser)
    options.add_output(parser, "a new .csgan file")
    parser.add_argument(
        "--images", metavar="IMAGES", help="example scenes, by which to judge an unknown light"
    )
    detector_options.add(parser)
    options.add_frame_axis(options.add_resizing(parser))


def run(arguments: Namespace) -> None:
    decoder, dark = options.load_decoder(arguments), detector_options.dark_file(arguments)
    options.refuse_without(arguments, "--images", arguments.images, *options.RESIZING)
    options.check_decoder_name(arguments.output)
    files.check_apart([arguments.output], [options.decoder_file(arguments), arguments.images, dark])
    detector = replace(decoder.detector or Detector(), **detector_options.settings(arguments))
    detector = detector_options.with_dark_frames(arguments, detector, decoder.operator)
    images = None
    if arguments.images is not None:
        reading = options.given(arguments, *options.RESIZING, "frame_axis")
        images = files.read_images(arguments.images, shape=decoder.shape, **reading)
    decoder = decoder.with_detector(detector, images=images)
    decoder.save(arguments.output)
    lines = [f"Wrote {arguments.output}: {info.summary(decoder)}"]
    console.show(arguments, {"output": arguments.output, **info.describe_decoder(decoder)}, lines)
