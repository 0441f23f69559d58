"""`pycsgan info`: what was built, what this machine has, and what a decoder holds."""

import argparse
import json
from typing import Any

import pycsgan
from pycsgan.runtime.decoder import bundled_names
from pycsgan.runtime.engine import describe, usable_cores


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "info",
        help="show what was built and what was found, or describe a decoder",
        description="Show the back ends that were built and the devices that were found.",
        epilog="examples: pycsgan info; pycsgan info mnist-5 --json",
    )
    parser.add_argument("decoder", nargs="?", help="describe this bundled name or .csgan file")
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> None:
    facts = _installation() if options.decoder is None else _decoder(options.decoder)
    print(json.dumps(facts, indent=2) if options.json else "\n".join(_lines(facts)))


def _installation() -> dict[str, Any]:
    return {
        "version": pycsgan.__version__,
        "bundled decoders": ", ".join(bundled_names()),
        "cpu": describe("cpu") | {"cores": usable_cores()},
        "cuda": describe("cuda"),
    }


def _decoder(name: str) -> dict[str, Any]:
    decoder = pycsgan.load(name, threads=1)
    return {"readings": decoder.readings, "shape": decoder.shape, "metadata": decoder.metadata}


def _lines(facts: dict[str, Any]) -> list[str]:
    lines = []
    for name, value in facts.items():
        if isinstance(value, dict):
            lines += [f"{name}:", *(f"  {line}" for line in _lines(value))]
        else:
            lines.append(f"{name}: {value}")
    # A file's metadata is someone else's text, and must not drive the terminal.
    return ["".join(c if c.isprintable() else ascii(c)[1:-1] for c in line) for line in lines]
