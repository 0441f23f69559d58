"""`fit`'s default method, from checked arguments to a decoder."""

import math
from dataclasses import asdict, dataclass, replace
from numbers import Real
from pathlib import Path
from typing import cast

import numpy as np
import torch
from torch import Tensor

from pycsgan.lowering.builder import ProgramBuilder
from pycsgan.models.unrolled import Architecture
from pycsgan.operators import Operator
from pycsgan.operators.storage import Sensor
from pycsgan.runtime.decoder import Decoder
from pycsgan.runtime.detector import Detector
from pycsgan.runtime.latency import benchmark
from pycsgan.runtime.readout import Readout
from pycsgan.runtime.sensor import sensing_matrix
from pycsgan.training.arguments import require, require_count
from pycsgan.training.checkpoint import saved_settings
from pycsgan.training.default.architecture import Task, check_frame, choose_architecture
from pycsgan.training.default.export import export_program
from pycsgan.training.default.iteration_writer import IterationWriter
from pycsgan.training.default.problem import Problem
from pycsgan.training.default.recipe import UnrolledRecipe
from pycsgan.training.default.structured import Windows, fit_structured
from pycsgan.training.examples import Examples, in_parts, mean_image, split
from pycsgan.training.linear import LinearModel, fit_linear
from pycsgan.training.loop import Plan, train
from pycsgan.training.noise import LEAST_SNR_DB, MOST_SNR_DB, NoiseShape, SnrDb
from pycsgan.training.parallel import join_team
from pycsgan.training.windows import in_pieces, reframe

# The linear estimate factors m x m matrices, and holds several float64 ones of the size of A.
_MOST_READINGS, _MOST_MATRIX_ENTRIES = 2**13, 2**28
# Up to here a structured operator is worth a dense Wiener gain, which knows every correlation.
_MOST_DENSE_GAIN = 2**23
# How many values of windows or frames are made for the moments, and for validation.
_MOMENT_VALUES, _FRAME_VALUES, _HELD_OUT_VALUES = 2**24, 2**21, 2**20
_FEWEST_FRAMES = 6
_TIMING_SECONDS = 0.3
# Images in a step, by the most values in one. Large images would fill the memory.
_BATCH_SIZES, _WINDOWS_IN_A_BATCH = ((2**12, 64), (2**17, 16), (2**19, 4), (math.inf, 2)), 8


@dataclass(frozen=True)
class Options:
    """`fit`'s arguments that only the default method takes."""

    snr_db: SnrDb
    iterations: int | None
    batch_size: int | None
    latency_ms: float | None

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            require(name, value, not isinstance(value, bool), "a number")
        snr_db, latency = self.snr_db, self.latency_ms
        stated = isinstance(snr_db, Real) and LEAST_SNR_DB <= float(snr_db) <= MOST_SNR_DB
        expected = f"from {LEAST_SNR_DB} to {MOST_SNR_DB}, 'high' or None"
        require("snr_db", snr_db, stated or snr_db in (None, "high"), expected)
        for name, count in (("iterations", self.iterations), ("batch_size", self.batch_size)):
            if count is not None:
                require_count(name, count)
        if latency is not None:
            positive = isinstance(latency, Real) and latency > 0
            require("latency_ms", latency, positive, "a positive number")


def fit_default_method(
    examples: np.ndarray,
    sensor: Sensor,
    window: Operator | None,
    detector: Detector,
    plan: Plan,
    options: Options,
) -> Decoder:
    """Train on whole images, or with a `window` of the sensor on parts of them."""
    frame = examples.shape[1:] if window is None else cast(Operator, sensor).image_shape
    check_frame(frame)
    whole = taught = split(examples, plan.seed)
    training, held_out = whole.training, whole.held_out
    bounds = _saturation(training)
    windows = None
    if window is not None:
        taught = _reframed(whole, window.image_shape, _MOMENT_VALUES)
        whole, windows = _reframed(whole, frame, _FRAME_VALUES), Windows(taught, window)
        training = in_pieces(training, window.image_shape)
    taught_sensor = sensor if window is None else window
    # A shifted pattern lets in half of the whole frame's light, and so of its photon noise.
    judged = (whole, sensor) if detector.scheme == "shifted" else (taught, taught_sensor)
    snr_db = _snr_db(judged[0].training, judged[1], detector, options.snr_db)

    def problem_of(images: Examples, A: Sensor) -> Problem:
        linear = _linear_model(images, A, snr_db, windows)
        shape = _noise_shape(A, detector, linear.mean, snr_db)
        return Problem(linear, shape, images.held_out, bounds, positional=window is None)

    lesson = problem_of(taught, taught_sensor)
    problem = lesson if window is None else problem_of(whole, sensor)
    batch_size = options.batch_size or _batch_size(sensor, window)
    dense_gain = isinstance(lesson.data.linear.gain, Tensor)
    task = Task(lesson.shape, frame, len(training), dense_gain, batch_size, options.iterations)
    architecture = _architecture(task, plan, options.latency_ms, problem, sensor, detector)
    settings = {
        "A": taught_sensor.description if isinstance(taught_sensor, Operator) else taught_sensor,
        "held-out": held_out,
        "detector": vars(detector),
        "snr_db": snr_db,
        "iterations": options.iterations,
        "latency_ms": options.latency_ms,
        "architecture": asdict(architecture),
    }
    recipe, history = train(
        lambda: UnrolledRecipe(lesson, architecture, settings),
        training,
        plan,
        batch_size=batch_size,
    )
    model = problem.untrained(architecture).eval().requires_grad_(False)
    model.load_state_dict(recipe.best.state_dict())
    facts = {"images": len(examples), "steps": history.steps, "seed": int(plan.seed)}
    program = export_program(problem, model, sensor, whole.training, facts)
    return Decoder.from_program(program, threads=plan.threads)


def _batch_size(sensor: Sensor, window: Operator | None) -> int:
    if window is not None:
        return _WINDOWS_IN_A_BATCH
    return next(size for most, size in _BATCH_SIZES if sensor.shape[1] <= most)


def _reframed(images: Examples, shape: tuple[int, ...], values: int) -> Examples:
    def frames(source: Tensor, budget: int) -> Tensor:
        return reframe(source, shape, max(budget // math.prod(shape), _FEWEST_FRAMES))

    return Examples(frames(images.training, values), frames(images.held_out, _HELD_OUT_VALUES))


def _noise_shape(sensor: Sensor, detector: Detector, mean: Tensor, snr_db: SnrDb) -> NoiseShape:
    white = snr_db == "high" and detector == Detector()
    # Dark levels do not shape the noise, and a window has fewer readings than a list of them.
    readout = Readout.of(replace(detector, dark=0.0, saturation=None), sensor)
    return NoiseShape(readout, sensor, mean.flatten().numpy(), white)


def _snr_db(images: Tensor, sensor: Sensor, detector: Detector, given: SnrDb) -> SnrDb:
    """As given, or else what the detector's own figures say, if it has any."""
    if given is not None or not detector.states_noise:
        return given
    parts = in_parts(images)
    noise = _noise_shape(sensor, detector, mean_image(parts), given).stated_power
    if not noise:
        return None
    power = np.square(parts[0].flatten(1).double().numpy() @ sensor.T).mean()
    ratio = max(power / noise, 10 ** (LEAST_SNR_DB / 10))
    # Rounded, so that a resumed run finds the same value on any number of threads.
    return min(round(10 * math.log10(ratio), 1), MOST_SNR_DB)


def _linear_model(
    images: Examples, sensor: Sensor, snr_db: SnrDb, windows: Windows | None
) -> LinearModel:
    # What is factored is A itself, or the matrix of a block if it has one.
    factored = sensor.description.get("matrix") if isinstance(sensor, Operator) else sensor
    if factored is not None and (
        len(factored) > _MOST_READINGS or factored.size > _MOST_MATRIX_ENTRIES
    ):
        raise ValueError(
            f"fit takes at most {_MOST_READINGS:,} readings and {_MOST_MATRIX_ENTRIES:,} matrix "
            f"entries; A has shape {factored.shape}"
        )
    if isinstance(sensor, Operator) and (
        windows is not None or len(sensor) * max(sensor.shape) > _MOST_DENSE_GAIN
    ):
        return fit_structured(images, sensor, snr_db, windows)
    matrix = torch.tensor(sensing_matrix(sensor, images.training.shape[1:]))
    return fit_linear(images.training, images.held_out, matrix, snr_db)


def _architecture(
    task: Task,
    plan: Plan,
    latency_ms: float | None,
    problem: Problem,
    sensor: Sensor,
    detector: Detector,
) -> Architecture:
    """A resumed run keeps its own, though its budget or its machine may have changed."""
    team = join_team(plan.device)
    if plan.checkpoint is not None and Path(plan.checkpoint).exists():
        saved = saved_settings(Path(plan.checkpoint)).get("architecture")
        if saved is not None:
            check_frame(task.frame, Architecture(**saved))
            return Architecture(**saved)

    def time_ms(architecture: Architecture) -> float:
        builder = ProgramBuilder(sensor, problem.shape)
        image, _ = IterationWriter(builder, problem.untrained(architecture), problem.data).write()
        decoder = Decoder.from_program(builder.finish(image), threads=1)
        images = problem.held_out.numpy()
        if detector != Detector():
            decoder = decoder.with_detector(detector, images=images)
        y = decoder.measure(images)
        return team.largest(benchmark(decoder, y, seconds=_TIMING_SECONDS, batch=1).median_ms)[0]

    return choose_architecture(task, plan, team.device, latency_ms, time_ms)


def _saturation(images: Tensor) -> tuple[float | None, float | None]:
    """Find the values at which pixels clip: extremes that many images reach exactly."""
    lows, highs = images.flatten(1).aminmax(dim=1)
    enough = max(3, math.ceil(len(images) / 10))

    def bound(extremes: Tensor, extreme: Tensor) -> float | None:
        return extreme.item() if (extremes == extreme).sum() >= enough else None

    return bound(lows, lows.min()), bound(highs, highs.max())
