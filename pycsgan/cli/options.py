"""Options that several commands share. Each group has the names of the Python keywords it feeds."""

import argparse
import textwrap
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from typing import Any

import numpy as np

from pycsgan import files
from pycsgan.runtime.decoder import Decoder, bundled_names, load
from pycsgan.runtime.engine import PRECISIONS

ARRAYS = ".npy, .npz, .mat, .h5, .csv, .tsv or .bin"
IMAGES_HELP = "a folder or zip of pictures, a picture, an IDX file, or an array FILE[:VARIABLE]"
MEASUREMENTS_HELP = "a .npy, .npz, .mat or HDF5 FILE[:VARIABLE], a CSV or TSV, or raw binary"

SELECTION = ("limit", "frame_axis")
FORM = ("dtype", "byte_order", "skip", "columns", "decimal")
RESIZING = ("size", "crop")


def add_command(
    subparsers: Any, name: str, run: Callable[[Namespace], int | None], about: str, *examples: str
) -> ArgumentParser:
    """The first sentence of `about` is the command's line in the list of commands."""
    summary = about.split(". ")[0].rstrip(".")
    parser: ArgumentParser = subparsers.add_parser(
        name,
        help=summary[0].lower() + summary[1:],
        description=textwrap.fill(about, 79),
        epilog="\n  ".join(["examples:", *(f"pycsgan {name} {line}".strip() for line in examples)]),
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    parser.set_defaults(run=run)
    return parser


def add_output(parser: ArgumentParser, what: str, **more: Any) -> None:
    parser.add_argument("-o", "--output", required=True, metavar="OUT", help=what, **more)


def add_progress(parser: ArgumentParser, what: str = "a progress bar") -> None:
    parser.add_argument(
        "--progress",
        action=argparse.BooleanOptionalAction,
        help=f"show {what} (default: on a terminal)",
    )


def add_decoder(parser: ArgumentParser, *, placed: bool = False) -> None:
    parser.add_argument("decoder", metavar="DECODER", help="a .csgan file, or mnist-5")
    if placed:
        group = parser.add_argument_group("where to decode")
        group.add_argument("--device", help="cpu (the default), cuda or cuda:N")
        group.add_argument("--threads", type=int, metavar="N", help="CPU threads (default: all)")
        group.add_argument("--precision", choices=PRECISIONS, help="fp16 needs CUDA")
        group.add_argument("--kernels", metavar="NAME", help="pin the kernels, such as avx2")


def load_decoder(options: Namespace) -> Decoder:
    return load(options.decoder, **given(options, "device", "threads", "precision", "kernels"))


def decoder_file(options: Namespace) -> str | None:
    """The input to protect, unless the decoder is a bundled one."""
    return None if options.decoder in bundled_names() else options.decoder


def add_frame_axis(parser: Any) -> None:
    parser.add_argument(
        "--frame-axis",
        choices=["first", "last"],
        help="the axis that counts frames or images, where an array's shape leaves doubt",
    )


def add_raw_type(parser: Any, *, required: bool = False) -> None:
    parser.add_argument(
        "--dtype", required=required, metavar="TYPE", help="raw binary: uint16, int32, float64, ..."
    )
    parser.add_argument(
        "--byte-order", choices=["little", "big"], help="raw binary: LabVIEW's default is big"
    )


def add_form(group: Any) -> None:
    """What a raw file or a table may not say of itself."""
    add_raw_type(group)
    group.add_argument(
        "--skip", type=int, metavar="N", help="pass over N bytes of raw binary, or lines of a table"
    )
    group.add_argument("--columns", metavar="LIST", help="a table's readings, from 1: 2, or 2-40")
    group.add_argument("--decimal", choices=["point", "comma"], help="a table's decimal mark")


def add_recording(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("how to read the measurements")
    add_selection(group, "frames")
    add_form(group)


def add_selection(group: Any, what: str) -> None:
    group.add_argument("--limit", type=int, metavar="N", help=f"take only the first N {what}")
    add_frame_axis(group)


def read_frames(options: Namespace, source: str, decoder: Decoder, most: int) -> np.ndarray:
    """Up to `most` frames, unless --limit says otherwise."""
    keywords = {"limit": most} | given(options, *SELECTION, *FORM)
    return files.read_measurements(source, decoder.readings, **keywords)


def add_resizing(parser: ArgumentParser) -> Any:
    group = parser.add_argument_group("how to read the images")
    group.add_argument("--size", type=sides, metavar="HxW", help="resize, trimming the edges")
    group.add_argument("--crop", type=sides, metavar="HxW", help="first keep only this centre")
    return group


def add_picture_format(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--format", choices=["png", "bmp"], help="for the pictures in a folder (default: png)"
    )


def check_decoder_name(path: str) -> None:
    if not path.lower().endswith(".csgan"):
        raise ValueError(f"a decoder's name must end in .csgan; got {path}")


def given(options: Namespace, *names: str) -> dict[str, Any]:
    """The options that the user set, so that each default lives in the Python interface alone."""
    return {name: value for name in names if (value := getattr(options, name, None)) is not None}


def refuse_without(options: Namespace, needed: str, present: object, *names: str) -> None:
    """An option that would be ignored is a misunderstanding."""
    if not present and (idle := given(options, *names)):
        raise ValueError(f"--{next(iter(idle)).replace('_', '-')} applies only with {needed}")


def sides(text: str) -> tuple[int, int]:
    parts = text.lower().split("x")
    if len(parts) > 2 or not all(part.isdecimal() and int(part) for part in parts):
        raise argparse.ArgumentTypeError(f"expected SIDE or HEIGHTxWIDTH, such as 64; got {text!r}")
    return int(parts[0]), int(parts[-1])
