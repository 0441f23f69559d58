"""Turns the rows into pytest-benchmark tests, and their timings into the report."""

import functools
import platform
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

import cpuinfo
import pytest
import report
import rows_admm
import rows_interfaces
import rows_npgd
import rows_pgd
import torch
from race import Race, Row, Setup, warm_up

from pycsgan.runtime.atomic import write_atomically
from pycsgan.runtime.engine import DEVICES, PRECISIONS, instruction_sets

_RESULTS = pytest.StashKey[report.Results]()
_PACKAGES = ("pycsgan", "numpy", "torch", "onnxruntime", "openvino", "tensorrt", "deepinv")


@dataclass(frozen=True)
class Heat:
    row: Row
    race: Race
    contender: str


def pytest_addoption(parser):
    group = parser.getgroup("pycsgan", "pycsgan's benchmarks")
    group.addoption("--threads", type=int, default=1, help="CPU threads for each contender (1)")
    group.addoption("--device", choices=DEVICES, default="cpu")
    group.addoption("--precision", choices=PRECISIONS, default="fp32")
    group.addoption("--laps", type=int, help="turns for each contender (5, or 3 in slow rows)")
    group.addoption("--report", type=Path, help="also write the report to this Markdown file")


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config):
    option = config.option
    if option.threads < 1 or (option.laps is not None and option.laps < 1):
        raise pytest.UsageError("--threads and --laps must be at least 1")
    if option.precision == "fp16" and option.device == "cpu":
        raise pytest.UsageError("--precision=fp16 needs --device=cuda")
    if option.device == "cuda" and not torch.cuda.is_available():
        raise pytest.UsageError("--device=cuda needs a GPU that torch can see")
    if option.report and not option.report.parent.is_dir():
        raise pytest.UsageError(f"--report: there is no folder {option.report.parent}")
    # Its own table has a line for every lap, so it is shown only with --benchmark-verbose.
    option.benchmark_quiet = not option.benchmark_verbose
    config.stash[_RESULTS] = report.Results()
    torch.set_num_threads(option.threads)
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False


def _setup(config):
    return Setup(config.option.device, config.option.precision, config.option.threads)


def pytest_generate_tests(metafunc):
    heats = []
    for rows in (rows_npgd, rows_pgd, rows_admm, rows_interfaces):
        for row in rows.rows(_setup(metafunc.config)):
            race = row.race()
            for lap in range(metafunc.config.option.laps or row.laps):
                # Turning round on each lap cancels a steady drift.
                for contender in list(race.contenders)[:: -1 if lap % 2 else 1]:
                    name = f"{row.table}/{row.name}/batch{row.frames}/{contender}/lap{lap}"
                    heats.append(pytest.param(Heat(row, race, contender), id=name))
    metafunc.parametrize("heat", heats)


@pytest.fixture(scope="session")
def setup(pytestconfig):
    return _setup(pytestconfig)


@pytest.fixture(scope="session")
def results(pytestconfig):
    return pytestconfig.stash[_RESULTS]


@pytest.fixture(scope="session")
def warm_row(request):
    """Prepares and checks the selected contenders of a row, and lets go of the row before it."""
    heats = [item.callspec.params["heat"] for item in request.session.items]

    @functools.lru_cache(maxsize=1)
    def warm(row):
        return warm_up(row.race(), dict.fromkeys(h.contender for h in heats if h.row is row))

    return warm


@pytest.fixture
def runs(warm_row, heat):
    return warm_row(heat.row)


def pytest_terminal_summary(terminalreporter, config):
    if not (results := config.stash[_RESULTS]).seconds:
        return
    text = report.markdown(results, _machine(_setup(config)))
    terminalreporter.section("speed-up report")
    terminalreporter.write(text)
    if config.option.report:
        write_atomically(config.option.report, text.encode())


def _machine(setup: Setup) -> str:
    processor = cpuinfo.get_cpu_info().get("brand_raw", platform.machine())
    card = f"{torch.cuda.get_device_name()}, with " if setup.device == "cuda" else ""
    versions = [f"{d.name} {d.version}" for n in _PACKAGES for d in metadata.distributions(name=n)]
    return (
        f"{card}{processor} ({instruction_sets()[0]}), {setup.threads} thread(s), "
        f"{setup.precision}.\nPython {platform.python_version()}, "
        f"{', '.join(dict.fromkeys(versions))}."
    )
