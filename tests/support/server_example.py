"""Run the server of an example again, on what its README left, with a host that listens."""

import contextlib
import os
import signal
import subprocess
import sys
import time
import tomllib

from support import ROOT, TIME_LIMIT, invoke, run, scratch_folder
from support.manual import follow_example


def await_truth(condition):
    deadline = time.monotonic() + TIME_LIMIT
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.1)


@contextlib.contextmanager
def started(*command, log, ready, env, cwd):
    """Yields once the log holds `ready`. All its processes end with the block."""
    with (
        log.open("wb") as output,
        subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            env={**os.environ, **env},
            cwd=cwd,
            start_new_session=True,
        ) as process,
    ):
        try:
            await_truth(lambda: ready in log.read_bytes() or process.poll() is not None)
            assert ready in log.read_bytes(), log.read_text()
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


class ServerExample:
    """The README makes STEM.toml and STEM.sgx. `ready` is in the server's log once it serves."""

    def __init__(self, name, stem, ready):
        self.folder, self.ready = scratch_folder(), ready
        self.temporary, self.log = scratch_folder(), scratch_folder() / "log"
        follow_example(name, self.folder)
        assert "sgxrewrite:" not in (self.folder / f"{stem}.log").read_text()
        self.image, self.manifest = self.folder / f"{stem}.sgx", self.folder / f"{stem}.toml"
        self.settings = tomllib.loads(self.manifest.read_text())
        assert self.settings["profile"] == "locked"
        [self.address] = self.settings["network"]["listen"]
        self.port = self.address.rpartition(":")[2]

    def secret(self, name):
        return (self.folder / "vault/default" / name).read_bytes()

    def run(self, *command, **options):
        return run(*command, cwd=self.folder, **options)

    def verify(self, *options):
        """Save this run's certificate where the README's clients look for it."""
        identity = ("--image", self.image, "--allow-simulated")
        saved = self.folder / "server.pem"
        invoke("verify-tls", self.address, *identity, "--save", saved, *options).succeeded()

    @contextlib.contextmanager
    def serving(self, image, backend="sim"):
        """The broker is gone by the time that the block starts."""
        address = self.settings["secrets"]["server"].removeprefix("https://")
        broker = (sys.executable, "-m", "sgxrewrite", "keyserver", "--listen", address)
        broker += ("--resources", "vault", "--tls-cert", "broker.pem", "--tls-key", "broker.key")
        broker += ("--image", image, "--allow-simulated")
        variables = {"SGXREWRITE_BACKEND": backend, "SGXREWRITE_TMPDIR": str(self.temporary)}
        options = {"env": {**variables, "PYTHONPATH": str(ROOT)}, "cwd": self.folder}
        broker_log = self.log.with_name("broker")
        with contextlib.ExitStack() as stack:
            with started(*broker, log=broker_log, ready=b"listening on", **options):
                server = started(image, log=self.log, ready=self.ready, **options)
                process = stack.enter_context(server)
            yield process

    def assert_host_heard_only_the_log(self, listener, *folders):
        """`ready` must be among the markers, to show that the listener hears this server."""
        assert set(places := listener.places(self.temporary, *folders)) == {self.ready}, places
