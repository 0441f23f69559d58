"""Whole NPGD decodes against other runtimes: the fixed designs, the operators and unseen shapes."""

import functools
from collections.abc import Iterator

import lineup
from bundled import NAME
from networks import DESIGNS, OPERATOR_DESIGNS, Design
from race import OURS, Race, Row, Setup
from subject import Subject, batches


def rows(setup: Setup, unseen: dict[str, Design]) -> Iterator[Row]:
    tables = {"npgd": DESIGNS | {NAME: None}, "operators": OPERATOR_DESIGNS, "unseen": unseen}
    for table, designs in tables.items():
        for name, design in designs.items():
            for frames in batches(setup, design.batches) if design else batches(setup):
                yield Row(table, name, frames, functools.partial(_race, setup, design, frames))


def _race(setup: Setup, design: Design | None, frames: int) -> Race:
    subject = Subject(setup, design, frames)
    convolves = design is None or design.convolves
    runtimes = functools.partial(
        lineup.all_peers, setup, subject.module, convolves=convolves, **subject.openvino
    )
    field = {OURS: lambda: subject.ours(subject.decoder)}
    if setup.device == "cpu" and frames > lineup.CHUNK:
        field |= runtimes(subject.tensor, compiles=False)
        field |= lineup.in_chunks(runtimes, subject.tensor)
    else:
        field |= runtimes(subject.tensor)
    return subject.race(lineup.contenders(field))
