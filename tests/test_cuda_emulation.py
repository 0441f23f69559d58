"""Runs the CUDA back end's own source on the CPU, under sanitizers. See `emulation/`.

This checks logic only. It is not a run on a GPU, and says nothing about speed.
"""

import functools
import os
import re
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pytest
from conformance import CASES, TINY_CASES, Case
from conformance_instructions import READINGS, mixture, start
from cuda_kernels import (
    DIRECT,
    FLOAT32_ERROR,
    HALF,
    LONG_SUM,
    SPLIT,
    TANGLES,
    TILED,
    long_sum_error,
)
from native_runner import (
    HALF_TOLERANCE,
    ROOT,
    WITHOUT_CPU,
    build,
    check_cases,
    check_interface,
    decode_files,
    run,
)

from pycsgan.lowering.interpreter import interpret
from pycsgan.runtime.fileformat import deserialize, serialize
from pycsgan.runtime.program import Activation, Op, Status

pytestmark = pytest.mark.native

BY_NAME = {case.name: case for case in CASES}
PRODUCT_CASES = [case for case in TINY_CASES if case.name.startswith(("conv", "dense", "data"))]
# What the table calls large, but for single products and wide networks: operators, ADMM, long maps.
MEDIUM_CASES = [
    case for case in CASES if case.large and not re.search(r"^(conv|dense|data)|wide", case.name)
]
# Between them they span several tiles in rows, in columns and in depth, all of them ragged.
LARGE_CASES = [
    BY_NAME[name]
    for name in (
        "conv-4x4-stride2-ragged",
        "conv_transposed-4x4-stride2-ragged",
        "conv_transposed-3x3-thin",
        "dense-1500to130",
        "data_step-130x1089-preconditioned",
    )
]


def everything(random):
    """Every kind of barrier, with enough data for several warps to meet at each."""
    builder = start(random, 300)
    hidden = mixture(builder, random, 1200)
    weight = random.standard_normal((300, 1200)) / 35
    x = builder.compute(Op.DENSE, 300, hidden, weight=weight, activation=Activation.TANH)
    builder.write(Op.SNAPSHOT, src=x)
    # One small step reads what other warps wrote, and a product overwrites what it has just read.
    once = builder.compute(Op.GATHER, 300, x, table=random.permutation(300))
    shuffled = builder.compute(Op.GATHER, 300, once, table=random.permutation(300), addend=x)
    builder.write(Op.DENSE, x, hidden, weight=weight[::-1], residual=shuffled)
    matrix = random.standard_normal((READINGS, 300)) / 17
    fields = {"aux": [builder.readings], "weight": matrix, "table": matrix, "scale": 0.5}
    return builder.finish(builder.compute(Op.DATA_STEP, 300, x, **fields))


def long_loops(random, outer=3, inner=(140, 40)):
    """Loops that need several graphs, with passes left over. Every pass shows in the image."""
    builder = start(random, 5)
    x = builder.write(Op.MAP, builder.buffer(5), mixture(builder, random, 5))
    with builder.repeat(outer):
        for count in inner:
            with builder.repeat(count):
                builder.write(Op.MAP, x, x, bias=[1.0])
                builder.write(Op.MAP, x, x, scale=0.999)
        builder.write(Op.SNAPSHOT, src=x)
    return builder.finish(x)


def counted_passes(random):
    """Twice, counts the passes of a loop of nine that settles after four.

    That breaks the promise of REPEAT's src, so that leaving early shows in the image.
    """
    builder = start(random, 1)
    passes, left = builder.write(Op.MAP, builder.buffer(1)), builder.buffer(1)
    with builder.repeat(2):
        builder.write(Op.MAP, left, bias=[4.0])
        with builder.repeat(9, left):
            builder.write(Op.MAP, left, left, bias=[-1.0])
            builder.write(Op.MAP, passes, passes, bias=[1.0])
        builder.write(Op.SNAPSHOT, src=passes)
    return builder.finish(passes)


def amplified(random, gain, weight_scale=1.0):
    """A dense layer on `gain` times the readings."""
    builder = start(random, 6)
    loud = builder.compute(Op.MAP, READINGS, builder.readings, scale=gain)
    weight = weight_scale * random.standard_normal((6, READINGS))
    return builder.finish(builder.compute(Op.DENSE, 6, loud, weight=weight))


EVERYTHING = Case("everything", everything)


def at_four(kernels):
    """These kernels for 2 to 4 frames. Each batch size is self-tested, so the rest are cheap."""
    return f"block,{kernels},block"


@dataclass(frozen=True)
class Emulator:
    runner: Path
    folder: Path

    def options(self, kernels, **machine):
        machine = {"threads": 64} | machine  # A thread costs time even when it has no work.
        variables = {f"CSGAN_EMULATED_{name.upper()}": str(v) for name, v in machine.items()}
        precision = "fp16" if set(kernels) & set(HALF) else "fp32"
        env = os.environ | variables | {"TSAN_OPTIONS": "halt_on_error=1"}
        return {"device": "cuda", "kernels": kernels, "precision": precision, "env": env}

    def check(self, cases, kernels, frames, **machine):
        options = self.options(kernels, **machine)
        if options["precision"] == "fp16":
            options["tolerance"] = HALF_TOLERANCE
        return check_cases(self.runner, self.folder, cases, frames, **options)

    def write(self, case):
        path = self.folder / f"{case.name}.csgan"
        path.write_bytes(serialize(case.program))
        return path

    def decode(self, case, readings, kernels, **machine):
        """The bytes of the images, residuals, statuses and history, as int32."""
        path = self.write(case)
        readings.astype(np.float32).tofile(f"{path}.in")
        Path(f"{path}.out").unlink(missing_ok=True)
        decode_files(self.runner, [path], **self.options(kernels, **machine))
        return np.fromfile(f"{path}.out", np.int32)

    def call(self, check, case=None, kernels="", **machine):
        """Runs one of the checks in `emulation/checks.cpp`."""
        program = self.runner.parents[1] / "emulation" / "csgan_cuda_checks"
        arguments = [self.write(case), kernels] if case else []
        return run([program, check, *arguments], env=self.options("", **machine)["env"]).stdout


def make_emulator(factory, sanitizers):
    folder = factory.mktemp("emulation")
    definitions = {"CSGAN_CUDA": "EMULATED", "CSGAN_SANITIZE": sanitizers} | WITHOUT_CPU
    return Emulator(build(folder / "build", **definitions), folder)


@pytest.fixture(scope="module")
def asan(tmp_path_factory):
    return make_emulator(tmp_path_factory, "address,undefined")


@pytest.fixture(scope="module")
def tsan(tmp_path_factory):
    return make_emulator(tmp_path_factory, "thread")


@pytest.mark.parametrize(
    ("kernels", "frames", "machine"),
    [
        ("block", 3, {}),
        ("block,cluster4,block", 2, {"reversed": 1}),
        ("overlap:x,block", 1, {"reversed": 1}),
        (at_four("layers:c"), 3, {}),
    ],
)
def test_conformance_table(asan, kernels, frames, machine):
    asan.check(TINY_CASES + MEDIUM_CASES, kernels, frames, **machine)


def test_conformance_table_on_tensor_cores(asan):
    asan.check(TINY_CASES, at_four("overlap:B"), 3)


def test_rest_of_conformance_table(asan):
    rest = [case for case in CASES if case.large and case not in MEDIUM_CASES + LARGE_CASES]
    asan.check(rest, "layers:z", 1, sms=1)


@pytest.mark.parametrize(("index", "letter"), list(enumerate(DIRECT + TILED + SPLIT + HALF)))
def test_each_product_kernel(asan, index, letter):
    cases = PRODUCT_CASES[index % 3 :: 3] + LARGE_CASES
    asan.check(cases, at_four(f"overlap:{letter}"), 3, reversed=index % 2)


def test_fused_data_step(asan):
    asan.check([case for case in CASES if case.name.startswith("data_step")], "overlap:f", 11)


@pytest.mark.parametrize(("kernels", "threads"), [("block", 512), ("cluster16,block", 128)])
def test_one_launch_with_many_threads(asan, kernels, threads):
    cases = [*TINY_CASES[::9], *LARGE_CASES, BY_NAME["npgd-preconditioned"]]
    asan.check(cases, kernels, 1, threads=threads)


@pytest.mark.parametrize("letter", "xyz")
def test_layouts_for_as_many_multiprocessors_as_an_h100(asan, letter):
    cases = [*PRODUCT_CASES[::5], BY_NAME["dense-1500to130"]]
    asan.check(cases, f"overlap:{letter},block", 1, sms=132, threads=32)


def test_small_steps_that_run_side_by_side_do_not_race(asan, tsan):
    asan.check(TANGLES, "overlap:g", 2, sms=1)
    tsan.check(TANGLES, "layers:x", 1, sms=1)


def test_split_products_are_as_exact_as_float32(asan):
    results = asan.decode(LONG_SUM, LONG_SUM.frames(3), at_four("layers:j"))
    assert long_sum_error(results[: 3 * 24].view(np.float32).reshape(3, 24)) < FLOAT32_ERROR


def test_tensor_cores_of_sm_75(asan):
    asan.check(PRODUCT_CASES[::3], at_four("layers:C"), 2, gpu="sm_75")


@pytest.mark.parametrize("kernels", ["", "block", "layers:f", "layers:z", "layers:b"])
def test_more_frames_than_the_workspace_holds(asan, kernels):
    names = ["data_step-17x9-preconditioned", "conv-3x3", "bad_frames", "nested_loops"]
    asan.check([BY_NAME[name] for name in names], kernels, 37, gpu="sm_75")


@pytest.mark.parametrize("kernels", ["block", "layers:x"])
def test_long_loops(asan, kernels):
    asan.check([Case("long_loops", long_loops)], kernels, 2)


@pytest.mark.parametrize("kernels", ["cluster2", "layers:z", "layers:f", "layers:a", "layers:E"])
def test_order_of_blocks_changes_no_bit(asan, kernels):
    readings = EVERYTHING.frames(5)
    forward = asan.decode(EVERYTHING, readings, kernels)
    np.testing.assert_array_equal(asan.decode(EVERYTHING, readings, kernels, reversed=1), forward)


@pytest.mark.parametrize("kernels", ["block,cluster8,block", at_four("layers:C")])
def test_bundled_decoder_keeps_its_quality(asan, kernels):
    data = ROOT / "pycsgan" / "data"
    program = deserialize((data / "mnist-5.csgan").read_bytes())
    digits = np.load(data / "mnist-digits.npy")[:4].reshape(4, -1) / 255
    readings = digits @ program.constants[program.matrix].reshape(-1, digits.shape[1]).T
    results = asan.decode(Case("mnist-5", lambda _: program), readings, kernels, threads=128)
    emulated = results[: digits.size].view(np.float32).reshape(digits.shape)
    reference = interpret(program, readings).images.numpy().reshape(digits.shape)
    errors = [np.square(images - digits).mean(axis=1) for images in (emulated, reference)]
    assert np.abs(10 * np.log10(errors[0] / errors[1])).max() < 0.05


def test_half_precision_overflow_is_a_status_of_its_own_frame(asan):
    case = Case("amplified", lambda random: amplified(random, gain=1000))
    quiet = case.frames(4)
    loud = quiet.copy()
    loud[1, 3], loud[2, 0] = 66, np.nan
    statuses = slice(4 * 7, 4 * 8)
    clean, spoiled = (asan.decode(case, readings, "layers:A") for readings in (quiet, loud))
    assert list(spoiled[statuses]) == [Status.OK, Status.OVERFLOW, Status.INVALID_INPUT, Status.OK]
    np.testing.assert_array_equal(spoiled[:24].reshape(4, 6)[::3], clean[:24].reshape(4, 6)[::3])
    assert asan.decode(case, loud, "layers:a")[statuses][1] == Status.OK


def test_half_precision_takes_weights_of_any_size(asan):
    cases = [
        Case(f"weights-{scale}", lambda random, scale=scale: amplified(random, 1, scale))
        for scale in (1e-12, 1e9)
    ]
    asan.check(cases, "layers:A", 2)


def test_half_precision_refuses_a_model_that_underflows(asan):
    with pytest.raises(AssertionError, match="test frame came out wrong"):
        asan.check([Case("faint", lambda random: amplified(random, 1e-9, 1e9))], "layers:A", 1)


@pytest.mark.parametrize("kernels", ["cluster2", "overlap:y"])
@pytest.mark.parametrize("check", ["streams", "capture", "second-gpu"])
def test_calls_on_streams(asan, check, kernels):
    asan.call(check, BY_NAME["adam"], kernels)


@pytest.mark.parametrize("kernels", ["cluster2,block", "overlap:x"])
def test_streams_warm_starts_and_counts(asan, tsan, kernels):
    for emulator in (asan, tsan):
        program = emulator.runner.with_name("csgan_interface_checks")
        env = emulator.options("", sms=1)["env"]
        check_interface(program, emulator.folder, 12, "cuda", kernels, env=env)


def test_a_streams_copies_overlap_its_kernels(asan):
    asan.call("pipeline", BY_NAME["adam"], "block")


@pytest.mark.parametrize("kernels", ["cluster2", "layers:x"])
def test_long_decode_has_small_graphs_and_can_be_interrupted(asan, kernels):
    case = Case("longer_loops", lambda random: long_loops(random, outer=5, inner=[400]))
    asan.call("long-decode", case, kernels)


@pytest.mark.parametrize("kernels", ["cluster2", "overlap:x"])
def test_settled_loop_is_left_unless_there_is_a_history(tsan, kernels):
    tsan.call("settling", Case("counted_passes", counted_passes), kernels)


def test_tuning_is_silent_when_every_candidate_works(asan):
    assert asan.check([BY_NAME["conv-3x3"]], "", 1, sms=1) == ""


@pytest.mark.parametrize(
    ("fault", "cause"),
    [("refused", "CUDA failed in cudaLaunchKernelEx"), ("lost", "test frame came out wrong")],
)
def test_tuning_passes_over_broken_kernels_and_names_them(asan, fault, cause):
    said = asan.check([BY_NAME["conv-3x3"]], "", 1, overlap=fault, sms=1)
    assert re.fullmatch(f'(pycsgan: passed over the CUDA kernels "overlap:.*{cause}.*\n)+', said)


def test_tuning_names_the_kernels_that_made_the_gpu_unusable(asan):
    with pytest.raises(AssertionError, match='while trying the CUDA kernels "overlap:'):
        asan.check([BY_NAME["conv-3x3"]], "", 1, overlap="fatal")


def test_tuning_fails_if_no_kernels_decode_the_test_frame(asan):
    program = BY_NAME["dense-1to33"].program
    constants = list(program.constants)
    constants[program.test_image] = constants[program.test_image] + 1
    wrong = Case("wrong", lambda _: replace(program, constants=constants))
    with pytest.raises(AssertionError, match="test frame came out wrong"):
        asan.check([wrong], "", 1)


def test_tuning_is_kept_and_can_be_pinned(asan):
    asan.call("tuning", BY_NAME["npgd-preconditioned"])


@pytest.mark.parametrize("machine", [{}, {"reversed": 1}])
def test_gradient_step(asan, machine):
    asan.call("gradient-step", **machine)


@pytest.mark.parametrize(
    ("gpu", "kernels", "message"),
    [
        ("no-driver", "", "no NVIDIA driver was found"),
        ("old-driver", "", "supports CUDA 12.4, and this pycsgan was built with CUDA 13.0"),
        ("none", "", "found no GPU"),
        ("sm_70", "", "needs compute capability 7.5"),
        ("sm_75", "cluster8", "clusters need sm_90"),
        ("sm_75", "overlap:x", "overlap needs sm_90"),
        ("sm_90", "avx2", "expected block, cluster2"),
        ("sm_90", "block,", "expected block, cluster2"),
        ("sm_90", "layers:q", "letters must be among xyzabcdefghijklm$"),
        ("sm_75", "layers:g", "letters must be among xyzabcdef$"),
        ("sm_90", "layers:" + "x" * 9, "shapes of layer"),
    ],
)
def test_refusals_name_their_cause(asan, gpu, kernels, message):
    with pytest.raises(AssertionError, match=message):
        asan.check([EVERYTHING], kernels, 1, gpu=gpu)


def test_frame_too_large_for_shared_memory(asan):
    def wide(random):
        builder = start(random, 20_000)
        return builder.finish(mixture(builder, random, 20_000))

    with pytest.raises(AssertionError, match="must fit in shared memory"):
        asan.check([Case("wide", wide)], "block", 1, gpu="sm_75")
    asan.check([Case("wide", wide)], "block", 1)


def test_description(asan):
    assert "gpu 1: CPU emulation, sm_90" in asan.call("describe")
    assert "driver: none\nunavailable: no NVIDIA driver" in asan.call("describe", gpu="no-driver")


@pytest.mark.parametrize("kernels", ["block", "cluster2", *(f"layers:{x}" for x in "xyzfaegmAG")])
def test_no_races(tsan, kernels):
    if kernels.startswith("layers"):
        tsan.check([EVERYTHING], at_four(kernels), 2)
    else:
        names = ["adam", "select", "flags", "maps_in_place", "npgd-1", "resample-up"]
        names.append("detector-interleaved")
        tsan.check([EVERYTHING, *(BY_NAME[name] for name in names)], kernels, 1)


def test_no_races_in_gradient_step(tsan):
    tsan.call("gradient-step")


def barriers():
    """Each barrier in the kernels, with a choice of kernels that passes it."""
    layered = {"layers": "layers:a", "tiled_product": "layers:a", "tensor_product": "layers:g"}
    for path in sorted((ROOT / "csrc" / "cuda" / "kernels").iterdir()):
        for number, line in enumerate(path.read_text().splitlines(), 1):
            if re.search(r"(__syncthreads|sync_cluster)\(\);", line):
                kernels = "cluster2" if "cluster" in line else "block"
                yield f"{path.name}:{number}", layered.get(path.stem, kernels)


@pytest.mark.parametrize(("barrier", "kernels"), list(barriers()))
def test_removing_any_barrier_is_caught(tsan, barrier, kernels):
    if barrier.startswith("data_step"):
        attempt = functools.partial(tsan.call, "gradient-step")
    else:
        attempt = functools.partial(tsan.check, [EVERYTHING], kernels, 1)
    with pytest.raises(AssertionError, match=r"ThreadSanitizer|emulated GPU fault"):
        attempt(skip_barrier=barrier)
