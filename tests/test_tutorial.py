"""Runs the tutorial as it is written, on a few digits and with almost no training."""

import gzip
import re
import shlex
import struct
from importlib import resources
from pathlib import Path

import numpy as np
from PIL import Image

from pycsgan import metrics
from pycsgan.cli import main
from pycsgan.files import read_images

TUTORIAL = (Path(__file__).parents[1] / "docs" / "tutorial.md").read_text()
QUICKER = {
    "fit": ["--steps", "2", "--batch-size", "4", "--threads", "1"],
    "eval": ["--seconds", "0.01", "--count", "4", "--snrs-db", "20", "--threads", "1"],
    "bench": ["--seconds", "0.01"],
}


def write_digits(name, count, random):
    """The bundled digits, shifted, and blended so that no two are the same."""
    digits = np.load(resources.files("pycsgan") / "data" / "mnist-digits.npy")
    picks = digits[random.integers(len(digits), size=(count, 2))]
    images = [np.roll(0.8 * a + 0.2 * b, random.integers(-2, 3, 2), (0, 1)) for a, b in picks]
    header = struct.pack(">4I", 0x803, count, 28, 28)
    Path(name).write_bytes(gzip.compress(header + np.uint8(images).tobytes(), 1))


def test_the_tutorial_runs_and_says_what_it_promises(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    random = np.random.default_rng(0)
    write_digits("train-images-idx3-ubyte.gz", 2000, random)
    write_digits("t10k-images-idx3-ubyte.gz", 24, random)
    names = {}
    for language, block in re.findall(r"```(\w+)\n(.*?)```", TUTORIAL, re.DOTALL):
        if language == "python":
            exec(block, names)
            continue
        for line in block.replace("\\\n", " ").replace("--minutes 2", "").splitlines():
            program, command, *arguments = shlex.split(line, comments=True)
            promise = re.search(r'# exit code (\d): "(.*)"', line)
            code = main([command, *arguments, *QUICKER.get(command, [])])
            printed = capsys.readouterr()
            assert (program, code) == ("pycsgan", int(promise[1]) if promise else 0), printed
            assert not promise or promise[2] in printed.out

    assert "All is well" in Path("report.html").read_text()
    assert not list(tmp_path.glob("*.unfinished"))
    with Image.open("patterns/0127.bmp") as pattern:
        assert (pattern.mode, pattern.size) == ("1", (768, 768))
    truth = read_images("t10k-images-idx3-ubyte.gz", size=32)
    blank = metrics.mse(truth, np.broadcast_to(truth.mean(0) / 255, truth.shape)).mean()
    np.testing.assert_array_equal(read_images("digits.h5"), names["result"].image)
    assert metrics.mse(truth, names["result"].image).mean() < 0.4 * blank
    assert metrics.mse(truth[:8], read_images("dim")).mean() < 0.6 * blank
