"""The default recipe: train G and G⁺ through the NPGD iterations, on noisy readings."""

from collections.abc import Mapping
from contextlib import nullcontext
from copy import deepcopy

import torch
from torch import Tensor, nn

from pycsgan.models.unrolled import Projector
from pycsgan.training.linear import LinearModel
from pycsgan.training.noise import Draw, NoiseShape
from pycsgan.training.precision import fast_products
from pycsgan.training.recipe import Batch, Recipe
from pycsgan.training.steps import FixedSteps, NoiseAwareSteps

_LEARNING_RATE = 4e-3
_WARM_UP = 0.02
_MAX_GRADIENT_NORM = 1.0
_SAMPLES = 8
_TABLED_LEVELS = 9
# Shares of the images' variance: a floor for sensors that the linear estimate inverts exactly, and
# the error below which a sensor counts as one.
_LEAST_ERROR, _DETERMINED = 1e-6, 1e-3


class Iterations(nn.Module):
    """All that is learned: the projector, and the settings of the data step after each projection.

    If the readings all but determine the image, `exact` keeps the last step's size at 1: any other
    would leave some of the networks' error in a result that could have none.
    """

    def __init__(self, projector: Projector, settings: Tensor, exact: bool) -> None:
        super().__init__()
        self.projector, self.exact = projector, exact
        self.learned = nn.Parameter(settings)

    @property
    def steps(self) -> Tensor:
        """A row of settings for each step."""
        if not self.exact:
            return self.learned
        settings = self.learned.clone()
        settings[-1, 0] = 1
        return settings


class UnrolledRecipe(Recipe):
    """Minimises the error after the last iteration, and keeps the weights that validate best."""

    held_out: Tensor
    best_error: Tensor
    linear_errors: Tensor

    def __init__(
        self,
        linear: LinearModel,
        noise_shape: NoiseShape,
        held_out: Tensor,
        bounds: tuple[float | None, float | None],
        iterations: int,
        settings: Mapping[str, object],
    ) -> None:
        super().__init__()
        self._settings, self.noise, self.noise_shape = settings, linear.noise, noise_shape
        self.register_buffer("held_out", held_out.float(), persistent=False)
        # Errors are in units of the images' variance, so no constant depends on the user's units.
        self.deviation = linear.deviation
        self.noise_gain = linear.noise_gain / linear.deviation
        self.noise_aware = linear.noise.loudest_ok is not None
        self.data = NoiseAwareSteps(linear, held_out) if self.noise_aware else FixedSteps(linear)
        levels = self.noise.at(torch.linspace(0, 1, _TABLED_LEVELS)).tolist()
        errors = [
            max(self.held_out_errors(None, level).mean().item(), _LEAST_ERROR)
            for level in (levels if self.noise_aware else [self.noise.usual])
        ]
        self.register_buffer("linear_errors", torch.tensor(errors), persistent=False)
        self.linear_error = errors[0]

        centre = linear.mean.mean().item()
        projector = Projector(
            held_out.shape[1:], linear.standardiser, centre, linear.deviation, bounds
        )
        exact = self.held_out_errors(None, 0).mean().item() < _DETERMINED
        self.current = Iterations(projector, self.data.first_settings(iterations), exact)
        self.current.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.best = deepcopy(self.current).requires_grad_(False)
        self.register_buffer("best_error", torch.tensor(torch.inf, dtype=torch.float64))

    def settings(self) -> Mapping[str, object]:
        return self._settings

    def make_optimizers(self) -> dict[str, torch.optim.Optimizer]:
        parameters = self.current.parameters()
        return {"adam": torch.optim.Adam(parameters, _LEARNING_RATE, (0.9, 0.99), fused=True)}

    def learning_rate_factor(self, progress: float) -> float:
        return min(0.05 + progress / _WARM_UP, 1 - progress)

    def step(self, batch: Batch) -> Mapping[str, Tensor]:
        quantile = batch.rand(1)
        noise = self.noise_shape.draw(batch.images, batch.rand, batch.randn)
        y = self.measure(batch.images) + self.noise.at(quantile) * noise
        errors = self._errors(self.decode(self.current, y), batch.images)
        # Each frame counts against the linear estimate's error at its noise level. Otherwise the
        # few very noisy frames would decide the weights.
        loss = (errors / self._linear_error_at(quantile[:, 0])).mean()
        batch.descend(self.optimizers["adam"], loss, _MAX_GRADIENT_NORM)
        return {"loss": loss}

    def validate(self) -> float:
        error = self.held_out_errors(self.current, self.noise.usual).mean()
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
        return self.data.measure(images.flatten(1))

    def decode(self, model: Iterations | None, y: Tensor) -> Tensor:
        """Run the iterations from the linear estimate, which a `model` of None returns as it is."""
        shape = (len(y), *self.held_out.shape[1:])
        start = self.data.start(y)
        x = start.reshape(shape)
        if model is None:
            return x
        readings = model.projector.standardise(y)
        for settings in model.steps:
            with fast_products(y.device) if self.training else nullcontext():
                x = model.projector.project(x, readings)
            x = self.data.step(x.flatten(1), y, settings).reshape(shape)
        if not self.training:
            x = self.data.finish(x.flatten(1), y, start).reshape(shape)
        return model.projector.clamp(x)

    def noisy_readings(self, images: Tensor, level: float | Tensor, seed: int = 0) -> Tensor:
        """Return the readings of `images`, with the same draw of noise on every call."""
        generator = torch.Generator().manual_seed(seed)

        def repeatable(draw: Draw) -> Draw:
            return lambda size: draw(len(images), size, generator=generator).to(images.device)

        noise = self.noise_shape.draw(images, repeatable(torch.rand), repeatable(torch.randn))
        return self.measure(images) + level * noise

    @torch.no_grad()
    def decode_all(self, model: Iterations | None, y: Tensor) -> Tensor:
        """Decode many frames, a few at a time."""
        return torch.cat([self.decode(model, part) for part in y.split(64)])

    def held_out_errors(self, model: Iterations | None, level: float | Tensor) -> Tensor:
        """Return each held-out image's error at a level of noise, over the images' variance."""
        y = self.noisy_readings(self.held_out, level)
        return self._errors(self.decode_all(model, y), self.held_out)

    def _linear_error_at(self, quantile: Tensor) -> Tensor:
        if not self.noise_aware:
            return self.linear_error + (self.noise_gain * self.noise.at(quantile)).square()
        place = quantile * (_TABLED_LEVELS - 1)
        below, logs = place.long(), self.linear_errors.log()
        return torch.lerp(logs[below], logs[below + 1], place - below).exp()

    def _errors(self, decoded: Tensor, truth: Tensor) -> Tensor:
        return ((decoded - truth) / self.deviation).square().flatten(1).mean(1)
