"""The MariaDB example keeps its secrets and its data, through spilled sorts and a crash."""

import pytest

from support import TIME_LIMIT
from support.listener import Listener
from support.server_example import ServerExample

pytestmark = pytest.mark.corpus

NOTE = "a-private-note"
SPILL = f"""
create or replace table notes(note varchar(100), fulltext(note));
insert into notes select concat('{NOTE} ', seq) from seq_1_to_5000;
set sort_buffer_size = 32768, tmp_memory_table_size = 0;
select note from notes group by note order by reverse(note) limit 4999, 1;
select variable_name from information_schema.session_status where variable_value > 0
    and variable_name in ('created_tmp_disk_tables', 'sort_merge_passes') order by 1;
select count(*) from notes where match(note) against('4999');
select hex(convert(_utf8 x'c5be' using latin2));
"""


@pytest.fixture(scope="module")
def example():
    return ServerExample("mariadb", "mariadb", b"ready for connections")


def client(example, statements, *options, user="app"):
    command = ("mariadb", "--no-defaults", "-h", "127.0.0.1", "-P", example.port, "-u", user, "-N")
    password = (example.folder / "password").read_text().strip() if user == "app" else None
    return example.run(*command, *options, "shop", "-e", statements, env={"MYSQL_PWD": password})


def ask(example, statements):
    checks = ("--ssl-ca=server.pem", "--ssl-verify-server-cert")
    return client(example, statements, *checks).succeeded().stdout.decode().splitlines()


def test_the_host_learns_nothing_and_a_crash_loses_nothing(example, backend):
    password = (example.folder / "password").read_bytes().strip()
    secrets = (password, example.secret("mariadb/key"), b"PRIVATE KEY-----")
    listener = Listener(example.ready, *secrets, NOTE.encode(), b"lighthouse")
    image, data = listener.copy_of(example.image), example.folder / "data"
    with example.serving(image, backend):
        example.verify("--starttls", "mysql")
        assert ask(example, "select note from debts") == ["the lighthouse owes 340"]
        spilled = ["CREATED_TMP_DISK_TABLES", "SORT_MERGE_PASSES"]
        assert ask(example, SPILL) == [f"{NOTE} 4999", *spilled, "1", "BE"]
        example.assert_host_heard_only_the_log(listener, data)
    with example.serving(image, backend) as server:
        assert "crash recovery" in example.log.read_text()
        example.verify("--starttls", "mysql")
        assert ask(example, "select count(*), min(note) from notes") == [f"5000\t{NOTE} 1"]
        server.terminate()
        assert server.wait(TIME_LIMIT) == 0
    example.assert_host_heard_only_the_log(listener, data)
    assert "sgxrewrite:" not in example.log.read_text()


def test_clients_need_tls_and_a_password_and_notice_another_key(example):
    with example.serving(example.image):
        stale = client(example, "select 1", "--ssl-ca=server.pem", "--ssl-verify-server-cert")
        assert b"TLS/SSL error" in stale.stderr
        assert client(example, "select 1", "--skip-ssl").status == 1
        assert b"Access denied" in client(example, "select 1", "--ssl", user="root").stderr
        assert client(example, "select 1", "--ssl").stdout == b"1\n"
