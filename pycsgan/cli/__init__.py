"""The `pycsgan` command. Each subcommand is a module, which is imported only if it is needed."""

import argparse
import importlib
import sys
import warnings
from collections.abc import Sequence

import pycsgan
from pycsgan.cli import console, interrupts

_MODULES = {
    "demo": "demo",
    "fit": "fit",
    "calibrate": "calibrate",
    "export": "export",
    "measure": "measure",
    "eval": "evaluate",
    "decode": "decode",
    "stream": "stream",
    "info": "info",
    "paths": "paths",
    "bench": "bench",
    "reproduce": "reproduce",
}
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


def build_parser(command: str | None = None) -> argparse.ArgumentParser:
    """The parser of `command` alone if there is such a command, and otherwise of them all."""
    parser = argparse.ArgumentParser(
        prog="pycsgan",
        description="Compressed-sensing decoders with learned priors.",
        epilog=_EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for module in [_MODULES[command]] if command in _MODULES else _MODULES.values():
        importlib.import_module(f"pycsgan.cli.{module}").add_parser(subparsers)
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    words = sys.argv[1:] if arguments is None else arguments
    options = build_parser(words[0] if words else None).parse_args(words)
    try:
        with warnings.catch_warnings(), interrupts.sigterm_as_ctrl_c():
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
