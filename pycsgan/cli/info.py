"""`pycsgan info`: what was built, what this machine has, and what a decoder holds."""

import math
from argparse import Namespace
from typing import Any

import pycsgan
from pycsgan.cli import console, options
from pycsgan.runtime.decoder import Decoder, bundled_names
from pycsgan.runtime.engine import describe, usable_cores
from pycsgan.runtime.program import NONE
from pycsgan.runtime.readout import Readout

_MOST_SHOWN = 8


def add_parser(subparsers: Any) -> None:
    parser = options.add_command(
        subparsers,
        "info",
        run,
        "Describe a decoder, or this installation. Without a decoder, it shows the back ends that "
        "were built and the devices that were found.",
        "",
        "camera.csgan --json",
    )
    parser.add_argument("decoder", nargs="?", metavar="DECODER", help="a .csgan file, or mnist-5")


def run(arguments: Namespace) -> None:
    if arguments.decoder is None:
        facts = _installation()
    else:
        facts = describe_decoder(pycsgan.load(arguments.decoder, threads=1))
    console.show(arguments, facts, _lines(facts))


def summary(decoder: Decoder) -> str:
    kind = "reading" if decoder.detector is None else "raw count"
    size = "x".join(map(str, decoder.shape))
    return f"{console.counted(decoder.readings, kind)} to {size} values"


def describe_decoder(decoder: Decoder) -> dict[str, Any]:
    rows, detector = decoder.with_detector(None).readings, decoder.detector
    metadata = decoder.metadata
    facts = {
        "readings": decoder.readings,
        "shape": decoder.shape,
        "sensor": {
            "kind": decoder.operator.description["kind"]
            if decoder.program.matrix == NONE
            else "dense",
            "rows": rows,
            "sampling ratio": rows / math.prod(decoder.shape),
        },
    }
    if detector is not None:
        facts["detector"] = {
            "frame": Readout.of(detector, decoder.operator).layout,
            **vars(detector),
        }
    if isinstance(metadata, dict):  # These two only point at arrays, and are described above.
        metadata = {
            key: item for key, item in metadata.items() if key not in ("detector", "operator")
        }
    return facts | {"metadata": metadata}


def _installation() -> dict[str, Any]:
    return {
        "version": pycsgan.__version__,
        "bundled decoders": ", ".join(bundled_names()),
        "cpu": describe("cpu") | {"cores": usable_cores()},
        "cuda": describe("cuda"),
    }


def _lines(facts: dict[str, Any]) -> list[str]:
    lines = []
    for name, value in facts.items():
        if isinstance(value, dict):
            lines += [f"{name}:", *(f"  {line}" for line in _lines(value))]
        elif isinstance(value, list | tuple) and len(value) > _MOST_SHOWN:
            lines.append(f"{name}: {len(value)} values, starting with {value[0]}")
        else:
            lines.append(f"{name}: {value:.6g}" if isinstance(value, float) else f"{name}: {value}")
    return lines
