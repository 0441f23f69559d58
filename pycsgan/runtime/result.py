"""What a decode gives back."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

from pycsgan.runtime.program import Status

RARE_SHARE = 0.02
"""Clean data is expected to hold up to this share of unusual frames."""

_CAUSES = {
    Status.INVALID_INPUT: "with NaN, infinite or huge readings (their images are NaN)",
    Status.DIVERGED: "on which the iteration diverged (try a smaller step)",
    Status.UNUSUAL: "unlike the training data (check the matrix, the units and the order)",
    Status.OVERFLOW: "that overflowed half precision (use precision='fp32')",
    Status.SATURATED: "with saturated readings (lower the light or the gain)",
    Status.IMPRECISE: "with counts too large for float32 (pass them as integers)",
}


class FrameWarning(RuntimeWarning):
    """`decoder(y)` met frames whose images should not be trusted."""


@dataclass(slots=True)
class Result:
    """Arrays of the kind that came in, with its leading axes: none for one frame."""

    image: Any
    """Float32, in the decoder's shape."""
    residual: Any
    """The Euclidean norm of `y - A @ image`, in the units of `y`."""
    status: Any
    """A `Status` for each frame, as int32."""
    history: Any = None
    """On request, the starting point and each iterate: (..., snapshots, *shape)."""

    @property
    def ok(self) -> Any:
        return self.status == Status.OK.value


def warn_of_bad_frames(statuses: np.ndarray) -> None:
    """Warn the caller of `decoder(y)`, who gets no statuses."""
    counts = np.bincount(statuses.reshape(-1), minlength=len(Status))
    if counts[Status.UNUSUAL] <= RARE_SHARE * statuses.size:
        counts[Status.UNUSUAL] = 0
    found = [f"{counts[status]} {cause}" for status, cause in _CAUSES.items() if counts[status]]
    if found:
        warnings.warn(
            f"of {statuses.size} frame(s): {'; '.join(found)}. decoder.decode(y).status says which",
            FrameWarning,
            stacklevel=3,
        )
