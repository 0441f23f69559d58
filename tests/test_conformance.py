"""Every back end that this machine has, against the table in `conformance.py`."""

import numpy as np
import pytest
import torch
from conformance import CASES, DISTINCT_FRAMES, check

from pycsgan.lowering.interpreter import interpret
from pycsgan.runtime.decoder import Decoder
from pycsgan.runtime.engine import instruction_sets

every_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)


def run(case, **options):
    decoder = Decoder.from_program(case.program, **options)
    for count, history in ((1, False), (3, True), (DISTINCT_FRAMES, True), (5, False)):
        result = decoder.decode(case.frames(count), history=history)
        check(case, result.image, result.residual, result.status, result.history)


@every_case
@pytest.mark.parametrize("kernels", instruction_sets())
def test_cpu(case, kernels):
    run(case, kernels=kernels, threads=1)


@every_case
@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_cuda(case):
    run(case, device="cuda")


def test_case_names_are_unique():
    assert len({case.name for case in CASES}) == len(CASES)


@pytest.mark.parametrize("spoiled", range(4), ids=["image", "residual", "status", "history"])
def test_check_notices_one_wrong_value(spoiled):
    case = next(case for case in CASES if case.name == "nested_loops")
    outcome = interpret(case.program, case.frames(3), dtype=torch.float32, history=True)
    results = [np.array(values.tolist()) for values in vars(outcome).values()]
    check(case, *results)
    results[spoiled].flat[-1] += 1 if spoiled == 2 else 0.002
    with pytest.raises(AssertionError):
        check(case, *results)
