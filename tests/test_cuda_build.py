"""Compiles the CUDA back end with nvcc. Nothing here needs a GPU or runs on one."""

import ctypes
import os
import re
import shutil
from pathlib import Path

import pytest
from conformance import TINY_CASES
from native_runner import WITHOUT_CPU, build, check_cases, configure, run

pytestmark = [
    pytest.mark.native,
    pytest.mark.skipif(not shutil.which("nvcc"), reason="nvcc is not on PATH"),
]

ARCHITECTURES = {"sm_75", "sm_80", "sm_86", "sm_90"}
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
    return build(folder, CSGAN_CUDA="ON", CMAKE_CUDA_COMPILER_LAUNCHER=launcher, **WITHOUT_CPU)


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


@pytest.mark.parametrize(
    ("complaint", "reason"),
    [
        ("error: #error pycsgan needs CUDA 12.3 or later", "nvcc is older than 12.3"),
        ("error: #error -- unsupported GNU version!", "nvcc rejects the host compiler"),
    ],
)
def test_unusable_nvcc_leaves_a_build_for_the_cpu_unless_cuda_was_demanded(
    tmp_path, complaint, reason
):
    nvcc = tmp_path / "nvcc"
    nvcc.write_text(f"#!/bin/sh\necho '{complaint}' >&2\nexit 1\n")
    nvcc.chmod(0o755)
    done = configure(tmp_path, CSGAN_CUDA="AUTO", CMAKE_CUDA_COMPILER=nvcc)
    assert f"Building for the CPU alone, because {reason}" in done.stderr
    stand_in = "CMakeFiles/csgan.dir/csrc/core/no_cuda.cpp.o"
    run(["cmake", "--build", tmp_path, "--target", stand_in])
    assert f"because {reason}".encode() in (tmp_path / stand_in).read_bytes()
    with pytest.raises(AssertionError, match=f"CSGAN_CUDA is ON, but {reason}"):
        configure(tmp_path, CSGAN_CUDA="ON")
