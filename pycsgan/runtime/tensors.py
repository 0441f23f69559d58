"""Decoding torch tensors. Only a caller who has a tensor, and so torch already, gets here.

On a GPU the work is only enqueued, on the current stream. `torch.ops.pycsgan.decode` is defined
here because a decoder calls it whenever torch is tracing. Each call into torch that makes a tensor
costs more than the whole of a NumPy decode's overhead, so the engine is handed bare addresses.
"""

import sys
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.dlpack import from_dlpack

from pycsgan.runtime.capture import context_for_capture
from pycsgan.runtime.dispatch import (
    LIBRARY,
    current_stream,
    has_tangent,
    is_intercepted,
    redispatch,
)
from pycsgan.runtime.engine import READING_TYPES, Engine, find_engine
from pycsgan.runtime.result import Result, warn_of_bad_frames
from pycsgan.runtime.shapes import frames_of_readings

Outputs = tuple[Tensor, Tensor, Tensor, Tensor]

_READING_TYPES = {getattr(torch, np.dtype(code).name): k for k, code in enumerate(READING_TYPES)}

LIBRARY.define(
    "decode(Tensor y, str handle, bool history=False, bool warn=False)"
    " -> (Tensor image, Tensor residual, Tensor status, Tensor history)",
    tags=torch.Tag.pt2_compliant_tag,
)
_OPERATOR = torch.ops.pycsgan.decode.default


def decode_images(engine: Engine, y: Any, out: Any) -> tuple[Any, np.ndarray | None]:
    """The images, and the statuses if the caller has a bad frame to warn of."""
    if not isinstance(y, Tensor):
        return decode_dlpack(engine, y, out, False).image, None
    if is_intercepted(y):
        return _through_operator(engine, y, out, False, warn=True).image, None
    _refuse_gradients(y)
    images = _images(engine, y, _frames(engine, y), out)
    return images, _run(engine, y, images.data_ptr())


def decode(engine: Engine, y: Any, out: Any, history: bool) -> Result:
    """`Decoder.decode`, for a tensor or a GPU array."""
    if not isinstance(y, Tensor):
        return decode_dlpack(engine, y, out, history)
    if is_intercepted(y):
        return _through_operator(engine, y, out, history, warn=False)
    _refuse_gradients(y)
    result = _allocate(engine, y, out, history)
    _fill(engine, y, result)
    return result


def decode_dlpack(engine: Engine, y: Any, out: Any, history: bool) -> Result:
    """Decodes another library's array where it lies. DLPack orders the two libraries' streams."""
    library = sys.modules[type(y).__module__.partition(".")[0]]
    if hasattr(y, "__array_namespace__"):
        library = y.__array_namespace__()
    result = decode(engine, from_dlpack(y), None if out is None else from_dlpack(out), history)
    return Result(
        library.from_dlpack(result.image) if out is None else out,
        library.from_dlpack(result.residual),
        library.from_dlpack(result.status),
        library.from_dlpack(result.history) if history else None,
    )


def _through_operator(
    engine: Engine, y: Tensor, out: Tensor | None, history: bool, *, warn: bool
) -> Result:
    """With `warn`, a traced call does its own warning each time it runs."""
    image, residual, status, past = torch.ops.pycsgan.decode(y, engine.handle, history, warn)
    if out is not None:
        _check_out(out, tuple(image.shape), y.device)
        image = out.copy_(image)
    return Result(image, residual, status, past if history else None)


def _refuse_gradients(y: Tensor) -> None:
    if (y.requires_grad and torch.is_grad_enabled()) or has_tangent(y):
        raise RuntimeError("y requires a gradient, but decoding has none; pass y.detach()")


def _frames(engine: Engine, y: Tensor) -> tuple[int, ...]:
    if y.is_complex():
        raise TypeError(f"y must be real; got {y.dtype}")
    if not (y.is_cpu or (y.is_cuda and y.device.index == engine.gpu)):
        home = "the CPU" if engine.gpu is None else f"cuda:{engine.gpu}"
        remedy = f", or load the decoder with device='{y.device}'" if y.is_cuda else ""
        raise ValueError(f"y is on {y.device} and the decoder is on {home}; move y{remedy}")
    return frames_of_readings(tuple(y.shape), engine.readings)


def _images(engine: Engine, y: Tensor, frames: tuple[int, ...], out: Tensor | None) -> Tensor:
    if out is None:
        # Torch parses a size that is given by keyword a third faster.
        return y.new_empty(size=frames + engine.shape, dtype=torch.float32)
    _check_out(out, frames + engine.shape, y.device)
    torch.autograd.graph.increment_version(out)
    return out


def _allocate(engine: Engine, y: Tensor, out: Tensor | None, history: bool) -> Result:
    frames = _frames(engine, y)
    images = _images(engine, y, frames, out)
    return Result(
        images,
        images.new_empty(size=frames),
        images.new_empty(size=frames, dtype=torch.int32),
        images.new_empty(size=(*frames, engine.model.snapshots, *engine.shape))
        if history
        else None,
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


def _fill(engine: Engine, y: Tensor, result: Result) -> np.ndarray | None:
    past = 0 if result.history is None else result.history.data_ptr()
    images, residuals = result.image.data_ptr(), result.residual.data_ptr()
    return _run(engine, y, images, residuals, result.status.data_ptr(), past)


def _run(
    engine: Engine, y: Tensor, images: int, residuals: int = 0, statuses: int = 0, history: int = 0
) -> np.ndarray | None:
    """Decodes to addresses. Gives the statuses if a frame is known to be bad: never on a GPU."""
    if y.dtype not in _READING_TYPES:
        y = y.float() if y.element_size() < 4 else y.double()
    if y.is_neg() or not y.is_contiguous():
        y = y.resolve_neg().contiguous()
    readings = y.numel() // engine.readings, y.data_ptr(), _READING_TYPES[y.dtype]
    if y.is_cpu:
        return engine.pool.decode(*readings, images, residuals, statuses, history)
    stream = current_stream(y)
    captured = context_for_capture(engine, stream)
    context = captured or engine.pool.acquire()
    try:
        context.enqueue(stream, *readings, images, residuals, statuses, history)
    finally:
        if not captured:
            engine.pool.release(context)
    return None


def _outputs(result: Result) -> Outputs:
    past = result.image.new_empty(size=(0,)) if result.history is None else result.history
    return result.image, result.residual, result.status, past


def _decode(y: Tensor, handle: str, history: bool = False, warn: bool = False) -> Outputs:
    engine = find_engine(handle)
    result = _allocate(engine, y, None, history)
    if (statuses := _fill(engine, y, result)) is not None and warn:
        warn_of_bad_frames(statuses)
    return _outputs(result)


def _decode_fake(y: Tensor, handle: str, history: bool = False, warn: bool = False) -> Outputs:
    return _outputs(_allocate(find_engine(handle), y, None, history))


def _decode_autograd(keys: Any, y: Tensor, *arguments: Any) -> Outputs:
    _refuse_gradients(y)
    outputs: Outputs = redispatch(keys, _OPERATOR, _decode, y, *arguments)
    return outputs


def _decode_vmap(info: Any, axes: tuple[Any, ...], y: Tensor, *arguments: Any) -> tuple[Any, Any]:
    outputs = _OPERATOR(y.movedim(axes[0], 0), *arguments)
    return outputs, (0, 0, 0, 0 if outputs[3].ndim > 1 else None)


LIBRARY.impl("decode", _decode, "CPU")
LIBRARY.impl("decode", _decode, "CUDA")
LIBRARY.impl("decode", _decode_autograd, "Autograd", with_keyset=True)
torch.library.register_fake("pycsgan::decode", _decode_fake, lib=LIBRARY)
torch.library.register_vmap("pycsgan::decode", _decode_vmap, lib=LIBRARY)
