"""`pycsgan bench`: a decoder's latency and throughput on this machine."""

import time
from argparse import Namespace
from typing import Any

from pycsgan.cli import console, options
from pycsgan.evaluation import benchmark

_MOST_FRAMES = 256


def add_parser(subparsers: Any) -> None:
    parser = options.add_command(
        subparsers,
        "bench",
        run,
        "Time a decoder on this machine. Single frames give the latency, and batches the rate.",
        "mnist-5",
        "camera.csgan readings.npy --threads 1 --seconds 10 --json",
    )
    options.add_decoder(parser, placed=True)
    parser.add_argument(
        "measurements",
        nargs="?",
        metavar="MEASUREMENTS",
        help="real frames to time (default: the test frame in the decoder's file)",
    )
    parser.add_argument("--seconds", type=float, help="how long to spend (default: 1)")
    parser.add_argument("--batch", type=int, metavar="N", help="frames in a batch (up to 256)")
    options.add_recording(parser)


def run(arguments: Namespace) -> None:
    source = arguments.measurements
    options.refuse_without(arguments, "MEASUREMENTS", source, *options.SELECTION, *options.FORM)
    start = time.perf_counter()
    decoder = options.load_decoder(arguments)
    load_ms = 1e3 * (time.perf_counter() - start)
    frames = options.read_frames(arguments, source, decoder, _MOST_FRAMES) if source else None
    timing = benchmark(decoder, frames, **options.given(arguments, "seconds", "batch"))
    lines = [f"Loading takes {load_ms:.3g} ms.", str(timing)]
    console.show(arguments, {"load_ms": load_ms, **vars(timing)}, lines)
