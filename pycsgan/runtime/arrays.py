"""Whatever array a user has, as a NumPy array of real numbers."""

import sys
from typing import Any

import numpy as np

from pycsgan.runtime.engine import READING_TYPES


def is_tensor(value: Any) -> bool:
    """Whether `value` is a torch tensor, found without importing torch."""
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def as_real_array(value: Any, name: str) -> np.ndarray:
    """`value` on the host, in its own dtype and without a copy where possible."""
    if is_tensor(value):
        # NumPy has no bfloat16, and float32 holds every narrower float exactly.
        narrow = value.is_floating_point() and value.element_size() < 4
        array = (value.float() if narrow else value).numpy(force=True)
    elif "numpy.ma" in sys.modules and isinstance(value, np.ma.MaskedArray):  # A slow import.
        array = np.where(value.mask, np.nan, value.data) if np.ma.is_masked(value) else value.data
    elif hasattr(value, "__dlpack__") and not hasattr(value, "__array__"):
        array = np.from_dlpack(value)
    else:
        array = np.asarray(value)
    if array.dtype.kind == "c":
        raise TypeError(
            f"{name} must be real; got {array.dtype.name}. Stack the real and imaginary parts as "
            "separate rows of A, and as separate readings"
        )
    if array.dtype.kind not in "biuf":
        raise TypeError(
            f"{name} must be an array of numbers; got {type(value).__name__} "
            f"with dtype {array.dtype}"
        )
    return array


def as_readings(value: Any, name: str) -> np.ndarray:
    """`value` as the engine reads it: in its own type where it can be, to round no count."""
    array = as_real_array(value, name)
    code = array.dtype.char
    if code not in READING_TYPES:
        code = "f" if array.itemsize < 4 else "d"
    if array.dtype == code and array.flags.c_contiguous and array.flags.aligned:
        return array
    with np.errstate(over="ignore", invalid="ignore"):
        return np.require(array, code, ("C", "A", "E"))
