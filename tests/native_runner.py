"""Builds `native/runner.c` with the engine in a given configuration, and runs cases through it."""

import subprocess
from pathlib import Path

import numpy as np
from conformance import TOLERANCE, check
from small_decoders import running_sum

from pycsgan import paths as installed
from pycsgan.runtime.engine import DEVICES, PRECISIONS, usable_cores
from pycsgan.runtime.fileformat import serialize

ROOT = Path(__file__).parents[1]
HALF_TOLERANCE = 1e-2
# For tests of the CUDA back end. The kernels are optimised whatever the build type is.
WITHOUT_CPU = {"CSGAN_CPU": "OFF", "CMAKE_BUILD_TYPE": "None"}


def run(command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, f"{command[0]} failed:\n{done.stdout[-4000:]}{done.stderr[-8000:]}"
    return done


def configure(folder, source=ROOT, **definitions):
    """`definitions` are CMake's, such as CSGAN_SANITIZE="thread"."""
    definitions = {"CSGAN_CUDA": "OFF", "CSGAN_TESTS": "ON", "CSGAN_WERROR": "ON"} | definitions
    flags = [f"-D{name}={value}" for name, value in definitions.items()]
    return run(["cmake", "-S", source, "-B", folder, "-G", "Ninja", *flags])


def build(folder, **options):
    """The runner's path. `options` go to `configure`."""
    configure(folder, **options)
    run(["cmake", "--build", folder, "--parallel", str(usable_cores())])
    return Path(folder) / "tests" / "native" / "csgan_runner"


def compile_c(name, folder):
    """Builds `native/NAME.c` against the installed library."""
    program, source = Path(folder) / name, ROOT / "tests" / "native" / f"{name}.c"
    strict = ["-std=c99", "-Wall", "-Wextra", "-Werror", "-pthread"]
    run(["cc", *strict, source, *installed.compiler_flags(), "-lm", "-ldl", "-o", program])
    return program


def check_interface(program, folder, frames, device="cpu", kernels="", **options):
    """Runs a build of `native/interface_checks.c`."""
    running_sum().save(path := Path(folder) / "running-sum.csgan")
    run([program, path, str(DEVICES.index(device)), kernels, str(frames)], timeout=300, **options)


def decode_files(
    runner, paths, *, device="cpu", precision="fp32", kernels="", threads=1, **options
):
    """Decodes `PATH.in` with each decoder file. `runner` is a path, or a command as a list."""
    command = runner if isinstance(runner, list) else [runner]
    settings = [DEVICES.index(device), PRECISIONS.index(precision), kernels, threads]
    return run([*command, *map(str, settings), *paths], **options)


def check_cases(runner, folder, cases, frames, tolerance=TOLERANCE, **options):
    """Asserts that every case decodes correctly; returns stderr. Options go to `decode_files`."""
    paths = [Path(folder) / f"{case.name}.{frames}.csgan" for case in cases]
    for case, path in zip(cases, paths, strict=True):
        path.write_bytes(serialize(case.program))
        case.frames(frames).tofile(f"{path}.in")
        for stale in ("out", "error"):
            Path(f"{path}.{stale}").unlink(missing_ok=True)
    done = decode_files(runner, paths, **options)
    for case, path in zip(cases, paths, strict=True):
        refusal = Path(f"{path}.error")
        assert not refusal.exists(), f"{case.name}: {refusal.read_text()}"
        pixels = case.program.buffers[case.program.image]
        ends = frames * np.array([pixels, pixels + 1, pixels + 2])
        images, residuals, statuses, history = np.split(np.fromfile(f"{path}.out", "f4"), ends)
        images = images.reshape(frames, pixels)
        check(case, images, residuals, statuses.view(np.int32), history, tolerance)
    return done.stderr
