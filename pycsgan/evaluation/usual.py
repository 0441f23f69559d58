"""What a decoder's training readings looked like: a Gaussian, read out of its program."""

from dataclasses import dataclass

import numpy as np

from pycsgan.runtime.decoder import Decoder
from pycsgan.runtime.program import NONE, Activation, Instruction, Op, Program, Status


@dataclass(frozen=True)
class UsualReadings:
    """`weight @ y + bias` has zero mean and unit covariance, for calibrated training readings."""

    weight: np.ndarray
    """(m, m), or its diagonal."""
    bias: np.ndarray

    @classmethod
    def of(cls, decoder: Decoder) -> "UsualReadings":
        program = decoder.with_detector(None).program
        m, step = program.buffers[program.readings], _whitening(program)
        weight = step.epilogue.scale * program.constants[step.weight].astype(np.float64)
        weight = weight.reshape(m, m) if step.op == Op.DENSE else np.resize(weight, m)
        return cls(weight, np.resize(program.constants[step.epilogue.bias], m).astype(np.float64))

    def whiten(self, y: np.ndarray) -> np.ndarray:
        """`weight @ y` for each frame, without the bias."""
        return y * self.weight if self.weight.ndim == 1 else y @ self.weight.T


def _whitening(program: Program) -> Instruction:
    """The affine map of the readings whose squared norm `fit` has the program flag as unusual."""
    steps = program.instructions
    checked = {step.src for step in steps if (step.op, step.count) == (Op.FLAG, Status.UNUSUAL)}
    vectors = {step.src for step in steps if step.op == Op.SUM_SQUARES and step.dst in checked}
    for step in steps:
        if (
            step.dst in vectors
            and step.op in (Op.DENSE, Op.MAP)
            and step.src == program.readings
            and program.buffers[step.dst] == program.buffers[step.src]
            and NONE not in (step.weight, step.epilogue.bias)
            and (step.epilogue.addend, step.epilogue.activation) == (NONE, Activation.IDENTITY)
        ):
            return step
    raise ValueError(
        "a fault is found by comparing frames with the training readings, which only a decoder "
        "from fit knows; this one was compiled from other networks"
    )
