"""The installed C library: its package, its real-time contract, the examples and the soak."""

import ctypes
import json
import platform
import re
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from conformance import CASES
from native_runner import ROOT, check_interface, compile_c, run
from small_decoders import running_sum, small_decoder

import pycsgan
from pycsgan import Detector, Status, paths
from pycsgan.cli import main
from pycsgan.runtime.engine import instruction_sets
from pycsgan.runtime.fileformat import serialize

needs_glibc = pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs Linux and glibc")
# The exit codes of native/real_time.c.
ALLOCATED, LOCKED = 10, 11


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("embedding")


@pytest.fixture(scope="module")
def camera(folder):
    detector = Detector("interleaved", dark=100, gain=800)
    pycsgan.load("mnist-5", threads=1).with_detector(detector).save(folder / "camera.csgan")
    return folder / "camera.csgan"


@pytest.fixture(scope="module")
def real_time(folder):
    program = compile_c("real_time", folder)
    return lambda *arguments: subprocess.run([program, *arguments], timeout=300).returncode


@pytest.fixture(scope="module")
def every_kind_of_layer(folder):
    """A share of the conformance table's large cases is enough to reach each way of computing."""
    cases = [case for case in CASES if not case.large] + [case for case in CASES if case.large][::4]
    for case in cases:
        (folder / case.name).write_bytes(serialize(case.program))
    return [folder / case.name for case in cases]


@needs_glibc
@pytest.mark.parametrize("kernels", instruction_sets())
def test_a_decode_makes_no_allocation_lock_or_system_call(
    real_time, camera, every_kind_of_layer, kernels
):
    assert real_time("clean", kernels, camera, *every_kind_of_layer) == 0


@needs_glibc
@pytest.mark.parametrize(
    ("mode", "code"), [("allocate", ALLOCATED), ("lock", LOCKED), ("call", -signal.SIGSYS)]
)
def test_that_check_catches_each_of_them(real_time, camera, mode, code):
    assert real_time(mode, "", camera) == code


@needs_glibc
def test_threads_and_streams_allocate_nothing_either(real_time, camera, folder):
    small_decoder().save(folder / "small.csgan")
    assert real_time("threads", "", camera) == real_time("stream", "", folder / "small.csgan") == 0


@needs_glibc
def test_running_out_of_memory_or_threads_is_an_error_and_leaks_nothing(folder):
    running_sum().save(folder / "tiny.csgan")
    run([compile_c("shortages", folder), folder / "tiny.csgan"], timeout=300)


def test_streams_warm_starts_counts_and_refusals_from_c(folder):
    check_interface(compile_c("interface_checks", folder), folder, 2000)


@needs_glibc
def test_the_library_exports_what_the_header_declares_and_no_more():
    header = (paths.include_folder() / "csgan.h").read_text()
    declared = re.findall(r"^CSGAN_API [^(]*\b(\w+)\(", header, re.MULTILINE)
    exported = run(["nm", "-D", "--defined-only", "--format=just-symbols", paths.library()])
    assert sorted(exported.stdout.split()) == sorted(declared)
    linking = run(["readelf", "-d", paths.library()]).stdout
    assert f"soname: [libcsgan.so.{pycsgan.__version__.rpartition('.')[0]}]" in linking
    assert "python" not in linking.lower()
    run(["cc", "-std=c99", "-pedantic-errors", "-fsyntax-only", paths.include_folder() / "csgan.h"])


def test_the_library_names_its_version_and_its_codes():
    library = ctypes.CDLL(str(paths.library()))
    for function in (library.csgan_version, library.csgan_status_name, library.csgan_result_name):
        function.restype = ctypes.c_char_p
    assert library.csgan_version().decode() == pycsgan.__version__
    names = [library.csgan_status_name(code).decode() for code in range(-1, len(Status) + 1)]
    assert names == ["unknown", *(status.name.lower() for status in Status), "unknown"]
    header = (paths.include_folder() / "csgan.h").read_text()
    body = header.partition("enum csgan_result {")[2].partition("}")[0]
    results = re.findall(r"CSGAN_(?:ERROR_)?(\w+) = (\d+)", body)
    assert len(results) == 12
    for name, code in results:
        assert library.csgan_result_name(int(code)).decode() == name.lower()


def test_the_command_says_where_the_library_is(capsys):
    assert main(["paths", "--json"]) == main(["paths", "library"]) == 0
    *everything, library = capsys.readouterr().out.splitlines()
    found = json.loads("".join(everything))
    assert Path(library).is_file()
    assert Path(found["cmake"], "csganConfig.cmake").is_file()
    assert shlex.split(found["flags"])[:2] == [f"-I{found['include']}", library]


def test_flags_are_quoted_only_where_a_shell_needs_it(monkeypatch, capsys):
    monkeypatch.setattr(paths, "compiler_flags", lambda: ["-I/home/josé", "/a b/$c"])
    assert main(["paths", "flags", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["flags"] == "-I/home/josé '/a b/$c'"


def assert_acquired(output, frames):
    """A blank image would leave a mean squared error of 0.06."""
    assert f"{frames} frames, 0 dropped" in output
    assert float(output.rpartition("mean squared error:")[2]) < 0.01


def test_the_c_example_builds_against_the_package_and_sees_its_scene(folder, camera):
    build, package = folder / "example", f"-Dcsgan_DIR={paths.cmake_folder()}"
    source, strict = ROOT / "examples" / "acquire_c", "-DCMAKE_C_FLAGS=-Wall -Wextra -Werror"
    run(["cmake", "-S", source, "-B", build, "-G", "Ninja", package, strict])
    run(["cmake", "--build", build])
    assert main(["export", str(camera), "-o", str(folder / "patterns.bin")]) == 0
    assert_acquired(run([build / "acquire", camera, folder / "patterns.bin", "100"]).stdout, 100)


def test_the_python_example_sees_its_scene(folder):
    done = run([sys.executable, ROOT / "examples" / "acquire.py", "100"], cwd=folder)
    assert_acquired(done.stdout, 100)


@needs_glibc
def test_a_short_soak_loses_nothing(folder):
    done = run([sys.executable, ROOT / "bench" / "soak.py", "--seconds", "0.2"], cwd=folder)
    assert "| Frames | 400 in " in done.stdout
    assert "| Lost, reordered, wrong | 0, 0, 0 |" in done.stdout
