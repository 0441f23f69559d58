"""The `pycsgan` command. Each module here is one subcommand."""

import argparse
import sys
from collections.abc import Sequence

from pycsgan.cli import demo, info, reproduce

INTERRUPTED = 130


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="pycsgan", description="Compressed-sensing decoders with learned priors."
    )
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for command in (demo, info, reproduce):
        command.add_parser(subparsers)
    options = parser.parse_args(arguments)
    try:
        return options.run(options) or 0
    except (OSError, ValueError, RuntimeError) as error:
        print(f"pycsgan: error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("pycsgan: interrupted", file=sys.stderr)
        return INTERRUPTED
