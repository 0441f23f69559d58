"""Where a trained decoder's flag is raised."""

import math

from torch import Tensor

_USUAL_SHARE = 0.999


def usual_limit(scores: Tensor, images: int) -> float:
    """A positive score that new frames rarely pass, given those of frames from so many `images`.

    Few images show little of the tail, so the limit moves out by some deviations of the scores'
    logarithms: 3 for 6 images, 0.6 for 63, and 0.1 for 736.
    """
    logs = scores.double().clamp(min=1e-30).log()
    margin = 10 / images ** (2 / 3) * min(logs.std().item(), 1.0)
    # The last term is for scores that never vary, which rounding must not push over.
    return math.exp(logs.quantile(_USUAL_SHARE).item() + margin + 0.01)
