"""A full disk or a kill, part of the way through any save, leaves the old file whole.

A limit on the size of files stands for the disk: the write that passes it is cut short, and the
next one fails or, with the signal's default action, kills the process.
"""

import multiprocessing
import os
import resource
import shlex
import signal
from pathlib import Path

import numpy as np
import pytest
from fixtures.make import run_training

import pycsgan
from pycsgan.cli import main
from pycsgan.runtime.program import NONE, Instruction, Op, Program
from pycsgan.training.checkpoint import History

pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")

DECODER = Path(__file__).parent / "fixtures" / "v1" / "npgd.csgan"
FORMS = ("npy", "npz", "mat", "h5", "csv", "bin", "png", "bmp", "tif")
COMMANDS = {
    **{f"images.{form}": "decode camera.csgan y.npy -o {}" for form in FORMS},
    "readings.csv": "measure camera.csgan x.npy -o {}",
    "patterns.tif": "export camera.csgan -o {}",
    "camera.onnx": "export camera.csgan -o {}",
    "calibrated.csgan": "calibrate camera.csgan --gain 2 -o {}",
    "report.html": "eval mnist-5 --frames digits.npy --seconds 0.01 -o {}",
    "demo.png": "demo -o {}",
}
SLOW = ("report.html", "demo.png")


@pytest.fixture(autouse=True)
def inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    decoder = pycsgan.load(DECODER, threads=1)
    decoder.save("camera.csgan")
    images = np.random.default_rng(0).random((30, *decoder.shape))
    np.save("x.npy", images)
    np.save("digits.npy", np.ones((4, 39)))
    np.save("y.npy", decoder.measure(images))


def exit_code(save, room, action=signal.SIG_IGN):
    """Of a child process that calls `save` when no file can grow past `room` bytes."""

    def limited():
        signal.signal(signal.SIGXFSZ, action)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))
        raise SystemExit(save())

    child = multiprocessing.get_context("fork").Process(target=limited, daemon=True)
    child.start()
    child.join(60)
    return child.exitcode


def command(line):
    return lambda: main(shlex.split(line))


@pytest.mark.parametrize("name", COMMANDS)
def test_a_commands_old_output_survives(name, capsys):
    save, path = command(COMMANDS[name].format(name)), Path(name)
    assert save() in (0, 3)
    size = path.stat().st_size
    path.write_bytes(b"old")
    names = sorted(os.listdir())
    # Libraries fail in their own ways in a header, in the data, and in their very last write.
    for room in (100, size // 2, size - 8)[-1 if name in SLOW else 0 :]:
        assert exit_code(save, room) == 1
        assert path.read_bytes() == b"old"
        assert sorted(os.listdir()) == names
    assert exit_code(save, size // 2, signal.SIG_DFL) == -signal.SIGXFSZ
    assert path.read_bytes() == b"old"


def test_no_output_is_replaced_if_the_statuses_do_not_fit(capsys):
    np.save("y.npy", np.load("y.npy")[:1])
    steps, frame = [Instruction(Op.SUM_SQUARES, 1, 0)], [np.ones(6), np.array([6.0])]
    one_pixel = Program((1,), [6, 1], frame, steps, 0, 1, 1, NONE, 0, 1)
    pycsgan.Decoder.from_program(one_pixel).save("camera.csgan")
    save = command("decode camera.csgan y.npy -o images.bin --status status.csv")
    paths = Path("images.bin"), Path("status.csv")
    for path in paths:
        path.write_bytes(b"old")
    assert exit_code(save, 16) == 1
    assert [path.read_bytes() for path in paths] == [b"old"] * 2


def test_a_folder_of_pictures_appears_whole_or_not_at_all(capsys):
    np.save("y.npy", np.load("y.npy")[:2])
    save, names = command("decode camera.csgan y.npy -o pictures/ --format bmp"), os.listdir()
    assert save() in (0, 3)
    size = Path("pictures").rename("whole").joinpath(min(os.listdir("whole"))).stat().st_size
    assert exit_code(save, size - 8) == 1
    assert sorted(os.listdir()) == sorted([*names, "whole"])


def test_an_old_checkpoint_survives(monkeypatch, capsys):
    run_training("run")
    old = Path("run").read_bytes()
    # Train anew over the file, as a run does at each save after its first.
    monkeypatch.setattr("pycsgan.training.checkpoint.Checkpoint.restore", lambda *_: History())
    assert exit_code(lambda: run_training("run"), 100) == 1
    assert exit_code(lambda: run_training("run"), 100, signal.SIG_DFL) == -signal.SIGXFSZ
    assert Path("run").read_bytes() == old


def test_a_full_disk_is_reported_with_the_files_name(capsys):
    def save():
        with pytest.raises(OSError, match=r"too large.*'camera\.csgan'"):
            pycsgan.load(DECODER).save("camera.csgan")

    assert exit_code(save, 100) == 0
