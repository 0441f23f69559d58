"""The conformance table on pinned CUDA kernels, since tuning only ever runs the fastest."""

import pytest
import torch
from conformance import CASES, check
from native_runner import HALF_TOLERANCE
from test_conformance import run

import pycsgan

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"),
]

_FAMILIES = (
    ("block", "cluster2", "cluster4", "cluster8", "cluster16"),
    ("layers:x", "layers:y", "layers:z", "layers:f", "overlap:x"),
    ("layers:a", "layers:b", "layers:c", "layers:d", "layers:e", "overlap:b"),
)
# The members of a family share the table out between them.
_SHARES = {
    kernels: CASES[index :: len(family)]
    for family in _FAMILIES
    for index, kernels in enumerate(family)
}


@pytest.mark.parametrize("kernels", _SHARES)
def test_pinned(kernels):
    if kernels.startswith(("cluster", "overlap")) and torch.cuda.get_device_capability() < (9, 0):
        pytest.skip("needs sm_90")
    ran = 0
    for case in _SHARES[kernels]:
        try:
            run(case, device="cuda", kernels=kernels)
            ran += 1
        except ValueError as error:
            if "must fit in shared memory" not in str(error):
                raise
    assert ran > len(_SHARES[kernels]) / 2


@pytest.mark.parametrize("letter", "ABCDE")
def test_tensor_cores(letter):
    placement = {"device": "cuda", "precision": "fp16", "kernels": f"layers:{letter}"}
    for case in CASES:
        if case.name.startswith(("conv", "dense")):
            decoder = pycsgan.Decoder.from_program(case.program, **placement)
            result = decoder.decode(case.frames(5))
            check(case, result.image, result.residual, result.status, tolerance=HALF_TOLERANCE)


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_tuning_passes_over_no_kernels(capfd, precision):
    pycsgan.load("mnist-5", device="cuda", precision=precision)
    assert "passed over" not in capfd.readouterr().err
