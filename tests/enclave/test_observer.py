"""The observer releases only what the witness has, whatever its clients, server and host do."""

import contextlib
import os
import random
import resource
import select
import socket
import ssl
import struct
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from cryptography import x509

import sgxrewrite
from support.broker import AUTHORITY, issue, issue_for_server
from support.observer import (
    BROKEN,
    CLIENT,
    END,
    INPUT,
    INPUT_END,
    OUTPUT,
    OUTPUT_END,
    RUN,
    Observed,
    Witness,
    observer_image,
    receive,
)
from support.server_example import await_truth

CLIENT_LIMIT, HANDSHAKE_LIMIT = 1000, 64


@pytest.fixture(scope="module")
def serving_witness():
    with Witness() as witness:
        yield witness


@pytest.fixture
def witness(serving_witness):
    serving_witness.forget()
    yield serving_witness
    serving_witness.may_answer.release(100)


def is_silent(connection, seconds=0.1):
    return not select.select([connection], [], [], seconds)[0]


def got_nothing(client):
    with pytest.raises((ssl.SSLError, ConnectionError)):
        client.recv(1)
    return True


def test_a_conversation_is_chained_and_its_end_witnessed(witness, backend):
    with Observed(witness, backend) as observed:
        assert observed.first_line == f"run {RUN}\n"
        address = "{}:{}".format(*observed.address)
        identity = {"image": observer_image(witness), "allow_simulated": True, "profile": "locked"}
        client = observed.enter_context(sgxrewrite.connect_tls(address, **identity)[0])
        server, number = observed.accept()
        client.sendall(b"question")
        assert (number, receive(server, 8)) == (1, b"question")
        assert observed.records() == [(CLIENT, 1, b""), (INPUT, 1, b"question")]
        server.sendall(b"answer")
        assert receive(client, 6) == b"answer"
        server.close()
        assert client.recv(1) == b""
        assert observed.end() == (0, "")
    assert witness.commits[-1][1] == 1
    ending = [(OUTPUT, 1, b"answer"), (OUTPUT_END, 1, b""), (BROKEN, 1, b""), (END, 0, b"")]
    assert observed.records(witness.commits[-1])[2:] == ending


def test_each_confirmation_releases_only_what_it_covers(witness):
    witness.forget(answers=0)
    with Observed(witness) as observed:
        (first, first_server), (second, second_server) = observed.pair(), observed.pair()
        first_server.sendall(b"early")
        await_truth(lambda: witness.commits)
        first_server.sendall(b"late")
        second_server.close()
        # Requests still pass, and this one shows that the observer has come round again.
        first.sendall(b"more")
        assert receive(first_server, 4) == b"more"
        assert is_silent(first)
        witness.may_answer.release()
        assert first.recv(100) == b"early"
        await_truth(lambda: len(witness.commits) == 2)
        assert is_silent(first)
        assert is_silent(second, 0)
        witness.may_answer.release()
        assert (first.recv(100), second.recv(100)) == (b"late", b"")
        assert observed.records(witness.commits[0])[-1] == (OUTPUT, 1, b"early")
        later = observed.records(witness.commits[1])
        assert {(OUTPUT, 1, b"late"), (OUTPUT_END, 2, b"")} <= set(later)


@pytest.mark.parametrize(
    ("reply", "reason"),
    [
        (lambda count: (0, count - 1), "confirmed another count"),
        (lambda count: (1, 0), "a later run has taken its place"),
        pytest.param(lambda count: (99, count), "no known reason", marks=pytest.mark.corpus),
        pytest.param(lambda count: None, "for 30 seconds", marks=pytest.mark.corpus),
    ],
)
def test_nothing_is_released_without_a_confirmation(witness, reply, reason):
    witness.reply = reply
    with Observed(witness) as observed:
        client, server = observed.pair()
        server.sendall(b"answer")
        assert got_nothing(client)
        status, words = observed.end()
    assert status == 125
    assert reason in words


def test_a_commit_is_sent_again_on_a_new_connection(witness):
    witness.reply = lambda count: (0, count) if len(witness.commits) > 2 else None
    with Observed(witness) as observed:
        client, server = observed.pair()
        server.sendall(b"answer")
        assert receive(client, 6) == b"answer"
        assert witness.commits == [witness.commits[0]] * 3


@pytest.mark.parametrize("fault", ["another CA", "another name"])
def test_only_the_measured_witness_gets_the_key(witness, fault):
    witness.key = None
    if fault == "another CA":
        witness.present(issue_for_server(issue("test CA", AUTHORITY)))
    else:
        witness.present(issue_for_server(witness.ca, [x509.DNSName("localhost")]))
    with Observed(witness) as observed:
        assert "the witness's certificate is not the CA's for 127.0.0.1" in observed.first_line
    assert witness.key is None


def test_the_head_covers_what_the_host_only_claims_to_write(witness):
    heads = []
    for trace in (None, os.devnull):
        with Observed(witness, trace=trace) as observed:
            client, server = observed.pair()
            server.sendall(b"answer")
            assert receive(client, 6) == b"answer"
            heads.append(witness.commits[-1])
    assert heads[0] == heads[1]


def test_a_full_disk_ends_it(witness):
    with Observed(witness, trace="/dev/full") as observed:
        assert "cannot write the trace (No space left on device)" in observed.first_line


def test_ends_and_breaks(witness):
    with Observed(witness) as observed:
        # A client that ends its half still gets its answer.
        client, server = observed.pair()
        client.sendall(b"question")
        client.setblocking(False)
        with contextlib.suppress(ssl.SSLWantReadError):
            client.unwrap()
        client.setblocking(True)
        assert receive(server, 100) == b"question"
        server.sendall(b"answer")
        server.close()
        assert receive(client, 6) == b"answer"

        # So does a server.
        client, server = observed.pair()
        server.shutdown(socket.SHUT_WR)
        assert client.recv(1) == b""
        client.sendall(b"afterwards")
        assert receive(server, 10) == b"afterwards"

        # The end of TCP alone is not the client's word. Nor is a reset, or a forged record.
        for spoil in (
            lambda raw: raw.shutdown(socket.SHUT_WR),
            lambda raw: raw.setsockopt(
                socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0)
            ),
            lambda raw: raw.sendall(b"\x17\x03\x03\x00\x20" + bytes(32)),
        ):
            client, server = observed.pair()
            client.sendall(b"half")
            assert receive(server, 4) == b"half"
            with socket.socket(fileno=client.detach()) as raw:
                spoil(raw)
            assert server.recv(1) == b""

        # What is not TLS never reaches the server or the trace.
        plain = observed.connect_plainly()
        plain.sendall(b"GET / HTTP/1.0\r\n\r\n")
        with contextlib.suppress(ConnectionResetError):
            assert len(receive(plain, 100)) < 100

        observed.server.close()
        assert got_nothing(observed.connect())
        assert observed.end() == (0, "")
    assert observed.kinds(1) == [CLIENT, INPUT, INPUT_END, OUTPUT, OUTPUT_END]
    assert observed.kinds(2)[:3] == [CLIENT, OUTPUT_END, INPUT]
    assert [observed.kinds(number) for number in (3, 4, 5)] == [[CLIENT, INPUT, BROKEN]] * 3
    assert (observed.kinds(6), observed.kinds(7)) == ([CLIENT, BROKEN], [])


def echo(server):
    while data := server.recv(1 << 16):
        server.sendall(data)


def test_streams_stay_apart_though_the_server_accepts_slowly(witness):
    def converse(client, seed):
        chance, sent = random.Random(seed), b""
        for _ in range(8):
            data = chance.randbytes(chance.choice([1, 100, 16384, 16385, 150_000]))
            client.sendall(data)
            assert receive(client, len(data)) == data
            sent += data
        client.close()
        return sent

    with ThreadPoolExecutor(16) as pool, Observed(witness, backlog=1) as observed:
        observed.context.maximum_version = ssl.TLSVersion.TLSv1_2
        talks = [pool.submit(converse, observed.connect(), seed) for seed in range(8)]
        for _ in talks:
            pool.submit(echo, observed.accept()[0])
        sent = [each.result() for each in talks]
        assert observed.end() == (0, "")
    records = observed.records(witness.commits[-1])
    for kind in (INPUT, OUTPUT):
        streams = [b"".join(it[2] for it in records if it[:2] == (kind, n)) for n in range(1, 9)]
        assert sorted(streams) == sorted(sent)


def fill(connections):
    """Sends until nothing takes any more."""
    for each in connections:
        each.setblocking(False)
    poller = select.poll()
    by_descriptor = {each.fileno(): each for each in connections}
    for descriptor in by_descriptor:
        poller.register(descriptor, select.POLLOUT)
    while ready := poller.poll(2000):
        for descriptor, _ in ready:
            with contextlib.suppress(BlockingIOError, ssl.SSLWantWriteError):
                by_descriptor[descriptor].send(bytes(16384))


@pytest.mark.corpus
def test_the_worst_clients_leave_it_under_64_mib(witness):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    with Observed(witness) as observed:
        observed.callback(resource.setrlimit, resource.RLIMIT_NOFILE, (soft, hard))
        healthy, healthy_server = observed.pair()
        pairs = [observed.pair() for _ in range(CLIENT_LIMIT - HANDSHAKE_LIMIT - 1)]
        for client, _ in pairs:
            client.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4096)
        # The kernel's buffers would take gigabytes, so it is the witness that holds output back.
        gate, witness.may_answer = witness.may_answer, type(witness.may_answer)(0)
        fill([each for pair in pairs for each in pair])
        for size in (30_000, 131_000):
            hello = b"\x16\x03\x01\x00\x04\x01" + size.to_bytes(3, "big")
            for _ in range(HANDSHAKE_LIMIT):
                observed.connect_plainly().sendall(hello)
        healthy.sendall(b"question")
        assert receive(healthy_server, 8) == b"question"
        witness.may_answer.release(100)
        witness.may_answer = gate
        healthy_server.sendall(b"answer")
        assert receive(healthy, 6) == b"answer"
        assert observed.end() == (0, "")
    assert BROKEN not in {kind for kind, *_ in observed.records()}
    counters = observed.counters()
    assert (counters["added_pages"] + counters["measured_pages"]) * 4096 < 64 << 20


@pytest.mark.corpus
def test_a_client_may_change_its_keys_and_a_huge_hello_is_refused(witness):
    with Observed(witness) as observed:
        huge = observed.connect_plainly()
        huge.sendall(b"\x16\x03\x01\x00\x04\x01" + (131_000).to_bytes(3, "big"))
        assert receive(huge, 100)[:1] == b"\x15"  # an alert
        command = ("openssl", "s_client", "-connect", "{}:{}".format(*observed.address))
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        client = observed.enter_context(subprocess.Popen(command, bufsize=0, **pipes))
        observed.callback(client.kill)
        server = observed.accept()[0]
        client.stdin.write(b"K\n")
        assert b"KEYUPDATE\n" in client.stderr
        client.stdin.write(b"question\n")
        assert receive(server, 9) == b"question\n"
        server.sendall(b"answer\n")
        assert b"answer\n" in client.stdout


@pytest.mark.corpus
def test_a_client_past_the_limit_waits_for_a_place(witness):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    with Observed(witness) as observed, ThreadPoolExecutor(1) as pool:
        observed.callback(resource.setrlimit, resource.RLIMIT_NOFILE, (soft, hard))
        pairs = [observed.pair() for _ in range(CLIENT_LIMIT)]
        late = pool.submit(observed.pair)
        with pytest.raises(TimeoutError):
            late.result(1)
        pairs[0][0].close()
        client, server = late.result()
        server.sendall(b"welcome")
        assert receive(client, 7) == b"welcome"


@pytest.mark.corpus
def test_silent_connections_do_not_keep_a_client_out(witness):
    with Observed(witness) as observed:
        silent = [observed.connect_plainly() for _ in range(HANDSHAKE_LIMIT)]
        observed.connect()
        assert observed.accept()[1] == 1
        assert silent[0].recv(1) == b""
