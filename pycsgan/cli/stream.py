"""`pycsgan stream`: readings to images, while they arrive."""

import shutil
import sys
import warnings
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Any

from pycsgan import files
from pycsgan.cli import console, interrupts, options
from pycsgan.files import Streamed
from pycsgan.runtime.result import FrameWarning
from pycsgan.runtime.stream import OVERRUNS, StreamStats


def add_parser(subparsers: Any) -> None:
    parser = options.add_command(
        subparsers,
        "stream",
        run,
        "Decode raw readings as they arrive. They come from standard input or from a file that is "
        "still growing, and each image is written at once. Ctrl-C finishes the frames that have "
        "been read. The exit code is 3 if frames were flagged, dropped, late or cut short.",
        "camera.csgan --dtype uint16 --byte-order little -o images.npy",
        "camera.csgan night.bin --dtype int32 --byte-order big -o night.npy --deadline-ms 2",
        "camera.csgan --dtype uint8 -o - --overrun drop --capacity 2",
    )
    options.add_decoder(parser, placed=True)
    source = parser.add_argument(
        "source",
        default="-",
        metavar="[READINGS]",
        help="a file to follow, or a named pipe (default: standard input)",
    )
    source.required = False  # With nargs="?", older Pythons would refuse it after an option.
    options.add_output(
        parser,
        "a new .npy, .bin or .raw file; a pipe; or - for float32 on standard output",
        type=_destination,
    )
    parser.add_argument(
        "--status",
        type=_destination,
        metavar="CSV",
        help="write each frame's number, status, residual and latency",
    )
    options.add_progress(parser, "the live rate and latency")

    group = parser.add_argument_group("how to read the readings")
    options.add_raw_type(group, required=True)
    group.add_argument("--skip", type=int, metavar="N", help="pass over a header of N bytes")
    group.add_argument("--limit", type=int, metavar="N", help="end after N frames")
    group.add_argument(
        "--idle", type=float, metavar="SECONDS", help="end after this long without a reading"
    )

    group = parser.add_argument_group("the queue")
    group.add_argument(
        "--deadline-ms", type=float, metavar="MS", help="count the frames with a longer latency"
    )
    group.add_argument(
        "--overrun",
        choices=OVERRUNS,
        help="when it is full: wait (the default) loses nothing, and drop drops the oldest frame",
    )
    group.add_argument(
        "--capacity", type=int, metavar="N", help="frames that it holds (default: up to 256)"
    )
    group.add_argument(
        "--batch", type=int, metavar="N", help="decode up to N waiting frames at once (default: 1)"
    )
    group.add_argument(
        "--warm-start", action="store_true", help="start each frame from the previous one"
    )


def _destination(name: str) -> str:
    return "-" if name in ("/dev/stdout", "/dev/fd/1", "/proc/self/fd/1") else name


def run(arguments: Namespace) -> int:
    # With images on standard output, no text may follow them there.
    piped, deadline = "-" in (arguments.output, arguments.status), arguments.deadline_ms
    if piped and arguments.json:
        arguments.json = False
        raise ValueError("--json needs standard output, so name a file in place of -")
    if deadline is not None and not deadline > 0:
        raise ValueError(f"--deadline-ms must be above 0; got {deadline:g}")
    decoder = options.load_decoder(arguments)
    reading = options.given(arguments, "status", "byte_order", "skip", "limit", "idle")
    queue = options.given(arguments, "overrun", "capacity", "batch", "warm_start")
    warnings.simplefilter("ignore", FrameWarning)  # The summary says more of a last, cut frame.
    with interrupts.deferred() as stopped, _live_line(arguments, stopped) as watch:
        done = files.decode_live(
            decoder,
            arguments.source,
            arguments.output,
            arguments.dtype,
            deadline=deadline and deadline / 1e3,
            stopped=stopped,
            watch=watch,
            **reading,
            **queue,
        )
    if not (done.stats.pushed or stopped()):
        raise ValueError(f"there was no whole frame in {_ending(done, decoder.readings)}")
    with redirect_stdout(sys.stderr if piped else sys.stdout):
        ok = _report(arguments, done, decoder.readings, stopped())
    return console.INTERRUPTED if stopped() else console.DONE if ok else console.FLAGGED


def _report(arguments: Namespace, done: Streamed, readings: int, interrupted: bool) -> bool:
    """Prints the summary and any warnings, and says whether all was well."""
    decoded, stats = done.decoded, done.stats
    cut = bool(stats.partial or done.spare_bytes)
    ok = decoded.ok and not (stats.dropped or stats.late or (cut and not interrupted))
    facts = {
        "source": decoded.source,
        "output": arguments.output,
        "ok": ok,
        "interrupted": interrupted,
        "frames": decoded.frames,
        "frames_per_second": done.frames_per_second,
        "latency_ms": _latencies(stats),
        "deadline_ms": arguments.deadline_ms,
        "late": stats.late,
        "dropped": stats.dropped,
        "held_back_seconds": stats.held_back,
        "flagged": decoded.flagged,
        "first_flagged": decoded.first_flagged,
        "spare_readings": stats.partial,
        "spare_bytes": done.spare_bytes,
    }
    target = "standard output" if arguments.output == "-" else arguments.output
    lines = [f"Decoded {console.counted(decoded.frames, 'frame')} of {decoded.source} to {target}"]
    lines.append(_figures(arguments, done))
    console.show(arguments, facts, lines if decoded.frames else ["No frame came."])
    console.warn_of_flagged(decoded)
    if cut:
        advice = "" if interrupted else ". Check --dtype and --skip, unless the writer was cut off"
        console.warn(f"a last frame was left out of {_ending(done, readings)}{advice}.")
    return ok


def _ending(done: Streamed, readings: int) -> str:
    spare = f" and {console.counted(done.spare_bytes, 'byte')}" * bool(done.spare_bytes)
    return (
        f"{done.decoded.source}, which ended with {console.counted(done.stats.partial, 'reading')}"
        f"{spare} of a frame's {readings} readings"
    )


def _latencies(stats: StreamStats) -> dict[str, float]:
    return {name: 1e3 * getattr(stats, f"latency_{name}") for name in ("p50", "p99", "max")}


def _figures(arguments: Namespace, done: Streamed) -> str:
    """Trouble comes first, since a narrow terminal cuts the line's end."""
    stats, rate = done.stats, done.frames_per_second
    parts = [f"{done.decoded.flagged.total():,} flagged"] * bool(done.decoded.flagged)
    if arguments.deadline_ms is not None:
        parts.append(f"{stats.late:,} missed {arguments.deadline_ms:g} ms")
    if arguments.overrun == "drop":
        parts.append(f"{stats.dropped:,} dropped")
    times = ", ".join(f"{name} {ms:,.2f}" for name, ms in _latencies(stats).items())
    parts += [f"{rate:,.{int(rate < 100)}f} frames/s", f"latency {times} ms"]
    if stats.held_back:
        parts.append(f"input held back for {stats.held_back:,.3f} s")
    return "; ".join(parts)


@contextmanager
def _live_line(
    arguments: Namespace, stopped: Callable[[], bool]
) -> Iterator[Callable[[Streamed], None]]:
    """On a terminal it rewrites one line, cut to fit, and elsewhere it adds a line each time."""
    shown, in_place = console.shows_progress(arguments), sys.stderr.isatty()

    def watch(so_far: Streamed) -> None:
        stats = so_far.stats
        line = f"{stats.popped:,}: {_figures(arguments, so_far)}"
        if stopped():
            line = f"Finishing {console.counted(stats.queued, 'frame')}; Ctrl-C again abandons them"
        if shown and in_place:
            line = line[: shutil.get_terminal_size().columns - 1]
            print(f"\r{line}\x1b[K", end="", file=sys.stderr, flush=True)
        elif shown:
            print(line, file=sys.stderr, flush=True)

    try:
        yield watch
    finally:
        if shown and in_place:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)
