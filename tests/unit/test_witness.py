"""`audit witness` is durable before it answers, append-only, and for attested observers only."""

import contextlib
import os
import random
import ssl
import stat
import struct
import threading

import pytest

from sgxrewrite.operations.auditing import commits, store
from sgxrewrite.operations.auditing.store import Commit, Store
from sgxrewrite.operations.auditing.trace import first_head
from sgxrewrite.support.errors import SgxRewriteError
from support import error_line, invoke
from support.witness import FORGERS_IDENTITY, IMAGE, OBSERVER, Observer, Witness, head_number


@pytest.fixture(scope="module")
def witness():
    with Witness().running(*FORGERS_IDENTITY, "--rate", "1000") as running:
        yield running


@pytest.fixture
def observer(witness):
    with Observer(witness) as it:
        yield it


def started(observer):
    assert observer.attest()[0] == 200
    return observer.upgrade()


def test_a_run_is_stored_with_its_key_and_newest_commit(witness, observer):
    started(observer)
    assert observer.commit(0, first_head(observer.run, IMAGE)) == (0, 0)
    assert [observer.commit(count) for count in (1, 5, 5)] == [(0, 1), (0, 5), (0, 5)]
    assert observer.commit(6, ended=1) == (0, 6)
    run, commit = Store(witness.store).read(observer.run)
    assert (run.key, run.image, run.observer) == (observer.key, IMAGE, OBSERVER)
    assert commit == Commit(6, True, head_number(6))
    for path in (witness.store, Store(witness.store).file_of(observer.run)):
        assert stat.S_IMODE(path.stat().st_mode) & 0o077 == 0
    assert observer.key.hex() not in witness.log.read_text()


def test_commits_may_come_together_or_in_pieces(observer):
    messages = b"".join(map(started(observer).message, (1, 2, 3)))
    for piece in (messages[:7], messages[7:170], messages[170:]):
        observer.link.sock.sendall(piece)
    assert [observer.answer() for _ in range(3)] == [(0, 1), (0, 2), (0, 3)]
    counts = range(4, 1000)  # several TLS records, which end within messages
    observer.link.sock.sendall(b"".join(map(observer.message, counts)))
    assert [observer.answer() for _ in counts] == [(0, it) for it in counts]


@pytest.mark.parametrize(
    ("first", "then"),
    [
        ((5,), (4,)),
        ((5,), (5, b"x" * 32)),
        ((5,), (5, None, 1)),
        ((5,), (6, None, 2)),
        ((5, None, 1), (6,)),
        ((5, None, 1), (5,)),
    ],
)
def test_a_run_is_append_only(witness, observer, first, then):
    assert started(observer).commit(*first) == (0, 5)
    before = Store(witness.store).read(observer.run)
    assert observer.commit(*then) == (2, 0)
    assert observer.link.sock.recv(1) == b""
    assert Store(witness.store).read(observer.run) == before


def test_a_later_run_supersedes_an_earlier_one(witness, observer):
    assert started(observer).commit(1) == (0, 1)
    with Observer(witness) as later:
        assert started(later).run == observer.run + 1
        assert observer.commit(2) == (1, 0)
        assert later.commit(1) == (0, 1)


def der_of(witness):
    return ssl.PEM_cert_to_DER_cert(witness.ca.read_text())


def used_claims(observer):
    claims = observer.claims()
    observer.attest(claims, mrenclave=bytes(32))
    return claims


STRANGERS = {
    "its mrenclave is": lambda it: it.attest(mrenclave=b"e" * 32),
    "debug enclave": lambda it: it.attest(debug=True),
    "its report data": lambda it: it.attest(report_data=b"of another key"),
    "the nonce is unknown": lambda it: it.attest(used_claims(it)),
    "trusts a CA": lambda it: it.attest(it.claims(ca=der_of(Witness()))),
    "or a name": lambda it: it.attest(it.claims(host=b"elsewhere.example")),
    "not one certificate": lambda it: it.attest(
        it.claims(ca=der_of(it.witness) + der_of(Witness()))
    ),
    "name no host": lambda it: it.attest(it.claims(host=b'"\n')),
    "cut short": lambda it: it.post("attest", it.claims()[:-1]),
    "not an SGX quote": lambda it: it.post("attest", it.claims()),
    "does not begin with claims": lambda it: it.post("attest", b"{}"),
    "this witness has": lambda it: it.post("commits"),
}


@pytest.mark.parametrize("reason", STRANGERS)
def test_a_stranger_begins_no_run(witness, observer, reason):
    before = Store(witness.store).last_number()
    status, answer = STRANGERS[reason](observer)
    assert 400 <= status < 500 and reason in answer.decode()
    assert reason in witness.decisions()[-1]["reason"]
    assert Store(witness.store).last_number() == before


def test_a_stranger_cannot_commit(witness, observer):
    started(observer).session = bytes(32)
    assert observer.commit(1) == (1, 0)
    assert Store(witness.store).read(observer.run)[1].groups == 0


def test_a_store_has_one_witness(witness):
    message = error_line(invoke(*witness.arguments(), *FORGERS_IDENTITY))
    assert "another `audit witness` is using it" in message


def test_what_is_no_store_is_left_alone(tmp_path):
    (tmp_path / "notes").touch()
    with pytest.raises(SgxRewriteError, match="holds other files"):
        Store.create(tmp_path)
    (tmp_path / "format").write_text("sgxrewrite audit store 2\n")
    with pytest.raises(SgxRewriteError, match="not a store of version 1"):
        Store.create(tmp_path)


@pytest.mark.parametrize("kills", [1, pytest.param(20, marks=pytest.mark.corpus)])
def test_a_kill_loses_no_confirmed_commit_and_no_session(kills):
    witness, observer, count, chance = Witness(), None, 0, random.Random(1)
    for is_last in [False] * kills + [True]:
        with witness.running(*FORGERS_IDENTITY):
            observer = observer.upgrade() if observer else started(Observer(witness))
            stored = Store(witness.store).read(1)[1].groups
            assert stored in (count, count + 1)
            count = stored + 1
            assert observer.commit(count) == (0, count)
            if not is_last:
                threading.Timer(chance.uniform(0.01, 0.05), witness.process.kill).start()
                with contextlib.suppress(OSError, struct.error):
                    while True:
                        assert observer.commit(count + 1) == (0, count + 1)
                        count += 1
            observer.link.close()


class Disk:
    """Keeps what a power cut would leave of a run's file: what was there at the last sync."""

    def __init__(self, monkeypatch, path):
        self.path, self.durable, self.syncs, self.fails = path, path.read_bytes(), 0, False
        monkeypatch.setattr(os, "fdatasync", self.sync)

    def sync(self, _descriptor):
        if self.fails:
            raise OSError("the disk has failed")
        self.durable, self.syncs = self.path.read_bytes(), self.syncs + 1


@pytest.fixture
def ledger(tmp_path):
    made = commits.Ledger(Store.create(tmp_path))
    made.begin_run(bytes(32), IMAGE, OBSERVER, True)
    yield made
    made.close()


def commit(ledger, *counts):
    session = ledger.open.run.session
    ledger.commit(b"".join(commits.MESSAGE.pack(session, it, 0, head_number(it)) for it in counts))


def test_each_write_is_synced_once_and_a_torn_one_spoils_no_other(ledger, tmp_path, monkeypatch):
    disk = Disk(monkeypatch, Store(tmp_path).file_of(1))
    for count in range(1, 6):
        before = disk.durable
        commit(ledger, 2 * count - 1, 2 * count)
        commit(ledger, 2 * count)
        assert (disk.syncs, disk.durable) == (count, disk.path.read_bytes())
        [at] = (it for it in store.SLOTS if before[it : it + 99] != disk.durable[it : it + 99])
        disk.path.write_bytes(disk.durable[: at + 20] + before[at + 20 :])
        assert Store(tmp_path).read(1)[1].groups == 2 * count - 2
        disk.path.write_bytes(disk.durable)


def test_a_commit_that_the_disk_fails_is_not_confirmed_when_sent_again(
    ledger, tmp_path, monkeypatch
):
    Disk(monkeypatch, Store(tmp_path).file_of(1)).fails = True
    for _ in range(2):
        with pytest.raises(commits.CommitRefused, match="the disk has failed"):
            commit(ledger, 1)
