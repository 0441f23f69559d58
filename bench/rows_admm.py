"""ADMM against deepinv's plug-and-play ADMM: one network, one dense matrix, one iteration count."""

import functools
import importlib.util
from collections.abc import Iterator

import numpy as np
import peers
import torch
from race import OURS, Contender, Race, Row, Setup
from rows_npgd import LAYOUTS
from torch import Tensor, nn

from pycsgan import admm, operators
from pycsgan.models.projector import Projector

SHAPE, READINGS, RHO, ITERATIONS = (3, 64, 64), 1229, 0.3, 50
# deepinv solves each z-update by conjugate gradients, so it agrees only as far as they converge.
_TOLERANCE = 5e-3
# Its default, and the much looser one of OneNet's own code.
_SOLVER_TOLERANCES = (1e-4, 1e-2)


@functools.cache
def _operator() -> operators.Operator:
    return operators.gaussian(READINGS, SHAPE)


def _projector() -> nn.Module:
    """The default network. Layers that start at zero get small weights, so that each counts."""
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.manual_seed(0)
        projector = Projector(SHAPE, "compact", 32)
        for parameter in projector.parameters():
            if not parameter.any():
                parameter.normal_(0, 1e-3)
    return projector.eval().requires_grad_(False)


def _readings(frames: int) -> np.ndarray:
    return _operator().measure(np.random.default_rng(1).random((frames, *SHAPE))).astype(np.float32)


def _exact(frames: int) -> Tensor:
    projector, y = _projector().double(), torch.tensor(_readings(frames)).double()
    z = _operator().least_squares(y)
    u = torch.zeros_like(z)
    for _ in range(ITERATIONS):
        w = projector(z - u) + u
        z = _operator().least_squares(y, RHO, w)
        u = w - z
    return z


def _ours(setup: Setup, frames: int) -> peers.Run:
    with torch.inference_mode(False):
        settings = {"rho": RHO, "iterations": ITERATIONS, "tolerance": 0}
        decode = admm.compile(_projector(), _operator(), **settings, **vars(setup)).decode
    y = torch.tensor(_readings(frames), device=setup.device)
    return lambda: decode(y).image


def _deepinv(
    setup: Setup, frames: int, layout: torch.memory_format, tolerance: float | None
) -> peers.Run:
    """With no `tolerance`, its z-update is replaced by one that is factored ahead, as ours is."""
    import deepinv

    def tensor(values: np.ndarray) -> Tensor:
        return torch.tensor(values, dtype=torch.float32, device=setup.device)

    physics = deepinv.physics.CompressedSensing(1, SHAPE, tol=tolerance, device=setup.device)
    matrix, inverse = tensor(_operator().toarray()), _operator().inverse() @ np.eye(READINGS)
    physics._A, physics._A_adjoint, physics._A_dagger = matrix, matrix.T, tensor(inverse)
    if tolerance is None:
        damped = tensor(
            np.linalg.inv(_operator() @ _operator().toarray().T + RHO * np.eye(READINGS))
        )
        physics.prox_l2 = lambda w, y, gamma: w + physics.A_adjoint((y - physics.A(w)) @ damped)

    def start(y: Tensor, physics) -> dict:
        z = physics.A_dagger(y)
        return {"est": (z, torch.zeros_like(z))}

    projector = _projector().to(setup.device, memory_format=layout)
    solver = deepinv.optim.ADMM(
        data_fidelity=deepinv.optim.L2(),
        prior=deepinv.optim.PnP(lambda v, sigma: projector(v)),
        stepsize=1 / RHO,
        max_iter=ITERATIONS,
        g_first=True,
        custom_init=start,
    )
    y = torch.tensor(_readings(frames), device=setup.device)
    return lambda: solver(y, physics)


def rows(setup: Setup) -> Iterator[Row]:
    if setup.precision != "fp32" or importlib.util.find_spec("deepinv") is None:
        return
    for table, tolerances in (("admm", _SOLVER_TOLERANCES), ("factored", [None])):
        for frames in (1, 8):
            race = functools.partial(_race, setup, frames, tolerances)
            yield Row(table, "64x64x3-gaussian", frames, race, laps=3)


def _race(setup: Setup, frames: int, tolerances) -> Race:
    field = {OURS: Contender(functools.partial(_ours, setup, frames))}
    for tolerance in tolerances:
        for name, layout in LAYOUTS.items():
            prepare = functools.partial(_deepinv, setup, frames, layout, tolerance)
            field[f"deepinv:{name}-{tolerance or 'exact'}"] = Contender(prepare)
    return Race(field, functools.partial(_exact, frames), _TOLERANCE)
