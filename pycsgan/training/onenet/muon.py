"""An optimiser that gets much more than Adam from a few thousand steps on small convolutions."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from pycsgan.training.precision import fast_products

_MOMENTUM = 0.95
_QUINTIC = 3.4445, -4.7750, 2.0315  # Keller Jordan's: five rounds leave singular values near 1.
_ROUNDS = 5
_TINY = 1e-20


class Muon(torch.optim.Optimizer):
    """Nesterov momentum, with each convolution's update made nearly orthogonal.

    Every update has a root mean square of `lr`, however small the gradient. Only `decay` keeps the
    weights bounded, with a root mean square below its inverse. ``torch.optim.Muon`` takes neither
    filters nor biases, and uses bfloat16 even where that is emulated.
    """

    def __init__(self, parameters: Iterable[Tensor], lr: float, decay: float) -> None:
        super().__init__(parameters, {"lr": lr, "decay": decay})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            for parameter in group["params"]:
                state = self.state[parameter]
                if not state:
                    state["momentum"] = torch.zeros_like(parameter)
                momentum = state["momentum"].lerp_(parameter.grad, 1 - _MOMENTUM)
                update = parameter.grad.lerp(momentum, _MOMENTUM)
                if update.ndim == 4:
                    filters = update.permute(0, 2, 3, 1)
                    flat = orthogonalise(filters.flatten(1))
                    update = flat.reshape(filters.shape).permute(0, 3, 1, 2)
                rms = update.norm() / update.numel() ** 0.5
                parameter.mul_(1 - group["lr"] * group["decay"])
                parameter.addcdiv_(update, rms + _TINY, value=-group["lr"])


def orthogonalise(matrix: Tensor) -> Tensor:
    """Keep the singular vectors, and bring all but the tiniest singular values near 1."""
    if len(matrix) > matrix.shape[1]:
        return orthogonalise(matrix.T).T
    a, b, c = _QUINTIC
    x = matrix / (matrix.norm() + _TINY)
    with fast_products(matrix.device):
        for _ in range(_ROUNDS):
            gram = x @ x.T
            x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x.to(matrix.dtype)
