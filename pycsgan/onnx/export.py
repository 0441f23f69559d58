"""`export_onnx`: translates a decoder, checks the result against the engine, and saves it."""

import os
from dataclasses import replace

import numpy as np

from pycsgan.runtime.atomic import checked_target, write_atomically
from pycsgan.runtime.decoder import Decoder
from pycsgan.runtime.program import TEST_LOOP_LIMIT, Op, Program

MAX_BYTES = 2**31 - 1
"""The most that a protocol buffer holds."""

# Readings are moved by this share, far more than rounding moves anything, to see how much a solver
# amplifies it. A graph may be off by that much times the margin.
_NUDGE, _MARGIN = 1e-5, 10
_TINY = float(np.finfo(np.float32).tiny)


def export_onnx(decoder: Decoder, path: str | os.PathLike[str]) -> float:
    """Write `decoder` as an ONNX graph from `readings` to `image`, `residual` and `status`.

    The graph is run in ONNX Runtime first, and nothing is written unless it agrees with the engine.
    Returns the largest relative difference between their images.

    Raises:
        ImportError: The `onnx` extra is not installed.
        ValueError: The weights are too large for an ONNX file.
        RuntimeError: ONNX Runtime gives other results than the engine.
    """
    if not isinstance(decoder, Decoder):
        raise TypeError(f"decoder must be a pycsgan.Decoder; got {type(decoder).__name__}")
    checked_target(path)
    program = decoder.program
    if (size := sum(constant.nbytes for constant in program.constants)) > MAX_BYTES:
        raise ValueError(f"an ONNX file holds up to 2 GiB, and this decoder has {size >> 20} MiB")
    # Many steps of descent can amplify rounding until any result passes, so few are tried too.
    steps = [
        replace(step, count=min(step.count, TEST_LOOP_LIMIT)) if step.op == Op.REPEAT else step
        for step in program.instructions
    ]
    if steps != program.instructions:
        _checked_graph(replace(program, instructions=steps), decoder.threads)
    graph, difference = _checked_graph(program, decoder.threads)
    write_atomically(path, graph)
    return difference


def _checked_graph(program: Program, threads: int) -> tuple[bytes, float]:
    # Otherwise ONNX Runtime reports its use to its makers.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    try:
        import onnxruntime

        from pycsgan.onnx.translation import translate
    except ModuleNotFoundError as error:
        raise ImportError(
            f"exporting to ONNX needs {error.name}; run: pip install 'pycsgan[onnx]'"
        ) from None

    graph = translate(program).SerializeToString()
    frame = program.constants[program.test_readings]
    frames = np.stack([frame, np.full_like(frame, np.nan), frame / 2])
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
    return graph, _difference(program, threads, frames, *session.run(None, {"readings": frames}))


def _difference(
    program: Program,
    threads: int,
    frames: np.ndarray,
    images: np.ndarray,
    residuals: np.ndarray,
    statuses: np.ndarray,
) -> float:
    """How far `images` are from the engine's. Raises if rounding cannot explain the results."""
    engine = Decoder.from_program(program, threads=threads)
    nudge = _NUDGE * np.random.default_rng(0).standard_normal(frames.shape)
    worst = 0.0
    for index, frame in enumerate(frames):
        copies = frame * (1 + np.outer([0, 1, -1], nudge[index]))
        expected = engine.decode(copies.astype(np.float32))
        if statuses[index] not in expected.status:
            _refuse(f"status {statuses[index]} in place of {expected.status[0]}")
        if not np.isfinite(expected.image).all() or not np.isfinite(expected.residual).all():
            continue
        # A residual is a difference of readings, so it is judged against their size too.
        for name, actual, wanted, floor in (
            ("a residual", residuals[index], expected.residual, _norm(engine.calibrate(frame))),
            ("an image", images[index], expected.image, _TINY),
        ):
            size = _norm(wanted[0]) + floor
            error, spread = _norm(actual - wanted[0]), _norm(wanted[1:] - wanted[0])
            if not error <= max(program.test_tolerance * size, _MARGIN * spread):
                _refuse(f"{name} that is off by {error:.3g} in {size:.3g}")
        worst = max(worst, error / size)
    return worst


def _norm(values: np.ndarray) -> float:
    return float(np.linalg.norm(np.ravel(values).astype(np.float64)))


def _refuse(finding: str) -> None:
    raise RuntimeError(
        f"nothing was written: ONNX Runtime disagrees with the engine, giving {finding}"
    )
