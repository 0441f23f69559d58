"""The default recipe: train G and G⁺ through the NPGD iterations, on noisy readings."""

from collections.abc import Mapping
from contextlib import nullcontext
from copy import deepcopy

import torch
from torch import Tensor, nn

from pycsgan.models.unrolled import Projector
from pycsgan.operators.maps import LinearMap
from pycsgan.training.linear import LinearModel
from pycsgan.training.precision import fast_products
from pycsgan.training.recipe import Batch, Recipe

_LEARNING_RATE = 4e-3
_WARM_UP = 0.02
_MAX_GRADIENT_NORM = 1.0
_SAMPLES = 8


class Iterations(nn.Module):
    """All that is learned: the projector, and the size of the data step after each projection."""

    def __init__(self, projector: Projector, count: int) -> None:
        super().__init__()
        self.projector = projector
        self.steps = nn.Parameter(torch.ones(count))


class UnrolledRecipe(Recipe):
    """Minimises the error after the last iteration, and keeps the weights that validate best."""

    matrix: Tensor | LinearMap
    gain: Tensor | LinearMap
    offset: Tensor
    held_out: Tensor
    best_error: Tensor

    def __init__(
        self,
        linear: LinearModel,
        held_out: Tensor,
        bounds: tuple[float | None, float | None],
        iterations: int,
        settings: Mapping[str, object],
    ) -> None:
        super().__init__()
        self._settings, self.noise = settings, linear.noise
        gain, offset = linear.start
        fixed = {"matrix": linear.matrix, "gain": gain, "offset": offset, "held_out": held_out}
        for name, value in fixed.items():
            if isinstance(value, Tensor):
                self.register_buffer(name, value.float(), persistent=False)
            else:
                setattr(self, name, value)  # A map follows its operand's dtype and device.
        centre = linear.mean.mean().item()
        projector = Projector(
            held_out.shape[1:], linear.standardiser, centre, linear.deviation, bounds
        )
        self.current = Iterations(projector, iterations)
        self.current.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.best = deepcopy(self.current).requires_grad_(False)
        self.register_buffer("best_error", torch.tensor(torch.inf, dtype=torch.float64))
        # Errors are in units of the images' variance, so no constant depends on the user's units.
        self.deviation = linear.deviation
        self.noise_gain = linear.noise_gain / linear.deviation
        # The floor is for sensors that the linear estimate inverts exactly.
        self.linear_error = max(self.held_out_errors(None).mean().item(), 1e-6)

    def settings(self) -> Mapping[str, object]:
        return self._settings

    def make_optimizers(self) -> dict[str, torch.optim.Optimizer]:
        parameters = self.current.parameters()
        return {"adam": torch.optim.Adam(parameters, _LEARNING_RATE, (0.9, 0.99), fused=True)}

    def learning_rate_factor(self, progress: float) -> float:
        return min(0.05 + progress / _WARM_UP, 1 - progress)

    def step(self, batch: Batch) -> Mapping[str, Tensor]:
        level = self.noise.at(batch.rand(1))
        y = self.measure(batch.images) + level * batch.randn(len(self.matrix))
        errors = self._errors(self.decode(self.current, y), batch.images)
        # Each frame counts against the linear estimate's error at its noise level. Otherwise the
        # few very noisy frames would decide the weights.
        loss = (errors / (self.linear_error + (self.noise_gain * level[:, 0]).square())).mean()
        batch.descend(self.optimizers["adam"], loss, _MAX_GRADIENT_NORM)
        return {"loss": loss}

    def validate(self) -> float:
        error = self.held_out_errors(self.current).mean()
        if error < self.best_error:
            self.best_error.copy_(error)
            self.best.load_state_dict(self.current.state_dict())
        return error.item() * self.deviation**2

    def samples(self) -> Tensor:
        """Three rows: the truth, the linear estimate and the result."""
        count = len(self.held_out)
        truth = self.held_out[torch.arange(_SAMPLES) % count]
        decoded = [self.decode(model, self.measure(truth)) for model in (None, self.current)]
        return self.current.projector.layout.to_planes(torch.cat([truth, *decoded]))

    def measure(self, images: Tensor) -> Tensor:
        """Return the readings of a batch of images, without noise."""
        return images.flatten(1) @ self.matrix.T

    def decode(self, model: Iterations | None, y: Tensor) -> Tensor:
        """Run the iterations from the linear estimate, which a `model` of None returns as it is."""
        shape = (len(y), *self.held_out.shape[1:])
        x = (self.offset + y @ self.gain.T).reshape(shape)
        if model is None:
            return x
        readings = model.projector.standardise(y)
        for step in model.steps:
            with fast_products(y.device) if self.training else nullcontext():
                x = model.projector.project(x, readings)
            x = x + (step * (y - self.measure(x)) @ self.gain.T).reshape(shape)
        return model.projector.clamp(x)

    def held_out_readings(self, level: float) -> Tensor:
        """Return the held-out images' readings, with the same draw of noise on every call."""
        y = self.measure(self.held_out)
        noise = torch.randn(y.shape, generator=torch.Generator().manual_seed(0))
        return y + level * noise.to(y.device)

    @torch.no_grad()
    def decode_all(self, model: Iterations | None, y: Tensor) -> Tensor:
        """Decode many frames, a few at a time."""
        return torch.cat([self.decode(model, part) for part in y.split(64)])

    def held_out_errors(self, model: Iterations | None) -> Tensor:
        """Return each held-out image's error at the usual noise, over the images' variance."""
        decoded = self.decode_all(model, self.held_out_readings(self.noise.usual))
        return self._errors(decoded, self.held_out)

    def _errors(self, decoded: Tensor, truth: Tensor) -> Tensor:
        return ((decoded - truth) / self.deviation).square().flatten(1).mean(1)
