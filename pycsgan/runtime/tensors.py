"""Decoding torch tensors. Only a caller who has a tensor, and so torch already, gets here.

On a GPU the work is only enqueued, on the current stream. `torch.ops.pycsgan.decode` is defined
here because a decoder calls it whenever torch is tracing.
"""

import sys
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.utils.dlpack import from_dlpack

from pycsgan.runtime.capture import context_for_capture
from pycsgan.runtime.engine import READING_TYPES, Engine, find_engine
from pycsgan.runtime.result import Result, warn_of_bad_frames
from pycsgan.runtime.shapes import frames_of_readings

Outputs = tuple[Tensor, Tensor, Tensor, Tensor]

_READING_TYPES = {getattr(torch, np.dtype(code).name): k for k, code in enumerate(READING_TYPES)}

LIBRARY = torch.library.Library("pycsgan", "DEF")
LIBRARY.define(
    "decode(Tensor y, str handle, bool history=False, bool warn=False)"
    " -> (Tensor image, Tensor residual, Tensor status, Tensor history)",
    tags=torch.Tag.pt2_compliant_tag,
)


def decode_tensor(
    engine: Engine, y: Tensor, out: Tensor | None, history: bool, warn: bool
) -> tuple[Result, bool]:
    """The result, on `y`'s device, and whether the caller has nothing left to warn of.

    With `warn`, a traced call does its own warning each time it runs.
    """
    if torch.compiler.is_compiling() or _is_intercepted(y):
        image, residual, status, past = torch.ops.pycsgan.decode(y, engine.handle, history, warn)
        if out is not None:
            _check_out(out, tuple(image.shape), y.device)
            image = out.copy_(image)
        return Result(image, residual, status, past if history else None), True
    # The dispatcher would add several microseconds, and a copy for `out`.
    _refuse_gradients(y)
    result = _allocate(engine, y, out, history)
    all_ok = _run(engine, y, result)
    if out is not None:
        torch.autograd.graph.increment_version(out)
    return result, all_ok


def decode_dlpack(engine: Engine, y: Any, out: Any, history: bool) -> Result:
    """Decodes another library's array where it lies. DLPack orders the two libraries' streams."""
    library = sys.modules[type(y).__module__.partition(".")[0]]
    if hasattr(y, "__array_namespace__"):
        library = y.__array_namespace__()
    lent = None if out is None else from_dlpack(out)
    result, _ = decode_tensor(engine, from_dlpack(y), lent, history, False)
    image = library.from_dlpack(result.image)
    return Result(
        image if out is None else out,
        library.from_dlpack(result.residual),
        library.from_dlpack(result.status),
        library.from_dlpack(result.history) if history else None,
    )


def has_tangent(tensor: Tensor) -> bool:
    """Whether forward-mode differentiation is following `tensor`."""
    return forward_ad.unpack_dual(tensor).tangent is not None


def current_stream(tensor: Tensor) -> int:
    """The `cudaStream_t` that torch is using on the tensor's GPU, or 0 for a CPU tensor."""
    # The call that torch.compile's own code makes. The public one builds a Python object each time.
    return torch._C._cuda_getCurrentRawStream(tensor.get_device()) if tensor.is_cuda else 0


def _is_intercepted(y: Tensor) -> bool:
    """Whether something must see the call, and would miss a write through a raw pointer."""
    return (
        type(y) is not Tensor
        or torch._C._len_torch_dispatch_stack() > 0
        or torch._C._are_functorch_transforms_active()
        or torch._C._is_tracing()
    )


def _refuse_gradients(y: Tensor) -> None:
    if (y.requires_grad and torch.is_grad_enabled()) or has_tangent(y):
        raise RuntimeError("y requires a gradient, but decoding has none; pass y.detach()")


def _allocate(engine: Engine, y: Tensor, out: Tensor | None, history: bool) -> Result:
    if y.is_complex():
        raise TypeError(f"y must be real; got {y.dtype}")
    if not (y.is_cpu or (y.is_cuda and y.device.index == engine.gpu)):
        home = "the CPU" if engine.gpu is None else f"cuda:{engine.gpu}"
        remedy = f", or load the decoder with device='{y.device}'" if y.is_cuda else ""
        raise ValueError(f"y is on {y.device} and the decoder is on {home}; move y{remedy}")
    model = engine.model
    frames, shape = frames_of_readings(tuple(y.shape), model.readings), model.shape
    if out is not None:
        _check_out(out, frames + shape, y.device)
    return Result(
        y.new_empty(frames + shape, dtype=torch.float32) if out is None else out,
        y.new_empty(frames, dtype=torch.float32),
        y.new_empty(frames, dtype=torch.int32),
        y.new_empty((*frames, model.snapshots, *shape), dtype=torch.float32) if history else None,
    )


def _check_out(out: Tensor, shape: tuple[int, ...], device: torch.device) -> None:
    if not isinstance(out, Tensor) or out.dtype != torch.float32:
        got = getattr(out, "dtype", type(out).__name__)
        raise TypeError(f"out must be a float32 tensor, since y is a tensor; got {got}")
    if out.shape != shape or out.device != device:
        raise ValueError(
            f"out must have shape {shape} on {device}; got {tuple(out.shape)} on {out.device}"
        )
    if not out.is_contiguous() or out.requires_grad:
        raise ValueError("out must be contiguous, and must not require a gradient")


def _run(engine: Engine, y: Tensor, result: Result) -> bool:
    """Fills `result`. False if a frame is known to be bad, which on a GPU none yet is."""
    if y.dtype not in _READING_TYPES:
        y = y.float() if y.element_size() < 4 else y.double()
    y = y.resolve_neg().contiguous()
    outputs = (result.image, result.residual, result.status, result.history)
    stream = current_stream(y)
    captured = context_for_capture(engine, stream)
    context = captured or engine.acquire()
    try:
        if y.is_cpu:
            arrays: list[Any] = [None if each is None else each.numpy() for each in outputs]
            return context.decode(y.detach().numpy(), arrays[0], arrays[1], arrays[2], arrays[3])
        image, residual, status, past = (0 if each is None else each.data_ptr() for each in outputs)
        frames, kind = result.status.numel(), _READING_TYPES[y.dtype]
        context.enqueue(frames, y.data_ptr(), kind, image, residual, status, past, stream)
        return True
    finally:
        if not captured:
            engine.release(context)


def _outputs(result: Result) -> Outputs:
    past = result.image.new_empty(0) if result.history is None else result.history
    return result.image, result.residual, result.status, past


def _decode(y: Tensor, handle: str, history: bool = False, warn: bool = False) -> Outputs:
    engine = find_engine(handle)
    result = _allocate(engine, y, None, history)
    if not _run(engine, y, result) and warn:
        warn_of_bad_frames(result.status.numpy())
    return _outputs(result)


def _decode_fake(y: Tensor, handle: str, history: bool = False, warn: bool = False) -> Outputs:
    return _outputs(_allocate(find_engine(handle), y, None, history))


def _decode_autograd(y: Tensor, *arguments: Any) -> Outputs:
    _refuse_gradients(y)
    with torch._C._AutoDispatchBelowAutograd():
        return torch.ops.pycsgan.decode.default(y, *arguments)


def _decode_vmap(info: Any, axes: tuple[Any, ...], y: Tensor, *arguments: Any) -> tuple[Any, Any]:
    outputs = torch.ops.pycsgan.decode.default(y.movedim(axes[0], 0), *arguments)
    return outputs, (0, 0, 0, 0 if outputs[3].ndim > 1 else None)


LIBRARY.impl("decode", _decode, "CPU")
LIBRARY.impl("decode", _decode, "CUDA")
LIBRARY.impl("decode", _decode_autograd, "Autograd")
torch.library.register_fake("pycsgan::decode", _decode_fake, lib=LIBRARY)
torch.library.register_vmap("pycsgan::decode", _decode_vmap, lib=LIBRARY)
