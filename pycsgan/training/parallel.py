"""Data parallelism under ``torchrun`` that computes what a single process would.

Every process holds the same random state, draws for the whole batch and keeps its own rows.
Gradients are averaged, and batch norm takes its statistics over the whole batch.
"""

import atexit
import os
import re
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode


@dataclass(frozen=True)
class Team:
    """The processes that train together, seen from one of them."""

    device: torch.device
    rank: int = 0
    size: int = 1

    @property
    def leads(self) -> bool:
        """Whether this is the process that writes files and shows progress."""
        return self.rank == 0

    def share(self, whole: Tensor) -> Tensor:
        """Return this process's rows of a tensor that covers the whole batch."""
        return whole.chunk(self.size)[self.rank]

    def draw(self, sampler: Callable[..., Tensor], shape: Sequence[int]) -> Tensor:
        """Return this process's rows, of `shape`, from one draw for the whole batch."""
        return self.share(sampler((shape[0] * self.size, *shape[1:]), device=self.device))

    def mean(self, value: Tensor) -> Tensor:
        """Average a tensor over the processes, differentiably."""
        if self.size == 1:
            return value
        result: Tensor = _Mean.apply(value)
        return result

    def average_in_place(self, tensors: Sequence[Tensor]) -> None:
        """Average many tensors over the processes in one exchange."""
        if self.size == 1:
            return
        averaged = self.mean(torch.cat([tensor.reshape(-1) for tensor in tensors]))
        for tensor, part in zip(tensors, averaged.split([t.numel() for t in tensors]), strict=True):
            tensor.copy_(part.view(tensor.shape))

    def largest(self, *values: float) -> list[float]:
        """Return each value's maximum over the processes, so that all take the same decisions."""
        if self.size == 1:
            return list(values)
        shared = torch.tensor(values, dtype=torch.float64, device=self.device)
        dist.all_reduce(shared, dist.ReduceOp.MAX)
        return shared.tolist()

    def wait(self) -> None:
        """Return once every process has come this far."""
        self.largest(0.0)

    def whole_batch_layers(self) -> AbstractContextManager[object]:
        """Make batch norm and dropout act as if this process held the whole batch."""
        return nullcontext() if self.size == 1 else _WholeBatchLayers(self)


def join_team(device: str | torch.device | None = None) -> Team:
    """Choose the device (a GPU if there is one), and meet the others under ``torchrun``."""
    name = str(device or ("cuda" if torch.cuda.is_available() else "cpu"))
    if not re.fullmatch(r"cpu|cuda(:\d+)?", name):
        raise ValueError(f"device must be 'cpu', 'cuda' or 'cuda:N', not '{name}'")
    chosen = torch.device(name)
    if chosen.type == "cuda":
        if not torch.cuda.is_available():
            raise ValueError(f"device is '{chosen}', but torch finds no GPU; pass device='cpu'")
        if chosen.index is None:
            index = int(os.environ.get("LOCAL_RANK", torch.cuda.current_device()))
            chosen = torch.device("cuda", index)
    if not dist.is_torchelastic_launched():
        return Team(chosen)
    if not dist.is_initialized():
        dist.init_process_group("nccl" if chosen.type == "cuda" else "gloo")
        atexit.register(dist.destroy_process_group)
    return Team(chosen, dist.get_rank(), dist.get_world_size())


class _Mean(torch.autograd.Function):
    """The mean over processes, which is its own adjoint."""

    @staticmethod
    def forward(ctx: Any, value: Tensor) -> Tensor:
        total = value.clone(memory_format=torch.contiguous_format)
        dist.all_reduce(total)
        return total / dist.get_world_size()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return _Mean.forward(ctx, gradient)


class _WholeBatchLayers(TorchFunctionMode):
    """Replaces two functions and leaves modules as they are. ``SyncBatchNorm`` needs GPUs."""

    def __init__(self, team: Team) -> None:
        super().__init__()
        self._team = team

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is functional.batch_norm and kwargs["training"]:
            return self._batch_norm(*args, **kwargs)
        if func is functional.dropout and kwargs["training"]:
            whole = args[0].new_ones((len(args[0]) * self._team.size, *args[0].shape[1:]))
            return args[0] * self._team.share(func(whole, **kwargs))
        return func(*args, **kwargs)

    def _batch_norm(
        self,
        x: Tensor,
        running_mean: Tensor | None,
        running_var: Tensor | None,
        *,
        weight: Tensor | None,
        bias: Tensor | None,
        training: bool,
        momentum: float,
        eps: float,
    ) -> Tensor:
        # Under autocast the input is bfloat16, but the statistics must stay as exact as torch's.
        dtype, x = x.dtype, x.to(torch.promote_types(x.dtype, torch.float32))
        axes = [0, *range(2, x.ndim)]
        mean = self._team.mean(x.mean(axes, keepdim=True))
        variance = self._team.mean((x - mean).square().mean(axes, keepdim=True))
        if running_mean is not None and running_var is not None:
            count = self._team.size * x.numel() // x.shape[1]
            running_mean.lerp_(mean.detach().flatten(), momentum)
            running_var.lerp_(variance.detach().flatten() * count / (count - 1), momentum)
        x = (x - mean) * torch.rsqrt(variance + eps)
        if weight is not None:
            x = x * weight.view(mean.shape)
        return (x if bias is None else x + bias.view(mean.shape)).to(dtype)
