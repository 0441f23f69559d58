"""Decoder files: whole ones open, damaged and invalid ones do not, and saving loses nothing."""

import copy
import dataclasses
import os
import resource
import signal
import subprocess
import sys
import zlib

import numpy as np
import pytest
from conformance import CASES

import pycsgan
from pycsgan import Decoder
from pycsgan.runtime.engine import Placement
from pycsgan.runtime.fileformat import deserialize, serialize
from pycsgan.runtime.program import NONE, Epilogue, Geometry, Instruction, Op, Program


def doubling_program():
    """x = 2 y, with a residual that is simply the sum of its squares."""
    constants = [2 * np.eye(3), np.array([1.0, 2, 3]), np.array([2.0, 4, 6]), np.array([0, 1, 3])]
    steps = [Instruction(Op.DENSE, 1, 0, weight=0), Instruction(Op.SUM_SQUARES, 2, 1)]
    return Program((3,), [3, 3, 1], constants, steps, 0, 1, 2, NONE, 1, 2, metadata={"é": [1]})


def open_bytes(data):
    return Decoder(bytes(data), Placement(threads=1))


def test_a_saved_decoder_opens_the_same(tmp_path):
    path = tmp_path / "caméra 1.csgan"
    Decoder.from_program(doubling_program()).save(path)
    for name in (path, str(path)):
        decoder = pycsgan.load(name)
        np.testing.assert_array_equal(decoder([5, 6, 7]), [10, 12, 14])
        assert decoder.metadata == {"é": [1]}
    assert os.listdir(tmp_path) == [path.name]


def test_reading_and_writing_are_inverses():
    for case in CASES[::25]:
        data = serialize(case.program)
        assert serialize(deserialize(data)) == data, case.name


def test_every_truncation_and_every_flipped_bit_is_refused():
    data = serialize(doubling_program())
    for size in range(len(data)):
        with pytest.raises(ValueError, match=r"empty|cut short"):
            open_bytes(data[:size])
    for bit in range(8 * len(data)):
        damaged = bytearray(data)
        damaged[bit // 8] ^= 1 << bit % 8
        with pytest.raises(ValueError, match=r"damaged|not a decoder"):
            open_bytes(damaged)
    with pytest.raises(ValueError, match="damaged"):
        open_bytes(data + b"\n")


def test_the_cause_and_the_path_are_named(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"mnist5.*bundled decoders are: mnist-5"):
        pycsgan.load("mnist5")
    with pytest.raises(OSError, match="directory"):
        pycsgan.load(tmp_path)
    np.save(tmp_path / "A.npy", np.eye(30))
    with pytest.raises(ValueError, match=r"A\.npy: not a decoder"):
        pycsgan.load(tmp_path / "A.npy")
    newer = bytearray(serialize(doubling_program()))
    newer[8] = 99
    newer[-4:] = zlib.crc32(newer[:-4]).to_bytes(4, "little")
    with pytest.raises(ValueError, match=r"version 99.*newer"):
        open_bytes(newer)


ROW = Geometry((1, 3, 1), (1, 3, 1))
INVALID_STEPS = [
    (Instruction(Op.DENSE, 1, 7, weight=0), "no buffer 7"),
    (Instruction(Op.DENSE, 1, 0, weight=9), "no constant 9"),
    (Instruction(Op.DENSE, 1, 0, weight=1), "weight has the wrong size"),
    (Instruction(Op.DENSE, 1, 0, weight=3), "wrong type"),
    (Instruction(Op.DENSE, 0, 0, weight=0), "dst is also an input"),
    (Instruction(Op.MAP, 0, 1), "before anything writes it"),
    (Instruction(Op.MAP, 1, 0, table=3), "does not take"),
    (Instruction(Op.MAP, 1, 0, epilogue=Epilogue(bias=0)), "does not divide"),
    (Instruction(Op.MAP, 1, 0, epilogue=Epilogue(scale=np.nan)), "NaN"),
    (Instruction(Op.MAP, 1, 0, epilogue=Epilogue(activation=77)), "unknown activation"),
    (Instruction(Op.GATHER, 1, 0, table=3), "outside src"),
    (Instruction(Op.CONV, 1, 0, weight=1, geometry=ROW), "weight has the wrong size"),
    (Instruction(Op.CONV, 1, 0, weight=1, geometry=Geometry(stride=(0, 1))), "stride"),
    (Instruction(Op.REPEAT, count=2, length=3), "body does not fit"),
    (Instruction(Op.REPEAT, count=0, length=1), "runs 0 times"),
    (Instruction(Op.REPEAT, count=2**31 - 1, length=2), "a frame takes over"),
    (Instruction(99), "unknown operation 99"),
]


@pytest.mark.parametrize(("step", "message"), INVALID_STEPS)
def test_an_invalid_instruction_is_refused(step, message):
    program = doubling_program()
    program.instructions.insert(0, step)
    with pytest.raises(ValueError, match=message):
        Decoder.from_program(program)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"shape": (4,)}, "image has the wrong size"),
        ({"buffers": [3, 3, 1, 2**30]}, "the limit is"),
        ({"buffers": [3, 3, 1, 1], "residual": 3}, "never written"),
        ({"test_tolerance": 5.0}, "tolerance"),
    ],
)
def test_an_invalid_header_is_refused(change, message):
    with pytest.raises(ValueError, match=message):
        Decoder.from_program(dataclasses.replace(doubling_program(), **change))


def test_weights_that_miss_the_test_frame_are_refused():
    program = doubling_program()
    program.constants[0][1, 1] = 2.01
    with pytest.raises(RuntimeError, match="test frame came out wrong"):
        Decoder.from_program(program)
    program.constants[0][1, 1] = np.inf
    with pytest.raises(ValueError, match="a weight is NaN"):
        Decoder.from_program(program)


def test_the_stored_file_cannot_be_changed_through_the_decoder():
    decoder = copy.deepcopy(pycsgan.load("mnist-5"))
    with pytest.raises(ValueError, match="read-only"):
        decoder.matrix[0, 0] = 1


@pytest.mark.parametrize("action", ["SIG_IGN", "SIG_DFL"], ids=["fails", "is killed"])
def test_the_old_file_survives_a_save_that_stops_half_way(tmp_path, action):
    path = tmp_path / "camera.csgan"
    path.write_bytes(b"old")
    script = f"""import pycsgan, resource, signal
signal.signal(signal.SIGXFSZ, signal.{action})
resource.setrlimit({resource.RLIMIT_CORE}, (0, 0))
resource.setrlimit({resource.RLIMIT_FSIZE}, (9999, 9999))
pycsgan.load("mnist-5").save("camera.csgan")"""
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True)
    assert path.read_bytes() == b"old"
    if action == "SIG_IGN":
        assert b"File too large" in done.stderr
        assert os.listdir(tmp_path) == [path.name]
    else:
        assert done.returncode == -signal.SIGXFSZ


def test_saving_keeps_links_and_permissions(tmp_path):
    target, link = tmp_path / "private.csgan", tmp_path / "current.csgan"
    target.touch(0o600)
    link.symlink_to(target)
    decoder = Decoder.from_program(doubling_program())
    decoder.save(link)
    assert link.is_symlink()
    assert target.stat().st_mode & 0o777 == 0o600
    assert pycsgan.load(target).shape == (3,)
    with pytest.raises(FileNotFoundError, match="no folder"):
        decoder.save(tmp_path / "missing" / "camera.csgan")
