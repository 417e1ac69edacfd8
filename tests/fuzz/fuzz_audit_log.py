"""Fuzz the readers of a log: `python tests/fuzz/fuzz_audit_log.py -max_total_time=600`.

Each input is read as a host's forgery of a real trace, as a group of a faulty observer, which has
the key and so gets past the tags, and as the start of the advice.
"""

import contextlib
import inspect
import io
import os
import pickle
import sys
import tempfile
from pathlib import Path

if __name__ == "__main__":
    sys.path.insert(0, str(Path(__file__).parent.parent))

from sgxrewrite.operations.auditing.advice import Start, encode_front, read_start
from sgxrewrite.operations.auditing.excerpts import with_request
from sgxrewrite.operations.auditing.file_digests import first_difference, ways_to
from sgxrewrite.operations.auditing.report import AuditAlarm, Unfaithful
from sgxrewrite.operations.auditing.store import Commit, Run
from sgxrewrite.operations.auditing.trace import records_in
from sgxrewrite.operations.auditing.trace_reader import TraceReader
from support import traces

RUN = Run(3, b"k" * 32, b"s" * 32, b"i" * 32, b"o" * 32, False)
START = traces.header(RUN.number, RUN.image)
GROUPS = (
    [(traces.CLIENT, 1, b""), (traces.INPUT, 1, b"get a\n"), (traces.LIBRARY, 2, b"libz.so")],
    [(traces.OUTPUT, 2, b"call"), (traces.INPUT, 2, b"result"), (traces.OUTPUT, 1, b"is 1\n")],
    [(traces.INPUT, 1, b"get \x1b[2J\n"), (traces.OUTPUT, 1, b"is \xff\n")],
    [(traces.INPUT, 1, b"bye"), (traces.BROKEN, 1, b""), (traces.END, 0, b"")],
)
BODIES = [traces.encoded(it) for it in GROUPS]
TRACE, HEADS = traces.chained(START, BODIES, RUN.key)
WITNESSED = Commit(3, False, HEADS[3])
ADVICE = encode_front(Start(["-v", "\udcff"], {"A": "1"}, "/srv", True, {"/srv": "a directory"}))


def read(trace, witnessed=WITNESSED):
    reader = TraceReader(io.BytesIO(trace), RUN, witnessed)
    groups = list(iter(reader.next_group, None))
    reader.require_all_witnessed()
    return reader, groups


def check_start(data):
    """What passes must be fit for the sandbox, which gives it to the kernel."""
    try:
        start = read_start(io.BytesIO(data))
    except ValueError:
        return
    assert pickle.loads(pickle.dumps(start)) == start
    words = [*start.arguments, *map("=".join, start.environment.items())]
    words += [*ways_to([], start.directory), first_difference(start.files, {}) or ""]
    assert b"\0" not in b"".join(map(os.fsencode, words))


def check(data):
    check_start(data)
    with contextlib.suppress(Unfaithful):
        reader, _ = read(data)
        assert reader.groups >= WITNESSED.groups
        assert data[: reader.offset] == TRACE[: reader.offset]
    trace, heads = traces.chained(START, [data], RUN.key)
    with contextlib.suppress(Unfaithful):
        _, [group] = read(trace, Commit(1, False, heads[1]))
        alarm = with_request(AuditAlarm(3, "replay", "", 1), records_in(group), len(data) % 9, data)
        text = "".join(filter(None, (alarm.request, alarm.expected, alarm.given, alarm.library)))
        assert text.isascii() and text.isprintable()


def main():
    import atheris

    for function in (*vars(TraceReader).values(), with_request, records_in, read_start):
        if inspect.isfunction(function):
            atheris.instrument_func(function)
    with tempfile.TemporaryDirectory() as folder:
        for index, seed in enumerate((TRACE, ADVICE, *BODIES)):
            Path(folder, str(index)).write_bytes(seed)
        atheris.Setup([*sys.argv, folder], check)
        atheris.Fuzz()


if __name__ == "__main__":
    main()
