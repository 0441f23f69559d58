"""The command as a whole, and `pycsgan info`."""

import dataclasses
import json

import pytest

import pycsgan
from pycsgan.cli import main


def test_info_shows_the_back_ends(capsys):
    assert main(["info", "--json"]) == 0
    facts = json.loads(capsys.readouterr().out)
    assert facts["cpu"]["instruction sets"].split()[0] == pycsgan.load("mnist-5").kernels
    assert "built" in facts["cuda"]


def test_info_describes_a_decoder_and_prints_its_text_as_text(tmp_path, capsys):
    program = dataclasses.replace(pycsgan.load("mnist-5").program, metadata={"note": "a\x1b[2J"})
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
