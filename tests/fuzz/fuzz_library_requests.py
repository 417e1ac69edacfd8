"""Fuzz a split library's server: `python tests/fuzz/fuzz_library_requests.py -max_total_time=180`.

The arguments go to libFuzzer.
"""

import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PARTS = (
    "server/decode.c",
    "server/encode.c",
    "server/invoke.S",
    "shared/buffers.c",
    "shared/message.c",
)


def compiler_arguments(folder):
    from sgxrewrite.edl.reader import read_definition
    from sgxrewrite.edl.table import encode_table
    from support.hostile_requests import Writer
    from support.raw_queue import EDL

    (folder / "table").write_bytes(encode_table(read_definition(str(EDL), []), "/libwary.so"))
    return [
        *("-D_GNU_SOURCE", f"-I{ROOT}/companions"),
        *("-DCALL_SIZE_LIMIT=65536ULL", f'-DTABLE="{folder}/table"'),
        f"-DFUNCTIONS={','.join(Writer.CALLS)}",
        ROOT / "tests/fuzz/library_requests.c",
        *(ROOT / f"companions/library_{part}" for part in PARTS),
    ]


def write_seeds(folder):
    """Honest requests, after two that make a handle of each kind."""
    from support.hostile_requests import HANDLE_BASE, Writer
    from support.raw_queue import request

    writer = Writer(0)
    writer.live = {"box": [HANDLE_BASE], "key": [HANDLE_BASE + 1]}
    for number, name in enumerate(Writer.CALLS * 20):
        requests = [request("box_new"), request("key_new", b"\1"), *[writer.write(name)] * 2]
        parts = (bytes([len(each)]) + each for each in requests if len(each) < 256)
        (folder / str(number)).write_bytes(b"".join(parts))


def main():
    sys.path[:0] = [str(ROOT / "tests"), str(ROOT)]
    from support.fuzzing import fuzz

    return fuzz(compiler_arguments, write_seeds)


if __name__ == "__main__":
    sys.exit(main())
