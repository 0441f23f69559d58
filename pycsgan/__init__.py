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
from pycsgan.runtime.stream import Frame, Stream, StreamStats

if TYPE_CHECKING:
    from pycsgan.onnx.export import export_onnx
    from pycsgan.training.fit import fit
    from pycsgan.training.onenet import fit_projector

__all__ = [
    "Decoder",
    "Detector",
    "Frame",
    "FrameWarning",
    "Result",
    "Status",
    "Stream",
    "StreamStats",
    "export_onnx",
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
    "paths",
    "pgd",
    "torch_ops",
)


def __getattr__(name: str) -> Any:
    """Import on first use whatever would slow a program that only decodes."""
    if name == "export_onnx":
        return importlib.import_module("pycsgan.onnx.export").export_onnx
    if name == "fit":
        return importlib.import_module("pycsgan.training.fit").fit
    if name == "fit_projector":
        return importlib.import_module("pycsgan.training.onenet").fit_projector
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version("pycsgan")
    if name in _SUBMODULES:
        return importlib.import_module(f"pycsgan.{name}")
    raise AttributeError(f"module 'pycsgan' has no attribute {name!r}")
