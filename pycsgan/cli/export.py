"""`pycsgan export`: a decoder's parts, for other programs and devices."""

from argparse import Namespace
from typing import Any

from pycsgan.cli import console, options


def add_parser(subparsers: Any) -> None:
    parser = options.add_command(
        subparsers,
        "export",
        run,
        "Write a decoder's patterns for the mirror device. There is one for each reading, in the "
        "order to show them.",
        "camera.csgan -o patterns/ --format bmp --magnify 24",
        "camera.csgan -o patterns.mat",
    )
    options.add_decoder(parser)
    parser.add_argument(
        "-o",
        "--output",
        required=True,
        metavar="OUT",
        help=f"a new folder of pictures; a .tif stack; a .png sheet; or {options.ARRAYS}",
    )
    parser.add_argument(
        "--magnify", type=int, metavar="N", help="show each pixel on N by N mirrors (default: 1)"
    )
    options.add_picture_format(parser)
    options.add_progress(parser)


def run(arguments: Namespace) -> None:
    from pycsgan.files import check_apart, export_patterns

    decoder = options.load_decoder(arguments)
    check_apart([arguments.output], [options.decoder_file(arguments)])
    levels = export_patterns(
        decoder,
        arguments.output,
        progress=console.shows_progress(arguments),
        **options.given(arguments, "magnify", "format"),
    )
    lines = [f"Wrote {console.counted(decoder.readings, 'pattern')} to {arguments.output}"]
    if levels is not None:
        lines.append("Black is {:.4g} and white is {:.4g}.".format(*levels))
    facts = {"output": arguments.output, "patterns": decoder.readings, "levels": levels}
    console.show(arguments, facts, lines)
