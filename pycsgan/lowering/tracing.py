"""Follows a module's forward pass, torch function by torch function, as it runs on real tensors.

Shapes are real, so Python that looks at them (`len(x)`, `if x.dim() == 2`) just runs. Whatever is
computed from parameters alone, spectral norm included, arrives as a plain constant.
"""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from pycsgan.lowering.calls import Call, Unsupported, map_arguments
from pycsgan.lowering.layers import lower_call
from pycsgan.lowering.views import View

_CASTS = frozenset(("to", "type", "type_as", "float", "double", "half", "bfloat16", "cpu", "cuda"))
_BLIND_TO_VALUES = """
    shape size dim ndim ndimension numel nelement len dtype device layout stride requires_grad
    is_cuda is_cpu is_nested is_contiguous is_floating_point is_complex hash repr
    zeros_like ones_like full_like new_zeros new_ones new_full new_tensor
"""
_RANDOM = frozenset(("rand", "randn", "randint", "normal", "uniform", "bernoulli", "randn_like"))


class UnsupportedLayerError(ValueError):
    """A module does something that no program can. The message names it, and says where it is."""


def float64_copy(module: nn.Module) -> nn.Module:
    """A copy in eval mode on the CPU. The original is not touched."""
    # Plain tensor attributes are included: `double()` misses them, and `deepcopy` refuses the
    # weight that the older spectral norm leaves behind.
    copies: dict[int, Any] = {}
    for part in module.modules():
        for value in (*part.parameters(False), *part.buffers(False), *vars(part).values()):
            if isinstance(value, Tensor):
                twin = _widen(value.detach()).clone()
                is_parameter = isinstance(value, nn.Parameter)
                copies[id(value)] = nn.Parameter(twin, False) if is_parameter else twin
    return copy.deepcopy(module, copies).eval()


class Float64Mode(TorchFunctionMode):
    """Keeps real tensors in float64 on the CPU, whatever a forward pass casts or creates."""

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        args, kwargs = map_arguments(_widen, (args, kwargs or {}))
        if "input" in kwargs and not args:
            args = (kwargs.pop("input"),)
        # A property arrives as its descriptor's getter, and in-place forms end in an underscore.
        name = (func.__self__ if func.__name__ == "__get__" else func).__name__.strip("_")
        if name in _CASTS and args[0].is_floating_point():
            result = args[0] if name == "cuda" else func(*args, **kwargs)
            if isinstance(result, Tensor) and result.is_floating_point():
                return args[0]
        return self.call(name, func, args, kwargs)

    def call(self, name: str, func: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        return _widen(func(*args, **kwargs))


class Tracer(Float64Mode):
    """Gives each tensor that depends on the inputs a view. `module` is a private copy."""

    def __init__(self, module: nn.Module, name: str, inputs: Sequence[tuple[Tensor, View]]) -> None:
        super().__init__()
        self._places = [name]
        # Each tensor is held, so that its id is not reused.
        self._views: dict[int, tuple[Tensor, int, View]] = {}
        for tensor, view in inputs:
            self._remember(tensor, view)
        for path, part in module.named_modules(prefix=name):
            place = f"{path} ({type(part).__name__})"
            part.register_forward_pre_hook(lambda *_, place=place: self._places.append(place))
            part.register_forward_hook(lambda *_: self._places.__delitem__(-1))

    @property
    def place(self) -> str:
        """The module that is running, or that raised."""
        return self._places[-1]

    def view(self, tensor: Tensor) -> View | None:
        if id(tensor) not in self._views:
            return None
        _, version, view = self._views[id(tensor)]
        if tensor._version != version:
            raise UnsupportedLayerError(
                f"cannot lower {self.place}: it uses a tensor that was changed in place through "
                "another view of it; use the result of the in-place call instead"
            )
        return view

    def call(self, name: str, func: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        tensors: list[Any] = []
        map_arguments(tensors.append, (args, kwargs))
        traced = any(id(tensor) in self._views for tensor in tensors)
        try:
            if name in _RANDOM:
                raise Unsupported("a decoder cannot be random")
            if not traced or name in _BLIND_TO_VALUES.split():
                return super().call(name, func, args, kwargs)
            operands = map_arguments(self._operand, (args, kwargs))
            with torch.inference_mode(False):  # inference tensors keep no version
                result = func(*args, **kwargs)
            views = lower_call(name, Call(func, (args[1:], kwargs), result), *operands)
        except Unsupported as reason:
            raise UnsupportedLayerError(f"cannot lower {name} in {self.place}: {reason}") from None
        results = result if isinstance(result, tuple) else [result]
        for tensor, view in zip(results, views, strict=True):
            self._remember(tensor, view)
        return result

    def _operand(self, value: Any) -> Any:
        if not isinstance(value, Tensor):
            return value
        return self.view(value) or value.numpy(force=True).copy()

    def _remember(self, tensor: Tensor, view: View) -> None:
        self._views[id(tensor)] = tensor, tensor._version, view


def _widen(value: Any) -> Any:
    if not isinstance(value, Tensor):
        return value
    return value.to("cpu", torch.float64 if value.is_floating_point() else value.dtype)
