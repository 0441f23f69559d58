"""The account of a decoded recording."""

from collections import Counter
from dataclasses import dataclass, field

from pycsgan.runtime.program import Status
from pycsgan.runtime.result import RARE_SHARE

STATUS_NAMES = {status.value: status.name.lower() for status in Status}
"""As summaries, logs and the names of pictures spell each status."""

_LISTED_FRAMES = 20


@dataclass
class Decoded:
    """What `decode_file` or `decode_live` made of a recording."""

    source: str = ""
    """The file, the variable, and any columns that were left out."""
    shape: tuple[int, ...] = ()
    """The recording's axes of frames, and then one image's shape."""
    frames: int = 0
    flagged: Counter[str] = field(default_factory=Counter)
    """How many frames got each status other than OK, by its name in lower case."""
    first_flagged: list[int] = field(default_factory=list)
    """The first 20 of those frames, counting from 0."""
    levels: tuple[float, float] | None = None
    """In 8-bit pictures, the values of black and white."""

    @property
    def ok(self) -> bool:
        """Whether no more was flagged than the rare unusual frame that clean data holds."""
        unusual = self.flagged["unusual"]
        return self.flagged.total() == unusual <= RARE_SHARE * self.frames

    def flag(self, frame: int, status: int) -> None:
        """Count a frame that is not OK."""
        self.flagged[STATUS_NAMES[status]] += 1
        if len(self.first_flagged) < _LISTED_FRAMES:
            self.first_flagged.append(frame)
