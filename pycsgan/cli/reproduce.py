"""``pycsgan reproduce``: rerun a paper's experiments."""

import argparse
from pathlib import Path
from typing import Any


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "reproduce",
        help="rerun the NPGD or the OneNet paper's experiments",
        description="Train a paper's models and write its results as plots and tables: Figures 2 "
        "to 9 for npgd; six tasks and robustness for onenet. Run the same command again to resume.",
    )
    parser.add_argument("paper", choices=["npgd", "onenet"])
    parser.add_argument(
        "--mnist", type=Path, metavar="PATH", help="a folder or zip with the IDX files (Figs 2-5)"
    )
    parser.add_argument(
        "--celeba",
        type=Path,
        metavar="PATH",
        help="a folder or zip of aligned faces (Figs 6-9; onenet)",
    )
    parser.add_argument(
        "--preset",
        choices=["quick", "paper"],
        default="quick",
        help="quick (the default) suits a CPU; paper has the published settings and needs a GPU",
    )
    parser.add_argument(
        "-o", "--output", type=Path, metavar="FOLDER", help="where to write (default: PAPER-PRESET)"
    )
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device", default="cpu", help="cpu (the default), cuda or cuda:N")
    parser.add_argument("--threads", type=int, help="CPU threads (default: all)")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    if arguments.paper == "onenet":
        return _run_onenet(arguments)
    if arguments.mnist is None and arguments.celeba is None:
        raise ValueError("name the data with --mnist PATH, --celeba PATH or both")
    from pycsgan.experiments import datasets, presets
    from pycsgan.experiments.reproduce import reproduce
    from pycsgan.experiments.workshop import Workshop

    quick, studies = arguments.preset == "quick", []
    if arguments.mnist is not None:
        data = datasets.read_mnist(arguments.mnist)
        studies.append(
            (presets.quick_mnist() if quick else presets.paper_mnist(len(data.train)), data)
        )
    if arguments.celeba is not None:
        data = datasets.read_celeba(arguments.celeba, presets.QUICK_CELEBA_LIMIT if quick else None)
        studies.append(
            (presets.quick_celeba() if quick else presets.paper_celeba(len(data.train)), data)
        )
    out = arguments.output or Path(f"npgd-{arguments.preset}")
    options = {name: getattr(arguments, name) for name in ("seed", "device", "threads")}
    # Both data sets are read and checked before hours go into the first.
    workshops = [Workshop(study, data, out / study.name, **options) for study, data in studies]
    for workshop in workshops:
        print(f"Wrote {reproduce(workshop)}")
    return 0


def _run_onenet(arguments: argparse.Namespace) -> int:
    if arguments.celeba is None or arguments.mnist is not None:
        raise ValueError("onenet runs on faces alone: give --celeba PATH, and no --mnist")
    from pycsgan.experiments.onenet.reproduce import reproduce

    out = arguments.output or Path(f"onenet-{arguments.preset}")
    options = {name: getattr(arguments, name) for name in ("seed", "device", "threads")}
    print(f"Wrote {reproduce(arguments.celeba, arguments.preset, out, **options)}")
    return 0
