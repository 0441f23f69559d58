"""The commands, as far as they add to the Python interface. The tutorial's test runs them too."""

import dataclasses
import json
import re
import shlex
import subprocess
import sys
from importlib import resources
from pathlib import Path

import numpy as np
import pytest
import scipy.io
from PIL import Image

import pycsgan
from pycsgan import cli
from pycsgan.cli import main

DECODER = pycsgan.load("mnist-5", threads=1)
DIGITS = np.load(resources.files("pycsgan") / "data" / "mnist-digits.npy")


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    np.save("digits.npy", DIGITS)
    np.save("y.npy", DECODER.measure(DIGITS))

    def run(line, code=0):
        assert main([*shlex.split(line), "--json"]) == code
        printed = capsys.readouterr()
        return json.loads(printed.out, parse_constant=pytest.fail) | {"stderr": printed.err}

    return run


def test_info_shows_the_back_ends(run):
    facts = run("info")
    assert facts["cpu"]["instruction sets"].split()[0] == DECODER.kernels
    assert "built" in facts["cuda"]


def test_info_describes_a_decoder_and_prints_its_text_as_text(tmp_path, capsys):
    program = dataclasses.replace(DECODER.program, metadata={"note": "a\x1b[2J"})
    pycsgan.Decoder.from_program(program).save(tmp_path / "camera.csgan")
    assert main(["info", str(tmp_path / "camera.csgan")]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert "readings: 39" in lines
    assert "  note: a\\x1b[2J" in lines


def test_a_failure_is_one_line_and_an_exit_code(capsys):
    assert main(["info", "missing.csgan"]) == 1
    assert capsys.readouterr().err.startswith("pycsgan: error: there is no file missing.csgan")
    with pytest.raises(SystemExit, match="2"):
        main([])


@pytest.mark.parametrize("command", cli._MODULES)
def test_help_has_examples_that_parse_and_the_reference_has_every_option(command, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([command, "--help"])
    usage, examples = capsys.readouterr().out.split("examples:\n")
    for example in examples.splitlines():
        assert cli.build_parser(command).parse_args(shlex.split(example)[1:]).run
    docs = Path(__file__).parents[1] / "docs"
    reference = (docs / "commands.md").read_text() + (docs / "files.md").read_text()
    for option in set(re.findall(r"\[(--[a-z-]+)", usage)):
        assert re.search(rf"{option}\b", reference), option


def test_the_help_lists_every_command(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["--help"])
    assert re.findall(r"^    (\w+)", capsys.readouterr().out, re.MULTILINE) == list(cli._MODULES)


def test_commands_import_only_what_they_need(run):
    slow = {"torch", "scipy", "h5py", "matplotlib", "tqdm", "onnx"}
    np.load("y.npy").tofile("y.bin")
    arrays = ["decode mnist-5 y.npy -o x.npy", "stream mnist-5 y.bin --dtype <f4 --idle 0 -o x.bin"]
    rest = ["measure mnist-5 digits.npy -o y.csv", "decode mnist-5 y.csv -o x/", "info mnist-5"]
    rest += ["bench mnist-5 --seconds 0.01", "export mnist-5 -o p.npy", "demo"]
    rest += ["calibrate mnist-5 --dark 5 -o c.csgan", "eval mnist-5 --frames y.npy --seconds 0.01"]
    code = "import sys; from pycsgan.cli import main\n"
    for lines, unwanted in ((arrays, slow | {"PIL", "pycsgan.operators"}), (rest, slow)):
        code += f"assert not any(main(line.split()) for line in {lines})\n"
        code += f"assert not (found := {unwanted} & set(sys.modules)), found\n"
    subprocess.run([sys.executable, "-c", code], check=True)
    np.testing.assert_allclose(np.load("x.npy"), DECODER(np.load("y.npy")), atol=1e-4)


def test_flagged_frames_are_surfaced_and_still_written(run):
    y = np.load("y.npy")
    y[4] = np.inf
    np.save("y.npy", y)
    facts = run("decode mnist-5 y.npy -o x.npy --progress", code=3)
    assert not facts["ok"]
    assert (facts["flagged"], facts["first_flagged"]) == ({"invalid_input": 1}, [4])
    assert "0/12" in facts["stderr"]
    assert "1 of 12 frames flagged (1 invalid_input): 4," in facts["stderr"]
    assert np.isfinite(np.load("x.npy")).all((1, 2)).tolist() == [k != 4 for k in range(12)]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("measure mnist-5 digits.npy -o digits.npy", "would destroy the input"),
        ("decode c.csgan y.npy -o x.npy --status c.csgan", "would destroy the input"),
        ("calibrate c.csgan --gain 2 -o c.csgan", "would destroy the input"),
        ("export c.csgan -o c.csgan", "would destroy the input"),
        ("eval mnist-5 digits.npy -o y.npy", "must end in .html"),
        ("eval mnist-5", "give images"),
        ("eval mnist-5 digits.npy --dtype uint8", "--dtype applies only with --frames"),
        ("bench mnist-5 --limit 5", "--limit applies only with MEASUREMENTS"),
        ("calibrate c.csgan --dark 5 --skip 2 -o d.csgan", "--skip applies only with --dark FILE"),
        ("decode mnist-5 digits.npy -o x.npy", "a frame has 39 readings"),
        ("decode mnist-5 y.npy -o x.npy --dtype int16", "does not apply"),
        ("decode mnist-5 y.npy -o x.npy --levels 0 1", "levels are for pictures"),
        ("fit digits.npy y.npy -o digits.npy", "must end in .csgan"),
        ("fit digits.npy --gaussian 5 -o x.csgan --checkpoint digits.npy", "would destroy"),
        ("fit digits.npy --gaussian 5 -o nowhere/x.csgan", "there is no folder"),
        ("fit digits.npy --gaussian 5 --block 4 -o x.csgan", "--block applies only with MATRIX"),
        ("fit . --gaussian 5 --report curves -o x.csgan", "--report must lie outside"),
        ("fit digits.npy y.npy -o x.csgan", "must have shape (m, 784)"),
    ],
)
def test_a_mistake_changes_no_file(run, tmp_path, line, message):
    DECODER.save("c.csgan")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert message in run(line, code=1)["error"]
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_calibrate_keeps_the_settings_that_are_left_out(run):
    np.savetxt("dark.csv", np.arange(78.0)[None] % 5 + [[99], [101]], delimiter=",")
    run(
        "calibrate mnist-5 --scheme runs --gain 50 --saturation 4095 --saturation 0 "
        "--dark 9 -o a.csgan"
    )
    facts = run("calibrate a.csgan --dark dark.csv -o b.csgan")
    expected = pycsgan.Detector("runs", 100 + np.arange(78) % 5, 50, (0, 4095))
    assert pycsgan.load("b.csgan").detector == expected
    assert (facts["readings"], facts["sensor"]["rows"]) == (78, 39)


def test_dark_frames_take_the_options_of_a_recording(run):
    frames = np.random.default_rng(0).integers(90, 110, (39, 39))
    Path("dark.bin").write_bytes(b"head" + frames.astype(">u2").tobytes())
    np.savetxt("dark.csv", np.c_[frames.T, 0 * frames], "%d", ";")
    for options in (
        "dark.bin --dtype uint16 --byte-order big --skip 4",
        "dark.csv --columns 1-39 --decimal comma --frame-axis last",
    ):
        run(f"calibrate mnist-5 -o c.csgan --dark {options}")
        np.testing.assert_allclose(pycsgan.load("c.csgan").detector.dark, frames.mean(0))


def test_eval_limits_the_images_when_there_are_no_frames(run):
    options = "--limit 2 --snrs-db 20 --seconds 0.01 --threads 1"
    assert run(f"eval mnist-5 digits.npy {options}")["quality"]["count"] == 2


def test_bench_reports_what_it_ran(run):
    facts = run("bench mnist-5 y.npy --seconds 0.01 --batch 5 --threads 1")
    assert (facts["batch"], facts["threads"], facts["kernels"]) == (5, 1, DECODER.kernels)
    assert 0 < facts["median_ms"] <= facts["p99_ms"] <= facts["max_ms"]


def test_a_letter_from_a_matlab_rig_comes_back_the_right_way_round(run):
    random = np.random.default_rng(0)
    Path("scenes").mkdir()
    for index, scene in enumerate(random.integers(0, 256, (60, 5, 7), np.uint8)):
        Image.fromarray(scene).save(f"scenes/{index}.png")
    letter, A = np.zeros((5, 7)), np.linalg.qr(random.standard_normal((35, 35)))[0]
    letter[:, 1] = letter[-1, 1:5] = 1
    scipy.io.savemat("rig.mat", {"Phi": A, "y": A @ letter.reshape(-1, 1, order="F")})
    fit = "fit scenes rig.mat --steps 1 --threads 1 --snr-db high -o camera.csgan"
    assert "--order F" in run(fit, code=1)["error"]
    assert "pycsgan: warning: 60 training images are few" in run(f"{fit} --order F")["stderr"]
    main(["decode", "camera.csgan", "rig.mat", "-o", "letter.npy"])
    np.testing.assert_allclose(np.load("letter.npy"), letter, atol=0.05)


@pytest.mark.parametrize(
    ("options", "kind", "readings"),
    [
        ("block.npy --block 14", "blockwise", 12),
        ("--gaussian 7 --dark dark.bin --dtype uint8", "dense", 7),
        ("--size 4 --hadamard 2 --ordering rows.txt", "hadamard", 2),
    ],
)
def test_an_interrupted_fit_had_the_right_sensor_and_keeps_its_checkpoint(
    run, monkeypatch, options, kind, readings
):
    def fit(images, A, checkpoint, **_):
        assert (A.description["kind"], len(A), A.image_shape) == (kind, readings, images.shape[1:])
        Path(checkpoint).touch()
        raise KeyboardInterrupt

    monkeypatch.setitem(vars(pycsgan), "fit", fit)
    np.save("block.npy", np.eye(3, 196))
    Path("dark.bin").write_bytes(bytes(14))
    Path("rows.txt").write_text("0\n5\n3\n")
    assert "The same command resumes" in run(f"fit digits.npy {options} -o x.csgan", 130)["error"]
    assert Path("x.csgan.unfinished").exists()


def test_a_finished_fit_leaves_no_checkpoint_of_either_stage(run):
    run("fit digits.npy --gaussian 5 --size 8 --method vae --steps 2 --threads 1 -o [x].csgan")
    assert sorted(path.name for path in Path().iterdir()) == ["[x].csgan", "digits.npy", "y.npy"]


def test_training_that_diverges_is_an_error_like_any_other(run, monkeypatch):
    def fit(*_, **__):
        raise FloatingPointError("training diverged")

    monkeypatch.setitem(vars(pycsgan), "fit", fit)
    assert run("fit digits.npy --gaussian 5 -o x.csgan", 1)["error"] == "training diverged"
