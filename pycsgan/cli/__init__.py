"""The `pycsgan` command. Each subcommand is a module, and imports what it needs when it runs."""

import argparse
import signal
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import pycsgan
from pycsgan.cli import (
    bench,
    calibrate,
    console,
    decode,
    demo,
    evaluate,
    export,
    fit,
    info,
    measure,
    paths,
    reproduce,
    stream,
)

_COMMANDS = (
    demo,
    fit,
    calibrate,
    export,
    measure,
    evaluate,
    decode,
    stream,
    info,
    paths,
    bench,
    reproduce,
)
_EXPECTED_ERRORS = (
    OSError,
    ValueError,
    TypeError,
    RuntimeError,
    FloatingPointError,
    MemoryError,
    ImportError,
)
_EPILOG = """\
from a lab's files to pictures:
  pycsgan fit scenes/ patterns.mat -o camera.csgan
  pycsgan eval camera.csgan other-scenes/ --frames readings.csv
  pycsgan decode camera.csgan readings.csv -o pictures/

exit codes: 0 done; 1 failed; 2 wrong usage; 3 done, but frames were flagged; 130 interrupted"""


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="pycsgan",
        description="Compressed-sensing decoders with learned priors.",
        epilog=_EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for command in _COMMANDS:
        command.add_parser(subparsers)
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    options = build_parser().parse_args(arguments)
    try:
        with warnings.catch_warnings(), _interrupted_by_sigterm():
            warnings.showwarning = lambda message, *_, **__: console.warn(str(message))
            return options.run(options) or console.DONE
    except _EXPECTED_ERRORS as error:
        console.fail(options, str(error) or type(error).__name__)
        return console.FAILED
    except KeyboardInterrupt as interruption:
        console.fail(options, f"interrupted. {interruption}".strip(". "))
        return console.INTERRUPTED


class _Version(argparse.Action):
    """Looks the version up only when asked, since that would slow every start."""

    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        print(f"pycsgan {pycsgan.__version__}")
        parser.exit()


@contextmanager
def _interrupted_by_sigterm() -> Iterator[None]:
    """So that a job which is ended removes its drafts, as it does on Ctrl-C."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)
