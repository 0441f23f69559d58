"""Work for compute-sanitizer: `sanitizer_load.py DEVICE SECONDS`, with tests/ on the path.

The tools slow kernels by an amount that cannot be foreseen, so this decodes conformance cases in a
fixed shuffled order until its time is up. Creating a decoder times every kernel that could run it,
which puts the ones that lose under the tool too.
"""

import random
import sys
import time

import torch
from conformance import TINY_CASES, check

from pycsgan import Decoder
from pycsgan.torch_ops import gradient_step


def main(device: str, seconds: float) -> None:
    # Both sides of the size at which the step is split into two kernels, with ragged edges.
    for frames, m, n in ((1, 39, 784), (67, 5, 33), (3, 301, 4099)):
        x, y, A = (torch.ones(shape).to(device) for shape in ((frames, n), (frames, m), (m, n)))
        stepped = gradient_step(x, y, A, 1 / m).cpu()
        torch.testing.assert_close(stepped, torch.full((frames, n), 2.0 - n), rtol=1e-4, atol=0)

    deadline, done = time.monotonic() + seconds, 0
    for case in random.Random(0).sample(TINY_CASES, len(TINY_CASES)):
        decoder = Decoder.from_program(case.program, device=device, threads=1)
        for y in (case.frames(1), torch.tensor(case.frames(5)).to(device)):
            result = decoder.decode(y, history=True)
            fields = (result.image, result.residual, result.status, result.history)
            check(case, *(torch.as_tensor(each).numpy(force=True) for each in fields))
        if device == "cuda":
            _run_in_half_precision(case)
        done += 1
        if time.monotonic() > deadline:
            break
    print(f"Decoded {done} of {len(TINY_CASES)} cases")


def _run_in_half_precision(case) -> None:
    try:
        decoder = Decoder.from_program(case.program, device="cuda", precision="fp16")
    except RuntimeError as error:
        # Some cases hold values beyond half precision, and are rightly refused.
        if "test frame" not in str(error):
            raise
    else:
        decoder.decode(case.frames(5))


if __name__ == "__main__":
    main(sys.argv[1], float(sys.argv[2]))
