"""The sensor and the detector that a decoder file describes, and the readings that they give.

Operators and detectors are imported on first use, so that a process which only decodes starts fast.
"""

import functools
import math
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from pycsgan.runtime.arrays import as_real_array, is_tensor
from pycsgan.runtime.detector import Detector
from pycsgan.runtime.fileformat import deserialize, read_metadata
from pycsgan.runtime.program import NONE, Program
from pycsgan.runtime.sensor import as_images
from pycsgan.runtime.shapes import frames_of_images

if TYPE_CHECKING:
    from pycsgan.operators import Operator
    from pycsgan.operators.storage import Sensor
    from pycsgan.runtime.readout import Readout


class Rig:
    """`Decoder` documents the members that share a name with its own."""

    def __init__(self, file: memoryview, shape: tuple[int, ...], readings: int) -> None:
        self._file, self._shape, self._readings = file, shape, readings

    @functools.cached_property
    def program(self) -> Program:
        return deserialize(self._file)

    @functools.cached_property
    def readout(self) -> "Readout | None":
        metadata = read_metadata(self._file)
        if not isinstance(metadata, dict) or "detector" not in metadata:
            return None
        from pycsgan.runtime.front_end import stored_readout

        return stored_readout(self.program)

    @property
    def solver(self) -> Program:
        """The program without its detector."""
        from pycsgan.runtime.front_end import detach

        return self.program if self.readout is None else detach(self.program)

    @functools.cached_property
    def operator(self) -> "Operator":
        from pycsgan.operators.storage import restore

        return restore(self.solver)

    @property
    def matrix(self) -> np.ndarray:
        if self.program.matrix == NONE:
            return self.operator.toarray().astype(np.float32)
        return self.program.constants[self.program.matrix].reshape(-1, math.prod(self._shape))

    @property
    def patterns(self) -> np.ndarray:
        return self._readout_or_direct().patterns(self._sensor).reshape(-1, *self._shape)

    def measure(self, image: Any, light: Any, seed: Any) -> Any:
        if self.readout is not None or light is not None or seed is not None:
            counts = self._simulate(image, 1.0 if light is None else light, seed)
            return image.float().new_tensor(counts) if is_tensor(image) else counts
        floating = is_tensor(image) and image.is_floating_point()
        pixels: Any = image.float() if floating else as_images(image)
        matrix: Any
        if self.program.matrix == NONE:
            matrix = self.operator
        else:
            matrix = pixels.new_tensor(self.matrix) if is_tensor(pixels) else self.matrix
        frames = frames_of_images(tuple(pixels.shape), self._shape)
        y = (pixels.reshape(-1, matrix.shape[1]) @ matrix.T).reshape(*frames, self._readings)
        return image.float().new_tensor(y) if is_tensor(image) and not is_tensor(y) else y

    def _simulate(self, image: Any, light: Any, seed: Any) -> np.ndarray:
        readout, pixels = self._readout_or_direct(), as_images(image, np.float64)
        if seed is not None and not readout.detector.states_noise:
            raise ValueError(
                "seed draws a detector's noise, but this decoder has no read_noise or photon; "
                "pycsgan.metrics.add_noise adds noise at a stated SNR"
            )
        shape = (*frames_of_images(pixels.shape, self._shape), self._readings)
        levels = np.broadcast_to(as_real_array(light, "light"), shape).reshape(-1, self._readings)
        flat = pixels.reshape(-1, self._sensor.shape[1])
        return readout.simulate(self._sensor, flat, levels, seed).reshape(shape)

    def readout_for(self, detector: Detector, images: Any) -> "Readout":
        """The readout of another `detector`, with a meter if it needs one."""
        from pycsgan.runtime.readout import Readout

        readout = Readout.of(detector, self._sensor)
        if detector.light == "known":
            return readout
        if images is not None:
            return readout.metered(self._sensor, self._shape, images)
        if self.readout is None or self.readout.meter is None:
            raise ValueError(
                f"light={detector.light!r} needs images=, examples of what the sensor will see, "
                "to judge the light level by"
            )
        return replace(readout, meter=self.readout.meter)

    def _readout_or_direct(self) -> "Readout":
        return self.readout or self.readout_for(Detector(), None)

    @functools.cached_property
    def _sensor(self) -> "Sensor":
        return self.operator if self.program.matrix == NONE else self.matrix.astype(np.float64)
