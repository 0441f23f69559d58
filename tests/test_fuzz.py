"""A short run of the fuzzer against the installed library, which keeps its harness working."""

import re
import shutil

import pytest
from conformance import TINY_CASES
from fuzz.run import LIMITS, write_seeds
from native_runner import ROOT, run

from pycsgan.paths import compiler_flags

CLANG = shutil.which("clang++") or shutil.which("clang++-14")


@pytest.mark.native
@pytest.mark.skipif(not CLANG, reason="needs clang with libFuzzer")
def test_mutated_files_reach_the_kernels_and_do_no_harm(tmp_path):
    fuzzer, corpus = tmp_path / "fuzzer", tmp_path / "corpus"
    sources = [*(ROOT / "tests" / "fuzz").glob("*.cpp"), ROOT / "csrc" / "core" / "checksum.cpp"]
    flags = ["-std=c++17", "-fsanitize=fuzzer", f"-I{ROOT}/csrc", *compiler_flags()]
    run([CLANG, *sources, *flags, "-o", fuzzer])
    write_seeds(corpus, TINY_CASES[::8])
    tally = run([fuzzer, *LIMITS, "-seed=1", "-runs=3000", corpus], cwd=tmp_path).stdout
    tried, loaded, started, finished = map(int, re.findall(r"\d+", tally))
    assert tried > loaded >= started >= finished > tried / 10
