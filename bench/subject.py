"""A named network and a batch of its readings, with everything that rows need made on demand."""

import functools
from dataclasses import dataclass

import lineup
import numpy as np
import peers
import torch
from bundled import NAME, Bundled
from networks import DESIGNS, OPERATOR_DESIGNS, Design, Network
from race import Contender, Race, Setup, Work, checked_frames
from torch import Tensor

from pycsgan import Decoder

GPU_BATCH = 256


@dataclass(frozen=True, eq=False)
class Subject:
    setup: Setup
    design: Design | None
    """None for the bundled decoder."""
    frames: int

    @classmethod
    def named(cls, setup: Setup, name: str, frames: int) -> "Subject":
        return cls(setup, None if name == NAME else (DESIGNS | OPERATOR_DESIGNS)[name], frames)

    @property
    def network(self) -> Network | Bundled:
        return _network(self.design)

    @property
    def decoder(self) -> Decoder:
        return _decoder(self.design, self.setup)

    @functools.cached_property
    def readings(self) -> np.ndarray:
        return self.network.readings(self.frames)

    def tensor(self) -> Tensor:
        return torch.tensor(self.readings, dtype=self.setup.dtype, device=self.setup.device)

    def module(self) -> torch.nn.Module:
        return self.network.module()

    def graph(self) -> bytes:
        return lineup.export(self.setup, self.module, self.tensor())

    @property
    def openvino(self) -> dict[str, str]:
        """Properties that OpenVINO needs for this graph.

        Version 2026.5 crashes the process when it generates fused element-wise code for one frame
        of dense layers that add to each other's results, as the bundled decoder's do.
        """
        return {"SNIPPETS_MODE": "DISABLE"} if self.design is None and self.frames == 1 else {}

    def ours(self, decoder: Decoder) -> peers.Run:
        y = self.readings
        y = y if self.setup.device == "cpu" else torch.tensor(y, device=self.setup.device)
        return lambda: decoder.decode(y).image

    def race(self, contenders: dict[str, Contender]) -> Race:
        return Race(contenders, self._exact, self.setup.tolerance, self._work)

    def _exact(self) -> Tensor:
        """The modules as they were written, in float64."""
        y = self.readings[checked_frames(self.frames)]
        place = {"device": self.setup.device, "dtype": torch.float64}
        return self.module().to(**place)(torch.tensor(y, **place))

    def _work(self) -> Work:
        return Work.of(lambda: self.module()(torch.tensor(self.readings[:1])))


def batches(setup: Setup, on_cpu: tuple[int, ...] = (1, 64)) -> tuple[int, ...]:
    return on_cpu if setup.device == "cpu" else (1, GPU_BATCH)


@functools.cache
def _network(design: Design | None) -> Network | Bundled:
    return Bundled() if design is None else design.build()


@functools.lru_cache(maxsize=1)
def _decoder(design: Design | None, setup: Setup) -> Decoder:
    return _network(design).decoder(**vars(setup))
