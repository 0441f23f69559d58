"""`pycsgan measure`: images to the readings that a decoder's sensor would give."""

from argparse import Namespace
from typing import Any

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
    parser.add_argument("-o", "--output", required=True, metavar="OUT", help=options.ARRAYS)
    parser.add_argument("--snr-db", type=float, metavar="DB", help="add white noise at this SNR")
    parser.add_argument(
        "--no-noise", dest="noise", action="store_false", help="leave out the detector's noise"
    )
    parser.add_argument("--light", type=float, metavar="LEVEL", help="the light level (default: 1)")
    parser.add_argument("--dtype", metavar="TYPE", help="round to this type, such as uint16")
    parser.add_argument("--seed", type=int, help="for the noise (default: 0)")
    options.add_progress(parser)
    group = options.add_resizing(parser)
    group.add_argument("--limit", type=int, metavar="N", help="take only the first N images")
    options.add_frame_axis(group)


def run(arguments: Namespace) -> None:
    from pycsgan.files import check_apart, measure_to_file, read_images

    decoder = options.load_decoder(arguments)
    check_apart([arguments.output], [options.decoder_file(arguments), arguments.images])
    reading = options.given(arguments, "size", "crop", "limit", "frame_axis")
    images = read_images(arguments.images, shape=decoder.shape, **reading)
    dtype = measure_to_file(
        decoder,
        images,
        arguments.output,
        progress=console.shows_progress(arguments),
        **options.given(arguments, "snr_db", "noise", "light", "dtype", "seed"),
    )
    facts = {"frames": len(images), "readings": decoder.readings, "dtype": dtype.name}
    line = (
        f"Wrote {console.counted(len(images), 'frame')} of {decoder.readings} {dtype.name} readings"
    )
    console.show(
        arguments, {"output": arguments.output, **facts}, [f"{line} to {arguments.output}"]
    )
