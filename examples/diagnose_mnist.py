"""Measure how often `pycsgan.evaluation.diagnose` names a fault rightly, on mnist-5.

python examples/diagnose_mnist.py t10k-images-idx3-ubyte.gz
"""

import argparse
from collections import Counter

import numpy as np

import pycsgan
from pycsgan.evaluation import diagnose
from pycsgan.files import read_images
from pycsgan.metrics import add_noise

random = np.random.default_rng(0)


def either(low: float, high: float) -> float:
    """A size that is log-uniform between the two, with either sign."""
    return random.choice([-1, 1]) * low * (high / low) ** random.random()


def rms(y: np.ndarray) -> float:
    return np.sqrt(np.square(y).mean())


def lose_one_inside(y: np.ndarray) -> np.ndarray:
    return np.c_[np.delete(y, random.integers(5, y.shape[1] - 5), 1), np.zeros(len(y))]


# What is done to the frames, and the right answer.
FAULTS = {
    "None": (lambda y: y, ()),
    "Swapped sign": (lambda y: -y, ("sign",)),
    "Offset of 1 to 100 times the RMS": (lambda y: y + either(1, 100) * rms(y), ("offset",)),
    "Gain of 2 to 1,000": (lambda y: y * abs(either(2, 1000)), ("gain",)),
    "Gain of 1/2 to 1/1,000": (lambda y: y / abs(either(2, 1000)), ("gain",)),
    "`3 * y + 100`": (lambda y: 3 * y + 100, ("gain", "offset")),
    "Stream slipped by 1 to 3": (lambda y: np.roll(y, round(either(1, 3.4))), ("slip",)),
    "Sample lost inside each frame": (lose_one_inside, ("slip",)),
    "Readings in another order": (lambda y: random.permutation(y, 1), ("unexplained",)),
    "Noise at -5 dB": (lambda y: add_noise(y, -5, seed=random), ("unexplained",)),
}
# How many frames, and how many different digits they show.
RECORDINGS = {"8 scenes": (8, 8), "8 frames of one scene": (8, 1), "1 frame": (1, 1)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images")
    parser.add_argument("--trials", type=int, default=50)
    arguments = parser.parse_args()
    decoder = pycsgan.load("mnist-5", threads=1)
    clean = decoder.measure(read_images(arguments.images))
    print(f"| Fault | {' | '.join(RECORDINGS)} |\n|---{'|---' * len(RECORDINGS)}|")
    wrong: Counter[str] = Counter()
    for name, (spoil, right) in FAULTS.items():
        shares = []
        for recording, (frames, scenes) in RECORDINGS.items():
            answers = []
            for _ in range(arguments.trials):
                y = clean[random.choice(len(clean), scenes).repeat(frames // scenes)]
                answers.append(diagnose(decoder, spoil(add_noise(y, 30, seed=random))).faults)
            wrong.update(f"{name}, {recording}: {found}" for found in answers if found != right)
            shares.append(f"{answers.count(right) / len(answers):.0%}")
        print(f"| {name} | {' | '.join(shares)} |")
    print("\nWrong answers:", *(f"{count} of {case}" for case, count in wrong.items()), sep="\n")


if __name__ == "__main__":
    main()
