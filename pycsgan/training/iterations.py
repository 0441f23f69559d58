"""The default decoder's iterations, in torch for training and as instructions for the engine."""

import math
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pycsgan.lowering import graph
from pycsgan.lowering.builder import ProgramBuilder
from pycsgan.lowering.emit import emit
from pycsgan.models.unrolled import SLOPE, Networks
from pycsgan.runtime.program import FULL_PRECISION, NONE, Activation, Geometry, Op
from pycsgan.training.precision import fast_products
from pycsgan.training.steps import DataSteps

_LATER_MISFIT_GAIN = 3.0  # A projected image explains most of the whitened readings.
_PLACE_GAIN = 3.0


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

    def forward(self, data: DataSteps, y: Tensor, start: Tensor) -> list[Tensor]:
        """Each iterate after the flat linear estimate `start`."""
        networks, patches, units = self.networks, self.networks.patches, Units(*self.units.tolist())
        steps, x, projected = iter(self.steps), start, start
        iterates, code = [], None
        misfit = y - data.mean_readings
        for inverse in networks.global_inverses:
            # Whitening cancels large terms, so it needs full precision.
            whitened = misfit @ self.whitening.T * (1 if code is None else _LATER_MISFIT_GAIN)
            with self._precision():
                code = inverse(code, whitened)
                correction = networks.global_generator(code)
            projected = self.clamp(start.add(correction, alpha=units.correction))
            misfit = y - data.measure(projected)
            x = data.step(projected, misfit, next(steps))
            iterates.append(x)

        features = None
        if networks.places is not None:
            features = _PLACE_GAIN * networks.places.view(*patches.shape[:2], -1)
        for projector in networks.local_projectors:
            estimate = patches.cut((x - units.centre) * (1 / units.deviation))
            change = patches.cut((x - projected) * (1 / units.change))
            with self._precision():
                features = projector.inverse(features, estimate, change)
                correction = patches.join(projector.generator(features))
            projected = self.clamp(x.add(correction, alpha=units.correction))
            x = data.step(projected, y - data.measure(projected), next(steps))
            iterates.append(x)
        return iterates

    def clamp(self, images: Tensor) -> Tensor:
        """Keep pixels within the bounds, if there are any."""
        return images if self.bounds == (None, None) else images.clamp(*self.bounds)

    def _precision(self) -> AbstractContextManager[Any]:
        return fast_products(self.learned.device) if self.training else nullcontext()


class IterationWriter:
    """Writes what `Iterations` computes."""

    def __init__(self, builder: ProgramBuilder, model: Iterations, data: DataSteps) -> None:
        self._builder, self._model, self._data = builder, model, data
        self._networks, self._units = model.networks, Units(*model.units.tolist())
        self._steps, self._pixels = iter(model.steps.detach()), builder.matrix.shape[1]

    def write(self) -> tuple[int, int]:
        """Gives the buffers of the result, and of `y - A x` for the last projection."""
        builder, data = self._builder, self._data
        start = data.write_start(builder)
        builder.write(Op.SNAPSHOT, src=start)
        x, misfit = self._write_local(*self._write_global(start))
        data.write_finish(builder, x, start)
        return self._clamp(x), misfit

    def _write_global(self, start: int) -> tuple[int, int]:
        """Gives the last iterate, and what it was before its data step."""
        builder, networks = self._builder, self._networks
        x, projected, code = start, start, NONE
        misfit = self._data.write_departure(builder)
        for inverse in networks.global_inverses:
            gain = 1 if code == NONE else _LATER_MISFIT_GAIN
            weight = gain * _array(inverse.read.weight) @ _array(self._model.whitening)
            fields = {"weight": weight, "addend": code, "count": FULL_PRECISION}
            code = self._dense(inverse.read, misfit, **fields)
            hidden = self._dense(inverse.first, code, activation=Activation.RELU)
            code = self._dense(inverse.second, hidden, addend=code)
            projected = self._corrected(start, self._dense(networks.global_generator, code))
            builder.write(Op.SNAPSHOT, src=projected)
            x, misfit = self._data.write_step(builder, projected, next(self._steps))
        return x, projected

    def _write_local(self, x: int, projected: int) -> tuple[int, int]:
        builder, networks, units = self._builder, self._networks, self._units
        cutting, joining = networks.patches.cutting.numpy(), networks.patches.joining.numpy()
        features, misfit = NONE, NONE
        if networks.places is not None:
            places = _PLACE_GAIN * _array(networks.places)
            features = builder.compute(Op.MAP, len(places), bias=places)
        for projector in networks.local_projectors:
            of_estimate, of_change = np.split(_array(projector.read.weight), 2, axis=1)
            standard = {"scale": 1 / units.deviation, "bias": [-units.centre / units.deviation]}
            estimate = builder.compute(Op.GATHER, len(cutting), x, table=cutting, **standard)
            features = self._conv(of_estimate, projector.read.bias, estimate, addend=features)
            if projected != x:
                moved = builder.compute(Op.MAP, self._pixels, projected, scale=-1, addend=x)
                scale = 1 / units.change
                change = builder.compute(Op.GATHER, len(cutting), moved, table=cutting, scale=scale)
                features = self._conv(of_change, None, change, addend=features)
            for first, second in projector.pairs:
                leaky = {"activation": Activation.LEAKY_RELU, "alpha": SLOPE}
                hidden = self._conv(_array(first.weight), first.bias, features, **leaky)
                features = self._conv(_array(second.weight), second.bias, hidden, addend=features)
            generator = projector.generator
            patches = self._conv(_array(generator.weight), generator.bias, features)
            projected = self._corrected(x, patches, joining)
            if projector is networks.local_projectors[-1]:
                projected = self._with_previous_result(projected)
            else:
                builder.write(Op.SNAPSHOT, src=projected)
            x, misfit = self._data.write_step(builder, projected, next(self._steps))
        return x, misfit

    def _with_previous_result(self, image: int) -> int:
        """A warm frame averages the two. Fed to the networks, old errors would pile up."""
        builder = self._builder
        earlier = builder.write(Op.MAP, builder.buffer(self._pixels), image, scale=0.5)
        builder.recall(
            earlier, lambda result, _: builder.compute(Op.MAP, self._pixels, result, scale=0.5)
        )
        return builder.compute(Op.MAP, self._pixels, image, scale=0.5, addend=earlier)

    def _dense(self, layer: Any, src: int, **fields: Any) -> int:
        fields = {"weight": _array(layer.weight), "bias": _array(layer.bias), **fields}
        return self._builder.compute(Op.DENSE, layer.out_features, src, **fields)

    def _conv(self, weight: np.ndarray, bias: Any, src: int, **epilogue: Any) -> int:
        """Over the grid of patches. A matrix acts on each cell alone."""
        filters = weight[:, None, None] if weight.ndim == 2 else weight.transpose(0, 2, 3, 1)
        outputs, height, width, inputs = filters.shape
        rows, columns, _ = self._networks.patches.shape
        shapes = (rows, columns, inputs), (rows, columns, outputs)
        geometry = Geometry(*shapes, (height, width), padding=(height // 2, width // 2))
        fields = {"weight": filters, "bias": None if bias is None else _array(bias), **epilogue}
        size = math.prod(shapes[1])
        return self._builder.compute(Op.CONV, size, src, geometry=geometry, **fields)

    def _corrected(self, image: int, correction: int, table: np.ndarray | None = None) -> int:
        op = Op.MAP if table is None else Op.GATHER
        fields = {"table": table, "scale": self._units.correction, "addend": image}
        return self._clamp(self._builder.compute(op, self._pixels, correction, **fields))

    def _clamp(self, image: int) -> int:
        low, high = self._model.bounds
        if (low, high) == (None, None):
            return image
        bounds = -math.inf if low is None else low, math.inf if high is None else high
        return emit(self._builder, graph.clamp(graph.leaf(self._pixels, image), *bounds))[0].buffer


def _array(values: Any) -> np.ndarray:
    result: np.ndarray = values.detach().double().numpy()
    return result
