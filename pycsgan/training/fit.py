"""``pycsgan.fit``: from example images and a sensing matrix to a decoder."""

import math
import os
import warnings
from numbers import Integral, Number, Real
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pycsgan.operators import Operator
from pycsgan.operators.storage import Sensor, as_sensor
from pycsgan.runtime.decoder import Decoder
from pycsgan.runtime.detector import Detector
from pycsgan.runtime.readout import Readout
from pycsgan.runtime.sensor import as_images
from pycsgan.training.design import design_patterns
from pycsgan.training.export import export_program
from pycsgan.training.isolation import borrowed_torch
from pycsgan.training.linear import LinearModel, fit_linear, in_parts, mean_image
from pycsgan.training.loop import Plan, train
from pycsgan.training.noise import LEAST_SNR_DB, MOST_SNR_DB, NoiseShape, SnrDb
from pycsgan.training.paper import PAPER_METHODS, PaperMethod, fit_paper_method
from pycsgan.training.structured import fit_structured
from pycsgan.training.unrolled import UnrolledRecipe

_METHODS = ("unrolled", *PAPER_METHODS)
_DEFAULT_MINUTES = 5.0
_DEFAULT_ITERATIONS = 3
_FEWEST_IMAGES, _FEW_IMAGES = 4, 200
# The linear estimate factors m x m matrices, and holds several float64 ones of the size of A.
_MOST_READINGS, _MOST_MATRIX_ENTRIES = 2**13, 2**28
# Up to here a structured operator is worth a dense Wiener gain, which knows every correlation.
_MOST_DENSE_GAIN = 2**23
_VALUES_AT_ONCE = 2**21
_DIMMEST_LEVEL = 1e-3  # An image that the sensor all but misses is not brightened without end.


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
        iterations: How many NPGD iterations the decoder runs. The default is 3.
        batch_size: Images in a step: by default 64, or 16 for images of over 4,096 values.
        report: A folder for loss curves and pictures of progress.
        device: Where to train. The default is a GPU if there is one.
        threads: CPU threads for training and for the decoder.
        progress: Whether to show a progress bar.

    Returns:
        A decoder on the CPU. With the default method, it is the linear estimate unless training
        beat that on held-out images.
    """
    if not isinstance(method, PaperMethod) and method not in _METHODS:
        raise ValueError(f"method must be one of {', '.join(_METHODS)}, not {method!r}")
    stated = isinstance(snr_db, Real) and LEAST_SNR_DB <= float(snr_db) <= MOST_SNR_DB
    if not stated and snr_db not in (None, "high"):
        raise ValueError(
            f"snr_db must be from {LEAST_SNR_DB} to {MOST_SNR_DB}, 'high' or None; got {snr_db!r}"
        )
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
    examples = checked_images(images)
    if isinstance(A, Number):
        if order != "C":
            raise ValueError("a learned matrix has no pixel order to state; leave out order")
        kind = "real" if patterns is None else patterns
        A = design_patterns(_split(examples, seed)[1], A, kind, snr_db, seed)
    elif patterns is not None:
        raise ValueError("patterns describes a matrix to be learned, so A must be the number m")
    sensor = as_sensor(A, examples.shape[1:], order)
    if len(examples) < _FEW_IMAGES:
        warnings.warn(
            f"{len(examples)} training images are few, so expect little gain over the linear "
            "estimate; a thousand or more give a much better decoder",
            stacklevel=2,
        )
    readout = Readout.of(Detector() if detector is None else detector, sensor)
    lit = examples if readout.detector.light == "known" else _as_metered(examples, sensor, readout)
    if method == "unrolled":
        with borrowed_torch(torch.device("cpu"), threads):
            decoder = _fit_unrolled(lit, sensor, readout, plan, snr_db, iterations, batch_size)
    elif (snr_db, iterations, batch_size) != (None, None, None):
        raise ValueError(
            "snr_db, iterations and batch_size belong to method='unrolled'; "
            "the paper's recipes take their settings in a PaperMethod"
        )
    else:
        decoder = fit_paper_method(method, lit, _dense(sensor), plan)
    return decoder.with_detector(detector, images=examples)


def checked_images(images: Any) -> np.ndarray:
    examples = as_images(images)
    if examples.ndim < 2 or len(examples) < _FEWEST_IMAGES or examples.size == 0:
        raise ValueError(
            f"images must have shape (N, *image) with N at least {_FEWEST_IMAGES}; "
            f"got {examples.shape}"
        )
    finite = np.isfinite(examples).all(axis=tuple(range(1, examples.ndim)))
    if not finite.all():
        raise ValueError(f"images must be finite; image {finite.argmin()} holds NaN or infinity")
    return examples


def _as_metered(examples: np.ndarray, sensor: Sensor, readout: Readout) -> np.ndarray:
    """Each image at the brightness that its readings will have once the light is divided out."""
    meter = readout.metered(sensor, examples.shape[1:], examples).meter
    assert meter is not None
    flat = examples.reshape(len(examples), -1)
    parts = np.array_split(flat, math.ceil(flat.size / _VALUES_AT_ONCE))
    levels = np.concatenate([meter(part.astype(np.float64) @ sensor.T) for part in parts])
    scaled: np.ndarray = flat / np.maximum(levels, _DIMMEST_LEVEL).astype(np.float32)
    return scaled.reshape(examples.shape)


def _fit_unrolled(
    examples: np.ndarray,
    sensor: Sensor,
    readout: Readout,
    plan: Plan,
    snr_db: SnrDb,
    iterations: int | None,
    batch_size: int | None,
) -> Decoder:
    iterations = _DEFAULT_ITERATIONS if iterations is None else iterations
    if batch_size is None:
        batch_size = 64 if sensor.shape[1] <= 4096 else 16
    for name, count in (("iterations", iterations), ("batch_size", batch_size)):
        if not (isinstance(count, Integral) and count > 0):
            raise ValueError(f"{name} must be a positive integer, not {count!r}")
    held_out, training = _split(examples, plan.seed)
    parts = in_parts(training)
    white = snr_db == "high" and readout.detector == Detector()
    shape = NoiseShape(readout, sensor, mean_image(parts).flatten().numpy(), white)
    if snr_db is None and shape.stated_power:
        power = np.square(parts[0].flatten(1).double().numpy() @ sensor.T).mean()
        ratio = max(power / shape.stated_power, 10 ** (LEAST_SNR_DB / 10))
        # Rounded, so that a resumed run finds the same value on any number of threads.
        snr_db = min(round(10 * math.log10(ratio), 1), MOST_SNR_DB)
    linear = _linear_model(training, held_out, sensor, snr_db)
    A = sensor.description if isinstance(sensor, Operator) else sensor
    settings = {"A": A, "held-out": held_out, "snr_db": snr_db, "iterations": iterations}
    settings["detector"] = vars(readout.detector)
    bounds = _saturation(training)
    recipe, history = train(
        lambda: UnrolledRecipe(linear, shape, held_out, bounds, iterations, settings),
        training,
        plan,
        batch_size=batch_size,
    )
    facts = {"images": len(examples), "steps": history.steps, "seed": int(plan.seed)}
    program = export_program(recipe, sensor, training, facts)
    return Decoder.from_program(program, threads=plan.threads)


def _linear_model(training: Tensor, held_out: Tensor, sensor: Sensor, snr_db: SnrDb) -> LinearModel:
    # What is factored is A itself, or the matrix of a block if it has one.
    factored = sensor.description.get("matrix") if isinstance(sensor, Operator) else sensor
    if factored is not None and (
        len(factored) > _MOST_READINGS or factored.size > _MOST_MATRIX_ENTRIES
    ):
        raise ValueError(
            f"fit takes at most {_MOST_READINGS:,} readings and {_MOST_MATRIX_ENTRIES:,} matrix "
            f"entries; A has shape {factored.shape}"
        )
    if isinstance(sensor, Operator) and len(sensor) * max(sensor.shape) > _MOST_DENSE_GAIN:
        return fit_structured(training, held_out, sensor, snr_db)
    return fit_linear(training, held_out, torch.tensor(_dense(sensor)), snr_db)


def _dense(sensor: Sensor) -> np.ndarray:
    return sensor.toarray() if isinstance(sensor, Operator) else sensor


def _split(examples: np.ndarray, seed: int) -> tuple[Tensor, Tensor]:
    """Hold out N^0.6 images: 6 of 20, 63 of 1,000 and 736 of 60,000."""
    shuffled = examples[np.random.default_rng(seed).permutation(len(examples))]
    images = torch.from_numpy(np.ascontiguousarray(shuffled))
    count = round(len(images) ** 0.6)
    return images[:count], images[count:]


def _saturation(images: Tensor) -> tuple[float | None, float | None]:
    """Find the values at which pixels clip: extremes that many images reach exactly."""
    lows, highs = images.flatten(1).aminmax(dim=1)
    enough = max(3, math.ceil(len(images) / 10))

    def bound(extremes: Tensor, extreme: Tensor) -> float | None:
        return extreme.item() if (extremes == extreme).sum() >= enough else None

    return bound(lows, lows.min()), bound(highs, highs.max())
