"""`pycsgan stream`, on pipes and on files that grow."""

import dataclasses
import json
import os
import resource
import shlex
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest
from small_decoders import running_sum

from pycsgan import Decoder, files
from pycsgan.cli import main
from pycsgan.runtime.program import Instruction, Op

COUNTS = np.random.default_rng(0).integers(0, 2**16, (300, 10)).astype(">u2")
IMAGES = COUNTS[:, ::2].astype(np.float32) - COUNTS[:, 1::2]
RAW = "stream camera.csgan --dtype uint16 --byte-order big"


@pytest.fixture(autouse=True)
def rig(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    running_sum().save("camera.csgan")
    COUNTS.tofile("counts.bin")


@pytest.fixture
def stream(capsys):
    def stream(options, code=0, command=RAW):
        assert main(shlex.split(f"{command} {options} --json")) == code
        printed = capsys.readouterr()
        return json.loads(printed.out) | {"stderr": printed.err}

    return stream


def start(options, **keywords):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    command = [sys.executable, "-m", "pycsgan", *shlex.split(f"{RAW} {options}")]
    return subprocess.Popen(command, **pipes | keywords)


def wait_until(condition):
    give_up = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < give_up
        time.sleep(0.002)


def size_of(name):
    return os.path.getsize(name) if os.path.exists(name) else 0


def test_a_growing_file_is_followed_through_writes_that_split_readings(stream):
    data = b"header!" + COUNTS.tobytes()

    def write():
        with open("growing.dat", "ab", buffering=0) as file:
            for offset in range(0, len(data), 1001):
                file.write(data[offset : offset + 1001])
                frames = (file.tell() - 7) // 20
                wait_until(lambda frames=frames: size_of("out.bin") == 20 * frames)

    Path("growing.dat").touch()
    (writer := threading.Thread(target=write, daemon=True)).start()
    facts = stream("growing.dat --skip 7 --limit 300 -o out.bin --status s.csv --deadline-ms 1e6")
    writer.join()
    np.testing.assert_array_equal(np.fromfile("out.bin", "<f4").reshape(-1, 5), IMAGES)
    log = np.genfromtxt("s.csv", delimiter=",", names=True, dtype=None, encoding="ascii")
    assert (log["frame"].tolist(), set(log["status"])) == (list(range(300)), {"ok"})
    assert facts["latency_ms"]["max"] == pytest.approx(log["latency_ms"].max(), abs=1e-3)
    assert (facts["frames"], facts["late"], facts["dropped"], facts["ok"]) == (300, 0, 0, True)


def test_late_dropped_and_flagged_frames_are_counted(stream):
    facts = stream("counts.bin --idle 0 -o a.npy --overrun drop --capacity 7 --deadline-ms 1e-6", 3)
    assert (facts["frames"], facts["dropped"], facts["late"]) == (7, 293, 7)
    np.testing.assert_array_equal(np.load("a.npy"), IMAGES[-7:])
    np.float32([[1] * 10, [np.nan] * 10]).tofile("floats.bin")
    facts = stream("floats.bin --idle 0 -o b.npy --dtype '=f4' --byte-order little", 3)
    assert (facts["flagged"], facts["first_flagged"]) == ({"invalid_input": 1}, [1])


def test_a_warm_start_is_opt_in(stream):
    stream("counts.bin --limit 9 -o out.npy --warm-start")
    np.testing.assert_array_equal(np.load("out.npy"), IMAGES[:9].cumsum(0))


@pytest.mark.parametrize("output", ["-", "/dev/stdout"])
def test_pipes_in_and_out_with_a_partial_last_frame(output):
    process = start(f"-o {output}")
    images, said = process.communicate(COUNTS.tobytes()[:-5], 120)
    np.testing.assert_array_equal(np.frombuffer(images, "<f4").reshape(-1, 5), IMAGES[:-1])
    assert process.returncode == 3
    assert b"Decoded 299 frames" in said
    assert b"ended with 7 readings and 1 byte of a frame's 10 readings" in said
    assert said.count(b"warning") == 1


def test_the_live_line_shows_flagged_frames_and_a_kill_loses_no_image():
    np.float32([[1] * 10] * 20 + [[np.nan] * 10]).tofile("floats.bin")
    options = "floats.bin --dtype =f4 --byte-order little -o out.npy --progress --capacity 1"
    with start(f"{options} --status s.csv") as process:
        try:
            live = next(line for line in process.stderr if line.startswith(b"21: "))
            with open("floats.bin", "ab") as file:
                file.write(bytes(40))
            wait_until(lambda: "\n21," in Path("s.csv").read_text())
        finally:
            process.kill()
    assert b" 1 flagged; " in live
    assert b"input held back for" in live
    assert np.load("out.npy").shape == (22, 5)


def test_one_interrupt_ends_the_wait_for_a_pipes_reader():
    os.mkfifo("unread")
    with start("counts.bin -o out.npy --status unread") as process:
        try:
            wait_until(lambda: size_of("out.npy"))
            process.terminate()
            assert process.wait(120) == 130
        finally:
            process.kill()
    assert not os.path.exists("out.npy")


def test_images_are_not_appended_to_the_recording():
    with open("counts.bin", "ab") as recording:
        process = start("counts.bin -o - --limit 400", stdout=recording)
    assert b"also the source" in process.communicate(timeout=120)[1]
    assert Path("counts.bin").read_bytes() == COUNTS.tobytes()


@pytest.mark.parametrize("kind", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_loses_nothing_that_was_sent(kind):
    with start("-o out.npy --progress --deadline-ms 5 --capacity 1 --json") as process:
        live = process.stderr.readline()
        process.stdin.write(COUNTS.tobytes() * 10)
        process.stdin.flush()
        process.send_signal(kind)
        facts = json.loads(process.stdout.read())
    assert live == b"0: 0 missed 5 ms; 0.0 frames/s; latency p50 0.00, p99 0.00, max 0.00 ms\n"
    assert (process.returncode, facts["interrupted"]) == (130, True)
    np.testing.assert_array_equal(np.load("out.npy"), np.tile(IMAGES, (10, 1)))


def test_a_second_interrupt_abandons_a_decode_that_would_take_hours():
    program = running_sum().program
    loop = [Instruction(Op.REPEAT, count=2**29, length=1), Instruction(Op.MAP, program.residual)]
    slow = dataclasses.replace(program, instructions=program.instructions + loop)
    Decoder.from_program(slow).save("camera.csgan")
    with start("counts.bin -o out.npy --progress") as process:
        process.stderr.readline()
        process.send_signal(signal.SIGINT)
        waiting = (line for line in process.stderr if b"Ctrl-C again" in line)
        next(waiting), next(waiting), next(waiting)
        process.send_signal(signal.SIGINT)
        assert b"not in the output" in process.stderr.read()
    assert process.returncode == 130


def test_a_full_disk_leaves_the_frames_that_fitted():
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (128 + 20 * 50 + 7,) * 2)

    process = start("-o out.npy", preexec_fn=limit_files)
    _, said = process.communicate(COUNTS.tobytes(), 120)
    assert (process.returncode, size_of("out.npy")) == (1, 128 + 20 * 50)
    assert b"cannot write to out.npy after 50 frames" in said
    np.testing.assert_array_equal(np.load("out.npy"), IMAGES[:50])


@pytest.mark.parametrize("fault", ["cut back", "replaced", "rewritten"])
def test_a_recording_that_starts_again_is_an_error_after_its_frames(fault):
    def restart(so_far):
        if so_far.decoded.frames < 300:
            return
        if fault == "replaced":
            Path("counts.bin").unlink()
        with open("counts.bin", "r+b" if fault == "rewritten" else "wb") as file:
            file.write(bytes(7001 * (fault == "rewritten")))

    with pytest.raises(OSError, match=f"counts.bin was {fault} after its first 6,000 bytes"):
        files.decode_live(running_sum(), "counts.bin", "out.npy", ">u2", watch=restart)
    np.testing.assert_array_equal(np.load("out.npy"), IMAGES)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("counts.bin -o counts.bin", "never replaces"),
        ("counts.bin -o out.npy --status camera.csgan", "never replaces"),
        ("counts.bin -o out.npy --status out.npy", "same name"),
        ("counts.bin -o out.png", "name a .npy"),
        ("counts.bin -o missing/out.npy", "no folder"),
        ("counts.bin -o .", "is a folder"),
        (". -o out.npy", "is a folder"),
        ("missing.bin -o out.npy", "no file missing.bin"),
        ("y.npy -o out.npy", "use pycsgan decode"),
        ("disguised -o out.npy", "use pycsgan decode"),
        ("text.dat -o out.npy", "use pycsgan decode"),
        ("empty.bin -o out.npy", "no whole frame"),
        ("counts.bin -o out.npy --skip 9000", "inside the 9000"),
        ("counts.bin -o out.npy --limit 0", "at least 1"),
        ("counts.bin -o out.npy --capacity 0", "capacity"),
        ("counts.bin -o out.npy --dtype int", "with its size"),
        ("counts.bin -o out.npy --deadline-ms -1", "above 0"),
    ],
)
def test_mistakes_are_named_and_change_no_file(stream, options, message):
    np.save("y.npy", COUNTS)
    Path("disguised").write_bytes(Path("y.npy").read_bytes())
    np.savetxt("text.dat", COUNTS, "%d", "\t", "\r\n", header="Zählrate", encoding="utf-8-sig")
    Path("empty.bin").touch()
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert message in stream(f"{options} --idle 0", 1)["error"]
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.parametrize(
    ("dtype", "data"),
    [
        ("uint16", b"1\n2\n" * 30),
        ("uint16", b"1234" * 30),
        ("uint16", b"\n\x01" * 10 + b"1234" * 25),
        ("uint8", b"12\n" * 20),
    ],
    ids=["no pair of digits", "no line", "a control code", "one byte each"],
)
def test_counts_whose_bytes_happen_to_be_digits_are_decoded(stream, dtype, data):
    Path("counts.bin").write_bytes(data)
    assert stream(f"counts.bin --dtype {dtype} --idle 0 -o out.npy")["frames"] == 6


def test_the_byte_order_must_be_stated(stream):
    facts = stream("counts.bin -o out.npy", 1, "stream camera.csgan --dtype uint16")
    assert "--byte-order" in facts["error"]
