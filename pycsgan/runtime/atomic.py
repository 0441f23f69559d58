"""Saving that cannot destroy the file it replaces."""

import errno
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def write_atomically(path: str | os.PathLike[str], data: bytes | memoryview) -> None:
    """Write `data` to `path`. After a failure or a kill, `path` is the old file or the new one."""
    with replacing(path) as draft:
        draft.write_bytes(data)


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """An empty file to fill, which takes the place of `path` if the block ends without error.

    A symbolic link is followed, and an existing file keeps its permissions.
    """
    target = checked_target(path)
    draft = target.with_name(f".{os.urandom(8).hex()}.part")
    try:
        with draft.open("xb") as file:
            if target.exists():
                # Others must not read the draft of a private file, but its writer must write it.
                draft.chmod(target.stat().st_mode & 0o777 | 0o600)
            yield draft
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
    except OSError as error:
        if error.errno in _NO_ROOM and error.filename in (None, str(draft)):
            error.filename = os.fspath(path)
        raise
    finally:
        draft.unlink(missing_ok=True)
    _keep_through_power_cut(target.parent)


def _keep_through_power_cut(folder: Path) -> None:
    """Makes a rename last. The save has succeeded even where a folder cannot be synchronised."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def checked_target(path: str | os.PathLike[str]) -> Path:
    """The file that saving to `path` would replace. Long jobs ask first, so as to fail early."""
    target = Path(os.path.realpath(path))
    if target.is_dir():
        raise IsADirectoryError(f"cannot save to {path}: it is a folder; give a file name")
    if not target.parent.is_dir():
        raise FileNotFoundError(f"cannot save to {path}: there is no folder {target.parent}")
    if target.exists() and not target.is_file():
        raise OSError(f"cannot save to {path}: it is not a regular file")
    if not os.access(target.parent, os.W_OK):
        raise PermissionError(f"cannot save to {path}: {target.parent} is not writable")
    return target
