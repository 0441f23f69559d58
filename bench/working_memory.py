"""working_memory.py DECODER READINGS THREADS: the bytes that one decode adds to a process's peak.

The decoder is loaded and the readings and images are resident first, so none of them count.
It needs Linux's /proc.
"""

import re
import sys
from pathlib import Path

import numpy as np

import pycsgan


def _resident(field: str) -> int:
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def main(file: str, readings: str, threads: str) -> None:
    decoder, y = pycsgan.load(file, threads=int(threads)), np.load(readings)
    images = np.ones((len(y), *decoder.shape), np.float32)
    Path("/proc/self/clear_refs").write_text("5")  # Forgets the peak so far.
    before = _resident("VmRSS")
    decoder.decode(y, out=images)
    print(max(0, _resident("VmHWM") - before))


if __name__ == "__main__":
    main(*sys.argv[1:])
