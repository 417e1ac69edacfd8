"""What the key server forgets, and whom it slows down, by a clock that the tests move."""

import asyncio

import pytest

from sgxrewrite import SgxRewriteError
from sgxrewrite.operations.keyserver.broker import SESSION_SECONDS, Broker
from sgxrewrite.operations.keyserver.identities import read_grants
from sgxrewrite.operations.quotes.verification import PlatformTrust
from sgxrewrite.operations.serving.limits import ExpiringTable, RateLimit
from sgxrewrite.operations.serving.refusal import Refusal


class Clock:
    now = 0

    def __call__(self):
        return self.now


def test_a_table_drops_what_is_old_or_too_much():
    table = ExpiringTable(10, clock := Clock(), size=3)
    for clock.now, key in enumerate("abcbd"):
        table.put(key, clock.now)
    assert [table.get(key) for key in "abcd"] == [None, 3, 2, 4]
    clock.now = 12
    assert [table.take(key) for key in "bcdd"] == [3, None, 4, None]


@pytest.mark.parametrize(("delay", "cause"), [(-1, "malformed"), (0, "expired")])
def test_a_nonce_expires(delay, cause, tmp_path):
    broker = Broker(tmp_path, [], PlatformTrust(), clock=(clock := Clock()))
    session, _ = broker.challenge(b'{"version": "0.4.0", "tee": "sgx"}')
    clock.now = SESSION_SECONDS + delay
    with pytest.raises(Refusal, match=cause):
        asyncio.run(broker.attest(session, b"", {}))


@pytest.mark.parametrize(
    ("client", "same", "other"),
    [
        ("192.0.2.1", "::ffff:192.0.2.1", "::ffff:192.0.2.2"),
        ("2001:db8::1", "2001:db8::ffff:2", "2001:db8:0:1::1"),
    ],
)
def test_each_client_has_a_burst_and_then_a_rate(client, same, other):
    limit = RateLimit(2, clock := Clock())
    assert sum(limit.admits(client) for _ in range(99)) == 20
    assert (limit.admits(same), limit.admits(other)) == (False, True)
    clock.now = 3
    assert sum(limit.admits(client) for _ in range(99)) == 6


def test_a_file_of_identities_is_never_read_in_part(tmp_path):
    (tmp_path / "who.toml").write_text('[a]\nimage = "a"\n' + "\n" * (1 << 20) + '["a/b"]')
    with pytest.raises(SgxRewriteError, match="1 MiB or more"):
        read_grants(tmp_path / "who.toml")
