"""Turns the rows into pytest-benchmark tests, and their timings into the report."""

import dataclasses
import functools
from collections.abc import Iterator
from pathlib import Path

import machine
import pytest
import report
import rows_admm
import rows_commands
import rows_deepinv
import rows_interfaces
import rows_npgd
import rows_pgd
import rows_preparing
import rows_scaling
import rows_step
import torch
import unseen
from race import Race, Ready, Row, Setup, warm_up
from results import DECODING, Record, Results

from pycsgan.runtime.atomic import write_atomically
from pycsgan.runtime.engine import DEVICES, PRECISIONS

_RESULTS = pytest.StashKey[Results]()


@dataclasses.dataclass(frozen=True)
class Heat:
    row: Row
    race: Race
    contender: str


def pytest_addoption(parser):
    add = parser.getgroup("pycsgan", "pycsgan's benchmarks").addoption
    add("--tables", help=f"some of {', '.join(report.TABLES)}; decoding is the first four")
    add("--unseen", type=int, metavar="SEED", help="add a table of shapes drawn from SEED")
    add("--threads", type=int, default=1, help="CPU threads for each contender (1)")
    add("--device", choices=DEVICES, default="cpu")
    add("--precision", choices=PRECISIONS, default="fp32")
    add("--laps", type=int, default=3, help="turns for each contender (3)")
    add("--report", type=Path, help="also write the report to this Markdown file")


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config):
    option = config.option
    if option.threads < 1 or option.laps < 1:
        raise pytest.UsageError("--threads and --laps must be at least 1")
    if option.precision == "fp16" and option.device == "cpu":
        raise pytest.UsageError("--precision=fp16 needs --device=cuda")
    if option.device == "cuda" and not torch.cuda.is_available():
        raise pytest.UsageError("--device=cuda needs a GPU that torch can see")
    if option.report and not option.report.parent.is_dir():
        raise pytest.UsageError(f"--report: there is no folder {option.report.parent}")
    if unknown := _tables(config) - set(report.TABLES):
        known = ", ".join(report.TABLES)
        raise pytest.UsageError(f"--tables: there is no {min(unknown)!r}; the tables are {known}")
    # Its own table has a line for every lap, so it is shown only with --benchmark-verbose.
    option.benchmark_quiet = not option.benchmark_verbose
    config.stash[_RESULTS] = Results({row: Record(row) for row in _rows(config)})
    torch.set_num_threads(option.threads)
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False


def _setup(config) -> Setup:
    return Setup(config.option.device, config.option.precision, config.option.threads)


def _tables(config) -> set[str]:
    names = config.option.tables or ",".join(report.TABLES)
    tables = {name.strip() for name in names.replace("decoding", ",".join(DECODING)).split(",")}
    return tables | {"unseen"}


def _rows(config) -> Iterator[Row]:
    setup, option = _setup(config), config.option
    drawn = {} if option.unseen is None else unseen.draw(option.unseen)
    yield from rows_npgd.rows(setup, drawn)
    against_peers = (rows_pgd, rows_admm, rows_deepinv, rows_step, rows_interfaces, rows_commands)
    for module in (*against_peers, rows_preparing, rows_scaling):
        yield from module.rows(setup)


def pytest_generate_tests(metafunc):
    config, heats = metafunc.config, []
    for record in config.stash[_RESULTS].planned(*_tables(config)):
        row, race = record.row, record.row.race()
        for lap in range(row.laps or config.option.laps):
            # Turning round on each lap cancels a steady drift.
            for contender in list(race.contenders)[:: -1 if lap % 2 else 1]:
                name = f"{row.table}/{row.name}/batch{row.frames}/{contender}/lap{lap}"
                heats.append(pytest.param(Heat(row, race, contender), id=name))
    metafunc.parametrize("heat", heats)


@pytest.fixture(scope="session")
def setup(pytestconfig):
    return _setup(pytestconfig)


@pytest.fixture(scope="session")
def warm_row(request, setup):
    """Prepares and checks the selected contenders of a row, and lets go of the row before it."""
    heats = [item.callspec.params["heat"] for item in request.session.items]
    results = request.config.stash[_RESULTS]

    @functools.lru_cache(maxsize=1)
    def warm(row):
        # Whatever disturbs the machine lowers a measured peak, so the best of the run is kept.
        if setup.device == "cpu":
            results.peak = max(results.peak or 0, machine.peak(setup.threads))
        race, record = row.race(), results.records[row]
        field = {h.contender: race.contenders[h.contender] for h in heats if h.row is row}
        record.deselected = len(field) < len(race.contenders)
        entries = warm_up(dataclasses.replace(race, contenders=field), row.frames)
        ready = {name: entry for name, entry in entries.items() if isinstance(entry, Ready)}
        record.errors = {name: e.error for name, e in ready.items() if e.error is not None}
        record.memory = {name: e.memory for name, e in ready.items() if e.memory is not None}
        record.work = race.work and race.work()
        return entries

    return warm


@pytest.fixture
def entry(warm_row, heat):
    return warm_row(heat.row)[heat.contender]


@pytest.fixture
def record(pytestconfig, heat):
    return pytestconfig.stash[_RESULTS].records[heat.row]


def pytest_terminal_summary(terminalreporter, config):
    results, setup = config.stash[_RESULTS], _setup(config)
    if not results.run(*report.TABLES):
        return
    text = report.markdown(results, setup, machine.describe(setup))
    terminalreporter.section("speed-up report")
    terminalreporter.write(text)
    if config.option.report:
        write_atomically(config.option.report, text.encode())
