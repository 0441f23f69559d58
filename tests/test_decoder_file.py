"""Decoder files: whole ones open; damaged, invalid and greedy ones do not; and none runs code."""

import copy
import dataclasses
import hashlib
import io
import os
import pickle
import zlib
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from conformance import CASES
from safetensors import SafetensorError

import pycsgan
from pycsgan import Decoder
from pycsgan.models import Projector
from pycsgan.runtime.engine import Placement
from pycsgan.runtime.fileformat import deserialize, serialize
from pycsgan.runtime.program import NONE, Epilogue, Geometry, Instruction, Op, Program
from pycsgan.training.checkpoint import Checkpoint

FIXTURES = Path(__file__).parent / "fixtures" / "v1"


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


def test_every_truncation_of_a_checkpoint_and_a_flip_in_every_byte_is_refused(tmp_path):
    data, path = (FIXTURES / "vae.checkpoint").read_bytes(), tmp_path / "run"
    path.write_bytes(data)

    def assert_refused():
        with pytest.raises(ValueError, match=r"damaged|not a pycsgan checkpoint"):
            Checkpoint(path, {}).restore(None)

    with path.open("r+b", buffering=0) as file:
        for index, byte in enumerate(data):
            os.pwrite(file.fileno(), bytes([byte ^ 1 << index % 8]), index)
            assert_refused()
            os.pwrite(file.fileno(), bytes([byte]), index)
        for size in reversed(range(len(data))):
            file.truncate(size)
            assert_refused()


class Trap:
    """Makes a folder if it is unpickled."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_no_loader_runs_a_pickle(tmp_path):
    trap, path = Trap(str(tmp_path / "sprung")), tmp_path / "file"
    torch.save(trap, archive := io.BytesIO())
    loaders = {
        b"\x89CSGAN\r\n": pycsgan.load,
        b"CSGANCKP": lambda path: Checkpoint(path, {}).restore(None),
        b"CSGANPRJ": Projector.load,
    }
    for body in (pickle.dumps(trap), archive.getvalue()):
        for magic, load in loaders.items():
            for content in (body, magic + b"\1\0\0\0" + hashlib.sha256(body).digest() + body):
                path.write_bytes(content)
                with pytest.raises((ValueError, SafetensorError)):
                    load(path)
    assert not os.path.exists(trap.path)
    pickle.loads(pickle.dumps(trap))
    assert os.path.exists(trap.path)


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


def greedy_programs():
    """Rows of (what is excessive, the size of buffer 3, instructions), for a 17 kB file."""
    fill, square = Instruction(Op.MAP, 3), (1024, 1024, 1)
    loops = [Instruction(Op.REPEAT, count=2, length=43 - depth) for depth in range(4)]

    def window(op, dst, src, **fields):
        return Instruction(op, dst, src, weight=4, geometry=Geometry(**fields))

    widen = partial(window, dst=3, src=2, dst_shape=square)
    sparse = window(Op.CONV, 4, 2, dst_shape=(2, 2, 1), stride=(9999, 9999))
    keeps = [Instruction(Op.KEEP, src=3, count=index << 20) for index in range(16)]
    recalls = [Instruction(Op.RECALL, 3, count=index << 20) for index in range(16)]
    yield "workspace", 2**24, [fill]
    yield "test frame", 2**20, [*loops, *[fill] * 40]
    yield "padded input", 1, [sparse]
    yield "prepared layers", 2**20, [widen(Op.CONV_TRANSPOSED, stride=(1024, 1024))]
    yield "prepared layers", 2**20, [widen(Op.CONV, padding=(0, n)) for n in range(9)]
    yield "warm start", 2**20, [fill, *recalls, *keeps]


@pytest.mark.parametrize(("message", "size", "steps"), list(greedy_programs()))
def test_a_small_file_cannot_ask_for_much(message, size, steps):
    program = doubling_program()
    program.buffers += [size, 4]
    program.constants += [np.ones(1), np.zeros(4000)]
    program.instructions += steps
    with pytest.raises(ValueError, match=f"{message} .*over .* limit for a file of"):
        Decoder.from_program(program)


def test_a_large_image_may_have_wide_layers_and_few_weights():
    pixels, channels = 2**16, 256
    thin, wide = (256, 256, 1), (256, 256, channels)
    steps = [
        Instruction(Op.GATHER, 1, 0, table=0),
        Instruction(Op.CONV, 2, 1, weight=1, geometry=Geometry(thin, wide)),
        Instruction(Op.CONV, 1, 2, weight=1, geometry=Geometry(wide, thin)),
    ]
    constants = [np.zeros(pixels, int), np.ones(channels) / 16, np.ones(1), np.ones(pixels)]
    program = Program((pixels,), [1, pixels, pixels * channels], constants, steps, 0, 1, 0)
    program.test_readings, program.test_image = 2, 3
    np.testing.assert_allclose(Decoder.from_program(program, threads=1)([3]), 3)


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
