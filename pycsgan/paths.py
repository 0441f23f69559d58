"""Where this installation keeps the C library, for programs that link it."""

from pathlib import Path

from pycsgan.runtime.engine import INSTALLED_FOLDER


def include_folder() -> Path:
    """The folder that holds `csgan.h`."""
    return INSTALLED_FOLDER / "include"


def library() -> Path:
    """The shared library's file. It needs no Python, and can be copied elsewhere."""
    return max((INSTALLED_FOLDER / "lib").glob("libcsgan.*"))


def cmake_folder() -> Path:
    """The value of `csgan_DIR` with which `find_package(csgan)` finds it."""
    return library().parent / "cmake" / "csgan"


def compiler_flags() -> list[str]:
    """What to put after the sources on a C compiler's command line."""
    return [f"-I{include_folder()}", str(library()), f"-Wl,-rpath,{library().parent}"]
