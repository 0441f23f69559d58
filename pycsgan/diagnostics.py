"""The NPGD paper's convergence theory, estimated for a given matrix, generator and pseudo-inverse.

Every constant in the theory is an extreme over an infinite set, and here it is taken over
samples. So an estimate can show that a condition fails, but never prove that it holds.

Modules are copied and run in float64 on the CPU. For a conditional generator, pass example
measurements as `y`: each row fixes one set G(. | y), and every comparison stays inside one set.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pycsgan.lowering.network import call_module, check_module
from pycsgan.lowering.tracing import Float64Mode, float64_copy
from pycsgan.operators.grid import checked_shape
from pycsgan.runtime.arrays import as_real_array
from pycsgan.runtime.sensor import as_images, sensing_matrix
from pycsgan.solvers.arguments import count, positive

__all__ = [
    "Convergence",
    "RestrictedEigenvalues",
    "check_convergence",
    "estimate_rec",
    "projector_gaps",
]

_CHUNK = 256  # Images in flight, which bounds memory however many samples are asked for.
_SEARCHED_PAIRS = 16
_SEARCH_LR = 0.05
_ROUNDING = 1e-20  # A squared distance this small beside the images' own is rounding error.


@dataclass(frozen=True)
class RestrictedEigenvalues:
    """How a matrix stretches differences d of generated images: eq. 12 and eq. 15."""

    lengths: np.ndarray
    """‖d‖² for each pair."""
    measured: np.ndarray
    """‖Ad‖² for each pair."""

    @property
    def alpha(self) -> float:
        """The least ‖Ad‖² / ‖d‖² found. The true constant is no larger."""
        return float((self.measured / self.lengths).min())

    @property
    def beta(self) -> float:
        """The greatest ‖Ad‖² / ‖d‖² found. The true constant is no smaller."""
        return float((self.measured / self.lengths).max())

    @property
    def ratio(self) -> float:
        """beta / alpha. Theorem 2 needs it below 2."""
        return self.beta / self.alpha if self.alpha > 0 else math.inf

    @property
    def step(self) -> float:
        """Theorem 2's step size, 1 / beta."""
        return 1 / self.beta

    def srec_gamma(self, slack: float) -> float:
        """The greatest gamma with ‖Ad‖² ≥ gamma ‖d‖² − slack on all pairs."""
        return float(((self.measured + slack) / self.lengths).min())

    def srec_slack(self, gamma: float) -> float:
        """The least slack (S-REC's delta) with which that `gamma` holds on all pairs."""
        return max(0.0, float((gamma * self.lengths - self.measured).max()))

    def bound(self, delta: float, first: Any, iterations: int) -> np.ndarray:
        """Theorem 2's bound on ‖Ax_n − y‖² for n = 0 to `iterations`, given its value at 0.

        The result is (iterations + 1, *first.shape), and infinite if `ratio` is 2 or more.
        """
        if self.ratio >= 2:
            return np.full((iterations + 1, *np.shape(first)), math.inf)
        decay = (self.ratio - 1) ** np.arange(iterations + 1)
        floor = self.beta * delta / (2 - self.ratio)
        return np.asarray(np.multiply.outer(decay, first) + floor)


@dataclass(frozen=True)
class Convergence:
    """NPGD on noiseless measurements of generated images, beside Theorem 2. Prints as a table."""

    rec: RestrictedEigenvalues
    delta: float
    """The projector's largest gap at the points that NPGD gave it."""
    residuals: np.ndarray
    """‖Ax_n − y‖², (iterations + 1, images). Row 0 is the first projected iterate."""
    errors: np.ndarray
    """‖x_n − x*‖², in the same layout."""

    @property
    def applies(self) -> bool:
        """Whether the estimates meet the theorem's condition, beta / alpha < 2."""
        return self.rec.ratio < 2

    @property
    def bound(self) -> np.ndarray:
        """The bound on `residuals`."""
        return self.rec.bound(self.delta, self.residuals[0], len(self.residuals) - 1)

    @property
    def error_limit(self) -> float:
        """The theorem's bound on `errors` after endless iterations."""
        return self.delta / (2 / self.rec.ratio - 1) if self.applies else math.inf

    def __str__(self) -> str:
        rec = self.rec
        verdict = "applies" if self.applies else "does not apply: beta/alpha is not below 2"
        columns = (self.residuals.mean(1), self.bound.mean(1), self.errors.mean(1))
        return "\n".join(
            [
                f"alpha {rec.alpha:.3g}, beta {rec.beta:.3g}, beta/alpha {rec.ratio:.3g}, "
                f"delta {self.delta:.3g}, step {rec.step:.3g}",
                f"Theorem 2 {verdict}",
                f"{'n':>3}{'residual':>12}{'bound':>12}{'error':>12}",
                *(
                    f"{n:>3}" + "".join(f"{value:>12.4g}" for value in row)
                    for n, row in enumerate(zip(*columns, strict=True))
                ),
            ]
        )


def estimate_rec(
    generator: nn.Module,
    A: Any,
    *,
    latent: int | Sequence[int],
    y: Any = None,
    pairs: int = 4096,
    search: int = 0,
    order: str = "C",
    seed: int = 0,
) -> RestrictedEigenvalues:
    """Estimate the REC and S-REC constants from `pairs` pairs of latents drawn from N(0, I).

    Random pairs describe typical differences. `search` Adam steps then push the most extreme
    pairs further, towards the worst case that the theorems speak of.
    """
    pairs, search = count("pairs", pairs), count("search", search, least=0)
    G, z = _Network(generator, y), _latents((pairs, 2), latent, seed)
    rows = torch.arange(pairs)
    matrix = torch.tensor(sensing_matrix(A, G(z[:1, 0], rows[:1]).shape[1:], order))

    def secants(z: Tensor, rows: Tensor) -> Tensor:
        """Return ‖d‖², ‖Ad‖² and ‖G(z)‖² as columns."""
        one, other = G(z[:, 0], rows).flatten(1), G(z[:, 1], rows).flatten(1)
        parts = (one - other, (one - other) @ matrix.T, one)
        return torch.stack([_squared_norms(part) for part in parts], dim=1)

    found = torch.cat([secants(z[part], part) for part in rows.split(_CHUNK)])
    if not found.isfinite().all():
        raise ValueError("the generator returned NaN or infinity")
    distinct = found[:, 0] > _ROUNDING * found[:, 2]
    if not distinct.any():
        raise ValueError("the generator ignores z: all pairs of latents gave equal images")
    found, rows = found[distinct], rows[distinct]
    ranked = rows[(found[:, 1] / found[:, 0]).argsort()]
    for sign, extreme in [(1, ranked[:_SEARCHED_PAIRS]), (-1, ranked[-_SEARCHED_PAIRS:])]:

        def stretch(z: Tensor, sign: int = sign, rows: Tensor = extreme) -> Tensor:
            lengths, measured, _ = secants(z, rows).T
            return sign * (measured / lengths).log()

        if search:
            _, best = _minimize(stretch, z[extreme], search, _SEARCH_LR)
            found = torch.cat([found, secants(best, extreme)])
    lengths, measured, _ = found[found[:, 0] > _ROUNDING * found[:, 2]].T.numpy()
    if not measured.any():
        raise ValueError("A measures none of the differences between generated images")
    return RestrictedEigenvalues(lengths, measured)


def projector_gaps(
    generator: nn.Module,
    inverse: nn.Module,
    points: Any,
    *,
    y: Any = None,
    steps: int = 200,
    lr: float = 0.05,
) -> np.ndarray:
    """Return ‖x − G(G⁺(x))‖² − min ‖x − G(z)‖² for each image x. The largest is eq. 16's delta.

    The minimum is sought by `steps` Adam steps from G⁺(x), so each gap is a lower estimate.
    Rows of `y`, if any, go with the points in turn.
    """
    steps, lr = count("steps", steps), positive("lr", lr)
    G, G_plus = _Network(generator, y), _Network(inverse, y)
    images = torch.from_numpy(as_images(points, np.float64).copy())
    if len(images) == 0 or not images.isfinite().all():
        raise ValueError(f"points must be one or more finite images; got {tuple(images.shape)}")
    gaps = []
    for rows in torch.arange(len(images)).split(_CHUNK):

        def distance(z: Tensor, rows: Tensor = rows) -> Tensor:
            generated = G(z, rows)
            if generated.shape[1:] != images.shape[1:]:
                raise ValueError(
                    f"points must be a batch of images of shape {tuple(generated.shape[1:])}, "
                    f"like the generator's; got {tuple(images.shape)}"
                )
            return _squared_norms(images[rows] - generated)

        start = G_plus(images[rows], rows)
        gaps.append(distance(start) - _minimize(distance, start, steps, lr)[0])
    return torch.cat(gaps).numpy()


def check_convergence(
    generator: nn.Module,
    inverse: nn.Module,
    A: Any,
    *,
    latent: int | Sequence[int],
    y: Any = None,
    iterations: int = 10,
    images: int = 8,
    pairs: int = 4096,
    order: str = "C",
    seed: int = 0,
) -> Convergence:
    """Run NPGD from x = 0 as Theorem 2 assumes: step 1 / beta, no noise, x* in the range of G.

    A conditional generator keeps its row of `y` throughout, while x* is measured afresh.
    """
    iterations, images = count("iterations", iterations), count("images", images)
    rec = estimate_rec(generator, A, latent=latent, y=y, pairs=pairs, order=order, seed=seed)
    G, G_plus, rows = _Network(generator, y), _Network(inverse, y), torch.arange(images)
    truth = G(_latents((images,), latent, seed + 1), rows)
    matrix = torch.tensor(sensing_matrix(A, truth.shape[1:], order))
    x, residuals, errors, visited, delta = torch.zeros_like(truth), [], [], [], 0.0
    for _ in range(iterations + 1):
        w = x + rec.step * ((truth - x).flatten(1) @ matrix.T @ matrix).view(x.shape)
        x = G(G_plus(w, rows), rows)
        if not x.isfinite().all():
            raise ValueError(f"NPGD overflowed at the step size {rec.step:.3g}")
        residuals.append(_squared_norms((x - truth).flatten(1) @ matrix.T))
        errors.append(_squared_norms(x - truth))
        # x* is in the range too, and may be nearer to w than the local search gets.
        delta = max(delta, float((_squared_norms(w - x) - _squared_norms(w - truth)).max()))
        visited.append(w)
    gaps = projector_gaps(generator, inverse, torch.cat(visited), y=G.conditions(rows))
    delta = max(delta, float(gaps.max()))
    return Convergence(rec, delta, torch.stack(residuals).numpy(), torch.stack(errors).numpy())


class _Network:
    """A frozen copy of a module. Sample i gets row i of the conditions, which repeat as needed."""

    def __init__(self, module: nn.Module, y: Any) -> None:
        self._module = float64_copy(check_module(module, "each network"))
        self._y = None
        if y is not None:
            self._y = torch.tensor(np.atleast_2d(as_real_array(y, "y")).astype(np.float64))

    def conditions(self, rows: Tensor) -> Tensor | None:
        return None if self._y is None else self._y[rows % len(self._y)]

    def __call__(self, inputs: Tensor, rows: Tensor) -> Tensor:
        # A first layer that works in place must not change the caller's latents or images.
        inputs, y = inputs.clone(), self.conditions(rows)
        with Float64Mode():
            outputs: Tensor = (
                self._module(inputs) if y is None else call_module(self._module, inputs, y)
            )
        return outputs


@torch.enable_grad()
def _minimize(
    loss: Callable[[Tensor], Tensor], start: Tensor, steps: int, lr: float
) -> tuple[Tensor, Tensor]:
    """Run Adam on independent rows, and return each row's lowest loss and where it lay."""
    z = start.clone().requires_grad_()
    optimizer = torch.optim.Adam([z], lr)
    lowest, best = torch.full((len(z),), math.inf, dtype=z.dtype), start.clone()
    for step in range(steps):
        values = loss(z)
        better = values < lowest
        lowest[better], best[better] = values.detach()[better], z.detach()[better]
        optimizer.param_groups[0]["lr"] = lr * (1 - step / steps)
        optimizer.zero_grad()
        values.sum().backward()
        optimizer.step()
    return lowest, best


def _squared_norms(batch: Tensor) -> Tensor:
    return batch.flatten(1).square().sum(1)


def _latents(counts: tuple[int, ...], latent: int | Sequence[int], seed: int) -> Tensor:
    shape = (*counts, *checked_shape(latent, "latent"))
    return torch.randn(shape, dtype=torch.float64, generator=torch.Generator().manual_seed(seed))
