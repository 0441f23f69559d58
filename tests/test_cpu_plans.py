"""The CPU's ways of computing a layer, whichever the cost model would pick.

`kernels="NAME/N"` takes the Nth way for every layer, and shares each layer among the threads.
"""

import functools

import numpy as np
import pytest
from conformance import CASES, DISTINCT_FRAMES, Case, check
from conformance_geometries import random_convolution
from conformance_instructions import PARTS, data_step, dense, product, resample, window

from pycsgan.runtime.decoder import Decoder
from pycsgan.runtime.engine import instruction_sets
from pycsgan.runtime.program import Activation, Op

# More than any layer has: six tiles on each axis in two forms, and the direct ways.
WAYS = 80
WINDOWS = {
    "4x4-stride2": ((14, 12, 5), 9, (4, 4), (2, 2), (1, 1)),
    "5x5-stride2": ((11, 15, 3), 18, (5, 5), (2, 2), (2, 2)),
    "3x3": ((14, 9, 17), 2, (3, 3), (1, 1), (1, 1)),
    "5x4": ((7, 10, 2), 3, (5, 4), (1, 1), (2, 0)),
    "3x7-stride3": ((9, 20, 1), 4, (3, 7), (1, 3), (4, 1)),
    "1d": ((1, 90, 6), 5, (1, 4), (1, 2), (0, 1)),
    "many-blocks": ((46, 70, 20), 9, (4, 3), (2, 1), (1, 1)),
}
# One block of the depth and several, panels of each kind, and more pixels than go at once.
AFTER_RELU = {
    "1to3": dense(Op.DENSE, 1, 3),
    "52to104": dense(Op.DENSE, 52, 104),
    "53to105": dense(Op.DENSE_TRANSPOSED, 53, 105),
    "157to391": dense(Op.DENSE, 157, 391),
    "1x1": window(Op.CONV, (7, 11, 19), 45, (1, 1), (1, 1), (0, 0)),
    "taps": window(Op.CONV_TRANSPOSED, (6, 8, 9), 61, (4, 4), (2, 2), (1, 1)),
}
GATED = {
    "convolution": (window(Op.CONV, (6, 8, 3), 37, (4, 4), (2, 2), (1, 1)), WAYS),
    "several-slabs": (dense(Op.DENSE_TRANSPOSED, 1100, 37), 5),
}


def decode_alike(case, kernels, batches):
    """Checks the results, and that threads change no bit of them."""
    alone, shared = (Decoder.from_program(case.program, kernels=kernels, threads=n) for n in (1, 5))
    for count in batches:
        result = shared.decode(case.frames(count))
        check(case, result.image, result.residual, result.status)
        np.testing.assert_array_equal(result.image, alone.decode(case.frames(count)).image)


@pytest.mark.parametrize("op", [Op.CONV, Op.CONV_TRANSPOSED], ids=lambda op: op.name)
@pytest.mark.parametrize("name", WINDOWS)
def test_every_way_to_convolve(name, op):
    epilogues = [(PARTS[:3], Activation.LEAKY_RELU), (PARTS, Activation.TANH)]
    build = functools.partial(product, window(op, *WINDOWS[name]))
    cases = [Case(name, functools.partial(build, parts=p, activation=a)) for p, a in epilogues]
    sets = instruction_sets()
    for way in range(1, WAYS, 7 if name == "many-blocks" else 1):
        decode_alike(cases[way // len(sets) % 2], f"{sets[way % len(sets)]}/{way}", (1, 2, 7))


@pytest.mark.parametrize("seed", range(40))
def test_convolutions_of_random_geometry(seed):
    case, sets = Case(f"geometry-{seed}", random_convolution), instruction_sets()
    for way in range(1 + seed % 7, WAYS, 7):
        decode_alike(case, f"{sets[way % len(sets)]}/{way}", (1, 2, 7))


@pytest.mark.parametrize("kernels", instruction_sets())
@pytest.mark.parametrize("name", AFTER_RELU)
def test_every_way_to_skip_zeros(name, kernels):
    case = Case(name, functools.partial(product, AFTER_RELU[name], parts=PARTS, sparse=True))
    # A transposed convolution has many more ways, and few of them skip zeros.
    for way in range(1, WAYS if name == "taps" else 9):
        decode_alike(case, f"{kernels}/{way}", (1, 2, DISTINCT_FRAMES))


@pytest.mark.parametrize("kernels", instruction_sets())
@pytest.mark.parametrize(
    "activation", [Activation.IDENTITY, Activation.RELU, Activation.LEAKY_RELU], ids=str
)
@pytest.mark.parametrize("name", GATED)
def test_every_way_to_apply_a_gate(name, activation, kernels):
    kind, ways = GATED[name]
    fields = {"parts": PARTS[:3], "activation": activation, "gated": True}
    case = Case("gate", functools.partial(product, kind, **fields))
    for way in range(1, ways):
        decode_alike(case, f"{kernels}/{way}", (2,))


def test_tiles_overlap_correctly_under_a_long_bias_of_odd_length():
    kind = window(Op.CONV_TRANSPOSED, (10, 4, 1027), 2, (4, 4), (2, 2), (1, 1))
    case = Case("long-bias", functools.partial(product, kind, parts=["bias"]))
    for way in range(1, WAYS, 5):
        decode_alike(case, f"{instruction_sets()[0]}/{way}", (1,))


@pytest.mark.parametrize("kernels", instruction_sets())
def test_a_scaled_sum_rounds_alike_wherever_the_threads_cut_it(kernels):
    kind = resample((9, 7, 3), (20, 7, 3), (2, 2))
    case = Case("scaled-sum", functools.partial(product, kind, parts=["scale", "addend"]))
    decode_alike(case, f"{kernels}/1", (1, 2))


@pytest.mark.parametrize("index", range(len(CASES)), ids=[case.name for case in CASES])
def test_threads_share_the_layers_of_a_frame(index):
    decode_alike(CASES[index], f"{instruction_sets()[0]}/{index + 1}", (1, 2))


@pytest.mark.parametrize("kernels", instruction_sets())
def test_a_matrix_too_large_for_the_table_is_streamed(kernels):
    case = Case("streamed", lambda random: data_step(519, 4099, False, random))
    decode_alike(case, kernels, (1, 3))


@pytest.mark.parametrize("kernels", instruction_sets())
@pytest.mark.parametrize("preconditioned", [False, True])
@pytest.mark.parametrize("shape", [(15, 513), (10, 2048), (21, 4611), (181, 4611)], ids=str)
def test_a_step_rounds_alike_however_its_frames_are_grouped(shape, preconditioned, kernels):
    case = Case("blocks", functools.partial(data_step, *shape, preconditioned))
    decode_alike(case, f"{kernels}/1", (2, 3, 4, 7, 11, DISTINCT_FRAMES))
    decoder = Decoder.from_program(case.program, kernels=f"{kernels}/1", threads=1)
    whole = decoder.decode(case.frames(DISTINCT_FRAMES)).image
    for count in (2, 3, 4, 7, 11, 25):
        np.testing.assert_array_equal(decoder.decode(case.frames(count)).image, whole[:count])


@pytest.mark.parametrize("ending", ["/", "/0", "/x", "/3x", "/-1"])
def test_a_malformed_number_is_refused(ending):
    with pytest.raises(ValueError, match=f"'baseline{ending}', but this processor runs"):
        Decoder.from_program(CASES[0].program, kernels=f"baseline{ending}")
