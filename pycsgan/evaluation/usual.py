"""What a decoder's training readings looked like: a Gaussian, read out of its program."""

from dataclasses import dataclass

import numpy as np

from pycsgan.runtime.decoder import Decoder
from pycsgan.runtime.program import NONE, Activation, Op


@dataclass(frozen=True)
class UsualReadings:
    """`weight @ y + bias` has zero mean and unit covariance, for calibrated training readings."""

    weight: np.ndarray
    """(m, m), or its diagonal."""
    bias: np.ndarray

    @classmethod
    def of(cls, decoder: Decoder) -> "UsualReadings":
        """`fit` makes that vector the input of its program's first sum of squares."""
        program = decoder.with_detector(None).program
        m = program.buffers[program.readings]
        steps = program.instructions
        end = next((k for k, step in enumerate(steps) if step.op == Op.SUM_SQUARES), 0)
        step = next((step for step in reversed(steps[:end]) if step.dst == steps[end].src), None)
        if (
            step is None
            or step.op not in (Op.DENSE, Op.MAP)
            or step.src != program.readings
            or program.buffers[step.dst] != m
            or NONE in (step.weight, step.epilogue.bias)
            or step.epilogue.activation != Activation.IDENTITY
        ):
            raise ValueError(
                "a fault is found by comparing frames with the training readings, which only a "
                "decoder from fit knows; this one was compiled from other networks"
            )
        weight = step.epilogue.scale * program.constants[step.weight].astype(np.float64)
        weight = weight.reshape(m, m) if step.op == Op.DENSE else np.resize(weight, m)
        return cls(weight, np.resize(program.constants[step.epilogue.bias], m).astype(np.float64))

    def whiten(self, y: np.ndarray) -> np.ndarray:
        """`weight @ y` for each frame, without the bias."""
        return y * self.weight if self.weight.ndim == 1 else y @ self.weight.T
