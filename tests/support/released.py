"""What release a6f6579 stored. samples/README.md says what each file is."""

import contextlib
import fcntl
import shutil
import subprocess
from pathlib import Path

SAMPLES = Path(__file__).resolve().with_name("samples") / "a6f6579"
KEY = SAMPLES / "test-only-signing-key.pem"
MANIFEST = SAMPLES / "ledger.toml"
# The samples' policy names this folder, and an encrypted file of format 1 is bound to its path.
HOST = Path("/tmp/sgxrewrite-released-sample")


def unpack(folder):
    archive = SAMPLES / "stored.tar.xz"
    subprocess.run(["tar", "--no-same-owner", "-xpf", archive, "-C", folder], check=True)
    return folder


@contextlib.contextmanager
def released_host(unpacked):
    """The host's files as the release left them. Test runs on one machine take turns."""
    with HOST.with_suffix(".lock").open("a") as turn:
        fcntl.flock(turn, fcntl.LOCK_EX)
        shutil.rmtree(HOST, ignore_errors=True)
        shutil.copytree(unpacked, HOST)
        yield
        shutil.rmtree(HOST)
