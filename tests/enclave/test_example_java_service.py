"""The Java example keeps its secrets, under a manifest whose run used no cryptography."""

import hmac

import pytest

from support import TIME_LIMIT
from support.listener import Listener
from support.server_example import ServerExample

pytestmark = pytest.mark.corpus

REQUEST = b"a-private-request"


@pytest.fixture(scope="module")
def example():
    return ServerExample("java-service", "signer", b"listening on port")


def test_the_learned_manifest_gives_the_host_no_file_or_memory(example):
    assert "allowed" not in example.settings["files"]
    assert "memory" not in example.settings


def test_the_host_learns_nothing(example, backend):
    key = example.secret("signer/key").strip()
    tag = hmac.new(key, REQUEST, "sha256").hexdigest().encode()
    listener = Listener(example.ready, key, b"PRIVATE KEY-----", REQUEST, tag)
    with example.serving(listener.copy_of(example.image), backend) as server:
        example.verify()
        for version in (["--tlsv1.3"], ["--tls-max", "1.2"]):
            checks = ("--cacert", "server.pem", "--capath", "/dev/null", *version)
            url = f"https://{example.address}/sign"
            assert example.run("curl", "-sS", *checks, "-d", REQUEST, url).stdout == tag + b"\n"
        example.assert_host_heard_only_the_log(listener)
        server.terminate()
        assert server.wait(TIME_LIMIT) == 143
    example.assert_host_heard_only_the_log(listener)
    assert "sgxrewrite:" not in example.log.read_text()
