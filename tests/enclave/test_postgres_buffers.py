"""What docs/guide/servers.md says of PostgreSQL: its shared buffers are the host's memory."""

import os
import shutil
import signal

import pytest

from support import TIME_LIMIT, build_image, invoke, run, scratch_folder
from support.listener import Listener
from support.manual import free_port
from support.server_example import started

pytestmark = pytest.mark.corpus

PROGRAMS, ROW = "/usr/lib/postgresql/15/bin", b"a-private-row"
# PostgreSQL does not run as root.
AS_USER = () if os.getuid() else ("setpriv", "--reuid=65534", "--regid=65534", "--clear-groups")


def test_rows_reach_shared_memory_and_nothing_else():
    home, port = scratch_folder(), str(free_port())
    if AS_USER:
        shutil.chown(home, 65534)
    manifest = f"""
        profile = "locked"
        arguments.allowed = true
        code.include = ["{PROGRAMS}/initdb", "{PROGRAMS}/postgres", "/bin/sh", "/usr/bin/locale"]
        files.trusted = ["/usr/share/postgresql/15/", "/usr/share/zoneinfo/", "/etc/passwd"]
        files.encrypted = ["{home}/"]
        files.temporary = ["/run/app/"]
        files.allowed = ["/dev/shm/"]
        files.absent = ["/"]
        memory.shared = true
        network.listen = ["127.0.0.1:{port}"]
        signals.allowed = ["SIGINT"]
        tls = {{ key = "/run/app/tls.key", certificate = "/run/app/tls.crt" }}
    """
    listener = Listener(ROW)
    image = listener.copy_of(build_image("/usr/bin/env", manifest=manifest))
    options = {"env": {"SGXREWRITE_BACKEND": "sim"}, "cwd": home}
    initdb = (f"{PROGRAMS}/initdb", "--no-sync", "--locale=C", "-A", "trust", "-U", "app")
    run(*AS_USER, image, *initdb, home / "data", **options).succeeded()

    settings = ("ssl=on", "ssl_key_file=/run/app/tls.key", "ssl_cert_file=/run/app/tls.crt")
    server = (f"{PROGRAMS}/postgres", "-D", home / "data", "-h", "127.0.0.1", "-p", port, "-k", "")
    server += tuple(f"--{setting}" for setting in settings)
    log = scratch_folder() / "log"
    with started(*AS_USER, image, *server, log=log, ready=b"ready to accept", **options) as it:
        try:
            identity = ("--image", image, "--allow-simulated", "--save", log.with_name("pem"))
            invoke("verify-tls", f"127.0.0.1:{port}", "--starttls=postgres", *identity).succeeded()
            place = f"host=127.0.0.1 port={port} user=app dbname=postgres sslmode=verify-ca"
            statement = f"create table notes as select '{ROW.decode()}'; checkpoint"
            run("psql", f"{place} sslrootcert={log.with_name('pem')}", "-c", statement).succeeded()
            assert listener.places(home) == {ROW: ["shared memory"]}
        finally:  # a killed server would leave its shared memory behind
            it.send_signal(signal.SIGINT)
            it.wait(TIME_LIMIT)
