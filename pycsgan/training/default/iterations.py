"""The default decoder's iterations in torch. `iteration_writer` mirrors them for the engine."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from pycsgan.models.unrolled import CodeInverse, Networks
from pycsgan.training.default.steps import DataSteps
from pycsgan.training.precision import fast_products

LATER_MISFIT_GAIN = 3.0  # A projected image explains most of the whitened readings.
PLACE_GAIN = 3.0


@dataclass(frozen=True)
class Units:
    """What takes the user's pixels to values near 1, and back."""

    centre: float
    deviation: float
    change: float
    """The size of a data step's change to a pixel."""
    correction: float
    """The size of a projector's change to a pixel."""


class Iterations(nn.Module):
    """All that is learned: the networks, and the settings of the data step after each projection.

    Pixels are clamped to `bounds`, either of which may be None. If the readings all but determine
    the image, `exact` keeps the last step's size at 1: any other would leave some of the networks'
    error in a result that could have none.
    """

    units: Tensor
    whitening: Tensor

    def __init__(
        self,
        networks: Networks,
        data: DataSteps,
        units: Units,
        bounds: tuple[float | None, float | None],
        exact: bool,
    ) -> None:
        super().__init__()
        self.networks, self.bounds, self.exact = networks, bounds, exact
        self.learned = nn.Parameter(data.first_settings(networks.architecture.iterations).flatten())
        # Saved with the weights, which mean nothing in other units.
        self.register_buffer("units", torch.tensor([*vars(units).values()], dtype=torch.float64))
        self.register_buffer("whitening", data.linear.whitening.float(), persistent=False)

    @property
    def steps(self) -> Tensor:
        """A row of settings for each step."""
        settings = self.learned.view(self.networks.architecture.iterations, -1)
        if self.exact:
            settings = settings.clone()
            settings[-1, 0] = 1
        return settings

    def forward(self, data: DataSteps, y: Tensor, start: Tensor) -> Iterator[Tensor]:
        """Each iterate after the flat linear estimate `start`."""
        networks, patches, units = self.networks, self.networks.patches, Units(*self.units.tolist())
        steps, inverses = iter(self.steps), iter(networks.code_inverses)
        x, projected, code, misfit = start, start, None, y - data.mean_readings
        if networks.architecture.code:
            code = self._next_code(next(inverses), code, misfit)
            with self._precision():
                correction = networks.global_generator(code)
            projected = self.clamp(start.add(correction, alpha=units.correction))
            misfit = y - data.measure(projected)
            yield (x := data.step(projected, misfit, next(steps)))

        features = None
        if networks.places is not None:
            features = PLACE_GAIN * networks.places.view(*patches.shape[:2], -1)
        for number, projector in enumerate(networks.local_projectors):
            if code is not None and number:
                with self._precision():
                    code = code + networks.summarise((x - data.mean) * (1 / units.deviation))
                code = self._next_code(next(inverses), code, misfit)
            seen = [
                patches.cut((x - units.centre) * (1 / units.deviation)),
                patches.cut((x - projected) * (1 / units.change)),
            ]
            with self._precision():
                if code is not None:
                    seen.append(networks.spread(code).view(len(x), *patches.shape[:2], -1).float())
                features = projector.inverse(features, seen)
                correction = patches.join(projector.generator(features))
            projected = self.clamp(x.add(correction, alpha=units.correction))
            misfit = y - data.measure(projected)
            yield (x := data.step(projected, misfit, next(steps)))

    def clamp(self, images: Tensor) -> Tensor:
        """Keep pixels within the bounds, if there are any."""
        return images if self.bounds == (None, None) else images.clamp(*self.bounds)

    def _next_code(self, inverse: CodeInverse, code: Tensor | None, misfit: Tensor) -> Tensor:
        # Whitening cancels large terms, so it needs full precision.
        whitened = misfit @ self.whitening.T * (1 if code is None else LATER_MISFIT_GAIN)
        with self._precision():
            result: Tensor = inverse(code, whitened)
        return result

    def _precision(self) -> AbstractContextManager[Any]:
        return fast_products(self.learned.device) if self.training else nullcontext()
