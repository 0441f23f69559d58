"""`Decoder`, which every solver returns, and `load`."""

import functools
import os
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from pycsgan.runtime.arrays import as_readings, as_real_array, is_tensor
from pycsgan.runtime.detector import Detector
from pycsgan.runtime.engine import Engine, Placement
from pycsgan.runtime.fileformat import serialize
from pycsgan.runtime.program import Program
from pycsgan.runtime.result import Result, warn_of_bad_frames
from pycsgan.runtime.rig import Rig
from pycsgan.runtime.shapes import frames_of_readings
from pycsgan.runtime.stream import Stream

if TYPE_CHECKING:
    from pycsgan.operators import Operator

_BUNDLED = Path(__file__).parents[1] / "data"
_DLPACK_CUDA = 2


class Decoder:
    """Turns readings `y = A x + noise` back into images. Any number of threads may share one.

    Get one from `load`, `pycsgan.fit` or a solver's `compile`.
    """

    def __init__(self, source: bytes | memoryview | Path, placement: Placement) -> None:
        self._placement = placement
        self._engine = Engine(source, placement)
        self._try_decode = self._engine.pool.try_decode
        self.shape: tuple[int, ...] = self._engine.shape
        """The shape of one image."""
        self.readings: int = self._engine.readings
        """The length of one frame: m, or with a detector the number of raw counts."""
        self._rig = Rig(memoryview(self._engine.model), self.shape, self.readings)

    @classmethod
    def from_program(
        cls,
        program: Program,
        *,
        device: Any = "cpu",
        threads: int | None = None,
        precision: str = "fp32",
        kernels: str | None = None,
    ) -> "Decoder":
        """A decoder that runs `program`. The options are those of `load`."""
        return cls(serialize(program), Placement(device, threads, precision, kernels))

    def __call__(self, y: Any, *, out: Any = None) -> Any:
        """The image for readings (m,), or the images for (B, m). Warns of frames that are not OK.

        On a GPU array there is no warning, since reading the statuses would stall the stream.
        """
        if type(y) is np.ndarray and (images := self._try_decode(y, out, None)) is not None:
            return images
        if not (is_tensor(y) or _is_on_gpu(y)):
            return self._try_decode(self._conformed(y, out), out, None)
        import pycsgan.runtime.tensors as tensors

        images, statuses = tensors.decode_images(self._engine, y, out)
        if statuses is not None:
            warn_of_bad_frames(statuses)
        return images

    def decode(self, y: Any, *, out: Any = None, history: bool = False) -> Result:
        """Decode readings (m,) or (B, m), with a residual and a status for each frame.

        NumPy in gives NumPy out, and a tensor or a GPU array gives its own kind on its device.
        `out` is a contiguous float32 array of that kind to receive the images. `history` asks for
        every iterate. A wrong shape or type raises; a bad frame only gets a status.
        """
        history = bool(history)
        if type(y) is np.ndarray and (result := self._try_decode(y, out, history)) is not None:
            return result
        if not (is_tensor(y) or _is_on_gpu(y)):
            return cast(Result, self._try_decode(self._conformed(y, out), out, history))
        import pycsgan.runtime.tensors as tensors

        return tensors.decode(self._engine, y, out, history)

    def _conformed(self, y: Any, out: Any) -> np.ndarray:
        """`y` as the engine takes it. Raises if it, or `out`, does not fit."""
        readings = as_readings(y, "y")
        frames = self._frames(readings.shape)
        if out is not None:
            _check_out(out, frames + self.shape)
        return np.asarray(readings).reshape(*frames, self.readings)

    def stream(
        self,
        chunks: Iterable[Any] | None = None,
        *,
        capacity: int | None = None,
        overrun: str = "wait",
        warm_start: bool = False,
        batch: int = 1,
        deadline: float | None = None,
    ) -> Stream:
        """Decode readings that arrive in chunks of any size. Iterate the result for the frames.

        Args:
            chunks: Arrays of readings, which a new thread takes one by one and pushes. Without
                them, call `push` and `finish` yourself.
            capacity: How many frames may be pushed and not yet popped. The default is 256, or
                fewer if they are large.
            overrun: What a full stream does: "wait" holds the producer back, and "drop" drops the
                oldest frame and counts it.
            warm_start: Start each frame from the previous one, until `reset`.
            batch: The most waiting frames to decode in one go, on the decoder's threads.
            deadline: Seconds of latency beyond which a frame counts as late.
        """
        return Stream(self._engine, chunks, capacity, overrun, warm_start, batch, deadline)

    def _frames(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        try:
            return frames_of_readings(shape, self.readings)
        except ValueError as error:
            if self._rig.readout is None:
                raise
            raise ValueError(f"{error}. A frame is {self._rig.readout.layout}") from None

    def measure(self, image: Any, *, light: Any = None, seed: Any = None) -> Any:
        """The readings that the sensor would give for one image or many.

        Integer images are scaled by their dtype to [0, 1]. A tensor gives a tensor. Readings are
        float32, except that a detector's raw counts are float64 in NumPy.

        Args:
            light: The light level, 1 by default. An array is broadcast against the readings, so
                it can differ between frames or drift within them.
            seed: An integer or a NumPy generator, to add the detector's noise. None adds none.
        """
        return self._rig.measure(image, light, seed)

    def calibrate(self, y: Any) -> np.ndarray:
        """Raw counts as the solver sees them: float64 (..., m), in the units of `A @ image`."""
        raw = as_real_array(y, "y").astype(np.float64)
        frames, raw = self._frames(raw.shape), raw.reshape(-1, self.readings)
        readings = raw if self._rig.readout is None else self._rig.readout.calibrate(raw)
        return readings.reshape(*frames, readings.shape[1])

    def with_detector(self, detector: Detector | None, *, images: Any = None) -> "Decoder":
        """The same solver, taking the raw counts of `detector`; or with None, taking `A @ image`.

        An unknown light level is judged by how example `images` would read. They are needed unless
        this decoder has such a detector already.
        """
        if detector is None:
            return self if self.detector is None else self._detached
        from pycsgan.runtime.front_end import attach

        program = attach(self._rig.solver, self._rig.readout_for(detector, images), _replay)
        return Decoder(serialize(program), self._placement)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the `.csgan` file. If that fails, a file already at `path` is left as it was."""
        from pycsgan.runtime.atomic import write_atomically

        write_atomically(path, memoryview(self._engine.model))

    @property
    def program(self) -> Program:
        """The program in the file. Its constants are read-only."""
        return self._rig.program

    @property
    def operator(self) -> "Operator":
        """A, with its adjoint and its least-squares step."""
        return self._rig.operator

    @property
    def matrix(self) -> np.ndarray:
        """A as (m, n) float32 acting on `image.reshape(-1)`: read-only, or an operator's copy."""
        return self._rig.matrix

    @property
    def patterns(self) -> np.ndarray:
        """What to show for each reading, in order: float32 (readings, *shape), in A's units."""
        return self._rig.patterns

    @property
    def detector(self) -> Detector | None:
        """The detector whose raw counts this decoder takes, if it has one."""
        return None if self._rig.readout is None else self._rig.readout.detector

    @property
    def metadata(self) -> dict[str, Any]:
        """How the decoder was made: its solver, settings and training."""
        return self.program.metadata

    @property
    def placement(self) -> Placement:
        """The device, threads, precision and kernels as they were asked for."""
        return self._placement

    @property
    def device(self) -> str:
        return "cpu" if self._engine.gpu is None else f"cuda:{self._engine.gpu}"

    @property
    def threads(self) -> int:
        return self._engine.threads

    @property
    def kernels(self) -> str:
        """The kernels that were chosen. Pass it as `kernels=` to get the same ones again."""
        return self._engine.kernels

    @property
    def handle(self) -> str:
        """Names this decoder to `torch.ops.pycsgan.decode`, for as long as it is alive."""
        return self._engine.handle

    @functools.cached_property
    def _detached(self) -> "Decoder":
        return Decoder(serialize(self._rig.solver), self._placement)

    def __reduce__(self) -> tuple[Any, ...]:
        return Decoder, (bytes(memoryview(self._engine.model)), self._placement)

    def __repr__(self) -> str:
        return f"<Decoder: {self.readings} readings to shape {self.shape}, on {self.device}>"


def _replay(program: Program, frames: np.ndarray) -> np.ndarray:
    images: np.ndarray = Decoder.from_program(program, threads=1).decode(frames).image
    return images


def bundled_names() -> list[str]:
    return sorted(path.stem for path in _BUNDLED.glob("*.csgan"))


def load(
    name: str | os.PathLike[str],
    *,
    device: Any = "cpu",
    threads: int | None = None,
    precision: str = "fp32",
    kernels: str | None = None,
) -> Decoder:
    """Open a bundled decoder, such as "mnist-5", or a `.csgan` file.

    Args:
        device: "cpu", "cuda:N", or "cuda" for torch's current GPU (the first, without torch).
        threads: CPU threads for a batch or a large frame. None uses every usable core.
        precision: "fp32", or on CUDA "fp16" to round the operands of products.
        kernels: A value of `Decoder.kernels`, to pin the choice. None takes the fastest.

    Raises:
        FileNotFoundError: There is no such file or bundled decoder.
        ValueError: The file is damaged or is not a decoder.
        RuntimeError: The device is missing, or decodes the file's test frame wrongly.
    """
    placement = Placement(device, threads, precision, kernels)
    path = _BUNDLED / f"{name}.csgan" if name in bundled_names() else Path(name).expanduser()
    if not path.exists():
        raise FileNotFoundError(
            f"there is no file {path}, and the bundled decoders are: {', '.join(bundled_names())}"
        )
    try:
        return Decoder(path, placement)
    except ValueError as error:
        raise ValueError(f"cannot load {path}: {error}") from None


def _is_on_gpu(y: Any) -> bool:
    return hasattr(y, "__dlpack_device__") and y.__dlpack_device__()[0] == _DLPACK_CUDA


def _check_out(out: Any, shape: tuple[int, ...]) -> None:
    if not isinstance(out, np.ndarray) or out.dtype != np.float32:
        got = getattr(out, "dtype", type(out).__name__)
        raise TypeError(f"out must be a float32 NumPy array, since y is not a tensor; got {got}")
    if out.shape != shape:
        raise ValueError(f"out must have shape {shape}; got {out.shape}")
    if not out.flags.carray:
        raise ValueError("out must be C-contiguous, aligned and writable")
