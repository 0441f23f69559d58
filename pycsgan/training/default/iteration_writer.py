"""The default decoder's iterations as instructions for the engine."""

import math
from typing import Any

import numpy as np

from pycsgan.lowering import graph
from pycsgan.lowering.builder import ProgramBuilder
from pycsgan.lowering.emit import emit
from pycsgan.models.unrolled import SLOPE, LocalProjector
from pycsgan.runtime.program import FULL_PRECISION, NONE, Activation, Geometry, Op
from pycsgan.training.default.iterations import LATER_MISFIT_GAIN, PLACE_GAIN, Iterations, Units
from pycsgan.training.default.steps import DataSteps


class IterationWriter:
    """Writes what `Iterations` computes."""

    def __init__(self, builder: ProgramBuilder, model: Iterations, data: DataSteps) -> None:
        self._builder, self._model, self._data = builder, model, data
        self._networks, self._units = model.networks, Units(*model.units.tolist())
        self._steps, self._inverses = iter(model.steps.detach()), iter(model.networks.code_inverses)
        self._pixels = builder.matrix.shape[1]

    def write(self) -> tuple[int, int]:
        """Gives the buffers of the result, and of `y - A x` for the last projection."""
        builder, data, networks = self._builder, self._data, self._networks
        x = projected = start = data.write_start(builder)
        builder.write(Op.SNAPSHOT, src=start)
        code, misfit = NONE, data.write_departure(builder)
        if networks.architecture.code:
            code = self._next_code(code, misfit)
            projected = self._corrected(start, self._dense(networks.global_generator, code))
            builder.write(Op.SNAPSHOT, src=projected)
            x, misfit = data.write_step(builder, projected, next(self._steps))

        features = NONE
        if networks.places is not None:
            places = PLACE_GAIN * _array(networks.places)
            features = builder.compute(Op.MAP, len(places), bias=places)
        for number, projector in enumerate(networks.local_projectors):
            if code != NONE and number:
                code = self._next_code(self._with_summary(code, x), misfit)
            features = self._features(projector, features, x, projected, code)
            generator = projector.generator
            patches = self._conv(_array(generator.weight), generator.bias, features)
            projected = self._corrected(x, patches, networks.patches.joining.numpy())
            if projector is networks.local_projectors[-1]:
                projected = self._with_previous_result(projected)
            else:
                builder.write(Op.SNAPSHOT, src=projected)
            x, misfit = data.write_step(builder, projected, next(self._steps))
        data.write_finish(builder, x, start)
        return self._clamp(x), misfit

    def _next_code(self, code: int, misfit: int) -> int:
        inverse, gain = next(self._inverses), 1 if code == NONE else LATER_MISFIT_GAIN
        weight = gain * _array(inverse.read.weight) @ _array(self._model.whitening)
        code = self._dense(inverse.read, misfit, weight=weight, addend=code, count=FULL_PRECISION)
        hidden = self._dense(inverse.first, code, activation=Activation.RELU)
        return self._dense(inverse.second, hidden, addend=code)

    def _with_summary(self, code: int, x: int) -> int:
        scale = 1 / self._units.deviation
        centred = {"scale": scale, "bias": -scale * self._data.linear.mean.numpy()}
        departure = self._builder.compute(Op.MAP, self._pixels, x, **centred)
        return self._dense(self._networks.summarise, departure, addend=code)

    def _features(
        self, projector: LocalProjector, features: int, x: int, projected: int, code: int
    ) -> int:
        builder, units, patches = self._builder, self._units, self._networks.patches
        weight, values = _array(projector.read.weight), patches.shape[2]
        of_estimate, of_change, of_code = np.split(weight, [values, 2 * values], axis=1)

        def cut(image: int, **epilogue: Any) -> int:
            table = patches.cutting.numpy()
            return builder.compute(Op.GATHER, len(table), image, table=table, **epilogue)

        estimate = cut(x, scale=1 / units.deviation, bias=[-units.centre / units.deviation])
        features = self._conv(of_estimate, projector.read.bias, estimate, addend=features)
        if projected != x:
            change = builder.compute(Op.MAP, self._pixels, projected, scale=-1, addend=x)
            change = cut(change, scale=1 / units.change)
            features = self._conv(of_change, None, change, addend=features)
        if code != NONE:
            spread = self._dense(self._networks.spread, code)
            features = self._conv(of_code, None, spread, addend=features)
        for first, second in projector.pairs:
            leaky = {"activation": Activation.LEAKY_RELU, "alpha": SLOPE}
            hidden = self._conv(_array(first.weight), first.bias, features, **leaky)
            features = self._conv(_array(second.weight), second.bias, hidden, addend=features)
        return features

    def _with_previous_result(self, image: int) -> int:
        """A warm frame averages the two. Fed to the networks, old errors would pile up."""
        builder = self._builder
        earlier = builder.write(Op.MAP, builder.buffer(self._pixels), image, scale=0.5)
        builder.recall(
            earlier, lambda result, _: builder.compute(Op.MAP, self._pixels, result, scale=0.5)
        )
        return builder.compute(Op.MAP, self._pixels, image, scale=0.5, addend=earlier)

    def _dense(self, layer: Any, src: int, **fields: Any) -> int:
        bias = None if layer.bias is None else _array(layer.bias)
        fields = {"weight": _array(layer.weight), "bias": bias, **fields}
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
