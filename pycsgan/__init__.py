"""Fast compressed-sensing decoders with learned priors.

>>> decoder = pycsgan.load("mnist-5")
>>> image = decoder(readings)
"""

import importlib
from typing import TYPE_CHECKING, Any

from pycsgan.runtime.decoder import Decoder, load
from pycsgan.runtime.detector import Detector
from pycsgan.runtime.program import Status
from pycsgan.runtime.result import FrameWarning, Result

if TYPE_CHECKING:
    from pycsgan.training.fit import fit
    from pycsgan.training.onenet import fit_projector

__all__ = [
    "Decoder",
    "Detector",
    "FrameWarning",
    "Result",
    "Status",
    "fit",
    "fit_projector",
    "load",
]

_SUBMODULES = (
    "admm",
    "diagnostics",
    "evaluation",
    "files",
    "metrics",
    "models",
    "npgd",
    "operators",
    "pgd",
    "torch_ops",
)


def __getattr__(name: str) -> Any:
    """Import on first use whatever would slow a program that only decodes."""
    if name == "fit":
        return importlib.import_module("pycsgan.training.fit").fit
    if name == "fit_projector":
        return importlib.import_module("pycsgan.training.onenet").fit_projector
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version("pycsgan")
    if name in _SUBMODULES:
        return importlib.import_module(f"pycsgan.{name}")
    raise AttributeError(f"module 'pycsgan' has no attribute {name!r}")
