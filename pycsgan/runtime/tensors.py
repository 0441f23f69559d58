"""Decoding torch tensors. Only a caller who has a tensor, and so torch already, gets here."""

import torch

from pycsgan.runtime.engine import Engine
from pycsgan.runtime.result import Result
from pycsgan.runtime.shapes import frames_of_readings


def decode_tensor(
    engine: Engine, y: torch.Tensor, out: torch.Tensor | None, history: bool
) -> Result:
    """Results lie on `y`'s device. On a GPU the work is only enqueued, on the current stream."""
    model = engine.model
    _check_readings(engine, y)
    frames = frames_of_readings(tuple(y.shape), model.readings)
    shape = frames + model.shape
    if out is not None:
        _check_out(out, shape, y.device)
    y = y.detach().to(torch.float32).resolve_neg().contiguous()
    result = Result(
        y.new_empty(shape) if out is None else out,
        y.new_empty(frames),
        y.new_empty(frames, dtype=torch.int32),
        y.new_empty((*frames, model.snapshots, *model.shape)) if history else None,
    )
    context = engine.acquire()
    try:
        if y.is_cuda:
            context.enqueue(
                result.status.numel(),
                y.data_ptr(),
                result.image.data_ptr(),
                result.residual.data_ptr(),
                result.status.data_ptr(),
                result.history.data_ptr() if history else 0,
                torch.cuda.current_stream(y.device).cuda_stream,
            )
        else:
            context.decode(
                y.numpy(),
                result.image.numpy(),
                result.residual.numpy(),
                result.status.numpy(),
                result.history.numpy() if history else None,
            )
    finally:
        engine.release(context)
    if out is not None:
        torch.autograd.graph.increment_version(out)
    return result


def _check_readings(engine: Engine, y: torch.Tensor) -> None:
    if y.is_complex():
        raise TypeError(f"y must be real; got {y.dtype}")
    if y.requires_grad and torch.is_grad_enabled():
        raise RuntimeError(
            "y requires a gradient, but decoding has none; pass y.detach(), or decode under "
            "torch.no_grad()"
        )
    if not y.is_cpu and not (y.is_cuda and y.device.index == engine.gpu):
        home = "the CPU" if engine.gpu is None else f"cuda:{engine.gpu}"
        raise ValueError(
            f"y is on {y.device} and the decoder is on {home}; move y, or load the decoder with "
            f"device='{y.device}'"
        )


def _check_out(out: torch.Tensor, shape: tuple[int, ...], device: torch.device) -> None:
    if not isinstance(out, torch.Tensor) or out.dtype != torch.float32:
        got = getattr(out, "dtype", type(out).__name__)
        raise TypeError(f"out must be a float32 tensor, since y is a tensor; got {got}")
    if out.shape != shape or out.device != device:
        raise ValueError(
            f"out must have shape {shape} on {device}; got {tuple(out.shape)} on {out.device}"
        )
    if not out.is_contiguous() or out.requires_grad:
        raise ValueError("out must be contiguous, and must not require a gradient")
