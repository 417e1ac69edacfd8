"""The encrypted file format's code, outside an enclave, where every crash point can be reached."""

import pytest

from support import run
from support.harness import CRYPTO, build_harness

PARTS = [
    f"filesystems/encrypted/{name}.c"
    for name in ("header", "commit", "renewal", "format_1", "tree", "reading", "writing")
]


@pytest.mark.parametrize(
    ("seed", "rounds"), [(1, 1500), pytest.param(2, 50_000, marks=pytest.mark.corpus)]
)
def test_blocks_are_old_or_new_after_any_mishap_and_forgeries_fail(seed, rounds):
    harness = build_harness("encrypted_store.c", *PARTS, *CRYPTO)
    outcome = run(harness, str(seed), str(rounds), timeout=900).succeeded()
    kills, full_disks, detections, lost_writes, renewals = map(int, outcome.stdout.split())
    assert min(kills, full_disks, detections, lost_writes, renewals) > rounds / 100
