"""`pycsgan decode`: a recording to images."""

from argparse import Namespace
from typing import Any

from pycsgan import files
from pycsgan.cli import console, options


def add_parser(subparsers: Any) -> None:
    parser = options.add_command(
        subparsers,
        "decode",
        run,
        "Decode a recording into arrays or pictures. Its length does not matter, as it is read a "
        "piece at a time. The exit code is 3 if frames were flagged.",
        "camera.csgan readings.csv -o images.npy",
        "camera.csgan scan.mat:y -o pictures/ --status status.csv",
        "camera.csgan night.bin --dtype uint16 --byte-order big -o night.h5",
    )
    options.add_decoder(parser, placed=True)
    parser.add_argument("measurements", metavar="MEASUREMENTS", help=options.MEASUREMENTS_HELP)
    options.add_output(
        parser, f"{options.ARRAYS}; a .png sheet; a .tif stack; or a new folder of pictures"
    )
    parser.add_argument("--status", metavar="CSV", help="write each frame's status and residual")
    parser.add_argument(
        "--levels",
        type=float,
        nargs=2,
        metavar=("BLACK", "WHITE"),
        help="the pictures' scale (default: 0 to 1 if that fits, or else the images' range)",
    )
    options.add_picture_format(parser)
    options.add_progress(parser)
    options.add_recording(parser)


def run(arguments: Namespace) -> int:
    decoder = options.load_decoder(arguments)
    files.check_apart([arguments.output, arguments.status], [options.decoder_file(arguments)])
    done = files.decode_file(
        decoder,
        arguments.measurements,
        arguments.output,
        progress=console.shows_progress(arguments),
        **options.given(arguments, "status", "levels", "format", *options.SELECTION, *options.FORM),
    )
    line = f"Decoded {console.counted(done.frames, 'frame')} of {done.source} to {arguments.output}"
    facts = {"output": arguments.output, "ok": done.ok, **vars(done)}
    console.show(arguments, facts, [line, *console.scale(done.levels)])
    console.warn_of_flagged(done)
    return console.DONE if done.ok else console.FLAGGED
