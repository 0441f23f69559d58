"""What our torch operators ask of torch's dispatcher. Much of it has only private names."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._C import DispatchKey, DispatchKeySet
from torch.autograd import forward_ad

LIBRARY = torch.library.Library("pycsgan", "DEF")

_PLAIN_KEYS = {
    (DispatchKeySet(DispatchKey.CPU) | DispatchKeySet(DispatchKey.AutogradCPU)).raw_repr(),
    (DispatchKeySet(DispatchKey.CUDA) | DispatchKeySet(DispatchKey.AutogradCUDA)).raw_repr(),
}


def redispatch(keys: Any, operator: Any, kernel: Callable[..., Any], *arguments: Any) -> Any:
    """Carries a call on below autograd: straight to `kernel`, if `keys` show nothing in between."""
    if keys.raw_repr() in _PLAIN_KEYS:
        return kernel(*arguments)
    with torch._C._AutoDispatchBelowAutograd():
        return operator(*arguments)


def is_intercepted(tensor: Tensor) -> bool:
    """Whether something must see the call, and would miss a write through a raw pointer."""
    return (
        torch.compiler.is_compiling()
        or type(tensor) is not Tensor
        or torch._C._len_torch_dispatch_stack() > 0
        or torch._C._are_functorch_transforms_active()
        or torch._C._is_tracing()
    )


def has_tangent(*values: Any) -> bool:
    """Whether forward-mode differentiation is following any of `values`."""
    return forward_ad._current_level >= 0 and any(
        isinstance(value, Tensor) and forward_ad.unpack_dual(value).tangent is not None
        for value in values
    )


def current_stream(tensor: Tensor) -> int:
    """The `cudaStream_t` that torch is using on the tensor's GPU."""
    # The call that torch.compile's own code makes. The public one builds a Python object each time.
    return torch._C._cuda_getCurrentRawStream(tensor.get_device())
