"""SOAP (Vyas et al., 2024): Adam along the principal axes of each layer's gradients.

A regression's gradients are strongly correlated between neighbouring taps and channels, and plain
Adam spends most of a short run in the few directions that dominate.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

_MOMENTUM, _SQUARES, _COVARIANCES = 0.9, 0.99, 0.97  # What each average keeps of itself.
_LONGEST_SIDE = 600  # A longer side keeps its own axes: turning it costs more than it gains.
_REFRESH_STEPS = 32
_TINY = 1e-9
_SIDES = ("rows", "columns")


class Soap(torch.optim.Optimizer):
    """A filter counts as a matrix with a row for each output. Vectors get plain Adam."""

    def __init__(self, parameters: Iterable[Tensor], lr: float) -> None:
        super().__init__(parameters, {"lr": lr})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            parameters = [p for p in group["params"] if p.grad is not None]
            states = [self.state[parameter] for parameter in parameters]
            gradients = [_as_matrix(parameter.grad) for parameter in parameters]
            if not states[0]:
                for state, gradient in zip(states, gradients, strict=True):
                    state.update(_first_state(gradient))
                states[0]["step"] = torch.zeros((), dtype=torch.float64)
            count = int(states[0]["step"].add_(1))
            turned = [_observe(*pair, count) for pair in zip(states, gradients, strict=True)]

            means, squares = ([state[key] for state in states] for key in ("mean", "square"))
            torch._foreach_lerp_(means, turned, 1 - _MOMENTUM)
            torch._foreach_mul_(squares, _SQUARES)
            torch._foreach_addcmul_(squares, turned, turned, 1 - _SQUARES)
            roots = torch._foreach_sqrt(squares)
            torch._foreach_add_(roots, _TINY)
            updates = [
                _shaped_like(parameter, _turn_back(state, update))
                for parameter, state, update in zip(
                    parameters, states, torch._foreach_div(means, roots), strict=True
                )
            ]
            unbiased = (1 - _SQUARES**count) ** 0.5 / (1 - _MOMENTUM**count)
            torch._foreach_add_(parameters, updates, alpha=-group["lr"] * unbiased)


def _as_matrix(values: Tensor) -> Tensor:
    """Free for channels-last filters."""
    if values.ndim == 4:
        return values.permute(0, 2, 3, 1).flatten(1)
    return values if values.ndim == 2 else values.flatten()


def _shaped_like(parameter: Tensor, matrix: Tensor) -> Tensor:
    if parameter.ndim == 4:
        return matrix.view(parameter.permute(0, 2, 3, 1).shape).permute(0, 3, 1, 2)
    return matrix.view(parameter.shape)


def _first_state(gradient: Tensor) -> dict[str, Tensor]:
    state = {key: gradient.new_zeros(gradient.shape) for key in ("mean", "square")}
    for side, size in zip(_SIDES, gradient.shape, strict=False):
        if gradient.ndim == 2 and 1 < size <= _LONGEST_SIDE:
            state[f"{side} covariance"] = gradient.new_zeros(size, size)
            state[side] = torch.eye(size, device=gradient.device)
    return state


def _observe(state: dict[str, Tensor], gradient: Tensor, count: int) -> Tensor:
    """Keep the axes up to date, and return the gradient along them."""
    early = count < _REFRESH_STEPS
    for side in _SIDES:
        if side not in state:
            continue
        if early or count % 2 == 0:
            lines = gradient if side == "rows" else gradient.T
            state[f"{side} covariance"].addmm_(lines, lines.T, beta=_COVARIANCES)
        if count.bit_count() == 1 if early else count % _REFRESH_STEPS == 0:
            _refresh(state, side, exactly=count <= 2)
    if "rows" in state:
        gradient = state["rows"].T @ gradient
    return gradient @ state["columns"] if "columns" in state else gradient


def _turn_back(state: dict[str, Tensor], update: Tensor) -> Tensor:
    if "rows" in state:
        update = state["rows"] @ update
    return update @ state["columns"].T if "columns" in state else update


def _refresh(state: dict[str, Tensor], side: str, exactly: bool) -> None:
    """Find the axes anew, or move them by one round of power iteration, and carry Adam along."""
    old, covariance = state[side], state[f"{side} covariance"].nan_to_num()
    # A layer behind one that starts at zero has no gradient yet.
    covariance = covariance / (covariance.trace() + 1e-30)
    covariance.diagonal().add_(1e-7)
    if exactly:
        new = torch.linalg.eigh(covariance.double())[1].flip(1).float()
    else:
        moved = covariance @ old
        order = (old * moved).sum(0).argsort(descending=True, stable=True)
        new = torch.linalg.qr(moved[:, order])[0]
    change = new.T @ old
    for key, mixing in (("mean", change), ("square", change.square())):
        state[key] = mixing @ state[key] if side == "rows" else state[key] @ mixing.T
    state[side] = new.contiguous()
