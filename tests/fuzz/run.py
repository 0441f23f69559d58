"""Builds the loader's fuzzer under ASan and UBSan, and runs it. It needs clang with libFuzzer.

    CC=clang CXX=clang++ python tests/fuzz/run.py FOLDER -max_total_time=1200

FOLDER keeps the build, the corpus and any finding. The other arguments go to libFuzzer. To replay a
finding, run `FOLDER/build/csgan_fuzz FINDING`.
"""

import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np

from pycsgan.runtime.fileformat import serialize
from pycsgan.runtime.program import Instruction, Op

HERE = Path(__file__).parent
MOST_BYTES = 1 << 16
LIMITS = [f"-max_len={MOST_BYTES}", "-timeout=30", "-malloc_limit_mb=256", "-rss_limit_mb=2048"]
TUNING = ["-len_control=0", "-mutate_depth=2", "-entropic_scale_per_exec_time=1"]


def blanked(program):
    """The program, then a blank image: its test frame passes whatever becomes of the rest."""
    return replace(
        program,
        instructions=[*program.instructions, Instruction(Op.MAP, program.image)],
        constants=[*program.constants, np.zeros(program.buffers[program.image])],
        test_image=len(program.constants),
    )


def write_seeds(folder, cases):
    folder.mkdir(parents=True)
    for index, case in enumerate(cases):
        data = serialize(case.program if index % 10 == 9 else blanked(case.program))
        if len(data) <= MOST_BYTES:
            (folder / case.name).write_bytes(data)


def main(folder, options):
    corpus, build = folder / "corpus", folder / "build"
    if not corpus.exists():
        sys.path.append(str(HERE.parent))
        from conformance import TINY_CASES

        write_seeds(corpus, TINY_CASES)
    subprocess.run(["cmake", "-S", HERE, "-B", build, "-G", "Ninja"], check=True)
    subprocess.run(["cmake", "--build", build, "--target", "csgan_fuzz"], check=True)
    findings = f"-artifact_prefix={folder}/"
    return subprocess.call([build / "csgan_fuzz", *LIMITS, *TUNING, findings, *options, corpus])


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), sys.argv[2:]))
