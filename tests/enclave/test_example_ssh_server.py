"""The ssh example keeps its host key and its sessions from the host, but for a terminal."""

import pytest

from support import invoke, scratch_folder
from support.listener import Listener
from support.server_example import ServerExample

COMMAND, NOTE = b"a-private-command", b"a-private-note"


@pytest.fixture(scope="module")
def example():
    return ServerExample("ssh-server", "ssh", b"Not backgrounding")


def remote(example, *words, **options):
    settings = ("-F", "none", "-o", "UserKnownHostsFile=known_hosts", "-o", "BatchMode=yes")
    login = ("-i", "guest", "-p", example.port, "guest@127.0.0.1")
    return example.run("ssh", *settings, *login, *words, **options)


def test_the_host_learns_nothing(example, backend):
    # The file ends with the private and the public half of the key, of 32 bytes each.
    listener = Listener(example.ready, example.secret("ssh/host-key")[-64:-32], COMMAND, NOTE)
    with example.serving(listener.copy_of(example.image), backend):
        notes = (NOTE + b"\n") * 20_000
        remote(example, "cat > notes", stdin=notes).succeeded()
        outcome = remote(example, b"cat notes | sort | uniq -c; echo %s >&2; exit 3" % COMMAND)
        assert (outcome.stdout.split(), outcome.stderr) == ([b"20000", NOTE], COMMAND + b"\n")
        assert outcome.status == 3
        assert remote(example, "cat notes").stdout == notes
        assert list(example.temporary.glob("*/*/guest/notes"))
        example.assert_host_heard_only_the_log(listener)
    assert "sgxrewrite:" not in example.log.read_text()


def test_a_terminal_is_the_hosts(example):
    manifest, image = example.folder / "terminal.toml", scratch_folder() / "terminal.sgx"
    terminals = 'files.allowed = ["/dev/ptmx", "/dev/pts/", "/dev/tty"]\n'
    manifest.write_text(terminals + example.manifest.read_text())
    invoke("build", "/usr/sbin/dropbear", "--manifest", manifest, "-o", image).succeeded()
    listener = Listener(NOTE)
    with example.serving(listener.copy_of(image)):
        assert remote(example, "-tt", b"echo " + NOTE).succeeded().stdout == NOTE + b"\r\n"
        assert NOTE in listener.places()
