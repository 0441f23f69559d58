"""Train the bundled decoder ``mnist-5``: MNIST digits from 39 Gaussian readings each.

    python examples/train_mnist.py MNIST_FOLDER -o mnist-5.csgan --checkpoint mnist-5.checkpoint

The folder holds MNIST's gzipped IDX files. Run the command again to resume after Ctrl-C, or to
write the decoder again from a finished checkpoint.
"""

import argparse
from pathlib import Path

import numpy as np

import pycsgan
from pycsgan import metrics
from pycsgan.files import read_images

READINGS, PIXELS = 39, 28 * 28


def main() -> None:
    parser = argparse.ArgumentParser(description="Train the bundled decoder mnist-5.")
    parser.add_argument("mnist", type=Path, help="the folder with MNIST's IDX files")
    parser.add_argument("-o", "--output", type=Path, default=Path("mnist-5.csgan"))
    parser.add_argument("--checkpoint", type=Path, default=Path("mnist-5.checkpoint"))
    parser.add_argument("--minutes", type=float, default=35)
    arguments = parser.parse_args()

    training = read_images(arguments.mnist / "train-images-idx3-ubyte.gz")
    test = read_images(arguments.mnist / "t10k-images-idx3-ubyte.gz")
    A = np.random.default_rng(0).standard_normal((READINGS, PIXELS)) / np.sqrt(READINGS)
    decoder = pycsgan.fit(
        training,
        A,
        minutes=arguments.minutes,
        latency_ms=0.55,
        checkpoint=arguments.checkpoint,
        threads=1,
    )
    decoder.save(arguments.output)

    y = decoder.measure(test)
    for snr_db in (np.inf, 30, 20, 10, 0):
        result = decoder.decode(metrics.add_noise(y, snr_db, seed=0))
        print(
            f"SNR {snr_db:>3} dB: MSE per pixel {metrics.mse(test, result.image).mean():.5f}, "
            f"PSNR {metrics.psnr(test, result.image, peak=1).mean():.2f} dB, "
            f"SSIM {metrics.ssim(test, result.image, peak=1).mean():.3f}, "
            f"flagged {1 - result.ok.mean():.2%}"
        )


if __name__ == "__main__":
    main()
