"""``pycsgan.fit``: from example images and a sensing matrix to a decoder."""

import os
import warnings
from numbers import Number
from typing import Any

import torch

from pycsgan.operators.storage import as_sensor
from pycsgan.runtime.decoder import Decoder
from pycsgan.runtime.detector import Detector
from pycsgan.runtime.readout import Readout
from pycsgan.runtime.sensor import sensing_matrix
from pycsgan.training.arguments import require
from pycsgan.training.default.fit import Options, fit_default_method
from pycsgan.training.design import design_patterns
from pycsgan.training.examples import checked_images, split
from pycsgan.training.isolation import borrowed_torch
from pycsgan.training.loop import Plan
from pycsgan.training.metering import as_metered, metering_frames
from pycsgan.training.noise import SnrDb
from pycsgan.training.paper import PAPER_METHODS, PaperMethod, fit_paper_method
from pycsgan.training.windows import window_sensor

_METHODS = ("unrolled", *PAPER_METHODS)
_DEFAULT_MINUTES = 5.0
_FEW_IMAGES = 200


def fit(
    images: Any,
    A: Any,
    *,
    minutes: float | None = None,
    steps: int | None = None,
    seed: int = 0,
    checkpoint: str | os.PathLike[str] | None = None,
    order: str = "C",
    patterns: str | None = None,
    detector: Detector | None = None,
    method: str | PaperMethod = "unrolled",
    snr_db: SnrDb = None,
    latency_ms: float | None = None,
    iterations: int | None = None,
    batch_size: int | None = None,
    report: str | os.PathLike[str] | None = None,
    device: str | torch.device | None = None,
    threads: int | None = None,
    progress: bool = True,
) -> Decoder:
    """Train a decoder for the sensor `A` on images like those it will see.

    Args:
        images: (N, *shape) examples. Integers scale to [0, 1]; floats keep their units.
            For a block-wise operator they may be of another height and width than its frames.
        A: The (m, n) sensing matrix, a stack of patterns or an operator, in any units. Or just
            the number m, to learn the matrix too; `Decoder.patterns` then has what to show.
        minutes: How long to train. Five minutes, if neither this nor `steps` is given.
        steps: How many steps to train for. Such a run repeats bit for bit.
        seed: Decides the validation split, the first weights, the batches and the noise.
        checkpoint: A file to keep up to date, and to resume from if it exists.
        order: "F" if `A` was built for MATLAB's ``x(:)``.
        patterns: What a learned matrix holds: "real" values from -1 to 1 (the default), "signs"
            for ±1, or "binary" for 0 and 1.
        detector: The rig's detector, for a decoder that takes its raw counts.
        method: "unrolled" trains through the iterations; the others are the paper's recipes.
        snr_db: The sensor's signal-to-noise ratio, if known. By default it follows from a
            detector's noise, or else the decoder judges each frame's for itself. "high" gives a
            slightly quicker decoder for a sensor that is known to be quiet.
        latency_ms: The most that one frame may take on one of this machine's cores.
        iterations: How many NPGD iterations the decoder runs. By default the budget decides.
        batch_size: Images in a step: by default 64, or fewer if they are large, or 8 windows.
        report: A folder for loss curves and pictures of progress.
        device: Where to train. The default is a GPU if there is one.
        threads: CPU threads for training and for the decoder.
        progress: Whether to show a progress bar.

    Returns:
        A decoder on the CPU. With the default method, it is the linear estimate unless training
        beat that on held-out images.
    """
    known = isinstance(method, PaperMethod) or method in _METHODS
    require("method", method, known, f"one of {', '.join(_METHODS)}")
    options = Options(snr_db, iterations, batch_size, latency_ms)
    if minutes is None and steps is None:
        minutes = _DEFAULT_MINUTES
    plan = Plan(
        minutes=minutes,
        steps=steps,
        seed=seed,
        checkpoint=checkpoint,
        report=report,
        device=device,
        threads=threads,
        progress=progress,
    )
    if method != "unrolled" and any(value is not None for value in vars(options).values()):
        raise ValueError(
            "snr_db, latency_ms, iterations and batch_size belong to method='unrolled'; "
            "the paper's recipes take their settings in a PaperMethod"
        )
    examples = checked_images(images)
    if isinstance(A, Number):
        if order != "C":
            raise ValueError("a learned matrix has no pixel order to state; leave out order")
        kind = "real" if patterns is None else patterns
        A = design_patterns(split(examples, seed).training, A, kind, snr_db, seed)
    elif patterns is not None:
        raise ValueError("patterns describes a matrix to be learned, so A must be the number m")
    window = window_sensor(A, examples.shape[1:]) if method == "unrolled" else None
    sensor = as_sensor(A, examples.shape[1:] if window is None else A.image_shape, order)
    if (len(examples) if window is None else examples.size / window.shape[1]) < _FEW_IMAGES:
        warnings.warn(
            f"{len(examples)} training images are few, so expect little gain over the linear "
            "estimate; a thousand or more give a much better decoder",
            stacklevel=2,
        )
    readout = Readout.of(Detector() if detector is None else detector, sensor)
    lit, frames = examples, None
    if readout.detector.light != "known":
        frames = metering_frames(examples, sensor)
        lit = as_metered(examples, sensor, readout.metered(sensor, frames.shape[1:], frames))
    if method == "unrolled":
        with borrowed_torch(torch.device("cpu"), threads):
            decoder = fit_default_method(lit, sensor, window, readout.detector, plan, options)
    else:
        decoder = fit_paper_method(method, lit, sensing_matrix(sensor, lit.shape[1:]), plan)
    return decoder.with_detector(detector, images=frames)
