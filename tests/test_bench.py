"""The benchmarks' checks and arithmetic, and `gpu-check` in rehearsal. Nothing is timed."""

import importlib
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from pycsgan import operators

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
    entries = race.warm_up(race.Race(field, lambda: right, 1e-4), 3)
    assert [name for name, entry in entries.items() if isinstance(entry, race.Ready)] == ["right"]


@pytest.mark.parametrize("name", ["28x28-c16-32", "mnist-5"])
def test_peers_are_given_the_network_that_we_run(bench, name):
    subject = bench("bundled").Bundled() if name == "mnist-5" else bench("networks").network(name)
    module = bench("peers").fold_batch_norm(subject.module())
    assert not any("BatchNorm" in type(layer).__name__ for layer in module.modules())
    y = subject.readings(2)
    ours = subject.decoder(threads=1).decode(y).image
    bench("race").check_agreement(module(torch.tensor(y)).numpy(), ours, 1e-4)


def test_peers_are_given_the_data_step_of_every_operator(bench):
    sensors, random = bench("sensors").SENSORS, np.random.default_rng(0)
    assert set(sensors) == set(operators.__all__) - {"Operator"}
    for make in sensors.values():
        sensor = make((2, 16, 32))
        A = sensor.operator.toarray()
        y, x = (random.standard_normal((2, size), "f4") for size in A.shape)
        first, data_step = sensor(torch.tensor(y))
        np.testing.assert_allclose(first, sensor.step * y @ A, atol=1e-5)
        expected = x + sensor.step * (y - x @ A.T) @ A
        np.testing.assert_allclose(data_step(torch.tensor(x)), expected, atol=1e-5)


@pytest.mark.parametrize("sensor", ["gaussian", "pixel_mask"])
def test_peers_are_given_the_admm_that_we_run(bench, sensor):
    module = bench("admm_problem")
    problem = module.Problem((1, 16, 16), sensor, 2)
    y, one_pass = problem.readings(2), module.Pass(problem)
    state = one_pass(one_pass(module.Start(problem)(torch.tensor(y))))
    bench("race").check_agreement(state[:, :256].numpy(), problem.exact(y), 1e-5)


def test_work_is_the_direct_count(bench):
    race, x = bench("race"), torch.ones(1, 2, 5, 5)
    up = torch.nn.ConvTranspose2d(2, 3, 4, stride=2)
    assert race.Work.of(lambda: up(x)) == race.Work(25 * 2 * 3 * 16)
    assert race.Work.of(lambda: x @ torch.ones(5, 7)) == race.Work(50 * 7, irreducible=False)


def report_of(bench, fields, irreducible=False, **state):
    """Batches of 0.7 million multiply-adds at a peak of a million a ms, on drifting laps."""
    race, results = bench("race"), bench("results")
    records = {}
    for name, field in fields.items():
        row = race.Row("npgd", name, 70, None)
        records[row] = record = results.Record(row, work=race.Work(10_000, irreducible), **state)
        for contender, ms in field.items():
            if isinstance(ms, str):
                record.failures[contender] = ms
            else:
                record.laps[contender] = [drift * ms / 1e3 for drift in (0.5, 2.5, 1)]
    setup = race.Setup("cpu", "fp32", 1)
    text = bench("report").markdown(results.Results(records, peak=1e9), setup, "a machine")
    return re.sub(" +", " ", text)


def test_report_cancels_drift_and_hides_no_failure(bench):
    fields = {
        "first": {"pycsgan": 1, "eager:slow": 50, "eager:fast": 3, "other": 2},
        "second": {"pycsgan": 1, "eager:slow": 8, "other": "off by 1"},
    }
    text = report_of(bench, fields)
    assert "| first | 70 | 1 | 3 | 2 | 2.00x (2.00-2.00) | 70% | 35% |" in text
    assert "| batches | 2 | 4.90x | 4.00x |" in text
    assert "| 4.00x over 2 of 2 rows | not shown |" in text
    assert "second, batch 70, other: off by 1" in text


@pytest.mark.parametrize(
    ("ours", "peer", "irreducible", "verdict"),
    [
        (1, 1.6, False, "met"),
        (0.9, 1, True, "met by exception"),
        (0.9, 1, False, "**missed**"),
        (1.1, 1, True, "**missed**"),
        (1, 1.1, True, "**missed**"),
    ],
)
def test_only_plain_products_near_the_peak_may_be_slow(bench, ours, peer, irreducible, verdict):
    text = report_of(bench, {"only": {"pycsgan": ours, "peer": peer}}, irreducible)
    assert f"(npgd only, batch 70) | {verdict} |" in text


def test_a_run_of_some_rows_or_some_peers_meets_no_target(bench):
    run, errors = {"run": {"pycsgan": 1, "peer": 9}}, {"pycsgan": 1e-6}
    assert report_of(bench, run, errors=errors).count("| met |") == 3
    assert "| met |" not in report_of(bench, run | {"left out": {}}, errors=errors)
    assert "| met |" not in report_of(bench, run, deselected=True)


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
