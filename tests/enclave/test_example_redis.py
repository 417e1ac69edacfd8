"""The Redis example keeps its secrets and its data, through forks and a crash."""

import sys

import pytest

from support import ROOT, TIME_LIMIT, build_image, run
from support.listener import Listener
from support.manual import free_port
from support.server_example import ServerExample, await_truth, started

pytestmark = pytest.mark.corpus

REDIS = "/usr/bin/redis-server"
KEY, VALUE = "a-private-key-name", "a-private-value"


@pytest.fixture(scope="module")
def example():
    return ServerExample("redis", "redis", b"Ready to accept")


def password(example):
    return example.secret("redis/users").split()[3].removeprefix(b">")


def client(example, *words, **options):
    command = ("redis-cli", "--tls", "--cacert", "server.pem", "-p", example.port, *words)
    return example.run(*command, **options).stdout.decode().strip()


def ask(example, *words, **options):
    variables = {"REDISCLI_AUTH": password(example).decode()}
    return client(example, "--user", "app", *words, env=variables, **options)


def test_the_host_learns_nothing_and_a_crash_loses_nothing(example, backend):
    secrets = (password(example), example.secret("redis/key"), b"PRIVATE KEY-----")
    listener = Listener(example.ready, *secrets, KEY.encode(), VALUE.encode(), b"lighthouse")
    image, data = listener.copy_of(example.image), example.folder / "data"
    with example.serving(image, backend):
        example.verify()
        assert ask(example, "get", "debt") == "the lighthouse owes 340"
        assert ask(example, "eval", "return redis.call('set', KEYS[1], ARGV[1])", "1", KEY, VALUE)
        for command, done in (
            ("bgsave", "Background saving terminated with success"),
            ("bgrewriteaof", "Background AOF rewrite finished successfully"),
        ):
            ask(example, command)
            await_truth(lambda done=done: done in example.log.read_text())
        ask(example, stdin=f"multi\nappend {KEY} {backend}\nexec\n".encode())
        assert len(listener.processes()) == 3
        example.assert_host_heard_only_the_log(listener, data)
    with example.serving(image, backend) as server:
        example.verify()
        assert ask(example, "get", KEY) == VALUE + backend
        server.terminate()
        assert server.wait(TIME_LIMIT) == 0
    example.assert_host_heard_only_the_log(listener, data)
    assert "sgxrewrite:" not in example.log.read_text()
    assert not list(example.temporary.iterdir())


def test_nobody_gets_in_if_the_file_of_users_is_empty(example):
    users = example.folder / "vault/default/redis/users"
    kept = users.read_bytes()
    users.write_bytes(b"\n")  # the broker serves no empty file
    try:
        with example.serving(example.image):
            example.verify()
            assert client(example, "get", "debt").startswith("NOAUTH")
            assert client(example, "auth", "default", "any").startswith("WRONGPASS")
    finally:
        users.write_bytes(kept)


def test_a_learned_image_saves_in_the_background_though_its_run_never_did(tmp_path):
    port, log, data = str(free_port()), tmp_path / "log", tmp_path / "data"
    options = {"log": log, "ready": b"Ready to accept", "cwd": tmp_path}
    options["env"] = {"SGXREWRITE_BACKEND": "sim", "PYTHONPATH": str(ROOT)}
    data.mkdir()
    (tmp_path / "base.toml").write_text(f'profile = "locked"\nfiles.encrypted = ["{data}/"]')
    learn = (sys.executable, "-m", "sgxrewrite", "learn", REDIS, "--manifest", "base.toml", "--")
    arguments = ("--bind", "127.0.0.1", "--port", port, "--dir", data, "--save", "")
    with started(*learn, *arguments, **options) as learner:
        learner.terminate()
        assert learner.wait(TIME_LIMIT) == 0
    assert "saved" not in log.read_text()

    image = build_image(REDIS, manifest=(tmp_path / "redis-server.toml").read_text())
    with started(image, **options):
        run("redis-cli", "-p", port, stdin=f"set {KEY} {VALUE}\nbgsave\n".encode()).succeeded()
        await_truth(lambda: "saving terminated with success" in log.read_text())
    with started(image, **options):
        assert run("redis-cli", "-p", port, "get", KEY).stdout.decode() == VALUE + "\n"
