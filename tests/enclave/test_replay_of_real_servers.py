"""Debian's servers, recorded under several clients, stopped and killed, and replayed."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from support import build_image, scratch_folder
from support.replaying import Run

pytestmark = pytest.mark.corpus

NGINX_SETTINGS = """
daemon off; master_process off; pid {home}/pid; error_log stderr;
events {{}}
http {{
    access_log {home}/access.log; sendfile on;
    client_body_temp_path {home}/1; proxy_temp_path {home}/2; fastcgi_temp_path {home}/3;
    uwsgi_temp_path {home}/4; scgi_temp_path {home}/5;
    server {{ listen 127.0.0.1:7000; root {home}; autoindex on; }}
}}
"""


def locked(program, home, arguments, *options, more=""):
    manifest = f"""
        profile = "locked"
        files = {{ allowed = ["{home}/"], absent = ["/"], trusted = ["/etc/passwd", "/etc/group"] }}
        arguments.fixed = {list(map(str, arguments))}
        network.listen = ["*:7000"]
        signals.allowed = ["SIGTERM"]
        {more}
    """
    return build_image(program, *options, manifest=manifest)


def redis(home):
    def talk(run):
        with run.connect() as client:
            while client.ask("exists none", "\r\n").startswith("-LOADING"):
                time.sleep(0.01)
            for number in range(100):
                assert client.ask(f"set key{number} {number} px 20", "\r\n") == "+OK"
                for request in (f"sadd all m{number}", f"pttl key{number // 2}", "incr count"):
                    assert client.ask(request, "\r\n").startswith(":")
            client.send(b"spop all\r\ntime\r\ninfo\r\nflushdb async\r\nsave\r\nping\r\n")
            assert b"redis_version" in client.receive_until(b"+PONG")

    arguments = ("--port", 7000, "--dir", home, "--appendonly", "yes")
    return locked("/usr/bin/redis-server", home, arguments), talk


def memcached(home):
    def talk(run):
        with run.connect() as client:
            for number in range(100):
                assert client.ask(f"set key{number} 0 0 2\r\nhi", "\r\n") == "STORED"
                client.send(f"gets key{number}\r\nstats\r\n".encode())
                assert b"hi" in client.receive_until(b"END\r\n")
                assert b"uptime" in client.receive_until(b"END\r\n")

    return locked("/usr/bin/memcached", home, ("-p", 7000, "-u", "root", "-t", 4)), talk


def fetch_pages(run):
    for path in ("/", "/page", "/missing") * 5:
        with run.connect() as client:
            client.send(f"GET {path} HTTP/1.0\r\n\r\n".encode())
            answer = client.receive_until()
            if run.server.poll() is None:
                assert (b" 200 " in answer[:20]) == (path != "/missing")


def nginx(home):
    settings = scratch_folder() / "nginx.conf"
    settings.write_text(NGINX_SETTINGS.format(home=home))
    arguments = ("-e", "stderr", "-c", settings)
    return locked("/usr/sbin/nginx", home, arguments, "--include", settings), fetch_pages


def python(home):
    arguments = ("-m", "http.server", "-b", "127.0.0.1", "-d", home, 7000)
    return locked(
        "/usr/bin/python3", home, arguments, "--include", "/usr/lib/python3.11"
    ), fetch_pages


def talk_until_killed(talk, run):
    with suppress(ConnectionError, AssertionError):
        while run.server.poll() is None:
            talk(run)


@pytest.mark.parametrize("server", [redis, memcached, nginx, python])
def test_honest_runs_replay(server):
    home, root, doubt = scratch_folder(), scratch_folder(), None
    (copy := root / home.relative_to("/")).mkdir(parents=True)
    for folder in (home, copy):
        (folder / "page").write_bytes(b"0123456789" * 100_000)
    image, talk = server(home)
    for is_killed in (False, True, False):
        with Run(image) as run, ThreadPoolExecutor(5) as pool:
            if is_killed:
                pool.map(talk_until_killed, [talk] * 5, [run] * 5)
                time.sleep(1.2)
                run.server.kill()
            else:
                list(pool.map(talk, [run] * 5))
        assert "could not replay" not in run.messages
        verdict = run.replay(root, doubt=doubt)
        assert (verdict.cause, verdict.records) == ("", len(run.records))
        doubt = verdict.doubt
