"""`pycsgan reproduce`: rerun a paper's experiments. They import torch, so only when they run."""

from argparse import Namespace
from pathlib import Path
from typing import Any

from pycsgan.cli import console, options


def add_parser(subparsers: Any) -> None:
    parser = options.add_command(
        subparsers,
        "reproduce",
        run,
        "Rerun the NPGD or the OneNet paper's experiments. It trains the paper's models, and "
        "writes plots and tables: Figures 2 to 9 for npgd; six tasks and robustness for onenet. "
        "If it is interrupted, the same command resumes.",
        "npgd --mnist mnist/ --celeba faces.zip",
        "onenet --celeba faces.zip --preset paper --device cuda",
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


def run(arguments: Namespace) -> int:
    out = arguments.output or Path(f"{arguments.paper}-{arguments.preset}")
    settings = {name: getattr(arguments, name) for name in ("seed", "device", "threads")}
    reports = (_npgd if arguments.paper == "npgd" else _onenet)(arguments, out, settings)
    facts = {"output": str(out), "reports": list(map(str, reports))}
    console.show(arguments, facts, (f"Wrote {report}" for report in reports))
    return console.DONE


def _npgd(arguments: Namespace, out: Path, settings: dict[str, Any]) -> list[Path]:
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
    # Both data sets are read and checked before hours go into the first.
    workshops = [Workshop(study, data, out / study.name, **settings) for study, data in studies]
    return [reproduce(workshop) for workshop in workshops]


def _onenet(arguments: Namespace, out: Path, settings: dict[str, Any]) -> list[Path]:
    if arguments.celeba is None or arguments.mnist is not None:
        raise ValueError("onenet runs on faces alone: give --celeba PATH, and no --mnist")
    from pycsgan.experiments.onenet.reproduce import reproduce

    return [reproduce(arguments.celeba, arguments.preset, out, **settings)]
