"""The conformance table on pinned CUDA kernels, since tuning only ever runs the fastest."""

import numpy as np
import pytest
import torch
from conformance import CASES, check
from cuda_kernels import (
    DIRECT,
    FLOAT32_ERROR,
    FLOAT_FAMILIES,
    FUSED,
    HALF,
    HALF_FAMILY,
    LONG_SUM,
    SPLIT,
    TANGLES,
    TILED,
    gpu_can_run,
    long_sum_error,
)
from native_runner import HALF_TOLERANCE
from test_conformance import run

import pycsgan

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"),
]

# The members of a family share the table out between them.
_SHARES = {
    kernels: CASES[index :: len(family)]
    for family in FLOAT_FAMILIES
    for index, kernels in enumerate(family)
}


@pytest.mark.parametrize("kernels", _SHARES)
def test_pinned(kernels):
    if not gpu_can_run(kernels):
        pytest.skip("needs a later GPU")
    ran = 0
    for case in _SHARES[kernels]:
        try:
            run(case, device="cuda", kernels=kernels)
            ran += 1
        except ValueError as error:
            if "must fit in shared memory" not in str(error):
                raise
    assert ran > len(_SHARES[kernels]) / 2


@pytest.mark.parametrize(("index", "kernels"), list(enumerate(HALF_FAMILY)))
def test_half_precision(index, kernels):
    placement = {"device": "cuda", "precision": "fp16", "kernels": kernels}
    products = [case for case in CASES if case.name.startswith(("conv", "dense"))]
    for case in products[index % 3 :: 3]:
        result = pycsgan.Decoder.from_program(case.program, **placement).decode(case.frames(5))
        check(case, result.image, result.residual, result.status, tolerance=HALF_TOLERANCE)


@pytest.mark.parametrize("kernels", ["layers:g", "layers:m"])
def test_split_products_are_as_exact_as_float32(kernels):
    if not gpu_can_run(kernels):
        pytest.skip("needs a later GPU")
    decoder = pycsgan.Decoder.from_program(LONG_SUM.program, device="cuda", kernels=kernels)
    assert long_sum_error(decoder.decode(LONG_SUM.frames(3)).image) < FLOAT32_ERROR


@pytest.mark.parametrize("case", TANGLES, ids=lambda case: case.name)
def test_small_steps_side_by_side(case):
    run(case, device="cuda", kernels="layers:x")


@pytest.mark.parametrize("letter", DIRECT + TILED + FUSED + SPLIT + HALF)
def test_overlap_changes_no_bit(letter):
    if not gpu_can_run("overlap:x"):
        pytest.skip("needs a later GPU")
    placement = {"device": "cuda", "precision": "fp16" if letter in HALF else "fp32"}
    (npgd,) = (case for case in CASES if case.name == "npgd-preconditioned")
    for program in (pycsgan.load("mnist-5").program, npgd.program):
        apart, overlapped = (
            pycsgan.Decoder.from_program(program, kernels=f"{path}:{letter}", **placement)
            for path in ("layers", "overlap")
        )
        for seed, frames in enumerate((1, 1, 3, 200)):
            y = np.random.default_rng(seed).standard_normal((frames, apart.readings))
            np.testing.assert_array_equal(overlapped.decode(y).image, apart.decode(y).image)


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_tuning_passes_over_no_kernels(capfd, precision):
    pycsgan.load("mnist-5", device="cuda", precision=precision)
    assert "passed over" not in capfd.readouterr().err
