"""Compiles the CUDA back end with nvcc. Nothing here needs a GPU or runs on one."""

import ctypes
import os
import re
import shutil
from pathlib import Path

import pytest
from conformance import TINY_CASES
from native_runner import build, check_cases, run

pytestmark = [
    pytest.mark.native,
    pytest.mark.skipif(not shutil.which("nvcc"), reason="nvcc is not on PATH"),
]

ARCHITECTURES = {"sm_75", "sm_80", "sm_86", "sm_89", "sm_90"}
KERNEL_REPORT = re.compile(
    r"Compiling entry function '(\w+)' for '(\w+)'\n.*\n"
    r" *(\d+) bytes stack frame, (\d+) bytes spill stores, (\d+) bytes spill loads"
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("nvcc")


@pytest.fixture(scope="module")
def runner(folder):
    """Also leaves what ptxas says of each source in `folder`, as a .ptxas file."""
    launcher = folder / "keep-report"
    launcher.write_text(f'#!/bin/sh\n"$@" -Xptxas=-v 2>"{folder}/$$.ptxas" || exec "$@"\n')
    launcher.chmod(0o755)
    # Host code is left unoptimised to save time. That does not change the kernels.
    return build(
        folder, CSGAN_CUDA="ON", CMAKE_BUILD_TYPE="None", CMAKE_CUDA_COMPILER_LAUNCHER=launcher
    )


@pytest.fixture(scope="module")
def library(folder, runner):
    return folder / "libcsgan.so"


def test_no_kernel_spills_or_uses_local_memory(folder, runner):
    reports = "".join(path.read_text() for path in folder.glob("*.ptxas"))
    kernels = KERNEL_REPORT.findall(reports)
    assert len(kernels) == reports.count("Compiling entry function")
    for part in ("one_launch", "tiled_product", "direct_product", "fused_data_step"):
        assert {target for name, target, *_ in kernels if part in name} == ARCHITECTURES
    assert [kernel for kernel in kernels if kernel[2:] != ("0", "0", "0")] == []


def test_library_loads_and_names_its_architectures(library):
    text = ctypes.create_string_buffer(4096)
    assert ctypes.CDLL(str(library)).csgan_describe(1, text, ctypes.c_size_t(len(text)), None) == 0
    built = text.value.decode().splitlines()[0]
    assert set(built.partition(" for ")[2].split()) == ARCHITECTURES | {"compute_90"}


def test_library_neither_needs_nor_exports_cuda(library):
    needed = re.findall(r"NEEDED.*\[(.*)\]", run(["readelf", "-d", library]).stdout)
    assert needed
    assert not [name for name in needed if name.startswith(("libcu", "libnv"))]
    exported = run(["nm", "-D", "--defined-only", "--format=just-symbols", library]).stdout.split()
    assert "csgan_decode" in exported
    assert not [name for name in exported if name.lstrip("_").startswith("cuda")]


def test_machine_without_gpu_is_told_so(runner, tmp_path):
    missing = "found no GPU" if Path("/proc/driver/nvidia").exists() else "no NVIDIA driver"
    hidden = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    with pytest.raises(AssertionError, match=missing):
        check_cases(runner, tmp_path, TINY_CASES[:1], 1, device="cuda", env=hidden)
