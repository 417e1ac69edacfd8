"""Fuzz a replay's readers: `python tests/fuzz/fuzz_audit_readers.py -max_total_time=180`.

The arguments go to libFuzzer.
"""

import errno
import select
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
# As in audit_readers.c.
ACCEPT, CONNECT, ECHO, PEEK, MEASURE, POLL, FLOOD, CLOSE, BYTES, SECOND_CLIENT = range(10)


def compiler_arguments(_):
    return [
        *("-w", f"-I{ROOT}/loader"),
        # Records are packed, and an empty queue has a null pointer.
        "-fno-sanitize=alignment,pointer-overflow,nonnull-attribute",
        ROOT / "tests/fuzz/audit_readers.c",
    ]


def honest_runs():
    """Each is its records and its events."""
    from support import replaying as log

    def echo(action, size=4):
        return [(log.TURN, action), (log.READ, size), (log.CHANGE, 0), (log.WRITE, size)]

    accept = [(log.TURN, ACCEPT), (log.CONNECTION, 1)]
    asked = [(log.CLIENT, 1, b""), (log.INPUT, 1, b"ping")]
    answered = [*asked, (log.OUTPUT, 1, b"ping")]
    yield [*answered, (log.OUTPUT_END, 1, b"")], [*accept, *echo(ECHO)[:-1]]
    closing = [(log.TURN, ECHO), (log.READ, 0), (log.TURN, CLOSE), (log.CHANGE, 0)]
    ends = [(log.INPUT_END, 1, b""), (log.OUTPUT_END, 1, b""), (log.END, 0, b"")]
    yield [*answered, *ends], [*accept, *echo(ECHO), *closing]
    looks = [(log.TURN, POLL), (log.READY, select.POLLIN), (log.TURN, MEASURE), (log.READ, 4)]
    yield answered, [*accept, *looks, *echo(PEEK), (log.TURN, BYTES), (log.ANSWER, bytes(8))]
    results = (0x4800, -errno.EAGAIN, -errno.EPIPE)
    floods = [[(log.TURN, FLOOD), (log.CHANGE, 0), (log.WRITE, it)] for it in results]
    broken = [(log.OUTPUT, 1, bytes(8)), (log.BROKEN, 1, b"")]
    yield [*asked, *broken], [*accept, *(event for each in floods for event in each)]
    called = [(log.LIBRARY, 2, b"libz.so"), (log.INPUT, 2, b"a"), (log.OUTPUT, 2, b"a")]
    calling = [(log.TURN, CONNECT), (log.CONNECTION, 2), *echo(SECOND_CLIENT + ECHO, 1)]
    yield [*asked, *called], [*accept, *calling]


def write_seeds(folder):
    from support.replaying import encode_events, encode_records

    for number, (records, events) in enumerate(honest_runs()):
        trace = b"".join(encode_records(records))
        trace += bytes(-len(trace) % 4)
        (folder / str(number)).write_bytes(bytes([len(trace) // 4]) + trace + encode_events(events))


def main():
    sys.path[:0] = [str(ROOT / "tests"), str(ROOT)]
    from support.fuzzing import fuzz

    return fuzz(compiler_arguments, write_seeds)


if __name__ == "__main__":
    sys.exit(main())
