"""Process-wide state that training borrows and gives back: torch's settings, and signals."""

import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from types import FrameType

import numpy as np
import torch


@contextmanager
def borrowed_torch(device: torch.device, threads: int | None = None) -> Iterator[None]:
    """Train repeatably on `device`, then restore the caller's random state and settings."""
    gpus = [device.index] if device.type == "cuda" else []
    with ExitStack() as stack:
        stack.enter_context(torch.random.fork_rng(gpus))
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.enable_grad())
        stack.callback(torch.set_default_dtype, torch.get_default_dtype())
        torch.set_default_dtype(torch.float32)
        if gpus:
            stack.enter_context(torch.cuda.device(device))
            stack.enter_context(torch.backends.cudnn.flags(enabled=True, deterministic=True))
        if threads is not None:
            stack.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(threads)
        yield


def reseed(device: torch.device, *key: int) -> None:
    """Make torch's random numbers depend on `key` alone, so that checkpoints need not hold them."""
    seed = int(np.random.SeedSequence(key).generate_state(1, np.uint64)[0])
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.default_generators[device.index].manual_seed(seed)


@contextmanager
def deferred_signals() -> Iterator[list[int]]:
    """Hold back Ctrl-C and SIGTERM until the block ends, and list them as they arrive.

    A step cut short would leave half-updated weights. A second signal is not held back.
    """
    arrived: list[int] = []
    on_main_thread = threading.current_thread() is threading.main_thread()
    previous = {
        number: handler
        for number in (signal.SIGINT, signal.SIGTERM)
        if on_main_thread and (handler := signal.getsignal(number)) not in (None, signal.SIG_IGN)
    }

    def restore() -> None:
        for number, handler in previous.items():
            signal.signal(number, handler)

    def hold(number: int, frame: FrameType | None) -> None:
        arrived.append(number)
        restore()

    for number in previous:
        signal.signal(number, hold)
    try:
        yield arrived
    finally:
        restore()
    if arrived:
        signal.raise_signal(arrived[0])
