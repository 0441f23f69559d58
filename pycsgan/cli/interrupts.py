"""What Ctrl-C and SIGTERM do to a command."""

import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager

# Wrappers such as timeout and sudo can deliver one Ctrl-C twice.
_SAME_SIGNAL_SECONDS = 0.5


def sigterm_as_ctrl_c() -> AbstractContextManager[None]:
    """So that a job which is ended removes its drafts, as it does on Ctrl-C."""
    return _handling(signal.default_int_handler, signal.SIGTERM)


@contextmanager
def deferred() -> Iterator[Callable[[], bool]]:
    """Gives a function that says whether Ctrl-C or SIGTERM has come. A second one raises.

    So does the first until that function is in use, as opening a pipe can wait for ever.
    """
    times: list[float] = []
    in_use = False

    def stopped() -> bool:
        nonlocal in_use
        in_use = True
        return bool(times)

    def note(*_: object) -> None:
        if not in_use:
            raise KeyboardInterrupt
        times.append(time.monotonic())
        if times[-1] - times[0] > _SAME_SIGNAL_SECONDS:
            raise KeyboardInterrupt("The frames that were still queued are not in the output")

    with _handling(note, signal.SIGINT, signal.SIGTERM):
        yield stopped


@contextmanager
def _handling(handler: Callable[..., object], *kinds: signal.Signals) -> Iterator[None]:
    """Only the main thread receives signals, so on any other this does nothing."""
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for kind in kinds:
                stack.callback(signal.signal, kind, signal.signal(kind, handler))
        yield
