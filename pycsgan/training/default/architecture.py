"""Chooses the networks' sizes from the images, the training budget and any limit on latency."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import torch

from pycsgan.models.unrolled import Architecture, patch_shape
from pycsgan.training.loop import Plan
from pycsgan.training.precision import has_bfloat16

# Local iterations, channels and blocks, from the cheapest up.
_LADDER = (
    (1, 8, 1),
    (2, 8, 1),
    (2, 16, 1),
    (3, 16, 1),
    (3, 16, 2),
    (4, 16, 2),
    (3, 24, 2),
    (4, 24, 2),
    (4, 32, 2),
    (6, 32, 2),
    (6, 48, 2),
)
_SHORTEST_RUN_RUNG = 3  # Those below are only for meeting a latency.
_WIDEST_FOR_COLOUR = 64
# A short run does best with small networks. This much work, counted as the multiplications of all
# forward passes, suits that cost for a cell, and the cost grows as this power of the work.
_WORK, _CELL_COST, _GROWTH = 1e11, 32_000, 0.4
# Forward multiplications in a second of training, roughly. Rates are assumed and not measured, so
# that the same call gives the same architecture.
_THREAD_RATE, _BFLOAT16_GAIN, _GPU_RATE = 3e9, 3, 3e11
# A code for the whole image pays on small images, if they are too many to be learned by heart.
_CODES = ((20_000, 160), (5_000, 96))
_MOST_CODED_PIXELS = 2**11
_CODED_SHARE = 0.45  # Dense layers want many steps, so the convolutions beside them stay smaller.
_MOST_FEATURES = 2**26  # The largest buffer that a decoder file may ask for.
_LATENCY_MARGIN = 1.15  # For the checks on each frame, which are written after training.


@dataclass(frozen=True)
class Task:
    """What the choice depends on. Without a `dense_gain` there can be no code.

    Training sees images of `shape`, and the decoder gives ones of `frame`.
    """

    shape: tuple[int, ...]
    frame: tuple[int, ...]
    images: int
    dense_gain: bool
    batch_size: int
    iterations: int | None


def choose_architecture(
    task: Task,
    plan: Plan,
    device: torch.device,
    latency_ms: float | None,
    time_ms: Callable[[Architecture], float],
) -> Architecture:
    """The largest that the budget can train, and that `time_ms` finds quick enough."""
    affordable = [
        rung
        for place, rung in enumerate(_candidates(task))
        if place <= _SHORTEST_RUN_RUNG or rung.cell_cost <= _suitable_cost(rung, task, plan, device)
        if rung.width <= _widest(task.frame)
    ]
    if latency_ms is None:
        return affordable[-1]
    if affordable[0].code:
        affordable[:0] = list(_candidates(replace(task, images=0)))[:2]
    quickest = math.inf
    for architecture in dict.fromkeys(reversed(affordable)):
        quickest = min(quickest, _LATENCY_MARGIN * time_ms(architecture))
        if quickest <= latency_ms:
            return architecture
    raise ValueError(
        f"no decoder for this sensor meets latency_ms={latency_ms:g} on this machine; the quickest "
        f"needs about {quickest:.2g} ms"
    )


def check_frame(frame: tuple[int, ...], architecture: Architecture | None = None) -> None:
    """Refuse a frame that is too large for these networks, or by default for any."""
    width = _narrowest(frame) if architecture is None else architecture.width
    if width > _widest(frame):
        most = _MOST_FEATURES // width * patch_shape(frame)[2]
        networks = "a decoder" if architecture is None else "the networks in this checkpoint"
        raise ValueError(
            f"frames of shape {frame} are too large for {networks}: the limit is {most:,} values"
        )


def _widest(frame: tuple[int, ...]) -> int:
    return _MOST_FEATURES // math.prod(patch_shape(frame)[:2])


def _narrowest(shape: tuple[int, ...]) -> int:
    """The latent must have room for a patch of the estimate, and for one of its change."""
    return min(8 * math.ceil(patch_shape(shape)[2] / 4), _WIDEST_FOR_COLOUR)


def _candidates(task: Task) -> Iterator[Architecture]:
    coded = task.dense_gain and task.iterations != 1 and math.prod(task.shape) <= _MOST_CODED_PIXELS
    code = next((code for least, code in _CODES if coded and task.images >= least), 0)
    for local, width, blocks in _LADDER:
        count = local if task.iterations is None else int(task.iterations) - (code > 0)
        yield Architecture(code, count, max(width, _narrowest(task.shape)), blocks)


def _suitable_cost(
    architecture: Architecture, task: Task, plan: Plan, device: torch.device
) -> float:
    if plan.minutes is None:
        assert plan.steps is not None
        cells = plan.steps * task.batch_size * math.prod(patch_shape(task.shape)[:2])
        work = float(cells * architecture.cell_cost)
    elif device.type == "cuda":
        work = 60 * plan.minutes * _GPU_RATE
    else:
        threads = plan.threads or torch.get_num_threads()
        gain = _BFLOAT16_GAIN if has_bfloat16(device) else 1
        # Small layers keep only so many threads busy.
        work = 60 * plan.minutes * _THREAD_RATE * gain * min(threads, 2 * threads**0.5)
    share = _CODED_SHARE if architecture.code else 1
    return float(share * _CELL_COST * (work / _WORK) ** _GROWTH)
