"""PostgreSQL under `locked`. Its processes wake each other by signals, read from a signalfd."""

import os
import shutil
import signal
import socket
import subprocess
import time
from pathlib import Path

import pytest

from support import TIME_LIMIT, build_image, run, scratch_folder

BIN = Path("/usr/lib/postgresql/15/bin")
NOBODY = 65534
IDENTITY = {"user": NOBODY, "group": NOBODY, "extra_groups": []} if os.getuid() == 0 else {}
MANIFEST = """
profile = "locked"
arguments.allowed = true
network.listen = ["127.0.0.1:*"]
memory.shared = true
signals.allowed = ["SIGQUIT"]

[files]
allowed = ["{cluster}/", "/dev/shm/"]
trusted = ["/usr/share/postgresql/15/timezonesets/", "/usr/share/zoneinfo/UTC"]
absent = ["/"]
"""


@pytest.fixture
def cluster():
    folder = scratch_folder()
    if IDENTITY:
        shutil.chown(folder, NOBODY, NOBODY)
    options = ("--no-sync", "--locale=C", "--auth=trust", "--username=test")
    run(BIN / "initdb", *options, "cluster", cwd=folder, env={"TZ": "UTC"}, **IDENTITY).succeeded()
    return folder / "cluster"


@pytest.mark.corpus
def test_its_processes_signal_each_other_and_the_host_cannot(cluster, backend):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = str(listener.getsockname()[1])
    client = {"PGHOST": "127.0.0.1", "PGPORT": port, "PGUSER": "test", "PGDATABASE": "postgres"}

    def ask(query):
        return run(BIN / "psql", "-XAtc", query, env=client, timeout=60)

    image = build_image(BIN / "postgres", manifest=MANIFEST.format(cluster=cluster))
    command = (image, "-D", cluster, "-h", "127.0.0.1", "-p", port, "-k", "", "--jit=off")
    log = scratch_folder() / "log"
    with log.open("wb") as output:
        server = subprocess.Popen(
            command,
            env={"SGXREWRITE_BACKEND": backend},
            cwd=cluster,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            **IDENTITY,
        )
    try:
        deadline = time.monotonic() + TIME_LIMIT
        while ask("select 1").status != 0:
            assert server.poll() is None, log.read_text()
            assert time.monotonic() < deadline, log.read_text()
            time.sleep(0.2)
        assert ask("checkpoint").succeeded().stdout == b"CHECKPOINT\n"
        assert b"statement timeout" in ask("set statement_timeout = 50; select pg_sleep(50)").stderr
        assert (
            b"user request"
            in ask("select pg_cancel_backend(pg_backend_pid()), pg_sleep(50)").stderr
        )
        run(BIN / "pgbench", "-i", env=client).succeeded()
        load = run(BIN / "pgbench", "-c", "4", "-t", "100", env=client).succeeded()
        assert b"processed: 400/400" in load.stdout
        parallel = "set force_parallel_mode = on; select count(*) from pgbench_history"
        assert ask(parallel).succeeded().stdout.endswith(b"400\n")
        assert ask("select pg_reload_conf()").succeeded().stdout == b"t\n"
        assert ask("checkpoint").succeeded().stdout == b"CHECKPOINT\n"
        assert "received SIGHUP" in log.read_text()
        assert "sgxrewrite:" not in log.read_text()

        server.send_signal(signal.SIGTERM)
        assert ask("select 2").succeeded().stdout == b"2\n"
        assert "refused the host's signal SIGTERM" in log.read_text()
    finally:
        server.send_signal(signal.SIGQUIT)
        try:
            server.wait(TIME_LIMIT)
        finally:
            server.kill()
    assert "database system is shut down" in log.read_text()
