"""One sensor's decoding problem: its linear estimate, its noise, and images to score against."""

from collections import deque
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from pycsgan.models.unrolled import Architecture, Networks
from pycsgan.training.default.iterations import Iterations, Units
from pycsgan.training.default.steps import FixedSteps, NoiseAwareSteps
from pycsgan.training.linear import LinearModel
from pycsgan.training.noise import Draw, NoiseShape

_TABLED_LEVELS = 9
_VALUES_AT_ONCE = 2**16
# Shares of the images' variance: a floor for sensors that the linear estimate inverts exactly, and
# the error below which a sensor counts as one.
_LEAST_ERROR, _DETERMINED = 1e-6, 1e-3
# The sizes of a data step's change and of a correction, over that of the linear estimate's error.
_CHANGE, _CORRECTION = 0.5, 1.4


class Problem(nn.Module):
    """Errors are in units of the images' variance, so no constant depends on the user's units.

    Pixels clip at `bounds`. Unless `positional`, every place in a frame is like any other.
    """

    held_out: Tensor
    linear_errors: Tensor

    def __init__(
        self,
        linear: LinearModel,
        noise_shape: NoiseShape,
        held_out: Tensor,
        bounds: tuple[float | None, float | None],
        positional: bool,
    ) -> None:
        super().__init__()
        self.noise, self.noise_shape, self.deviation = linear.noise, noise_shape, linear.deviation
        self.shape, self._bounds, self._positional = tuple(held_out.shape[1:]), bounds, positional
        self.register_buffer("held_out", held_out.float(), persistent=False)
        self._noise_gain = linear.noise_gain / linear.deviation
        self.noise_aware = linear.noise.loudest_ok is not None
        self.data = NoiseAwareSteps(linear, held_out) if self.noise_aware else FixedSteps(linear)
        levels = self.noise.at(torch.linspace(0, 1, _TABLED_LEVELS)).tolist()
        errors = [
            max(self.held_out_errors(None, level).mean().item(), _LEAST_ERROR)
            for level in (levels if self.noise_aware else [self.noise.usual])
        ]
        self.register_buffer("linear_errors", torch.tensor(errors), persistent=False)
        self._exact = self.held_out_errors(None, 0).mean().item() < _DETERMINED

    def untrained(self, architecture: Architecture) -> Iterations:
        """Iterations that give the linear estimate, to start training from."""
        linear = self.data.linear
        error = self.deviation * max(self.linear_errors[0].item(), _DETERMINED) ** 0.5
        units = Units(
            linear.mean.mean().item(), self.deviation, _CHANGE * error, _CORRECTION * error
        )
        networks = Networks(architecture, self.shape, len(linear.matrix), self._positional)
        return Iterations(networks, self.data, units, self._bounds, self._exact)

    def measure(self, images: Tensor) -> Tensor:
        """Return the readings of a batch of images, without noise."""
        return self.data.measure(images.flatten(1))

    def noisy_readings(self, images: Tensor, level: float | Tensor, seed: int = 0) -> Tensor:
        """Return the readings of `images`, with the same draw of noise on every call."""
        generator = torch.Generator().manual_seed(seed)

        def repeatable(draw: Draw) -> Draw:
            return lambda size: draw(len(images), size, generator=generator).to(images.device)

        noise = self.noise_shape.draw(images, repeatable(torch.rand), repeatable(torch.randn))
        return self.measure(images) + level * noise

    @torch.no_grad()
    def decode_all(self, model: Iterations | None, y: Tensor) -> Tensor:
        """Decode frames, a few at a time. A `model` of None gives the linear estimate."""
        results = [self._iterate(model, part, self.data.start(part)) for part in self._parts(y)]
        return torch.cat(results).view(-1, *self.shape)

    def held_out_errors(self, model: Iterations | None, level: float | Tensor) -> Tensor:
        """Return each held-out image's error at a level of noise."""
        y = self.noisy_readings(self.held_out, level)
        return self.errors(self.decode_all(model, y), self.held_out)

    @torch.no_grad()
    def comparison(self, model: Iterations, y: Tensor) -> tuple[Tensor, Tensor]:
        """Return the errors of the linear estimate and of `model`, for the held-out readings."""
        errors = []
        for part, truth in zip(self._parts(y), self._parts(self.held_out), strict=True):
            start = self.data.start(part)
            results = start, self._iterate(model, part, start)
            errors.append(torch.stack([self.errors(result, truth) for result in results]))
        linear, trained = torch.cat(errors, 1)
        return linear, trained

    def errors(self, decoded: Tensor, truth: Tensor) -> Tensor:
        """Return each image's mean squared error."""
        return ((decoded.flatten(1) - truth.flatten(1)) / self.deviation).square().mean(1)

    def linear_error_at(self, quantile: Tensor) -> Tensor:
        """Return the linear estimate's mean error at these quantiles of the noise levels."""
        if not self.noise_aware:
            return self.linear_errors[0] + (self._noise_gain * self.noise.at(quantile)).square()
        place = quantile * (_TABLED_LEVELS - 1)
        below, logs = place.long(), self.linear_errors.log()
        return torch.lerp(logs[below], logs[below + 1], place - below).exp()

    def _parts(self, frames: Tensor) -> Sequence[Tensor]:
        return frames.split(max(1, _VALUES_AT_ONCE // self.held_out[0].numel()))

    def _iterate(self, model: Iterations | None, y: Tensor, start: Tensor) -> Tensor:
        if model is None:
            return start
        (last,) = deque(model(self.data, y, start), maxlen=1)
        return model.clamp(self.data.finish(last, y, start))
