"""Streams mnist-5 from C at a steady rate, and reports losses, memory, jitter and start-up time.

It fails if a frame is lost, out of order or wrong. Times are reported and never judged.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from importlib import resources
from pathlib import Path
from typing import Any

import numpy as np

import pycsgan
from pycsgan import paths
from pycsgan.runtime.engine import describe


def soak(seconds: float, rate: float) -> dict[str, Any]:
    decoder = pycsgan.load("mnist-5", threads=1)
    digits = np.load(resources.files("pycsgan") / "data" / "mnist-digits.npy")
    with tempfile.TemporaryDirectory() as folder:
        program, file, readings = (Path(folder, name) for name in ("soak", "decoder", "readings"))
        compiler = [os.environ.get("CC", "cc"), "-O3", "-pthread", Path(__file__).with_suffix(".c")]
        subprocess.run([*compiler, *paths.compiler_flags(), "-o", program], check=True)
        decoder.save(file)
        decoder.measure(digits).tofile(readings)
        output = subprocess.check_output([program, file, readings, str(seconds), str(rate)])
    return json.loads(output) | {
        "kernels": decoder.kernels,
        "library_bytes": paths.library().stat().st_size,
        "has_cuda": describe("cuda")["built"] != "no",
    }


def table(facts: dict[str, Any]) -> Iterator[tuple[str, str]]:
    def times(name: str, unit: str, scale: float) -> str:
        return ", ".join(f"{key} {scale * value:,.1f}" for key, value in facts[name].items()) + unit

    def spread(name: str) -> str:
        ratio = facts[name]["p99"] / facts[name]["p50"]
        return f"{times(name, ' µs', 1e6)}; p99 is {ratio:.2f} times the median"

    memory, start = facts["resident_kib"], facts["start"]
    build = "with CUDA" if facts["has_cuda"] else "CPU only"
    yield "Frames", f"{facts['frames']:,} in {facts['seconds']:.1f} s, on {facts['kernels']}"
    yield "Lost, reordered, wrong", "{lost}, {reordered}, {wrong}".format(**facts)
    yield "Resident KiB, at 20 even intervals", " ".join(map(str, memory))
    yield "Decode time", spread("decode")
    yield "Fixed-work loop", spread("control")
    yield "Latency", times("latency", " µs", 1e6)
    yield "Frames later than one period", f"{facts['late']:,}"
    yield "Producer held back", f"{facts['held_back']:.3f} s"
    yield (
        "Process start to first frame",
        f"p50 {1e3 * start['p50']:.1f}, max {1e3 * start['max']:.1f} ms",
    )
    yield "Library", f"{facts['library_bytes'] / 1e6:.2f} MB, {build}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--rate", type=float, default=2000, help="frames a second")
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    if not (arguments.rate > 0 and 20 <= arguments.seconds * arguments.rate <= 1e9):
        parser.error("--seconds times --rate must be from 20 to 1e9 frames")
    facts = soak(arguments.seconds, arguments.rate)
    rows = [("What", "Result"), ("---", "---"), *table(facts)]
    print(json.dumps(facts) if arguments.json else "\n".join(f"| {a} | {b} |" for a, b in rows))
    return int(any(facts[name] for name in ("lost", "reordered", "wrong")))


if __name__ == "__main__":
    sys.exit(main())
