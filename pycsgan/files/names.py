"""What a file's name says: its form, the variable in it, and whether two names are one file."""

import os
from collections.abc import Iterable
from pathlib import Path

HDF5_SUFFIXES = (".h5", ".hdf5", ".hdf", ".nxs")
CONTAINER_SUFFIXES = (".npy", ".npz", ".mat", *HDF5_SUFFIXES)
TABLE_SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".dat", ".asc", ".lvm")
RAW_SUFFIXES = (".bin", ".raw")
TIFF_SUFFIXES = (".tif", ".tiff")

Source = str | os.PathLike[str]
"""A path, or "path:variable"."""

STANDARD = "-"
"""Names standard input, or standard output."""


def split_source(source: Source) -> tuple[Path, str | None]:
    """The file or folder, and the variable that follows its colon, if any."""
    text = os.path.expanduser(source)
    if os.path.exists(text):
        return Path(text), None
    for place in (index for index, letter in enumerate(text) if letter == ":"):
        if os.path.isfile(text[:place]):
            path = Path(text[:place])
            if not is_container(path) or path.suffix.lower() == ".npy":
                raise ValueError(f"{path} has no named variables; leave out {text[place:]!r}")
            return path, text[place + 1 :]
    raise FileNotFoundError(f"there is no file {text}")


def is_container(path: Path) -> bool:
    return path.suffix.lower() in CONTAINER_SUFFIXES and not path.is_dir()


def is_table(path: Path) -> bool:
    return path.suffix.lower() in TABLE_SUFFIXES and not path.is_dir()


def is_folder(path: Source) -> bool:
    return os.fspath(path).endswith(("/", os.sep)) or not Path(path).suffix or Path(path).is_dir()


def wants_pictures(path: Source) -> bool:
    return is_folder(path) or Path(path).suffix.lower() in (".png", ".bmp", *TIFF_SUFFIXES)


def check_apart(outputs: Iterable[Source | None], inputs: Iterable[Source | None]) -> None:
    """Refuse to write over an input, under any of its names, or over another output."""
    targets = [Path(os.path.realpath(output)) for output in outputs if output is not None]
    if len(set(targets)) < len(targets):
        raise ValueError("two outputs have the same name; give each its own")
    for source in (split_source(name)[0] for name in inputs if name is not None):
        for target in targets:
            if target.exists() and source.samefile(target):
                raise ValueError(f"writing {target} would destroy the input {source}; rename it")
