"""Work for compute-sanitizer: `sanitizer_load.py DEVICE SECONDS`, with tests/ on the path.

The tools slow kernels by an amount that cannot be foreseen, so this decodes conformance cases in a
fixed shuffled order until its time is up, with each choice of kernels in turn.
"""

import itertools
import random
import sys
import time

import torch
from conformance import TINY_CASES, TOLERANCE, Case, check
from cuda_kernels import FLOAT_FAMILIES, FUSED, HALF_FAMILY, gpu_can_run
from native_runner import HALF_TOLERANCE

from pycsgan import Decoder
from pycsgan.torch_ops import gradient_step


def main(device: str, seconds: float) -> None:
    # Both sides of the size at which the step is split into two kernels, with ragged edges.
    for frames, m, n in ((1, 39, 784), (67, 5, 33), (3, 301, 4099)):
        x, y, A = (torch.ones(shape).to(device) for shape in ((frames, n), (frames, m), (m, n)))
        stepped = gradient_step(x, y, A, 1 / m).cpu()
        torch.testing.assert_close(stepped, torch.full((frames, n), 2.0 - n), rtol=1e-4, atol=0)

    placements = [{"threads": 1}]
    if device == "cuda":
        placements = [
            {"kernels": kernels, "precision": "fp16" if kernels in HALF_FAMILY else "fp32"}
            for kernels in itertools.chain(*FLOAT_FAMILIES, HALF_FAMILY)
            if gpu_can_run(kernels)
        ]
    deadline, done = time.monotonic() + seconds, 0
    for case, placement in zip(_cases(placements), itertools.cycle(placements)):
        decoder = Decoder.from_program(case.program, device=device, **placement)
        tolerance = HALF_TOLERANCE if placement.get("precision") == "fp16" else TOLERANCE
        for y, history in (
            (case.frames(1), False),
            (torch.tensor(case.frames(5)).to(device), True),
        ):
            result = decoder.decode(y, history=history)
            fields = (result.image, result.residual, result.status, result.history)[: 3 + history]
            arrays = (torch.as_tensor(each).numpy(force=True) for each in fields)
            check(case, *arrays, tolerance=tolerance)
        done += 1
        if time.monotonic() > deadline:
            break
    choices = f"{min(done, len(placements))} of {len(placements)} choices of kernels"
    print(f"Decoded {done} of {len(TINY_CASES)} cases, with {choices}")


def _cases(placements: list[dict]) -> list[Case]:
    """Many cases have no product, so the first turn of each choice is given one that it runs."""
    rest = random.Random(0).sample(TINY_CASES, len(TINY_CASES))
    first = []
    for placement in placements:
        kind = "data_step" if placement.get("kernels") == f"layers:{FUSED}" else "conv"
        first.append(next(case for case in rest if case.name.startswith(kind)))
        rest.remove(first[-1])
    return first + rest


if __name__ == "__main__":
    main(sys.argv[1], float(sys.argv[2]))
