"""The conformance table on pinned CUDA kernels, since tuning only ever runs the fastest."""

import pytest
import torch
from conformance import CASES
from test_conformance import run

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
