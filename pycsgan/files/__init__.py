"""Readers and writers for the files that users bring. Nothing here imports torch."""

from pycsgan.files.conversions import (
    Decoded,
    decode_file,
    export_patterns,
    measure_to_file,
    write_images,
)
from pycsgan.files.images import read_images
from pycsgan.files.live import Streamed, decode_live
from pycsgan.files.matrices import read_hadamard, read_matrix
from pycsgan.files.measurements import Recording, open_measurements, read_dark, read_measurements
from pycsgan.files.writers import check_apart

__all__ = [
    "Decoded",
    "Recording",
    "Streamed",
    "check_apart",
    "decode_file",
    "decode_live",
    "export_patterns",
    "measure_to_file",
    "open_measurements",
    "read_dark",
    "read_hadamard",
    "read_images",
    "read_matrix",
    "read_measurements",
    "write_images",
]
