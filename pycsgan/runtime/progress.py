"""A progress bar that costs nothing, not even an import, when it is not shown."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def progress_bar(
    shown: bool, total: int, label: str, unit: str = "frame"
) -> Iterator[Callable[[int], object]]:
    """A function to call with the number of units just done."""
    if not shown:
        yield lambda count: None
        return
    from tqdm import tqdm

    with tqdm(total=total, desc=label, unit=unit, leave=False) as bar:
        yield bar.update
