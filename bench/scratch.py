"""Files for the rows that start another process."""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from pycsgan import Decoder


class Scratch:
    """A folder that lasts as long as this object does."""

    def __init__(self) -> None:
        self._folder = tempfile.TemporaryDirectory()
        self.path = Path(self._folder.name)

    @classmethod
    def holding(cls, decoder: Decoder, readings: np.ndarray) -> "Scratch":
        """With `decoder.csgan` and `readings.npy`."""
        scratch = cls()
        decoder.save(scratch.path / "decoder.csgan")
        np.save(scratch.path / "readings.npy", readings)
        return scratch

    def python(self, *arguments: object) -> str:
        """What Python prints when it is run here."""
        command = [sys.executable, *map(str, arguments)]
        done = subprocess.run(command, cwd=self.path, capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(f"exit status {done.returncode}: {done.stderr.strip()[-200:]!r}")
        return done.stdout
