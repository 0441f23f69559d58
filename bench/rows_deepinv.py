"""ADMM against deepinv's plug-and-play ADMM: one network, one dense matrix, one count of passes."""

import functools
import importlib.util
from collections.abc import Iterator

import lineup
import numpy as np
import peers
import rows_admm
import torch
from admm_problem import RHO, DenseUpdate, Problem
from race import OURS, Race, Row, Setup
from torch import Tensor

_PROBLEM = Problem((3, 64, 64), "gaussian", 50)
# deepinv solves each z-update by conjugate gradients, so it agrees only as far as they converge.
_TOLERANCE = 5e-3
# Its default, the much looser one of OneNet's own code, and no conjugate gradients at all.
_SOLVER_TOLERANCES = {"cg-1e-4": 1e-4, "cg-1e-2": 1e-2, "factored": None}


def rows(setup: Setup) -> Iterator[Row]:
    if setup.precision == "fp32" and importlib.util.find_spec("deepinv"):
        for name, tolerance in _SOLVER_TOLERANCES.items():
            race = functools.partial(_race, setup, tolerance)
            yield Row("deepinv", f"{_PROBLEM.name}/{name}", 1, race)


def _race(setup: Setup, tolerance: float | None) -> Race:
    field = {OURS: functools.partial(rows_admm.ours, setup, _PROBLEM, 1)}
    for name, layout in lineup.LAYOUTS.items():
        field[f"deepinv:{name}"] = functools.partial(_deepinv, setup, layout, tolerance)
    return Race(lineup.contenders(field), rows_admm.exact(_PROBLEM, 1), _TOLERANCE)


def _deepinv(setup: Setup, layout: torch.memory_format, tolerance: float | None) -> peers.Run:
    """With no `tolerance`, its z-update is replaced by one that is factored ahead, as ours is."""
    import deepinv

    shape, device = _PROBLEM.shape, setup.device
    physics = deepinv.physics.CompressedSensing(1, shape, tol=tolerance, device=device)
    physics._A = torch.tensor(_PROBLEM.operator.toarray().astype(np.float32), device=device)
    physics._A_adjoint = physics._A.T
    update, targets = DenseUpdate(_PROBLEM).to(device), {}
    if tolerance is None:
        physics.prox_l2 = lambda w, y, gamma: update(w.flatten(1), targets["y"]).view(w.shape)

    def start(y: Tensor, physics: object) -> dict:
        z, targets["y"] = update.start(y)
        z = z.view(-1, *shape)
        return {"est": (z, torch.zeros_like(z))}

    projector = _PROBLEM.projector().to(device, memory_format=layout)
    solver = deepinv.optim.ADMM(
        data_fidelity=deepinv.optim.L2(),
        prior=deepinv.optim.PnP(lambda v, sigma: projector(v)),
        stepsize=1 / RHO,
        max_iter=_PROBLEM.passes,
        g_first=True,
        custom_init=start,
    )
    y = torch.tensor(_PROBLEM.readings(1), device=device)
    return lambda: solver(y, physics)
