"""Builds a C harness with libFuzzer and the sanitizers, and runs it."""

import subprocess
import sys
import tempfile
from pathlib import Path

from support import ROOT

COMPILER = (
    *("clang", "-std=gnu2x", "-g", "-O1", "-fno-strict-aliasing"),
    *("-include", "stdbool.h", "-include", "stdalign.h", f"-I{ROOT}"),
    *("-fsanitize=fuzzer,address,undefined", "-fno-sanitize-recover=all"),
)


def fuzz(compiler_arguments, write_seeds):
    """Each is given a scratch folder. Returns the status of libFuzzer, which gets our arguments."""
    with tempfile.TemporaryDirectory() as folder:
        fuzzer, seeds = Path(folder, "fuzzer"), Path(folder, "seeds")
        subprocess.run([*COMPILER, *compiler_arguments(Path(folder)), "-o", fuzzer], check=True)
        seeds.mkdir()
        write_seeds(seeds)
        return subprocess.call([fuzzer, "-max_len=1024", *sys.argv[1:], seeds])
