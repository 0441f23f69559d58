"""Importing this registers `torch.ops.pycsgan.gradient_step` and `torch.ops.pycsgan.decode`.

`gradient_step(x, y, A, step)` is `x + step * A'(y - Ax)` for x (..., n), y (..., m) and A (m, n).
`decode(y, decoder.handle)` gives the image, residual, status and history. See `docs/torch.md`.
"""

import functools
from typing import Any

import torch
from torch import Tensor

from pycsgan import _native
from pycsgan.runtime import capture, tensors  # noqa: F401  (tensors defines `decode`)
from pycsgan.runtime.decoder import Decoder
from pycsgan.runtime.dispatch import LIBRARY, current_stream, has_tangent, redispatch
from pycsgan.runtime.engine import find_engine

__all__ = ["decode", "gradient_step", "release_captures"]

_NARROW = (torch.float16, torch.bfloat16)
_DLPACK = Tensor.__dlpack_c_exchange_api__

# A `float` argument would accept a tensor and drop its gradient. `Scalar` does not.
for _schema in (
    "gradient_step(Tensor x, Tensor y, Tensor A, Scalar step) -> Tensor",
    "gradient_step.tensor_step(Tensor x, Tensor y, Tensor A, Tensor step) -> Tensor",
):
    LIBRARY.define(_schema, tags=torch.Tag.pt2_compliant_tag)

decode = torch.ops.pycsgan.decode
gradient_step = torch.ops.pycsgan.gradient_step


def release_captures(decoder: Decoder) -> None:
    """Give back the workspaces that CUDA graphs took. Those graphs must never run again."""
    capture.release_captures(find_engine(decoder.handle))


def _check(x: Tensor, y: Tensor, A: Tensor, step: Any) -> None:
    rows, columns = tuple(y.shape), tuple(x.shape)
    if not (rows and columns and rows[:-1] == columns[:-1] and A.shape == (rows[-1], columns[-1])):
        raise ValueError(
            "x, y and A must have shapes (..., n), (..., m) and (m, n), with the same leading "
            f"axes; got {columns}, {rows} and {tuple(A.shape)}"
        )
    if not (x.dtype is y.dtype is A.dtype and x.is_floating_point()):
        raise TypeError(
            f"x, y and A must have one real floating type; got {x.dtype}, {y.dtype} and {A.dtype}"
        )
    if not x.device == y.device == A.device:
        raise ValueError(
            f"x, y and A must be on one device; got {x.device}, {y.device} and {A.device}"
        )
    if isinstance(step, Tensor):
        if step.ndim or step.is_complex() or not (step.is_cpu or step.device == x.device):
            raise ValueError(
                f"a tensor step must be real, with no axes, on the CPU or {x.device}; got "
                f"{step.dtype} of shape {tuple(step.shape)} on {step.device}"
            )
    elif isinstance(step, complex):
        raise TypeError(f"step must be real; got {step}")


def _formula(x: Tensor, y: Tensor, A: Tensor, step: Any) -> Tensor:
    _check(x, y, A, step)
    return x + step * ((y - x @ A.T) @ A)


def _step(x: Tensor, y: Tensor, A: Tensor, step: Any) -> Tensor:
    if type(step) is float and (out := _try_kernel(x, y, A, step)) is not None:
        return out
    _check(x, y, A, step)
    # The kernel takes its step from the host: reading a GPU's would stall the stream.
    if not getattr(step, "is_cuda", False):
        out = _try_kernel(x.contiguous(), y.contiguous(), A.contiguous(), float(step))
        if out is not None:
            return out
    return _formula(x, y, A, step).contiguous()


def _try_kernel(x: Tensor, y: Tensor, A: Tensor, step: float) -> Tensor | None:
    out = torch.empty_like(x)
    misfit, stream = (torch.empty_like(y), current_stream(x)) if x.is_cuda else (None, 0)
    return out if _native.try_step(_DLPACK, x, y, A, step, out, misfit, stream) else None


def _step_fake(x: Tensor, y: Tensor, A: Tensor, step: Any) -> Tensor:
    _check(x, y, A, step)
    return torch.empty_like(x.contiguous())


class _Step(torch.autograd.Function):
    """The backward pass is made of differentiable operations, so it has gradients of its own."""

    @staticmethod
    def forward(ctx: Any, operator: Any, x: Tensor, y: Tensor, A: Tensor, step: Any) -> Tensor:
        wants_matrix, wants_step = ctx.needs_input_grad[3:]
        # Only these two gradients read x and y, which the caller may otherwise overwrite.
        frames = (x, y) if wants_matrix or wants_step else (None, None)
        tensor, ctx.number = (step, None) if isinstance(step, Tensor) else (None, step)
        ctx.save_for_backward(*frames, A, tensor)
        with torch._C._AutoDispatchBelowAutograd():
            return operator(x, y, A, step)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        x, y, A, step = ctx.saved_tensors
        step = ctx.number if step is None else step
        _, wants_x, _, wants_matrix, wants_step = ctx.needs_input_grad
        measured = gradient @ A.T
        for_y = step * measured
        for_x = gradient - for_y @ A if wants_x else None
        for_matrix = for_step = None
        if wants_matrix or wants_step:
            misfit = y - x @ A.T
        if wants_matrix:
            outer = functools.partial(torch.tensordot, dims=[list(range(x.ndim - 1))] * 2)
            for_matrix = outer(step * misfit, gradient) - outer(for_y, x)
        if wants_step:
            for_step = (measured * misfit).sum().to(step.device)
        return None, for_x, for_y, for_matrix, for_step


def _step_autograd(operator: Any, keys: Any, x: Tensor, y: Tensor, A: Tensor, step: Any) -> Tensor:
    # Forward mode and torch.func cannot follow a Function that is called inside an operator.
    if torch._C._are_functorch_transforms_active() or has_tangent(x, y, A, step):
        return _formula(x, y, A, step)
    if torch.is_grad_enabled() and torch._C._any_requires_grad(x, y, A, step):
        return _Step.apply(operator, x, y, A, step)
    return redispatch(keys, operator, _step, x, y, A, step)


def _step_autocast(operator: Any, x: Tensor, y: Tensor, A: Tensor, step: Any) -> Tensor:
    """y - Ax cancels large terms, so under autocast it is done in at least float32."""
    x, y, A = (each.float() if each.dtype in _NARROW else each for each in (x, y, A))
    with torch.autocast(x.device.type, enabled=False):
        return operator(x, y, A, step)


for _operator in (gradient_step.default, gradient_step.tensor_step):
    LIBRARY.impl(
        _operator, functools.partial(_step_autograd, _operator), "Autograd", with_keyset=True
    )
    LIBRARY.impl(_operator, _formula, "FuncTorchBatched")
    torch.library.register_fake(_operator, _step_fake, lib=LIBRARY)
    for _device in ("CPU", "CUDA"):
        LIBRARY.impl(_operator, _step, _device)
        LIBRARY.impl(_operator, functools.partial(_step_autocast, _operator), f"Autocast{_device}")
