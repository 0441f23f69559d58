"""`pycsgan paths`: where the C library is, for a compiler or a build system."""

import re
import shlex
from argparse import Namespace
from typing import Any

from pycsgan import paths
from pycsgan.cli import console, options


def add_parser(subparsers: Any) -> None:
    parser = options.add_command(
        subparsers,
        "paths",
        run,
        "Say where the C library and its header are. With a name, it prints only that value.",
        "",
        "cmake",
        "flags",
    )
    parser.add_argument(
        "name",
        nargs="?",
        choices=["include", "library", "cmake", "flags"],
        help="cmake is the value for -Dcsgan_DIR, and flags follow the sources given to a compiler",
    )


def _quoted(flag: str) -> str:
    """`shlex` also quotes letters such as é, and `$(pycsgan paths flags)` would keep the quotes."""
    return flag if re.fullmatch(r"[\w@%+=:,./-]+", flag) else shlex.quote(flag)


def run(arguments: Namespace) -> None:
    found = {
        "include": str(paths.include_folder()),
        "library": str(paths.library()),
        "cmake": str(paths.cmake_folder()),
        "flags": " ".join(map(_quoted, paths.compiler_flags())),
    }
    if arguments.name is None:
        console.show(arguments, found, (f"{name}: {value}" for name, value in found.items()))
    else:
        console.show(arguments, {arguments.name: found[arguments.name]}, [found[arguments.name]])
