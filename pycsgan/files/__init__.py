"""Readers and writers for the files that users bring. Nothing here imports torch."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pycsgan.files.dark import read_dark as read_dark
    from pycsgan.files.decoded import Decoded as Decoded
    from pycsgan.files.decoding import decode_file as decode_file
    from pycsgan.files.images import read_images as read_images
    from pycsgan.files.live import Streamed as Streamed
    from pycsgan.files.live import decode_live as decode_live
    from pycsgan.files.matrices import read_blockwise as read_blockwise
    from pycsgan.files.matrices import read_hadamard as read_hadamard
    from pycsgan.files.matrices import read_matrix as read_matrix
    from pycsgan.files.measurements import Recording as Recording
    from pycsgan.files.measurements import open_measurements as open_measurements
    from pycsgan.files.measurements import read_measurements as read_measurements
    from pycsgan.files.names import check_apart as check_apart
    from pycsgan.files.outputs import write_images as write_images
    from pycsgan.files.patterns import export_patterns as export_patterns
    from pycsgan.files.simulation import measure_to_file as measure_to_file

_MODULES = {
    "Decoded": "decoded",
    "Recording": "measurements",
    "Streamed": "live",
    "check_apart": "names",
    "decode_file": "decoding",
    "decode_live": "live",
    "export_patterns": "patterns",
    "measure_to_file": "simulation",
    "open_measurements": "measurements",
    "read_blockwise": "matrices",
    "read_dark": "dark",
    "read_hadamard": "matrices",
    "read_images": "images",
    "read_matrix": "matrices",
    "read_measurements": "measurements",
    "write_images": "outputs",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    """Import on first use, so that a command pays only for the forms that it reads and writes."""
    if name not in _MODULES:
        raise AttributeError(f"module 'pycsgan.files' has no attribute {name!r}")
    return getattr(importlib.import_module(f"pycsgan.files.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
