"""`pycsgan export`: a decoder's patterns for the mirror device, or its ONNX graph."""

from argparse import Namespace
from typing import Any

from pycsgan import files
from pycsgan.cli import console, options
from pycsgan.onnx.export import export_onnx
from pycsgan.runtime.decoder import Decoder

_NOTICEABLE = 1e-3


def add_parser(subparsers: Any) -> None:
    parser = options.add_command(
        subparsers,
        "export",
        run,
        "Write a decoder's patterns for the mirror device, or the decoder as ONNX. There is a "
        "pattern for each reading, in the order to show them.",
        "camera.csgan -o patterns/ --format bmp --magnify 24",
        "camera.csgan -o patterns.mat",
        "camera.csgan -o camera.onnx",
    )
    options.add_decoder(parser)
    options.add_output(
        parser,
        "for patterns, a new folder of pictures, a .tif stack, a .png sheet, or "
        f"{options.ARRAYS}; for the decoder, .onnx",
    )
    parser.add_argument(
        "--magnify", type=int, metavar="N", help="show each pixel on N by N mirrors (default: 1)"
    )
    options.add_picture_format(parser)
    options.add_progress(parser)


def run(arguments: Namespace) -> None:
    decoder = options.load_decoder(arguments)
    files.check_apart([arguments.output], [options.decoder_file(arguments)])
    write = _write_graph if arguments.output.lower().endswith(".onnx") else _write_patterns
    write(decoder, arguments)


def _write_graph(decoder: Decoder, arguments: Namespace) -> None:
    if options.given(arguments, "magnify", "format"):
        raise ValueError(f"--magnify and --format are for patterns, and {arguments.output} is ONNX")
    difference = export_onnx(decoder, arguments.output)
    lines = [
        f"Wrote {arguments.output}: readings (batch, {decoder.readings}) to image, residual and "
        "status",
        f"On test frames, ONNX Runtime's images differ from the engine's by {difference:.1e}.",
    ]
    if difference > _NOTICEABLE:
        lines.append("This solver amplifies rounding, in the engine too.")
    console.show(arguments, {"output": arguments.output, "difference": difference}, lines)


def _write_patterns(decoder: Decoder, arguments: Namespace) -> None:
    levels = files.export_patterns(
        decoder,
        arguments.output,
        progress=console.shows_progress(arguments),
        **options.given(arguments, "magnify", "format"),
    )
    line = f"Wrote {console.counted(decoder.readings, 'pattern')} to {arguments.output}"
    facts = {"output": arguments.output, "patterns": decoder.readings, "levels": levels}
    console.show(arguments, facts, [line, *console.scale(levels)])
