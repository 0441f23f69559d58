"""A decoder inside a host program: imports, threads, fork, pickle and Ctrl-C."""

import ctypes.util
import pickle
import platform
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from native_runner import run

import pycsgan
from pycsgan.runtime.engine import usable_cores
from pycsgan.runtime.program import NONE, Instruction, Op, Program


@pytest.fixture(scope="module")
def frames():
    decoder = pycsgan.load("mnist-5", threads=1)
    y = decoder.measure(np.random.default_rng(0).random((100, *decoder.shape)))
    return y, decoder.decode(y).image


def run_script(script, folder):
    return run([sys.executable, "-c", script], cwd=folder, timeout=120).stdout.strip()


def test_loading_and_decoding_import_only_numpy(tmp_path):
    script = """import sys
from pycsgan import npgd, pgd
decoder = npgd.load("mnist-5")
decoder.decode(decoder.measure([0.0] * 784))
print(sorted({"torch", "scipy", "PIL", "matplotlib", "tqdm"} & sys.modules.keys()))"""
    assert run_script(script, tmp_path) == "[]"


@pytest.mark.parametrize("threads", [2, 3, 16])
def test_the_number_of_threads_changes_no_bit(frames, threads):
    y, expected = frames
    decoder = pycsgan.load("mnist-5", threads=threads)
    np.testing.assert_array_equal(decoder.decode(y).image, expected)


@pytest.mark.skipif(sys.platform != "linux" or usable_cores() < 2, reason="needs Linux's affinity")
def test_a_helper_keeps_off_the_callers_core_and_within_what_the_host_allows(tmp_path):
    script = """import os, time, numpy, pycsgan
first, second = sorted(os.sched_getaffinity(0))[:2]
os.sched_setaffinity(0, {first, second})
others = set(os.listdir("/proc/self/task"))
decoder = pycsgan.load("mnist-5", threads=2)
(helper,) = map(int, set(os.listdir("/proc/self/task")) - others)
def decode_once_it_sleeps():
    while open(f"/proc/self/task/{helper}/stat").read().split(") ")[1][0] != "S":
        time.sleep(0.01)
    decoder.decode([[0.0] * 39] * 8)
decode_once_it_sleeps()
(left,) = os.sched_getaffinity(helper)
os.sched_setaffinity(0, {left})  # The host takes the other core from the whole process.
decode_once_it_sleeps()
assert os.sched_getaffinity(helper) == {left}
print("kept")"""
    assert run_script(script, tmp_path) == "kept"


def test_four_threads_can_share_a_decoder(frames):
    y, expected = frames
    decoder = pycsgan.load("mnist-5", threads=2)
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda shift: decoder.decode(np.roll(y, shift, 0)).image, range(12))
    for shift, images in enumerate(results):
        np.testing.assert_array_equal(images, np.roll(expected, shift, 0))


def test_a_pickled_decoder_is_the_same(frames):
    y, expected = frames
    decoder = pickle.loads(pickle.dumps(pycsgan.load("mnist-5", threads=3)))
    assert decoder.threads == 3
    np.testing.assert_array_equal(decoder.decode(y).image, expected)


def test_a_forked_child_can_decode_and_can_drop_an_unused_decoder(tmp_path):
    script = """import os, numpy as np, pycsgan
decoder, unused = (pycsgan.load("mnist-5", threads=3) for _ in range(2))
y = np.random.default_rng(0).standard_normal((60, decoder.readings))
expected = decoder.decode(y).image
if os.fork() == 0:
    del unused
    os._exit(0 if (decoder.decode(y).image == expected).all() else 1)
print(os.wait()[1], (decoder.decode(y).image == expected).all())"""
    assert run_script(script, tmp_path) == "0 True"


def test_a_child_forked_in_the_middle_of_a_decode_can_decode(tmp_path):
    script = """import os, threading, numpy as np, pycsgan
decoder = pycsgan.load("mnist-5", threads=3)
y = np.random.default_rng(0).standard_normal((60, decoder.readings))
expected, done = decoder.decode(y).image, threading.Event()
def keep_decoding():
    while not done.is_set():
        decoder.decode(y)
threading.Thread(target=keep_decoding).start()
for _ in range(5):
    if os.fork() == 0:
        os._exit(0 if (decoder.decode(y).image == expected).all() else 1)
    print(os.wait()[1])
done.set()"""
    assert run_script(script, tmp_path).split() == ["0"] * 5


def test_python_exits_cleanly_while_daemon_threads_decode(tmp_path):
    script = """import threading, numpy as np, pycsgan
decoder, started = pycsgan.load("mnist-5", threads=1), threading.Semaphore(0)
def keep_decoding(frames):
    while True:
        decoder.decode(np.zeros((frames, decoder.readings)))
        started.release()
for frames in (1, 2, 200):
    threading.Thread(target=keep_decoding, args=[frames], daemon=True).start()
print(all(started.acquire() for _ in range(20)))"""
    assert run_script(script, tmp_path) == "True"


@pytest.mark.parametrize("threads", [1, 2])
def test_ctrl_c_stops_a_decode_that_would_take_hours(tmp_path, threads):
    script = f"""import dataclasses, os, signal, threading, numpy as np, pycsgan
from pycsgan.runtime.program import Instruction, Op
program = pycsgan.load("mnist-5").program
loop = Instruction(Op.REPEAT, count=2**22, length=len(program.instructions))
steps = [loop] + [s if s.op != Op.SNAPSHOT else Instruction(Op.MAP, program.residual)
                  for s in program.instructions]
endless = dataclasses.replace(program, instructions=steps)
decoder = pycsgan.Decoder.from_program(endless, threads={threads})
signal.signal(signal.SIGINT, signal.default_int_handler)
for attempt in range(2):
    try:
        threading.Timer(0.1, os.kill, [os.getpid(), signal.SIGINT]).start()
        decoder(np.zeros((100, decoder.readings), "f4"))
    except KeyboardInterrupt:
        print("stopped")"""
    assert run_script(script, tmp_path).split() == ["stopped"] * 2


@pytest.mark.skipif(sys.platform != "linux", reason="reads the address space's size from /proc")
def test_a_widely_padded_convolution_reserves_its_padding_once(tmp_path):
    script = """import resource, numpy as np, pycsgan
from pycsgan.runtime.program import Geometry, Instruction, Op, Program
geometry = Geometry((1, 1, 1), (2, 2, 1), stride=(2800, 2800))
steps = [Instruction(Op.CONV, 1, 0, weight=0, geometry=geometry)]
program = Program((4,), [1, 4], [np.ones(1), np.eye(4)[0]], steps, 0, 1, 0, -1, 0, 1)
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + 200_000_000,) * 2)
print(pycsgan.Decoder.from_program(program, threads=1)([[2], [3]]).tolist())"""
    assert run_script(script, tmp_path) == str([[2.0, 0.0, 0.0, 0.0], [3.0, 0.0, 0.0, 0.0]])


def test_the_callers_floating_point_mode_is_kept():
    decoder = pycsgan.load("mnist-5")
    denormal = np.full(decoder.readings, 1e-40, np.float32)
    np.testing.assert_array_equal(
        decoder.decode(denormal).image, decoder.decode(0 * denormal).image
    )
    assert (denormal * np.float32(0.5)).view(np.int32).all()


@pytest.mark.parametrize("threads", [1, 3])
def test_denormal_weights_and_readings_count_as_zero_on_every_thread(threads):
    size, tiny = 512, 1e-39
    weight = np.full((size, size), tiny)
    weight[0, 0] = 1e38
    steps = [Instruction(Op.DENSE, 1, 0, weight=0), Instruction(Op.MAP, 2)]
    program = Program(
        (size,), [size, size, 1], [weight, np.zeros(size)], steps, 0, 1, 2, NONE, 1, 1
    )
    y = np.full((200, size), 1e17, np.float32)
    y[:, 0] = tiny
    assert not pycsgan.Decoder.from_program(program, threads=threads)(y).any()


def test_the_callers_rounding_mode_is_kept_and_changes_no_bit(frames):
    y, expected = frames
    upward = {"x86_64": 0x800, "aarch64": 0x400000, "arm64": 0x400000}[platform.machine()]
    libm = ctypes.CDLL(ctypes.util.find_library("m"))
    one, speck = np.ones(16, np.float32), np.float32(1e-20)
    assert libm.fesetround(upward) == 0
    try:
        images = pycsgan.load("mnist-5", threads=2).decode(y).image
        rounds_up = one + speck > one
    finally:
        libm.fesetround(0)
    assert rounds_up.all()
    np.testing.assert_array_equal(images, expected)
