"""`Decoder.stream`, and warm starts. `native/interface_checks.c` has more on the queue itself."""

import dataclasses
import gc
import itertools
import sys
import threading

import numpy as np
import pytest
import torch
from native_runner import run
from small_decoders import READINGS, running_sum, small_decoder
from torch import nn

from pycsgan import Decoder, FrameWarning, Status, admm, npgd, operators, pgd
from pycsgan.lowering.builder import ProgramBuilder
from pycsgan.lowering.interpreter import interpret
from pycsgan.runtime.program import Op

DECODER = small_decoder()
Y = np.random.default_rng(0).standard_normal((40, READINGS)).astype(np.float32)
IMAGES = np.array([DECODER.decode(y).image for y in Y])


def images_of(stream):
    return np.array([frame.image for frame in stream])


@pytest.mark.parametrize("size", [1, 5, READINGS, 7, 1000])
def test_chunks_of_any_size_give_the_frames_of_single_calls(size):
    chunks = np.split(Y.ravel(), range(size, Y.size, size))
    with DECODER.stream([[], *chunks], capacity=3) as stream:
        frames = list(stream)
    assert [frame.sequence for frame in frames] == list(range(len(Y)))
    np.testing.assert_array_equal(images_of(frames), IMAGES)
    for frame, alone in zip(frames, map(DECODER.decode, Y), strict=True):
        assert (frame.residual, frame.status, frame.warm) == (alone.residual, alone.status, False)
    assert dataclasses.astuple(stream.stats)[:7] == (40, 40, 0, 0, 0, 0, 3)


def test_chunks_of_any_form_give_the_same_frames():
    chunks = [Y[:2], Y[2].astype(">f8"), Y[3, :, None], torch.tensor(Y[4]), Y[5].tolist()]
    chunks += [np.asfortranarray(Y[6:9]), *Y[9]]
    np.testing.assert_array_equal(images_of(DECODER.stream(chunks)), IMAGES[:10])
    np.testing.assert_array_equal(images_of(DECODER.stream(Y)), IMAGES)


def test_a_backlog_can_be_decoded_in_batches():
    frames = list(DECODER.stream([Y], batch=16))
    np.testing.assert_allclose(images_of(frames), IMAGES, atol=1e-5)
    assert len({frame.decode_time for frame in frames}) <= 3


def test_counts_keep_their_digits_and_floats_that_lost_them_are_flagged():
    counts = np.tile([2**30 + 3, 2**30 + 5], 5)
    chunks = [counts, counts.astype(np.float32), counts.astype(">u4")]
    frames = list(running_sum().stream(chunks, batch=3))
    assert [frame.status for frame in frames] == [Status.OK, Status.IMPRECISE, Status.OK]
    assert (images_of(frames)[::2] == -2).all()


def test_a_full_stream_holds_the_producer_back_and_says_how_much_it_took():
    with DECODER.stream(capacity=2) as stream:
        assert stream.pop(timeout=0) is None
        assert stream.push(Y[:3], timeout=0.03) == 2 * READINGS
        assert stream.stats.held_back > 0
        assert stream.pop().sequence == 0
        assert stream.push(Y[2]) == READINGS
        stream.finish()
        np.testing.assert_array_equal(images_of(stream), IMAGES[1:3])
        with pytest.raises(EOFError):
            stream.pop()
        with pytest.raises(ValueError, match="finished"):
            stream.push(Y[0])
    with pytest.raises(ValueError, match="closed"):
        stream.pop()


def test_dropping_keeps_the_newest_frames_and_counts_the_rest():
    frames = list(stream := DECODER.stream([Y], capacity=4, overrun="drop"))
    assert [frame.sequence for frame in frames] == [36, 37, 38, 39]
    np.testing.assert_array_equal(images_of(frames), IMAGES[36:])
    assert (stream.stats.dropped, stream.stats.held_back) == (36, 0)


def test_the_statistics_are_those_of_the_frames():
    with DECODER.stream([Y] * 10, deadline=1e-9) as stream:
        latencies = [frame.latency for frame in stream]
    stats = stream.stats
    exact = np.quantile(latencies, [0.5, 0.99, 1], method="inverted_cdf")
    ratios = np.array([stats.latency_p50, stats.latency_p99, stats.latency_max]) / exact
    assert ((ratios >= 1) & (ratios <= [1.016, 1.016, 1])).all()
    assert stats.late == 400
    assert len(list(patient := DECODER.stream([Y], deadline=1e6))) == 40
    assert patient.stats.late == 0


def test_a_partial_last_frame_is_reported():
    with pytest.warns(FrameWarning, match="2 of 6 readings"):
        assert len(list(DECODER.stream([Y.ravel()[:8]]))) == 1
    with DECODER.stream() as stream:
        stream.push(Y[0, :3])
        stream.finish()
        with pytest.warns(FrameWarning, match="3 of 6 readings"), pytest.raises(EOFError):
            stream.pop()


@pytest.mark.parametrize("kind", [bytes, bytearray])
def test_bytes_are_not_taken_for_readings(kind):
    for chunks in (kind(Y.tobytes()), [kind(Y.tobytes())]):
        with pytest.raises(TypeError, match="frombuffer"):
            list(DECODER.stream(chunks))


@pytest.mark.parametrize("failure", [OSError, EOFError])
def test_a_failing_source_raises_after_its_frames(failure):
    def chunks():
        yield Y[:3]
        raise failure("unplugged")

    frames = iter(DECODER.stream(chunks()))
    assert len(list(itertools.islice(frames, 3))) == 3
    with pytest.raises(failure, match="unplugged"):
        next(frames)


def test_leaving_the_loop_ends_the_feeding_thread():
    before = set(threading.enumerate())
    for _ in DECODER.stream(itertools.repeat(Y)):
        (feeder,) = set(threading.enumerate()) - before
        break
    gc.collect()
    feeder.join(60)
    assert not feeder.is_alive()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"capacity": 0}, "capacity"),
        ({"capacity": 2**40}, "capacity"),
        ({"capacity": 2, "batch": 3}, "batch"),
        ({"overrun": "skip"}, "'wait' or 'drop'"),
        ({"deadline": 0}, "deadline"),
        ({"warm_start": True, "batch": 2}, "one at a time"),
        ({"chunks": [Y.T]}, "transpose"),
        ({"chunks": Y.T}, "transpose"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        list(DECODER.stream(**options))


def test_one_thread_cannot_hang_itself_and_ctrl_c_fork_and_exit_are_clean(tmp_path):
    script = """import itertools, os, signal, threading, numpy as np, pycsgan
decoder = pycsgan.load("mnist-5", threads=1)
stream, y = decoder.stream(capacity=2), np.zeros((3, decoder.readings))
try:
    stream.push(y)
except ValueError as error:
    print("no other thread" in str(error), stream.stats.pushed, flush=True)
if os.fork() == 0:
    try:
        stream.pop()
    except ValueError as error:
        print("fork" in str(error), len(list(decoder.stream([y]))), flush=True)
    del stream
    os._exit(0)
print(os.wait()[1])
signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    threading.Timer(0.05, os.kill, [os.getpid(), signal.SIGINT]).start()
    stream.pop()
except KeyboardInterrupt:
    print("stopped")
running = decoder.stream(itertools.repeat(y), overrun="drop")
running.pop()"""
    done = run([sys.executable, "-c", script], cwd=tmp_path, timeout=120)
    assert done.stdout.split() == ["True", "0", "True", "3", "0", "stopped"]


SHAPE = (4, 4)
with torch.random.fork_rng(devices=[]):
    torch.manual_seed(0)
    GENERATOR = nn.Sequential(nn.Linear(3, 16), nn.Tanh(), nn.Unflatten(1, SHAPE))
    INVERSE = nn.Sequential(nn.Flatten(), nn.Linear(16, 3))
    SCENES = GENERATOR(torch.randn(3) + 0.1 * torch.randn(5, 3)).detach().numpy()
DENSE = np.random.default_rng(0).standard_normal((8, 16)) / 4
HADAMARD = operators.hadamard(SHAPE, 8) * 0.25
SEARCH = {"latent": 3, "lr": 0.1, "optimizer": "sgd", "threads": 1}
SOLVERS = {
    "npgd": lambda k: npgd.compile(GENERATOR, INVERSE, DENSE, SHAPE, iterations=k, threads=1),
    "npgd-adjoint": lambda k: npgd.compile(
        GENERATOR, INVERSE, HADAMARD, SHAPE, iterations=k, start="adjoint", threads=1
    ),
    "pgd": lambda k: pgd.compile(GENERATOR, HADAMARD, SHAPE, iterations=k, inner=3, **SEARCH),
    "descent": lambda k: pgd.compile_latent(GENERATOR, DENSE, SHAPE, iterations=k, **SEARCH),
    "admm": lambda k: admm.compile(admm.Wavelet(), HADAMARD, iterations=k, tolerance=0, threads=1),
}


@pytest.mark.parametrize("solver", SOLVERS)
def test_a_warm_start_carries_the_iteration_on(solver):
    short, long = SOLVERS[solver](2), SOLVERS[solver](4)
    y = short.measure(SCENES[0])
    cold, warm = short.stream([y, y], warm_start=True)
    assert (cold.warm, warm.warm) == (False, True)
    np.testing.assert_array_equal(cold.image, short(y))
    np.testing.assert_allclose(warm.image, long(y), atol=1e-5)
    assert np.abs(warm.image - cold.image).max() > 1e-4


@pytest.mark.parametrize("solver", SOLVERS)
def test_warm_frames_match_the_reference_and_a_bad_one_leaves_no_trace(solver):
    decoder, state = SOLVERS[solver](2), {}
    y = decoder.measure(SCENES)
    y[2, 0] = np.nan
    frames = list(decoder.stream([y], warm_start=True))
    expected = [interpret(decoder.program, row[None], state=state).images[0] for row in y]
    np.testing.assert_allclose(images_of(frames), np.array(expected), atol=1e-5)
    assert [frame.warm for frame in frames] == [False, True, True, False, True]
    np.testing.assert_array_equal(frames[3].image, decoder(y[3]))


def test_a_reset_survives_the_dropping_of_its_frame():
    with running_sum().stream(capacity=1, overrun="drop", warm_start=True) as stream:
        totals = []
        for frames, resets in ((1, False), (3, False), (3, True), (1, False)):
            if resets:
                stream.reset()
            stream.push([1, 0] * 5 * frames)
            totals.append(stream.pop().image[0])
    assert totals == [1, 2, 1, 2]


def test_a_program_that_keeps_nothing_refuses_a_warm_start_and_a_wrong_state_is_invalid():
    builder = ProgramBuilder(np.eye(2), (2,))
    program = builder.finish(builder.compute(Op.MAP, 2, builder.readings))
    with pytest.raises(ValueError, match="has no warm start"):
        Decoder.from_program(program).stream(warm_start=True)
    *steps, keep = running_sum().program.instructions
    for ending, cause in (([], "would recall 5"), ([dataclasses.replace(keep, count=1)], "at 0")):
        with pytest.raises(ValueError, match=cause):
            Decoder.from_program(
                dataclasses.replace(running_sum().program, instructions=steps + ending)
            )
