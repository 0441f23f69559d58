"""A detector's dark level, from frames that were recorded without light."""

from dataclasses import replace
from typing import Any

import numpy as np

from pycsgan.files.measurements import open_measurements
from pycsgan.files.names import Source
from pycsgan.files.stored import PIECE_VALUES
from pycsgan.operators.storage import Sensor
from pycsgan.runtime.detector import Detector
from pycsgan.runtime.readout import Readout


def read_dark(source: Source, detector: Detector, sensor: Sensor, **options: Any) -> Detector:
    """`detector`, with the mean of a recording made without light as its dark level.

    `sensor` is the (m, n) matrix or the operator, and `options` are those of `open_measurements`.
    """
    readings = Readout.of(replace(detector, dark=0.0, saturation=None), sensor).size
    with open_measurements(source, readings, **options) as recording:
        if not len(recording):
            raise ValueError(f"{source} holds no frames")
        pieces = recording.pieces(max(1, PIECE_VALUES // readings))
        total = sum(piece.sum(0, np.float64) for piece in pieces)
        return replace(detector, dark=total / len(recording))
