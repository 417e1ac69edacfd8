"""Redis under audit: through kills, and with changed memory."""

import contextlib
import functools
import re
import subprocess

import pytest

from support import build_image, scratch_folder
from support.auditing import VICTIMS, Audit, Client, ask, kill, write_memory
from support.server_example import await_truth

pytestmark = pytest.mark.corpus

MANIFEST = """
profile = "locked"
arguments.fixed = ["--bind", "127.0.0.1", "--dir", "{data}", "--save", "", "--appendonly", "yes",
                   "--auto-aof-rewrite-percentage", "0", "--enable-debug-command", "yes",
                   "--protected-mode", "no"]
files = {{ allowed = ["{data}/"], absent = ["/"] }}
network.listen = ["127.0.0.1:6379"]
signals.allowed = ["SIGTERM"]
"""


@functools.cache
def redis_image():
    data = scratch_folder()
    return build_image("/usr/bin/redis-server", manifest=MANIFEST.format(data=data)), data


@pytest.fixture
def audit():
    with Audit(*redis_image()) as it:
        yield it


@contextlib.contextmanager
def loaded(audit):
    with audit.record() as recording:
        await_truth(lambda: ask(recording, "ping") == ["+PONG"])
        yield recording


def await_trace(recording, size):
    await_truth(lambda: (recording.folder / "trace").stat().st_size > size)


def test_kills_under_load_raise_no_alarm(audit):
    for victim in (*VICTIMS, None):
        with loaded(audit) as recording:
            port = recording.address.rpartition(":")[2]
            load = ("-c", "20", "-n", "300", "-r", "1000", "-l", "-t", "set,get,sadd,spop,lpush")
            command = ("redis-benchmark", "--tls", "--insecure", "-p", port, *load)
            with subprocess.Popen(command, stdout=subprocess.DEVNULL) as clients:
                try:
                    await_trace(recording, 100_000)
                    kill(recording, victim) if victim else recording.stop()
                finally:
                    clients.kill()
    report = audit.evidence.verify()
    assert report.alarm is None
    assert [run.requests > 100 for run in report.runs] == [True] * (len(VICTIMS) + 1)


def test_changed_memory_is_caught(audit):
    with loaded(audit) as recording, Client(recording) as client:
        client.ask("set debt owes-340")
        value = int(re.search(r"at:(\w+)", client.ask("debug object debt"))[1], 16)
        write_memory(recording, value + 19, b"owes-140")  # after the object's and string's headers
        assert client.ask("get debt", 2) == "$8\r\nowes-140"
    alarm = audit.evidence.verify().alarm
    assert (alarm.request, alarm.expected) == (r'"get debt\n"', r'"$8\r\nowes-340\r\n"')
