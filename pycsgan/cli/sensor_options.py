"""The options that give `fit` its sensor."""

from argparse import ArgumentParser, Namespace
from typing import Any

from pycsgan import files, operators
from pycsgan.cli import options
from pycsgan.operators.grid import Grid
from pycsgan.operators.walsh import ORDERINGS


def add(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("the sensor")
    source = group.add_mutually_exclusive_group(required=True)
    source.add_argument(
        "matrix",
        nargs="?",
        metavar="MATRIX",
        help="(m, n) or a stack of patterns in a .npy, .npz, .mat or HDF5 FILE[:VARIABLE]; a "
        "CSV; or a folder of the patterns' pictures",
    )
    source.add_argument("--hadamard", type=int, metavar="M", help="the first M Hadamard patterns")
    source.add_argument("--gaussian", type=int, metavar="M", help="M Gaussian patterns, by --seed")
    source.add_argument("--learn", type=int, metavar="M", help="learn M patterns as well")
    group.add_argument(
        "--order",
        choices=["C", "F"],
        help="F if a row acts on MATLAB's x(:), C if on the image row by row; a 2-D matrix from "
        "a .mat or text file needs it",
    )
    group.add_argument(
        "--block", type=options.sides, metavar="HxW", help="MATRIX measures each such block"
    )
    group.add_argument(
        "--frame",
        type=options.sides,
        metavar="HxW",
        help="with --block, the camera's frame (default: the images' size)",
    )
    group.add_argument(
        "--ordering",
        metavar="NAME|FILE",
        help="of --hadamard: natural, sequency (the default), cake-cutting, zig-zag, or a list",
    )
    group.add_argument(
        "--first-row", type=int, choices=[0, 1], help="the number that such a list starts from"
    )
    group.add_argument(
        "--patterns", choices=["real", "signs", "binary"], help="of --learn: any, +-1 or 0/1"
    )


def check(arguments: Namespace) -> None:
    matrix, hadamard = arguments.matrix is not None, arguments.hadamard is not None
    listed = arguments.ordering not in (None, *ORDERINGS)
    options.refuse_without(arguments, "MATRIX", matrix, "block")
    options.refuse_without(arguments, "--block", arguments.block, "frame")
    options.refuse_without(arguments, "MATRIX or --hadamard", matrix or hadamard, "order")
    options.refuse_without(arguments, "--hadamard", hadamard, "ordering")
    options.refuse_without(arguments, "--ordering FILE", listed, "first_row")
    options.refuse_without(arguments, "--learn", arguments.learn is not None, "patterns")


def sensor(arguments: Namespace, shape: tuple[int, ...]) -> Any:
    """What `pycsgan.fit` takes as `A`, for training images of `shape`."""
    if arguments.learn is not None:
        return arguments.learn
    if arguments.gaussian is not None:
        return operators.gaussian(arguments.gaussian, shape, **options.given(arguments, "seed"))
    if arguments.hadamard is not None and arguments.ordering in (None, *ORDERINGS):
        named = options.given(arguments, "ordering", "order")
        return operators.hadamard(shape, arguments.hadamard, **named)
    if arguments.hadamard is not None:
        listed = options.given(arguments, "first_row", "order")
        return files.read_hadamard(arguments.ordering, shape, arguments.hadamard, **listed)
    reading = options.given(arguments, "order", "decimal")
    if arguments.block is None:
        return files.read_matrix(arguments.matrix, shape, **reading)
    grid = Grid.of(shape)
    if arguments.frame is not None:
        shape = grid.resized(*_sides(grid, arguments.frame))
    return files.read_blockwise(arguments.matrix, shape, _sides(grid, arguments.block), **reading)


def _sides(grid: Grid, given: tuple[int, int]) -> tuple[int, int]:
    """One number, which is parsed as a square, is a length on a signal."""
    return grid.sides("a size", given[0]) if given[0] == given[1] else given
