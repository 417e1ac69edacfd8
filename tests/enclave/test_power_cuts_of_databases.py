"""SQLite and Redis keep every acknowledged transaction through modelled power cuts.

The state of either workload is the number of transactions that its database holds.
"""

import contextlib
import functools
import os
import secrets
import shutil
import signal
import socket
import subprocess
import time
from random import Random

import pytest

from support import TIME_LIMIT, build_image, run, scratch_folder
from support.power_cut.scripts import SIM
from support.power_cut.trials import Recording, cut_power, tiers

SQLITE = "/usr/bin/sqlite3"
AFTER_RECOVERY = 3


def transactions_for(cuts):
    return 40 if cuts > 100 else 10


def text_of(number):
    random = Random(number)
    return random.randbytes(random.choice((10, 300, 3000, 9000))).hex()


def assert_acknowledged(found, start, said):
    """The transaction that was under way may be there too."""
    acknowledged = start + said.count("committed")
    assert found in {acknowledged, acknowledged + 1}, f"{found} of {acknowledged} transactions"


def sql_transaction(number):
    changes = {
        0: f"DELETE FROM entries WHERE id % 3 = {number % 3};",
        2: f"UPDATE entries SET body = substr(body, 9) || {number} WHERE id % 2;",
        4: f"INSERT INTO entries(body) VALUES (zeroblob({600_000 if number == 14 else 9}));",
    }
    schema = """CREATE TABLE entries(id INTEGER PRIMARY KEY, body);
        CREATE INDEX beginnings ON entries(substr(body, 1, 200));"""
    return f"""BEGIN; {schema if number == 1 else ""} PRAGMA user_version = {number};
        INSERT INTO entries(body) VALUES ('{text_of(number)}'); {changes.get(number % 5, "")}
        COMMIT;\n"""


@functools.cache
def native_digests(transactions):
    numbers = range(1, transactions + AFTER_RECOVERY + 1)
    script = "".join(f"{sql_transaction(number)}.sha3sum\n" for number in numbers)
    return [None, *run(SQLITE, "-bail", stdin=script.encode()).succeeded().stdout.decode().split()]


class Sqlite:
    def __init__(self, program, folder, settings, transactions):
        self.program, self.folder, self.settings = program, folder, settings
        self.transactions, self.digests = transactions, native_digests(transactions)

    def ask(self, script, *tracer):
        command = (*tracer, self.program, "-bail", self.folder / "ledger.db")
        return run(*command, stdin=script.encode(), env=SIM).succeeded().stdout.decode()

    def record(self, start, random, again=False):
        script = f"""{self.settings}; PRAGMA synchronous = EXTRA; PRAGMA cache_size = 20;
            PRAGMA wal_autocheckpoint = 40;\n"""
        for number in range(
            start + 1, start + 1 + (AFTER_RECOVERY if again else self.transactions)
        ):
            script += f"{sql_transaction(number)}.print committed\n"
            script += "VACUUM; PRAGMA wal_checkpoint(TRUNCATE);\n" * (number % 25 == 0)
        recording = Recording(self.folder)
        self.ask(script, *recording.command)
        return recording.finish()

    def recover(self, start, said):
        answer = self.ask("PRAGMA integrity_check; PRAGMA user_version;\n.sha3sum\n")
        assert answer.startswith("ok\n"), answer
        _, count, *digest = answer.split()
        assert_acknowledged(found := int(count), start, said)
        assert found == 0 or digest == [self.digests[found]], "the rows are not the native ones"
        return found


class RedisClient:
    def __init__(self, connection):
        self.connection, self.replies = connection, connection.makefile("rb")

    def __call__(self, *words):
        parts = (f"${len(word)}\r\n{word}\r\n" for word in map(str, words))
        self.connection.sendall(f"*{len(words)}\r\n{''.join(parts)}".encode())
        return self.reply()

    def reply(self):
        line = self.replies.readline().decode()
        kind, rest = line[:1], line[1:-2]
        assert kind != "-", rest
        if kind == "*":
            return [self.reply() for _ in range(int(rest))]
        if kind == "$":
            return self.replies.read(int(rest) + 2)[:-2].decode()
        return rest

    def wait_for(self, state):
        deadline = time.monotonic() + TIME_LIMIT
        while f"\n{state}\r" not in self("INFO", "persistence"):
            assert time.monotonic() < deadline, f"Redis never had {state}"
            time.sleep(0.002)


class Redis:
    """It syncs neither the name of its folder nor a file's name before its manifest lists that.

    So even natively it needs the folder to be there, and a disk that keeps names in order.
    """

    def __init__(self, program, folder, transactions):
        self.program, self.folder, self.transactions = program, folder, transactions
        (folder / "appendonlydir").mkdir()
        with self.serving():
            pass

    @contextlib.contextmanager
    def serving(self, *tracer):
        with socket.create_server(("127.0.0.1", 0)) as listener:
            address = listener.getsockname()
        password = secrets.token_hex()  # so that no other server is mistaken for this one
        settings = f"""--bind {address[0]} --port {address[1]} --requirepass {password} --hz 500
            --appendonly yes --appendfsync always --loglevel warning --logfile /dev/stderr"""
        with subprocess.Popen(
            (*tracer, self.program, *settings.split(), "--save", ""),
            cwd=self.folder,
            env=os.environ | SIM,
            stderr=subprocess.PIPE,
            start_new_session=True,
        ) as server:
            try:
                with self.connect(server, address) as connection:
                    client = RedisClient(connection)
                    client("AUTH", password)
                    client.wait_for("loading:0")
                    yield client
                    client("SHUTDOWN", "NOSAVE")
                assert server.wait(TIME_LIMIT) == 0
            except OSError as error:
                raise AssertionError(
                    f"{error}: {server.communicate(timeout=10)[1][-400:]}"
                ) from None
            finally:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(server.pid, signal.SIGKILL)

    @staticmethod
    def connect(server, address):
        while server.poll() is None:
            with contextlib.suppress(ConnectionRefusedError):
                return socket.create_connection(address, TIME_LIMIT)
            time.sleep(0.002)
        raise ConnectionError("Redis did not start")

    def record(self, start, random, again=False):
        recording, count = Recording(self.folder), AFTER_RECOVERY if again else self.transactions
        with self.serving(*recording.command) as client, recording.said.open("ab", 0) as said:
            for index, number in enumerate(range(start + 1, start + count + 1)):
                if index % 15 == 1:
                    client("BGREWRITEAOF")
                client("MULTI")
                client("RPUSH", "numbers", number)
                client("HSET", "texts", number % 7, text_of(number))
                assert len(client("EXEC")) == 2
                said.write(b"committed\n")
                if index % 15 == 9 or index == count - 1:
                    client.wait_for("aof_rewrite_in_progress:0")
                    client.wait_for("aof_last_bgrewrite_status:ok")
        return recording.finish()

    def recover(self, start, said):
        with self.serving() as client:
            numbers, texts = client("LRANGE", "numbers", 0, -1), client("HGETALL", "texts")
        assert_acknowledged(found := len(numbers), start, said)
        assert numbers == [str(number) for number in range(1, found + 1)]
        expected = {str(number % 7): text_of(number) for number in range(1, found + 1)}
        assert dict(zip(texts[::2], texts[1::2], strict=True)) == expected
        return found


@pytest.fixture(scope="module")
def shared_vault():
    return scratch_folder()


def image_for(program, vault):
    shutil.rmtree(vault)
    vault.mkdir()
    return build_image(program, manifest=f'files.encrypted = ["{vault}/"]')


@tiers(quick=(10, 1), long=(1000, 40))
@pytest.mark.parametrize("journal", ["delete", "wal"])
def test_sqlite_keeps_every_committed_transaction(journal, shared_vault, cuts, recoveries):
    image = image_for(SQLITE, shared_vault)
    workload = Sqlite(
        image, shared_vault, f"PRAGMA journal_mode = {journal}", transactions_for(cuts)
    )
    cut_power(workload, 0, cuts, recoveries=recoveries).assert_no_loss()


@pytest.mark.corpus
@pytest.mark.parametrize("journal", ["delete", "wal"])
def test_native_sqlite_does_so_in_a_plain_directory(journal):
    # The exclusive mode needs no shared mapping, whose stores the recorder could not see.
    settings = "PRAGMA locking_mode = EXCLUSIVE; " * (journal == "wal")
    workload = Sqlite(SQLITE, scratch_folder(), f"{settings}PRAGMA journal_mode = {journal}", 40)
    cut_power(workload, 0, 1000, recoveries=40).assert_no_loss()


@pytest.fixture(scope="module")
def redis_server():
    """The server is this program under another name. Its own package would start a service."""
    return shutil.copy("/usr/bin/redis-check-rdb", scratch_folder() / "redis-server")


@tiers(quick=(6, 0), long=(1000, 40))
def test_redis_keeps_every_acknowledged_transaction(redis_server, shared_vault, cuts, recoveries):
    workload = Redis(image_for(redis_server, shared_vault), shared_vault, transactions_for(cuts))
    cut_power(workload, 0, cuts, recoveries=recoveries, names_in_order=True).assert_no_loss()
