"""`pycsgan calibrate`: the same solver for another detector, without training."""

from argparse import Namespace
from dataclasses import replace
from typing import Any

from pycsgan.cli import console, info, options
from pycsgan.runtime.detector import Detector


def add_parser(subparsers: Any) -> None:
    parser = options.add_command(
        subparsers,
        "calibrate",
        run,
        "Change a decoder's detector, without training again. Settings that are left out stay as "
        "they were.",
        "camera.csgan --dark 212 --gain 950 -o camera-2.csgan",
        "mnist-5 --scheme interleaved --light unknown --images digits/ -o raw.csgan",
    )
    options.add_decoder(parser)
    parser.add_argument("-o", "--output", required=True, metavar="OUT", help="a new .csgan file")
    parser.add_argument(
        "--images", metavar="IMAGES", help="example scenes, by which to judge an unknown light"
    )
    options.add_detector(parser)
    options.add_frame_axis(options.add_resizing(parser))


def run(arguments: Namespace) -> None:
    from pycsgan.files import check_apart, read_dark, read_images

    decoder, dark = options.load_decoder(arguments), options.dark_file(arguments)
    options.check_decoder_name(arguments.output)
    check_apart([arguments.output], [options.decoder_file(arguments), arguments.images, dark])
    detector = replace(decoder.detector or Detector(), **options.detector_keywords(arguments))
    if dark is not None:
        detector = read_dark(dark, detector, decoder.operator)
    images = None
    if arguments.images is not None:
        reading = options.given(arguments, "size", "crop", "frame_axis")
        images = read_images(arguments.images, shape=decoder.shape, **reading)
    decoder = decoder.with_detector(detector, images=images)
    decoder.save(arguments.output)
    lines = [f"Wrote {arguments.output}: {info.summary(decoder)}"]
    console.show(arguments, {"output": arguments.output, **info.describe_decoder(decoder)}, lines)
