"""`pycsgan measure`: images to the readings that a decoder's sensor would give."""

from argparse import Namespace
from typing import Any

from pycsgan import files
from pycsgan.cli import console, options


def add_parser(subparsers: Any) -> None:
    parser = options.add_command(
        subparsers,
        "measure",
        run,
        "Simulate a decoder's sensor on images. With a detector, the readings are raw counts, "
        "with its noise.",
        "mnist-5 digits/ -o readings.npy --snr-db 20",
        "camera.csgan scene.png --size 32 -o counts.bin --dtype uint16 --light 0.5",
    )
    options.add_decoder(parser)
    parser.add_argument("images", metavar="IMAGES", help=options.IMAGES_HELP)
    options.add_output(parser, options.ARRAYS)
    parser.add_argument("--snr-db", type=float, metavar="DB", help="add white noise at this SNR")
    parser.add_argument(
        "--no-noise", dest="noise", action="store_false", help="leave out the detector's noise"
    )
    parser.add_argument("--light", type=float, metavar="LEVEL", help="the light level (default: 1)")
    parser.add_argument("--dtype", metavar="TYPE", help="round to this type, such as uint16")
    parser.add_argument("--seed", type=int, help="for the noise (default: 0)")
    options.add_progress(parser)
    options.add_selection(options.add_resizing(parser), "images")


def run(arguments: Namespace) -> None:
    decoder = options.load_decoder(arguments)
    files.check_apart([arguments.output], [options.decoder_file(arguments), arguments.images])
    reading = options.given(arguments, *options.RESIZING, *options.SELECTION)
    images = files.read_images(arguments.images, shape=decoder.shape, **reading)
    dtype = files.measure_to_file(
        decoder,
        images,
        arguments.output,
        progress=console.shows_progress(arguments),
        **options.given(arguments, "snr_db", "noise", "light", "dtype", "seed"),
    )
    output, frames, readings = arguments.output, len(images), decoder.readings
    facts = {"output": output, "frames": frames, "readings": readings, "dtype": dtype.name}
    line = f"Wrote {console.counted(frames, 'frame')} of {readings} {dtype.name} readings"
    console.show(arguments, facts, [f"{line} to {output}"])
