"""The default recipe's data steps, each in torch for training and as instructions for the engine.

Images are flat here. Each step has a row of learned settings, of which the first is its size.
"""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pycsgan.lowering.builder import ProgramBuilder
from pycsgan.operators.maps import LinearMap, as_map
from pycsgan.runtime.program import Activation, Op
from pycsgan.training.linear import LinearModel

# Noise is judged in the directions whose variance is near that of the one this far from the least.
_QUIET_DIRECTIONS = 4
_CLEAN_SHARE = 0.99  # Of clean frames, this many start from the estimate for no noise at all.
_TRUSTED_SHARE = 0.5  # Of the loudest training noise's power, as the first ρ shows it.
_SETTING_GAIN = 10.0  # Lets a logarithm move far enough in a short run.


class DataSteps(nn.Module, ABC):
    """The linear estimate, and steps that bring an image closer to its readings."""

    matrix: Tensor | LinearMap
    mean: Tensor
    mean_readings: Tensor

    def __init__(self, linear: LinearModel) -> None:
        super().__init__()
        self.linear = linear
        self._hold(matrix=linear.matrix, mean=linear.mean, mean_readings=linear.mean_readings)

    def measure(self, x: Tensor) -> Tensor:
        return x @ self.matrix.T

    @abstractmethod
    def first_settings(self, count: int) -> Tensor: ...

    @abstractmethod
    def start(self, y: Tensor) -> Tensor: ...

    @abstractmethod
    def step(self, x: Tensor, misfit: Tensor, settings: Tensor) -> Tensor:
        """The new image, given the old one and its `y - A x`."""

    @abstractmethod
    def _write_start(self, builder: ProgramBuilder, mean: int) -> int: ...

    def write_start(self, builder: ProgramBuilder) -> int:
        """Gives the buffer of the linear estimate, which is a step from the mean image."""
        mean = builder.compute(Op.MAP, len(self.mean), bias=self.linear.mean.numpy())
        return self._write_start(builder, mean)

    def write_departure(self, builder: ProgramBuilder) -> int:
        """Gives the buffer of `y - A mean`, which the builder writes only once."""
        expected = self.linear.mean_readings.numpy()
        return builder.compute(Op.MAP, len(expected), builder.readings, bias=-expected)

    @abstractmethod
    def write_step(self, builder: ProgramBuilder, x: int, settings: Tensor) -> tuple[int, int]:
        """Gives the buffers of the new image, and of `y - A x` for the old one."""

    def finish(self, x: Tensor, y: Tensor, start: Tensor) -> Tensor:
        """The result, given the last iterate and the first."""
        return x

    def write_finish(self, builder: ProgramBuilder, x: int, start: int) -> None:
        """As `finish`, in place."""

    def _hold(self, **values: Tensor | LinearMap) -> None:
        for name, value in values.items():
            if isinstance(value, Tensor):
                self.register_buffer(name, value.float(), persistent=False)
            else:
                setattr(self, name, value)  # A map follows its operand's dtype and device.


class FixedSteps(DataSteps):
    """`x + size * K (y - A x)`, with K the Wiener gain at the usual noise."""

    gain: Tensor | LinearMap

    def __init__(self, linear: LinearModel) -> None:
        super().__init__(linear)
        self._hold(gain=linear.gain)

    def first_settings(self, count: int) -> Tensor:
        return torch.ones(count, 1)

    def start(self, y: Tensor) -> Tensor:
        return self.mean + (y - self.mean_readings) @ self.gain.T

    def step(self, x: Tensor, misfit: Tensor, settings: Tensor) -> Tensor:
        return x + (settings[0] * misfit) @ self.gain.T

    def _write_start(self, builder: ProgramBuilder, mean: int) -> int:
        return builder.apply(self._gain, self.write_departure(builder), addend=mean)

    def write_step(self, builder: ProgramBuilder, x: int, settings: Tensor) -> tuple[int, int]:
        misfit = builder.misfit(x)
        size = settings[0].item()
        return builder.apply(self._gain, misfit, scale=size, addend=x), misfit

    @property
    def _gain(self) -> LinearMap:
        gain = self.linear.gain
        return as_map(gain.numpy() if isinstance(gain, Tensor) else gain)


class NoiseAwareSteps(DataSteps):
    """Wiener steps for the noise that each frame's misfit shows.

    Along each axis of the readings' spectrum, of variance λ, a step keeps λ / (λ + ρ) of the
    misfit. With q the misfit's mean square along the quietest axes, ρ = slope * (q - threshold),
    or zero. So clean readings are matched exactly, and noisy ones only as far as they deserve.
    Where the networks would only guess, the first ρ is above `loudest`, and the linear estimate is
    returned.
    """

    variances: Tensor
    weights: Tensor

    def __init__(self, linear: LinearModel, held_out: Tensor) -> None:
        super().__init__(linear)
        spectrum = linear.spectrum
        self.axes, variances, self.gain = spectrum.axes, spectrum.variances, spectrum.gain
        # In these units no value depends on the user's, and none nears the ends of float32.
        self.unit = float(np.mean(variances)) ** 0.5
        scaled = torch.from_numpy(variances / self.unit**2)
        quiet = scaled.sort().values[:_QUIET_DIRECTIONS][-1]
        weights = (quiet / (scaled + quiet)).square()
        self._hold(variances=scaled, weights=weights / weights.sum())
        departures = (held_out.flatten(1).double() - linear.mean) @ linear.matrix.T
        clean = self._along_axes(departures).square() @ self.weights.double()
        self.threshold = max(clean.quantile(_CLEAN_SHARE).item(), quiet.item())
        self.loudest = _TRUSTED_SHARE * (linear.noise.at(torch.ones(())).item() / self.unit) ** 2

    def first_settings(self, count: int) -> Tensor:
        return torch.tensor([[1.0, 0.0, 0.0]]).repeat(count, 1)

    def start(self, y: Tensor) -> Tensor:
        return self.mean + self._correction(*self._first_look(y), 1.0)

    def step(self, x: Tensor, misfit: Tensor, settings: Tensor) -> Tensor:
        size, slope, threshold = self._unpacked(settings)
        return x + self._correction(*self._look(misfit, slope, threshold), size)

    def finish(self, x: Tensor, y: Tensor, start: Tensor) -> Tensor:
        return torch.where(self.loudness(y)[:, None] > self.loudest, start, x)

    def loudness(self, y: Tensor) -> Tensor:
        """Each frame's first ρ."""
        return self._first_look(y)[1][:, 0]

    def _write_start(self, builder: ProgramBuilder, mean: int) -> int:
        return self._write_correction(builder, mean, *self._write_first_look(builder), 1.0)

    def write_step(self, builder: ProgramBuilder, x: int, settings: Tensor) -> tuple[int, int]:
        size, slope, threshold = map(float, self._unpacked(settings))
        misfit = builder.misfit(x)
        look = self._write_look(builder, misfit, slope, threshold)
        return self._write_correction(builder, x, *look, size), misfit

    def write_finish(self, builder: ProgramBuilder, x: int, start: int) -> None:
        loudest = builder.compute(Op.MAP, 1, bias=[self.loudest])
        builder.write(Op.SELECT, x, start, aux=(loudest, self._write_first_look(builder)[1]))

    def _unpacked(self, settings: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Size, slope and threshold. A projected image misses by less than the mean image does."""
        slope, threshold = (_SETTING_GAIN * settings[1:]).exp()
        return settings[0], 1 + slope, self.threshold / 2 * threshold

    def _along_axes(self, misfit: Tensor) -> Tensor:
        along: Tensor = self.axes.apply(misfit) / self.unit
        return along

    def _look(self, misfit: Tensor, slope: Any, threshold: Any) -> tuple[Tensor, Tensor]:
        """The misfit along the axes, and ρ."""
        along = self._along_axes(misfit)
        return along, (slope * (along.square() @ self.weights - threshold)).relu()[:, None]

    def _first_look(self, y: Tensor) -> tuple[Tensor, Tensor]:
        return self._look(y - self.mean_readings, 1.0, self.threshold)

    def _correction(self, along: Tensor, noise: Tensor, size: Any) -> Tensor:
        kept = along * self.variances / (self.variances + noise)
        correction: Tensor = self.gain.apply(kept * (size * self.unit))
        return correction

    def _write_look(
        self, builder: ProgramBuilder, misfit: int, slope: float, threshold: float
    ) -> tuple[int, int]:
        along = builder.apply(self.axes, misfit, scale=1 / self.unit)
        roots = self.weights.sqrt().numpy()
        weighted = builder.compute(Op.MAP, len(roots), along, weight=roots)
        excess = {"scale": slope, "bias": [-slope * threshold], "activation": Activation.RELU}
        return along, builder.compute(Op.SUM_SQUARES, 1, weighted, **excess)

    def _write_first_look(self, builder: ProgramBuilder) -> tuple[int, int]:
        return self._write_look(builder, self.write_departure(builder), 1.0, self.threshold)

    def _write_correction(
        self, builder: ProgramBuilder, x: int, along: int, noise: int, size: float
    ) -> int:
        variances, count = self.variances.numpy(), len(self.variances)
        totals = builder.compute(Op.GATHER, count, noise, table=[0] * count, bias=variances)
        # The square root's gate multiplies by 0.5 / gate.
        divided = builder.compute(Op.MAP, count, along, gate=totals, activation=Activation.SQRT)
        # Dividing comes first. The test frame is chosen with noise on every product, in proportion
        # to its largest values, and a division by the least variances would blow that up.
        kept = builder.compute(Op.MAP, count, divided, weight=2 * variances)
        return builder.apply(self.gain, kept, scale=size * self.unit, addend=x)
