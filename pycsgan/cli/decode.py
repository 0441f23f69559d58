"""`pycsgan decode`: a recording to images."""

from argparse import Namespace
from typing import TYPE_CHECKING, Any

from pycsgan.cli import console, options

if TYPE_CHECKING:
    from pycsgan.files import Decoded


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
    parser.add_argument(
        "-o",
        "--output",
        required=True,
        metavar="OUT",
        help=f"{options.ARRAYS}; a .png sheet; a .tif stack; or a new folder of pictures",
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
    from pycsgan.files import check_apart, decode_file

    decoder = options.load_decoder(arguments)
    check_apart([arguments.output, arguments.status], [options.decoder_file(arguments)])
    done = decode_file(
        decoder,
        arguments.measurements,
        arguments.output,
        progress=console.shows_progress(arguments),
        **options.given(arguments, "status", "levels", "format"),
        **options.recording_keywords(arguments),
    )
    lines = [
        f"Decoded {console.counted(done.frames, 'frame')} of {done.source} to {arguments.output}"
    ]
    if done.levels is not None:
        lines.append("Black is {:.4g} and white is {:.4g}.".format(*done.levels))
    console.show(arguments, {"output": arguments.output, "ok": done.ok, **vars(done)}, lines)
    warn_of_flagged(done)
    return console.DONE if done.ok else console.FLAGGED


def warn_of_flagged(done: "Decoded") -> None:
    if done.flagged:
        kinds = ", ".join(f"{count:,} {name}" for name, count in done.flagged.most_common())
        more = ", ..." * (done.flagged.total() > len(done.first_flagged))
        advice = "Clean data holds as many" if done.ok else "pycsgan eval --frames can tell why"
        listed = ", ".join(map(str, done.first_flagged)) + more
        console.warn(
            f"{done.flagged.total():,} of {console.counted(done.frames, 'frame')} flagged "
            f"({kinds}): {listed}, counting from 0. {advice}."
        )
