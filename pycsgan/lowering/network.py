"""A torch module as a graph, checked against the module that it came from."""

import functools
import inspect
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pycsgan.lowering.calls import BATCH
from pycsgan.lowering.emit import program_of
from pycsgan.lowering.graph import Node, leaf, substitute
from pycsgan.lowering.interpreter import Interpreter
from pycsgan.lowering.simplify import simplify
from pycsgan.lowering.tracing import Float64Mode, Tracer, UnsupportedLayerError, float64_copy
from pycsgan.lowering.views import View
from pycsgan.runtime.program import Program

_CHECK_TOLERANCE = 1e-6
# Where every output saturates at zero, equal formulas still differ by float64 rounding.
_CHECK_FLOOR = 1e-14


@dataclass(frozen=True)
class Network:
    """`output` as a function of `input` and `readings`, all three flat and in C order."""

    input: Node
    readings: Node
    output: Node
    output_shape: tuple[int, ...]

    def __call__(self, input: Node, readings: Node) -> Node:
        return substitute([self.output], {self.input: input, self.readings: readings})[0]

    def evaluate(self, inputs: np.ndarray, readings: np.ndarray) -> np.ndarray:
        """The output for (B, size) arrays, in float64."""
        return _images(Interpreter(self._program), inputs, readings)

    def in_the_dark(self, inputs: np.ndarray) -> np.ndarray:
        """The output when every reading is zero. It is found in float32, several times faster."""
        return _images(self._single, inputs, np.zeros((len(inputs), self.readings.size)))

    @functools.cached_property
    def _program(self) -> Program:
        return program_of(self.output, [self.input, self.readings])

    @functools.cached_property
    def _single(self) -> Interpreter:
        return Interpreter(self._program, torch.float32)


def _images(interpreter: Interpreter, inputs: np.ndarray, readings: np.ndarray) -> np.ndarray:
    with torch.autocast("cpu", enabled=False):
        return interpreter(np.concatenate([inputs, readings], axis=1)).images.double().numpy()


def call_module(module: nn.Module, input: Any, y: Tensor) -> Any:
    """Calls `module`, with `y` if its forward has a second argument that is required or None."""
    kinds = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
    parameters = inspect.signature(module.forward).parameters.values()
    defaults = [parameter.default for parameter in parameters if parameter.kind in kinds]
    wants_y = len(defaults) > 1 and (defaults[1] is None or defaults[1] is inspect.Parameter.empty)
    # The second argument of torch's own layers is something else, such as `output_size`.
    built_in = str(module.forward.__module__).startswith("torch.nn.")
    return module(input, y) if wants_y and not built_in else module(input)


def check_module(module: Any, name: str) -> nn.Module:
    """`module`, less any wrapper from `torch.compile` or data parallelism.

    A wrapper's forward takes any arguments, which hides whether the module wants y.
    """
    if not isinstance(module, nn.Module):
        raise TypeError(f"{name} must be a torch.nn.Module; got {type(module).__name__}")
    if any(isinstance(part, torch.jit.ScriptModule) for part in module.modules()):
        raise TypeError(f"{name} holds TorchScript, which hides its layers; pass the plain module")
    if isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return check_module(module.module, name)
    return check_module(module._orig_mod, name) if hasattr(module, "_orig_mod") else module


def lower(module: nn.Module, shape: Sequence[int], readings: int, name: str = "module") -> Network:
    """The graph of `module` in eval mode, for inputs (B, *shape) and, if it takes them, (B, m).

    Raises `UnsupportedLayerError` for what cannot be lowered, calling the module `name`.
    """
    shapes = [tuple(shape), (readings,)]
    leaves = [leaf(math.prod(shape)), leaf(readings, varies=False)]
    random = np.random.default_rng(0)
    with torch.inference_mode(False), torch.no_grad(), torch.random.fork_rng(devices=[]):
        module = float64_copy(check_module(module, name))
        tensors = [torch.from_numpy(random.standard_normal((BATCH, *shape))) for shape in shapes]
        tracer = Tracer(module, name, list(zip(tensors, map(View.of, leaves, shapes), strict=True)))
        result = _run(module, tensors, tracer, tracer)
        view = tracer.view(result) if isinstance(result, Tensor) else None
        if view is None:
            raise UnsupportedLayerError(
                f"{name} must return one tensor that it computes from its input with torch; got "
                + ("a constant" if isinstance(result, Tensor) else type(result).__name__)
            )
        network = Network(leaves[0], leaves[1], simplify([view.flat()])[0], view.shape)

        # Other values and another batch size show up whatever tracing took for a constant.
        probes = [random.standard_normal((BATCH + 1, *shape)) for shape in shapes]
        tensors = [torch.from_numpy(probe.copy()) for probe in probes]
        expected = _run(module, tensors, Float64Mode(), tracer).numpy(force=True).ravel()
    if not np.isfinite(expected).all():
        raise ValueError(f"{name} returns NaN or infinity for ordinary inputs; check its weights")
    actual = network.evaluate(probes[0].reshape(BATCH + 1, -1), probes[1]).ravel()
    error = np.abs(actual - expected).max() if actual.size == expected.size else np.inf
    if not error <= _CHECK_TOLERANCE * np.abs(expected).max() + _CHECK_FLOOR:
        raise UnsupportedLayerError(
            f"the lowered {name} differs from the module by {error:.3g}. Its forward must give the "
            "same result on every call and for any batch size, using torch functions only"
        )
    return network


def _run(module: nn.Module, tensors: list[Tensor], mode: Float64Mode, tracer: Tracer) -> Any:
    try:
        with mode:
            return call_module(module, *tensors)
    except UnsupportedLayerError:
        raise
    except (RuntimeError, ValueError, TypeError, IndexError) as error:
        raise ValueError(
            f"{tracer.place} failed when the module was run on a batch of shape "
            f"{tuple(tensors[0].shape)}, with {tensors[1].shape[1]} readings: {error}"
        ) from error
