"""What a run measured, and the ratios that follow from it."""

import statistics
from collections import defaultdict
from dataclasses import dataclass, field

from race import OURS, Row, Work

DECODING = ("npgd", "operators", "pgd", "admm")
"""The tables of whole decodes on which the goal is judged."""

Laps = list[float]


@dataclass
class Record:
    """One row's results, by contender."""

    row: Row
    laps: dict[str, Laps] = field(default_factory=dict)
    """The median seconds of a call on each lap."""
    errors: dict[str, float] = field(default_factory=dict)
    memory: dict[str, int] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)
    work: Work | None = None
    deselected: bool = False
    """Whether the command line left out some of its contenders."""

    @property
    def label(self) -> str:
        return f"{self.row.table} {self.row.name}, batch {self.row.frames}"

    def best(self) -> dict[str, Laps]:
        """Each contender's laps under the setting that suits it best."""
        settings = defaultdict(list)
        for contender, laps in self.laps.items():
            settings[contender.partition(":")[0]].append(laps)
        return {name: min(choices, key=statistics.median) for name, choices in settings.items()}

    def seconds(self, name: str | None) -> float | None:
        laps = self.best().get(name)
        return laps and statistics.median(laps)

    def fastest_peer(self) -> str | None:
        peers = [name for name in self.best() if not name.startswith(OURS)]
        return min(peers, key=self.seconds, default=None)

    def pairs(self, first: str | None, second: str | None) -> list[tuple[float, float]]:
        """Two times from each lap. They were taken moments apart, so a slow drift moves both."""
        best = self.best()
        return list(zip(best.get(first, []), best.get(second, []), strict=False))

    def ratio(self, first: str | None, second: str | None) -> float | None:
        ratios = [above / below for above, below in self.pairs(first, second)]
        return statistics.median(ratios) if ratios else None

    def speedup(self, ours: str = OURS) -> float | None:
        return self.ratio(self.fastest_peer(), ours)

    def overhead(self, interface: str) -> float | None:
        """Seconds that a call takes beyond the same one from C."""
        extra = [python - c for python, c in self.pairs(interface, f"{OURS}-c")]
        return statistics.median(extra) if extra else None

    def share(self, name: str | None, peak: float | None) -> float | None:
        """The direct count's multiply-adds a second, over the machine's."""
        seconds = self.seconds(name)
        if not (seconds and peak and self.work):
            return None
        return self.row.frames * self.work.multiply_adds / seconds / peak


@dataclass
class Results:
    """It has a record for every row of the suite, so that a report can tell how many it lacks."""

    records: dict[Row, Record]
    peak: float | None = None
    """Multiply-adds a second on the run's threads. Unknown for a GPU."""

    def planned(self, *tables: str) -> list[Record]:
        return [record for row, record in self.records.items() if row.table in tables]

    def run(self, *tables: str) -> list[Record]:
        return [record for record in self.planned(*tables) if record.laps or record.failures]
