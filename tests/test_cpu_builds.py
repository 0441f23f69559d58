"""The CPU engine built other ways: under sanitizers, and for Arm."""

import platform
import shutil
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from conformance import CASES, TINY_CASES
from native_runner import ROOT, build, check_cases, check_interface, decode_files, run

from pycsgan import Detector, load
from pycsgan.runtime.engine import instruction_sets
from pycsgan.runtime.fileformat import serialize

QUICK_TO_COMPILE = {"CMAKE_BUILD_TYPE": "None", "CMAKE_CXX_FLAGS": "-O1 -g1"}


@pytest.fixture(scope="module")
def sanitized(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sanitized")
    return build(folder, CSGAN_SANITIZE="address,undefined", **QUICK_TO_COMPILE)


@pytest.mark.native
@pytest.mark.parametrize("kernels", instruction_sets())
@pytest.mark.parametrize("frames", [1, 26])
def test_conformance_is_clean_under_asan_and_ubsan(sanitized, tmp_path, kernels, frames):
    check_cases(sanitized, tmp_path, CASES, frames, kernels=kernels)


@pytest.mark.native
@pytest.mark.parametrize("way", range(1, 7))
def test_other_ways_are_clean_under_asan_and_ubsan(sanitized, tmp_path, way):
    kernels = f"{instruction_sets()[way % len(instruction_sets())]}/{5 * way}"
    check_cases(sanitized, tmp_path, CASES[way % 2 :: 2], 1 + way % 3, kernels=kernels, threads=6)


@pytest.mark.native
def test_the_instruction_sets_share_no_function(sanitized):
    """The linker keeps one copy of an inline function, which the processor may be unable to run."""
    for name in instruction_sets():
        (compiled,) = sanitized.parents[2].glob(f"**/csgan_{name}.dir/**/*.o")
        inline = [line for line in run(["nm", "-C", compiled]).stdout.split("\n") if " W " in line]
        assert inline
        assert not [line for line in inline if f"::{name}::" not in line]


@pytest.mark.native
def test_files_with_wrong_numbers_and_a_right_checksum_do_no_harm(sanitized, tmp_path):
    random = np.random.default_rng(0)
    values = [-2, -1, 0, 1, 2, 3, 4, 5, 7, 16, 255, 65536, 2**31 - 1, -(2**31)]
    paths = []
    for index in range(4000):
        case = TINY_CASES[index % len(TINY_CASES)]
        program = case.program
        data = bytearray(serialize(program))
        words = 21 + len(program.buffers) + 2 * len(program.constants)
        words += 34 * len(program.instructions)
        for word in random.integers(5, words, random.integers(1, 3)):
            struct.pack_into("<i", data, 4 * word, random.choice(values))
        data[-4:] = zlib.crc32(data[:-4]).to_bytes(4, "little")
        paths.append(tmp_path / f"{index}.csgan")
        paths[-1].write_bytes(data)
        Path(f"{paths[-1]}.in").touch()
    decode_files(sanitized, paths)
    refusals = [path.read_text() for path in tmp_path.glob("*.error")]
    assert sum("invalid decoder" in text for text in refusals) > 500
    assert sum("test frame" in text for text in refusals) > 50
    assert not [text for text in refusals if "checksum" in text or "out of memory" in text]


@pytest.mark.native
def test_streams_and_refusals_are_clean_under_asan_and_ubsan(sanitized, tmp_path):
    check_interface(sanitized.with_name("csgan_interface_checks"), tmp_path, 500)


@pytest.mark.native
def test_a_build_without_python_installs_a_package_that_can_be_moved(sanitized, tmp_path):
    built, moved, example = sanitized.parents[2], tmp_path / "moved", tmp_path / "example"
    assert "Python_EXECUTABLE" not in (built / "CMakeCache.txt").read_text()
    run(["cmake", "--install", built, "--prefix", tmp_path / "prefix"])
    (tmp_path / "prefix").rename(moved)
    assert len(list(moved.glob("lib*/libcsgan.*"))) == 3
    options = [f"-DCMAKE_PREFIX_PATH={moved}", "-DCMAKE_C_FLAGS=-fsanitize=address,undefined"]
    run(["cmake", "-S", ROOT / "examples" / "acquire_c", "-B", example, "-G", "Ninja", *options])
    run(["cmake", "--build", example])
    camera = load("mnist-5", threads=1).with_detector(Detector("interleaved", dark=100, gain=800))
    camera.save(tmp_path / "camera")
    camera.patterns.tofile(tmp_path / "patterns")
    assert "9 frames" in run([example / "acquire", "camera", "patterns", "9"], cwd=tmp_path).stdout


@pytest.mark.native
def test_threads_and_streams_are_clean_under_tsan(tmp_path):
    runner = build(tmp_path / "build", CSGAN_SANITIZE="thread", **QUICK_TO_COMPILE)
    large = [case for case in CASES if case.large][::4]
    strict = {"TSAN_OPTIONS": "halt_on_error=1"}
    check_cases(runner, tmp_path, large, 50, threads=4, env=strict)
    for frames in (1, 2):
        shared = {"kernels": f"{instruction_sets()[0]}/{frames}", "threads": 4}
        check_cases(runner, tmp_path, CASES[frames::3], frames, **shared, env=strict)
    check_interface(runner.with_name("csgan_interface_checks"), tmp_path, 2000, env=strict)


@pytest.mark.arm
@pytest.mark.skipif(
    platform.machine() != "x86_64"
    or not (shutil.which("aarch64-linux-gnu-g++") and shutil.which("qemu-aarch64")),
    reason="needs g++-aarch64-linux-gnu and qemu-user on x86-64",
)
def test_the_neon_build_conforms_under_emulation(tmp_path):
    runner = build(
        tmp_path / "build",
        CMAKE_SYSTEM_NAME="Linux",
        CMAKE_SYSTEM_PROCESSOR="aarch64",
        CMAKE_C_COMPILER="aarch64-linux-gnu-gcc",
        CMAKE_CXX_COMPILER="aarch64-linux-gnu-g++",
    )
    emulated = ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", runner]
    check_cases(emulated, tmp_path, CASES, 1)
    check_cases(emulated, tmp_path, TINY_CASES, 7)
    for way in range(1, 80, 9):
        check_cases(emulated, tmp_path, TINY_CASES, 2, kernels=f"baseline/{way}", threads=4)
