"""The benchmarks' checks and arithmetic, and `gpu-check` in rehearsal. Nothing is timed."""

import importlib
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

BENCH = Path(__file__).parents[1] / "bench"


@pytest.fixture
def bench(monkeypatch):
    monkeypatch.syspath_prepend(BENCH)
    return importlib.import_module


def test_a_wrong_contender_is_never_timed(bench):
    race = bench("race")
    right = np.ones((3, 4))
    results = {"right": right, "nan": right * np.nan, "one frame": right * [[1], [1], [1.001]]}
    field = {name: race.Contender(lambda r=r: lambda: r) for name, r in results.items()}
    runs = race.warm_up(race.Race(field, lambda: right, 1e-4), field)
    assert [name for name, run in runs.items() if callable(run)] == ["right"]


@pytest.mark.parametrize("name", ["28x28-c16-32", "mnist-5"])
def test_peers_are_given_the_network_that_we_run(bench, name):
    subject = bench("bundled").Bundled() if name == "mnist-5" else bench("networks").network(name)
    module = bench("peers").fold_batch_norm(subject.module())
    assert not any("BatchNorm" in type(layer).__name__ for layer in module.modules())
    y = subject.readings(2)
    ours = subject.decoder(threads=1).decode(y).image
    bench("race").check_agreement(module(torch.tensor(y)).numpy(), ours, 1e-4)


def test_report_cancels_drift_and_hides_no_failure(bench):
    report, race = bench("report"), bench("race")
    results = report.Results()
    rows = [race.Row("npgd", name, 1, None) for name in ("first", "second")]
    fields = [
        {"pycsgan": 1, "eager:slow": 50, "eager:fast": 3, "other": 2},
        {"pycsgan": 1, "eager:slow": 8},
    ]
    for drift in (1e-3, 5e-3, 2e-3):
        for row, field in zip(rows, fields, strict=True):
            for contender, seconds in field.items():
                results.add_lap(row, contender, drift * seconds)
    results.add_failure(rows[1], "other", ValueError("off by 1"))
    text = re.sub(" +", " ", report.markdown(results, "a machine"))
    assert "| first | 1 | 2 | 6 | 4 | 2.00x (2.00-2.00) |" in text
    assert "| one frame | 2 | 4.90x | - | 4.00x |" in text
    assert "second, batch 1, other: ValueError: off by 1" in text


def gpu_check(folder, *arguments):
    command = [sys.executable, BENCH / "gpu-check", "--out", folder, "--work", folder, *arguments]
    return subprocess.run(command, capture_output=True, text=True)


def test_gpu_check_rehearses_and_a_stage_that_ran_nothing_fails(tmp_path):
    stages = ["torch", "memcheck", "--sanitizer-seconds=0", "-k", "no_such_test"]
    assert gpu_check(tmp_path, "--rehearse", "--installed", *stages).returncode == 1
    report = (tmp_path / "report.md").read_text()
    assert re.search("SHA-256 of csrc/cuda: [0-9a-f]{64}", report)
    for words in ("Card: none", "torch: FAILED", "memcheck: passed", "Decoded 1 of"):
        assert words in report


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_gpu_check_does_not_pass_without_a_gpu(tmp_path):
    done = gpu_check(tmp_path)
    assert done.returncode == 1
    assert "use --rehearse" in done.stderr
