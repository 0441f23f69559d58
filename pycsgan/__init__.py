"""Fast compressed-sensing decoders with learned priors.

>>> decoder = pycsgan.load("mnist-5")
>>> image = decoder(readings)
"""

import importlib
from typing import TYPE_CHECKING, Any

from pycsgan.runtime.decoder import Decoder, load
from pycsgan.runtime.program import Status
from pycsgan.runtime.result import FrameWarning, Result

if TYPE_CHECKING:
    from pycsgan.training.fit import fit

__all__ = ["Decoder", "FrameWarning", "Result", "Status", "fit", "load"]

_SUBMODULES = ("admm", "diagnostics", "metrics", "models", "npgd", "operators", "pgd", "torch_ops")


def __getattr__(name: str) -> Any:
    """Import on first use whatever would slow a program that only decodes."""
    if name == "fit":
        return importlib.import_module("pycsgan.training.fit").fit
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version("pycsgan")
    if name in _SUBMODULES:
        return importlib.import_module(f"pycsgan.{name}")
    raise AttributeError(f"module 'pycsgan' has no attribute {name!r}")
